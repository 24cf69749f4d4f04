"""What other programs, and other code in the owner's process, do to an open journal's files."""

import os
import shutil
import sqlite3
import sys
from contextlib import closing, contextmanager

import pytest

from pyworkq import Journal, JournalError, ThreadPoolExecutor

from ..durable_support import expect, occupied, program, run_program
from ..support import PATIENCE, throw

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's locks")

OWNER = """
    import itertools, shutil, sys, threading, pyworkq
    from pathlib import Path
    path, numbers = Path(sys.argv[1]), itertools.count()
    pool = pyworkq.ThreadPoolExecutor(1)
    pool.submit(threading.Event().wait)
    journal = pyworkq.Journal(path, pool)
    journal.register("note", print)
    while True:
        try:
            for _ in range(5):
                journal.submit("note", next(numbers))
        except pyworkq.JournalError as error:
            print(error)
        else:
            for file in path.parent.iterdir():
                file.read_bytes()  # as a backup does, which drops the process's POSIX locks
            print("acknowledged")
        input()
"""


@contextmanager
def owner(path):
    """A process with five tasks, killed in the end. Yields a function that asks for five more."""

    def submit_more():
        print(file=process.stdin, flush=True)
        return process.stdout.readline().strip()

    with program(OWNER, path) as process:
        expect(process, "acknowledged")
        yield submit_more


def numbers_in(path):
    with Journal(path, ThreadPoolExecutor(1)) as journal:
        return [task.args[0] for task in journal.pending()]


def query(path, statement):
    with closing(sqlite3.connect(path, timeout=0)) as db:
        return db.execute(statement).fetchall()


def replace(file):
    os.replace(shutil.copy(file, file.with_name("copy")), file)


def move(file):
    file.rename(file.with_name("moved"))


def test_an_outside_reader_sees_every_task_and_loses_none_even_after_a_backup(path):
    with owner(path) as submit_more:
        for count in 5, 10:
            assert query(path, "SELECT count(*) FROM tasks") == [(count,)]
            query(path, "PRAGMA wal_checkpoint(TRUNCATE)")
            assert submit_more() == "acknowledged"
    assert numbers_in(path) == list(range(15))


def test_a_reader_that_stays_holds_up_no_submit(path, pool):
    with Journal(path, pool) as journal, closing(sqlite3.connect(path)) as reader:
        journal.register("len", len)
        reader.execute("BEGIN")
        assert reader.execute("SELECT count(*) FROM tasks").fetchall() == [(0,)]
        for _ in range(20):
            assert journal.submit("len", "x" * 100_000).result(PATIENCE) == 100_000


def test_sqlites_backup_of_an_open_journal_is_a_journal(path):
    backup = path.with_name("backup.db")
    with owner(path), closing(sqlite3.connect(path)) as db, closing(sqlite3.connect(backup)) as to:
        db.backup(to)
    assert numbers_in(backup) == list(range(5))


@pytest.mark.parametrize("suffix", ["-lock", "-shm"])
def test_deleting_a_file_without_tasks_admits_no_second_owner_and_loses_nothing(path, pool, suffix):
    with owner(path) as submit_more:
        os.unlink(f"{path}{suffix}")
        with pytest.raises(JournalError, match="in use"):
            Journal(path, pool)
        query(path, "SELECT * FROM tasks")
        assert submit_more() == "acknowledged"
    assert numbers_in(path) == list(range(10))


def test_no_second_owner_shares_the_log_of_a_deleted_database(path, pool):
    with owner(path):
        os.unlink(path)
        os.unlink(f"{path}-lock")
        with pytest.raises(JournalError, match="in use"):
            Journal(path, pool)


@pytest.mark.parametrize("suffix", ["", "-wal"])
@pytest.mark.parametrize(
    ("harm", "cause"), [(os.unlink, "deleted"), (move, "deleted or moved"), (replace, "replaced")]
)
def test_once_a_file_is_gone_submit_raises_and_the_tasks_are_saved(path, suffix, harm, cause):
    file = path.with_name(path.name + suffix)
    with owner(path) as submit_more:
        harm(file)
        errors = submit_more(), submit_more()
    [saved] = path.parent.glob("tasks.db-saved-*")
    for error in errors:
        assert f"{str(file)!r} was {cause}" in error
        assert str(saved) in error
    assert numbers_in(saved) == list(range(5))
    if suffix:
        assert numbers_in(path) == list(range(5))
    elif harm is move:
        assert numbers_in(path.with_name("moved")) == list(range(5))


@pytest.mark.parametrize("has_proc", [True, False])
def test_a_log_that_is_deleted_is_noticed_at_once(path, pool, monkeypatch, has_proc):
    with Journal(path, pool) as journal:
        if not has_proc:
            monkeypatch.setattr(os, "readlink", lambda path: throw(FileNotFoundError()))
        journal.register("abs", abs)
        journal.submit("abs", 1)
        os.unlink(f"{path}-wal")
        with pytest.raises(JournalError, match="-wal' was deleted"):
            journal.submit("abs", 1)


def test_a_database_that_is_overwritten_in_place_takes_no_new_task(path):
    with owner(path) as submit_more:
        path.write_bytes(b"")
        assert "was overwritten" in submit_more()


def test_the_tasks_of_a_deleted_journal_still_run(path, pool):
    with Journal(path, pool) as journal:
        journal.register("abs", abs)
        with occupied(pool):
            future = journal.submit("abs", -1)
            path.unlink()
            with pytest.raises(JournalError, match="was deleted"):
                journal.submit("abs", -2)
    assert future.result(0) == 1
    assert list(path.parent.glob("*saved*")) == []


def test_close_saves_the_tasks_of_a_deleted_journal(path, pool, caplog):
    journal = Journal(path, pool)
    journal.register("abs", abs)
    with occupied(pool):
        journal.submit("abs", 7)
        for file in path.parent.iterdir():
            file.unlink()
        journal.close(0)
    [saved] = path.parent.iterdir()
    assert saved.name in caplog.text
    assert numbers_in(saved) == [7]


def test_without_linuxs_locks_readers_are_kept_out_and_a_lost_lock_is_an_error(
    path, pool, monkeypatch
):
    monkeypatch.setattr("pyworkq._journal.files._F_OFD_SETLK", 9999)  # unknown to the kernel
    reader = (
        "import sqlite3, sys\n"
        "sqlite3.connect(sys.argv[1], timeout=0).execute('SELECT * FROM tasks')"
    )
    with Journal(path, pool) as journal:
        journal.register("abs", abs)
        assert journal.submit("abs", -1).result(PATIENCE) == 1
        assert "database is locked" in run_program(reader, path)[2]
        os.unlink(f"{path}-lock")
        with pytest.raises(JournalError, match="-lock' was deleted"):
            journal.submit("abs", -1)
