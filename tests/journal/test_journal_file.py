"""The journal's file: its format, its owner, and files that cannot be used."""

import os
import shutil
import sqlite3
import sys
from contextlib import closing

import pytest

from pyworkq import Journal, JournalError, JournalTask, ThreadPoolExecutor
from pyworkq._journal.store import Store, removal

from ..durable_support import expect, finish, occupied, program, run_program
from ..support import PATIENCE
from .files import VERSION_1

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")


def execute(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


def execute_and_crash(path, script):
    """Leave the effect of `script` in the write-ahead log."""
    source = """
        import os, sqlite3, sys
        db = sqlite3.connect(sys.argv[1])
        db.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL")
        db.executescript(sys.argv[2])
        os._exit(0)
    """
    assert run_program(source, path, script) == (0, [], "")


def assert_refused_untouched(path, pool, message):
    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    for _ in range(2):
        with pytest.raises(JournalError, match=message) as caught:
            Journal(path, pool)
    assert path.name in str(caught.value)
    assert {file: file.read_bytes() for file in before} == before


def test_a_version_1_file_opens_and_recovers(path, pool):
    shutil.copy(VERSION_1, path)
    with Journal(path, pool) as journal:
        journal.register("send_mail", lambda to, body: f"{to}: {body}")
        assert [future.result(PATIENCE) for future in journal.recover()] == [
            "interrupted@example.org: one",
            "waiting@example.org: Grüße",
        ]
        assert journal.dead() == [
            JournalTask(1, "charge", (42, {"cents": 1999}), {}, 3, "OSError: declined")
        ]


def test_a_new_file_has_the_layout_of_version_1(path, pool):
    def layout(file):
        with closing(sqlite3.connect(file)) as db:
            pragmas = "application_id", "user_version", "auto_vacuum", "table_info(tasks)"
            return [db.execute(f"PRAGMA {pragma}").fetchall() for pragma in pragmas]

    Journal(path, pool).close()
    assert [file.name for file in path.parent.iterdir()] == [path.name]
    assert layout(path) == layout(shutil.copy(VERSION_1, path.with_name("old.db")))


def test_a_synced_write_is_synced_after_one_that_is_not(path):
    with closing(Store(path)) as store:
        for sync in True, False, True, False, True:
            store.apply([removal(1)], sync=sync)
            assert store._db.execute("PRAGMA synchronous").fetchall() == [(2 if sync else 1,)]


@posix
def test_only_its_owner_can_read_a_new_file(path, pool):
    with Journal(path, pool):
        assert {file.stat().st_mode & 0o777 for file in path.parent.iterdir()} == {0o600}


def test_an_empty_file_and_an_awkward_name_are_fine(tmp_path, pool):
    path = tmp_path / "a b#c%20é.db"
    path.touch()
    Journal(str(path), pool).close()
    assert [file.name for file in tmp_path.iterdir()] == [path.name]


def test_opening_cuts_no_ctrl_z_off_the_end_of_a_file(path, pool):
    path.write_bytes(b"some text\x1a")
    assert_refused_untouched(path, pool, "not a pyworkq journal")


def test_the_file_shrinks_back_as_tasks_finish(path, pool):
    Journal(path, pool).close()
    empty = path.stat().st_size
    with Journal(path, pool) as journal:
        journal.register("len", len)
        for _ in range(150):
            journal.submit("len", "x" * 50_000).result(PATIENCE)
        assert sum(file.stat().st_size for file in path.parent.iterdir()) < 2_500_000
        with occupied(pool):
            for _ in range(20):
                journal.submit("len", "x" * 50_000)
    assert path.stat().st_size == empty


def test_a_path_that_cannot_be_opened_is_named(tmp_path, pool):
    for path in tmp_path / "missing" / "tasks.db", tmp_path:
        with pytest.raises(JournalError, match="cannot open the journal"):
            Journal(path, pool)


@pytest.mark.parametrize("content", [b"x", b"name,address\n" * 1000], ids=["short", "long"])
def test_a_file_that_is_no_database_is_refused(path, pool, content):
    path.write_bytes(content)
    assert_refused_untouched(path, pool, "not a pyworkq journal")
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("write", [execute, execute_and_crash])
def test_another_programs_database_is_refused(path, pool, write):
    write(path, "CREATE TABLE tasks (id); PRAGMA user_version = 1")
    assert_refused_untouched(path, pool, "not a pyworkq journal")


@pytest.mark.parametrize("write", [execute, execute_and_crash])
@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("PRAGMA user_version = 2", "format version 2"),
        ("DROP TABLE tasks", "corrupt: it has no table"),
        ("UPDATE tasks SET arguments = '[1' WHERE id = 2", "corrupt: task 2"),
        ("UPDATE tasks SET arguments = '[1, 2]' WHERE id = 2", "corrupt: task 2"),
        ("UPDATE tasks SET attempts = 'many' WHERE id = 2", "corrupt: task 2"),
    ],
)
def test_a_newer_or_altered_journal_is_refused(path, pool, write, script, message):
    shutil.copy(VERSION_1, path)
    write(path, script)
    assert_refused_untouched(path, pool, message)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:100],
        lambda data: data[:-4096],
        lambda data: data[:-4096] + b"\xff" * 4096,
    ],
    ids=["header only", "truncated", "overwritten"],
)
def test_a_damaged_journal_is_refused(path, pool, damage):
    path.write_bytes(damage(VERSION_1.read_bytes()))
    assert_refused_untouched(path, pool, "corrupt")


def test_a_second_owner_is_refused_even_after_a_backup(path, pool):
    source = """
        import sys, pyworkq
        pyworkq.Journal(sys.argv[1], pyworkq.ThreadPoolExecutor())
    """
    with Journal(path, pool) as journal:
        shutil.copy(path, path.with_name("backup.db"))
        with pytest.raises(JournalError, match="in use"):
            Journal(path, pool)
        assert "is in use" in run_program(source, path)[2]
        journal.register("abs", abs)
        assert journal.submit("abs", -1).result(PATIENCE) == 1
    assert run_program(source, path) == (0, [], "")


@posix
def test_a_symbolic_link_leads_to_the_same_owner(path, pool):
    link = path.with_name("link.db")
    link.symlink_to(path)
    with Journal(path, pool), pytest.raises(JournalError, match="in use"):
        Journal(link, pool)


@posix
def test_a_full_disk_refuses_new_tasks_and_loses_no_acknowledged_one(path, pool):
    source = """
        import os, resource, sys, threading, pyworkq
        pool = pyworkq.ThreadPoolExecutor(1)
        pool.submit(threading.Event().wait)
        journal = pyworkq.Journal(sys.argv[1], pool)
        journal.register("note", print)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, resource.RLIM_INFINITY))
        try:
            for n in range(1000):
                journal.submit("note", n, "x" * 3000)
        except pyworkq.JournalError as error:
            print(n, error, sep="\\n")
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        journal.submit("note", -1, "there is space again")
        os._exit(0)
    """
    _, (acknowledged, error), _ = run_program(source, path)
    assert error.startswith("cannot write to the journal")
    assert int(acknowledged) > 0
    with Journal(path, pool) as journal:
        assert [task.args[0] for task in journal.pending()] == [*range(int(acknowledged)), -1]


def test_a_task_too_large_for_the_disk_fails_alone(path, pool):
    with Journal(path, pool) as journal, ThreadPoolExecutor(8) as clients:
        journal.register("len", len)
        journal._latest.writer.call(
            lambda store: store._db.execute("PRAGMA max_page_count = 20").close()
        )
        sizes = [1, 1, 1, 200_000] * 20
        submits = [clients.submit(journal.submit, "len", "x" * size) for size in sizes]
        for size, submit in zip(sizes, submits, strict=True):
            if size == 1:
                assert submit.result().result(PATIENCE) == 1
            else:
                assert "disk is full" in str(submit.exception())
        assert journal.pending() == []


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_neither_uses_nor_harms_nor_holds_the_file(path, pool):
    source = """
        import os, sys, threading, pyworkq
        pool = pyworkq.ThreadPoolExecutor(1)
        pool.submit(threading.Event().wait)
        journal = pyworkq.Journal(sys.argv[1], pool)
        journal.register("note", print)
        inherited = journal.submit("note", "before")
        inherited.add_done_callback(print)
        if os.fork() == 0:
            print(inherited.exception(0))
            with journal:
                for call in lambda: journal.submit("note"), journal.recover:
                    try:
                        call()
                    except pyworkq.JournalError as error:
                        print("forked child" in str(error))
            sys.exit()
        os.wait()
        journal.submit("note", "after")
        if os.fork() == 0:
            print("lingering")
            sys.stdin.read()
        os._exit(0)
    """
    with program(source, path) as process:
        expect(process, "task 1 belongs to the parent process")
        expect(process, "True")
        expect(process, "True")
        expect(process, "lingering")
        process.wait(PATIENCE)
        with Journal(path, pool) as journal:
            assert [task.args for task in journal.pending()] == [("before",), ("after",)]
        process.stdin.close()
        assert finish(process)[:2] == (0, [])
