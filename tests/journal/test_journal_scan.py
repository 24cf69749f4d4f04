"""After `recover`, a journal in a folder adopts later orphans by itself."""

import gc
import os
import sqlite3
import subprocess
from contextlib import closing
from queue import SimpleQueue

import pytest

from pyworkq import Journal, ThreadPoolExecutor
from pyworkq._journal import folder
from pyworkq._journal.layout import translating

from ..durable_support import occupied, run_program
from ..support import PATIENCE, wait_until
from .files import contents, waiting, write_journal


@pytest.fixture(autouse=True)
def quick_scans(no_scans, monkeypatch):
    monkeypatch.setattr("pyworkq._journal.recovery.SCAN_SECONDS", 0.002)


@pytest.fixture
def await_scans(monkeypatch):
    """A function that returns once a whole scan has begun and ended."""
    scans, journals_in = [], folder.journals_in
    monkeypatch.setattr(folder, "journals_in", lambda path: scans.append(1) or journals_in(path))

    def wait():
        goal = len(scans) + 2
        wait_until(lambda: len(scans) >= goal)

    return wait


def join(place, pool, note=abs):
    journal = Journal.in_folder(place, pool)
    journal.register("note", note)
    return journal


def leave_orphan(place, numbers):
    write_journal(place / "partial", waiting(numbers)).rename(place / "orphan.db")


def test_the_tasks_of_each_journal_that_closes_later_are_run(tmp_path, pool):
    ran = SimpleQueue()
    with join(tmp_path, pool, ran.put) as adopter, ThreadPoolExecutor(1) as busy, occupied(busy):
        assert adopter.recover() == []
        for number in range(3):
            leaving = join(tmp_path, busy)
            leaving.submit("note", number)
            leaving.close(0)
            assert ran.get(timeout=PATIENCE) == number
    assert contents(tmp_path) == {}


def test_nothing_is_adopted_into_a_pool_that_has_shut_down(tmp_path, pool):
    with join(tmp_path, pool) as journal:
        journal.recover()
        pool.shutdown()
        leave_orphan(tmp_path, [1])
        assert journal.recover() == journal.pending() == []
    assert [*contents(tmp_path)] == ["orphan.db"]


def test_a_dropped_journal_is_closed_although_its_tasks_refer_to_it(tmp_path, pool, await_scans):
    journal = join(tmp_path, pool)
    journal.register("again", journal.submit)
    journal.recover()
    await_scans()
    del journal
    wait_until(lambda: (gc.collect(), os.listdir(tmp_path))[1] == [])


def test_scans_start_no_process_for_files_that_they_know(tmp_path, pool, monkeypatch, await_scans):
    with (
        closing(sqlite3.connect(tmp_path / "app.db", isolation_level=None)) as db,
        Journal(tmp_path / "owned.db", pool),
        join(tmp_path, pool) as journal,
    ):
        db.execute("CREATE TABLE orders (id)")
        journal.recover()
        started, run = [], subprocess.run
        monkeypatch.setattr(subprocess, "run", lambda *a, **k: started.append(a) or run(*a, **k))
        db.execute("INSERT INTO orders VALUES (zeroblob(10000))")
        await_scans()
    assert started == []


def test_a_scan_tries_again_after_a_full_disk(tmp_path, pool, monkeypatch, caplog):
    def fail(*args):
        with translating("write to", "a journal"):
            raise sqlite3.OperationalError("the disk is full")

    ran = SimpleQueue()
    leave_orphan(tmp_path, [1])
    with join(tmp_path, pool, ran.put) as journal:
        with monkeypatch.context() as patch:
            patch.setattr("pyworkq._journal.store.Store.adopt", fail)
            assert journal.recover() == []
        assert ran.get(timeout=PATIENCE) == 1
    assert caplog.text.count("the disk is full") == 1


def test_scans_do_not_hold_up_exit(tmp_path):
    source = """
        import sys, pyworkq
        journal = pyworkq.Journal.in_folder(sys.argv[1], pyworkq.ThreadPoolExecutor(1))
        print(journal.recover())
    """
    assert run_program(source, tmp_path) == (0, ["[]"], "")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_does_not_scan_for_its_parent(tmp_path):
    source = """
        import os, sys, threading, pyworkq
        from pyworkq._journal import recovery
        recovery.SCAN_SECONDS = 0.01
        pool = pyworkq.ThreadPoolExecutor(1, "worker")
        journal = pyworkq.Journal.in_folder(sys.argv[1], pool)
        journal.recover()
        if os.fork() == 0:
            pool.options(delay=0.05).submit(int).result()  # the timer has passed the scan's time
            print([each.name for each in threading.enumerate() if "journal" in each.name])
            os._exit(0)
        os.wait()
    """
    assert run_program(source, tmp_path)[:2] == (0, ["[]"])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_process_that_has_forked_goes_on_adopting(tmp_path):
    source = """
        import os, queue, sys, threading, pyworkq
        from pyworkq._journal import recovery
        recovery.SCAN_SECONDS = 0.01
        ran, pool = queue.SimpleQueue(), pyworkq.ThreadPoolExecutor(1)
        journal = pyworkq.Journal.in_folder(sys.argv[1], pool)
        journal.register("note", ran.put)
        journal.recover()
        if os.fork() == 0:
            pool.submit(threading.Event().wait)
            journal.submit("note", "from the child")
            os._exit(0)
        os.wait()
        print(ran.get())
    """
    assert run_program(source, tmp_path)[:2] == (0, ["from the child"])
