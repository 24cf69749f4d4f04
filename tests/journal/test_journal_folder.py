"""Journals that share a folder, and adopt each other's tasks."""

import itertools
import os
import shutil
import sqlite3
import threading
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from pyworkq import Journal, JournalError, ThreadPoolExecutor
from pyworkq._command import journal_copy
from pyworkq._journal.store import Store

from ..durable_support import closed_gate, expect, occupied, program, run_program
from ..support import PATIENCE, throw
from .files import VERSION_1, contents, waiting, write_journal

pytestmark = pytest.mark.usefixtures("small_pages")
forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def join(folder, pool, note=abs):
    journal = Journal.in_folder(folder, pool)
    journal.register("note", note)
    return journal


def results(journal):
    return [future.result(PATIENCE) for future in journal.recover()]


def listed(folder):
    problems = []
    found = sorted(row.decode().args[0] for _, row in journal_copy.read(folder, problems))
    assert problems == []
    return found


def test_each_has_its_own_file_and_ids_and_leaves_nothing_behind(tmp_path, pool):
    folder = tmp_path / "new" / "folder"
    with join(folder, pool) as one, join(folder, pool) as other, occupied(pool):
        assert {*map(str, folder.resolve().glob("*.db"))} == {one.path, other.path}
        futures = one.submit("note", -1), other.submit("note", -2)
        assert one.recover() == other.recover() == []
        with pytest.raises(KeyError):
            other.discard(futures[0].task_id)
    assert [future.result(0) for future in futures] == [1, 2]
    assert contents(folder) == {}


def test_a_path_that_cannot_be_a_folder_is_named(path, pool):
    path.touch()
    with pytest.raises(JournalError, match=r"cannot open .*tasks\.db"):
        Journal.in_folder(path, pool)


def test_the_tasks_of_closed_journals_are_adopted_oldest_file_first(tmp_path, pool):
    with occupied(pool):
        for start in 0, 5, 10:
            journal = join(tmp_path, pool)
            for n in range(start, start + 5):
                journal.submit("note", n)
            journal.close(0)
    with join(tmp_path, pool) as journal:
        assert results(journal) == [*range(15)]
    assert contents(tmp_path) == {}


def test_a_live_process_keeps_its_tasks_until_it_is_killed(tmp_path, pool):
    source = """
        import sys, threading, pyworkq
        journal = pyworkq.Journal.in_folder(sys.argv[1], pyworkq.ThreadPoolExecutor(1))
        journal.register("note", lambda n: (sys.stdout.write("ready\\n"), threading.Event().wait()))
        journal.submit("note", 1), journal.submit("note", 2)
        sys.stdout.write("ready\\n")
        input()
    """
    with join(tmp_path, pool) as journal:
        with program(source, tmp_path) as process:
            expect(process, "ready")
            expect(process, "ready")
            assert journal.recover() == []
        with occupied(pool):
            futures = journal.recover()
            assert [task.attempts for task in journal.pending()] == [1, 0]
    assert [future.result(0) for future in futures] == [1, 2]
    assert contents(tmp_path) == {}


def test_dead_and_unregistered_tasks_pass_from_adopter_to_adopter(tmp_path, pool):
    shutil.copy(VERSION_1, tmp_path / "old.db")
    for _ in range(2):
        with join(tmp_path, pool) as journal:
            assert journal.recover() == []
            assert (journal.stats().waiting, journal.stats().dead) == (2, 1)
        assert len(contents(tmp_path)) == 1
    with join(tmp_path, pool) as journal:
        journal.register("send_mail", lambda to, body: body)
        journal.register("charge", lambda order, details: order)
        assert results(journal) == ["one", "Grüße"]
        [task] = journal.dead()
        assert (task.attempts, task.error) == (3, "OSError: declined")
        assert journal.requeue(task.id).result(PATIENCE) == 42
    assert contents(tmp_path) == {}


def test_racing_adopters_run_each_task_once(tmp_path, pool):
    for n in range(8):
        write_journal(tmp_path / f"{n}.db", waiting(range(n * 5, n * 5 + 5)))
    ran, together = [], threading.Barrier(4)
    with ExitStack() as stack, ThreadPoolExecutor(4) as adopters:
        journals = [stack.enter_context(join(tmp_path, pool, ran.append)) for _ in range(4)]
        list(adopters.map(lambda journal: (together.wait(), journal.recover()), journals))
    assert sorted(ran) == [*range(40)]
    assert contents(tmp_path) == {}


def test_wherever_an_adopter_dies_each_task_is_in_exactly_one_place(tmp_path, pool, monkeypatch):
    """A copy of the folder between two steps is what a kill at that moment would leave."""
    folder, numbers, moments = tmp_path / "live", itertools.count(), []
    folder.mkdir()
    write_journal(folder / "old.db", waiting(range(7)))

    def after(function):
        def step(*args, **kwargs):
            try:
                return function(*args, **kwargs)
            finally:
                copy = tmp_path / str(next(numbers))
                moments.append(shutil.copytree(folder, copy, copy_function=copy_unless_locked))

        return step

    def copy_unless_locked(source, target):
        Path(target).write_bytes(b"" if source.endswith("-lock") else Path(source).read_bytes())

    def record_recovery():
        with monkeypatch.context() as patch:
            for name in "__init__", "adopt":
                patch.setattr(Store, name, after(getattr(Store, name)))
            for name in "rename", "unlink":
                patch.setattr(os, name, after(getattr(os, name)))
            with Journal.in_folder(folder, pool) as journal:
                journal.recover()

    record_recovery()
    halfway = [each for each in moments if any(each.glob("*-adopting"))]
    assert len(halfway) >= 4
    # And the adopter of one that died halfway.
    folder = shutil.copytree(halfway[-3], tmp_path / "again")
    record_recovery()
    for moment in moments:
        assert listed(moment) == [*range(7)]
        with join(moment, pool) as journal:
            assert sorted(results(journal)) == [*range(7)]
        assert {*contents(moment)} <= {"old.db-lock"}  # which need not be ours to delete


@pytest.mark.parametrize("by", ["itself", "a plain journal", "an adopter of what is left"])
def test_an_adoption_that_a_full_disk_held_up_is_finished(tmp_path, pool, monkeypatch, caplog, by):
    write_journal(tmp_path / "old.db", waiting(range(7)))
    adopt, pages = Store.adopt, itertools.count()
    with join(tmp_path, pool) as journal:
        with monkeypatch.context() as patch:
            full = JournalError("the disk is full")
            patch.setattr(
                Store, "adopt", lambda *a, **k: throw(full) if k and next(pages) else adopt(*a, **k)
            )
            assert results(journal) == [0, 1, 2]
        assert "the disk is full" in caplog.text
        path, expected = journal.path, [3, 4, 5, 6]
        if by == "itself":
            assert results(journal) == expected
            return
    if by == "an adopter of what is left":
        os.unlink(path)
        expected = [*range(7)]
    with Journal(path, pool) if by == "a plain journal" else join(tmp_path, pool) as journal:
        journal.register("note", abs)
        assert results(journal) == expected


def test_what_is_not_a_sound_journal_is_left_alone_and_logged_once(tmp_path, pool, caplog):
    (tmp_path / "a.db").write_bytes(b"not a journal")
    (tmp_path / "b.db").write_bytes(VERSION_1.read_bytes()[:-4096])
    (tmp_path / "empty.db").touch()
    for name in "backup.db.bak", "c.db-saved-1":
        shutil.copy(VERSION_1, tmp_path / name)
    before = contents(tmp_path)
    write_journal(tmp_path / "good.db", waiting([1]))
    with join(tmp_path, pool) as journal:
        assert (results(journal), results(journal)) == ([1], [])
    assert contents(tmp_path) == before
    assert (caplog.text.count("not a pyworkq journal"), caplog.text.count("corrupt")) == (1, 1)


def test_what_killed_processes_left_without_tasks_is_swept_away(tmp_path, pool):
    for n, suffix in enumerate(["", "-lock", "-wal", "-shm", "-journal"]):
        (tmp_path / f"1-{n}-0123abcd.db{suffix}").touch()
    write_journal(tmp_path / "1-9-0123abcd.db", [])
    with join(tmp_path, pool) as journal:
        journal.recover()
    assert contents(tmp_path) == {}


def test_a_reader_in_the_way_only_puts_an_adoption_off(tmp_path, pool, monkeypatch):
    monkeypatch.setattr("pyworkq._journal.layout._BUSY_SECONDS", 0)
    path = write_journal(tmp_path / "old.db", waiting([1]))
    with join(tmp_path, pool) as journal:
        with closing(sqlite3.connect(path)) as reader:
            reader.execute("BEGIN")
            reader.execute("SELECT * FROM tasks").fetchall()
            assert results(journal) == []
        assert results(journal) == [1]


def test_a_task_that_outlasts_close_is_not_adopted_while_it_runs(tmp_path, pool):
    with join(tmp_path, pool) as adopter:
        with closed_gate() as gate:
            journal = join(tmp_path, pool, gate)
            running, queued = journal.submit("note", 1), journal.submit("note", 2)
            gate.await_arrivals()
            journal.close(0)
            assert queued.cancelled()
            assert adopter.recover() == []
        assert running.result(PATIENCE) == 1
        pool.submit(int).result(PATIENCE)
        assert results(adopter) == [2]


@forks
def test_a_forked_child_takes_a_file_of_its_own_and_leaves_its_parents(tmp_path, pool):
    source = """
        import asyncio, os, sys, threading, pyworkq
        from pyworkq._observe.metrics import read_journals
        pool = pyworkq.ThreadPoolExecutor(1)
        journal = pyworkq.Journal.in_folder(sys.argv[1], pool)
        journal.register("note", abs)
        pool.submit(threading.Event().wait)
        asyncio.run(journal.asubmit("note", 7))
        parents = journal.path
        if os.fork() == 0:
            print([*read_journals()])
            with pyworkq.ThreadPoolExecutor(4) as threads:
                print(len(set(threads.map(lambda _: journal.path, range(4))) - {parents}))
            print(asyncio.run(journal.asubmit("note", -1)).result(), journal.recover())
            journal.close()
            sys.exit()
        os.wait()
        if os.fork() == 0:
            journal.close()
            try:
                journal.submit("note", 1)
            except pyworkq.JournalError:
                print("closed")
            sys.exit()
        os.wait()
        os._exit(0)
    """
    assert run_program(source, tmp_path)[:2] == (0, ["[]", "1", "1 []", "closed"])
    assert len([*tmp_path.glob("*.db")]) == 1
    with join(tmp_path, pool) as journal:
        assert results(journal) == [7]


@forks
def test_a_fork_waits_until_no_journal_is_inside_sqlite(tmp_path):
    source = """
        import os, sys, threading, pyworkq
        journal = pyworkq.Journal.in_folder(sys.argv[1], pyworkq.ThreadPoolExecutor(1))
        inside, forking, left = threading.Event(), threading.Event(), []
        os.register_at_fork(before=forking.set)  # the last to be registered is called first

        def commit(store):
            inside.set()
            forking.wait()
            left.append(True)

        threading.Thread(target=journal._latest.writer.call, args=[commit]).start()
        inside.wait()
        if os.fork() == 0:
            print(left, journal.pending())
            os._exit(0)
        os.wait()
        print(journal.pending())
    """
    assert run_program(source, tmp_path)[:2] == (0, ["[True] []", "[]"])
