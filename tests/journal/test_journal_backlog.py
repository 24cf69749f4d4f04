"""Backlogs larger than what is kept in memory, and `stats`."""

import os
import sqlite3
import sys
import time
from contextlib import closing

import pytest
import time_machine

import pyworkq
from pyworkq import Journal, JournalError, JournalStats, ThreadPoolExecutor
from pyworkq._journal.store import Store
from pyworkq._observe.metrics import read_journals

from ..durable_support import closed_gate, occupied, run_program
from ..support import PATIENCE, needs_proc, throw, wait_until
from .files import waiting, write_journal

pytestmark = pytest.mark.usefixtures("small_pages")


def counts(journal):
    stats = journal.stats()
    return stats.waiting, stats.running, stats.dead


def left_in(path):
    with Journal(path, ThreadPoolExecutor(1)) as journal:
        return [task.args[0] for task in journal.pending()]


@pytest.mark.parametrize("queue_size", [None, 1])
def test_close_waits_for_a_backlog_which_runs_in_order(path, make_pool, queue_size):
    write_journal(path, waiting(range(40)))
    ran = []
    with Journal(path, make_pool(1, queue_size=queue_size)) as journal:
        journal.register("note", lambda n: ran.append(n) or n)
        futures = journal.recover()
    assert type(futures) is list
    assert [(each.task_id, each.result(0)) for each in futures] == [(n + 1, n) for n in range(40)]
    assert (ran, left_in(path)) == ([*range(40)], [])


def test_a_backlog_runs_whole_though_its_journal_and_futures_are_dropped(path, pool):
    write_journal(path, waiting(range(40)))
    ran = []
    journal = Journal(path, pool)
    journal.register("note", ran.append)
    with occupied(pool):
        journal.recover()
        del journal
    wait_until(lambda: len(ran) == 40)


def test_tasks_that_wait_for_a_retry_keep_their_place_in_memory(path, pool):
    write_journal(path, waiting(range(40)))
    journal = Journal(path, pool, backoff=1000)
    journal.register("note", lambda n: throw(OSError()))
    futures = journal.recover()
    pool.submit(int).result(PATIENCE)
    assert counts(journal) == (40, 0, 0)
    journal.close(0)
    assert [each.cancelled() for each in futures] == [False] * 6 + [True] * 34


@pytest.mark.parametrize(
    "stop",
    [
        lambda pool, journal: journal.close(0),
        lambda pool, journal: pool.drain(0),
        lambda pool, journal: pool.shutdown(wait=False, cancel_futures=True),
    ],
    ids=["close", "drain", "shutdown"],
)
def test_stopping_ends_every_future_of_a_backlog_and_keeps_its_tasks(path, pool, stop):
    write_journal(path, waiting(range(40)))
    with Journal(path, pool) as journal, occupied(pool):
        journal.register("note", print)
        futures = journal.recover()
        stop(pool, journal)
        assert not pyworkq.wait(futures, PATIENCE).not_done
    assert all(each.cancelled() for each in futures)
    assert left_in(path) == [*range(40)]


def test_a_backlog_that_cannot_be_read_ends_its_futures(path, pool, monkeypatch, caplog):
    write_journal(path, waiting(range(20)))
    with Journal(path, pool) as journal, occupied(pool):
        journal.register("note", abs)
        futures = journal.recover()
        monkeypatch.setattr(Store, "rows_among", lambda *_, **__: throw(JournalError("bad disk")))
    assert [each.cancelled() for each in futures] == [False] * 6 + [True] * 14
    assert "bad disk" in caplog.text
    assert left_in(path) == [*range(6, 20)]


def test_any_task_of_a_backlog_can_be_discarded_even_by_a_callback(path, pool):
    write_journal(path, waiting(range(20)))
    ran = []
    with Journal(path, pool) as journal, occupied(pool):
        journal.register("note", ran.append)
        journal.discard(20)
        futures = {each.task_id: each for each in journal.recover()}
        futures[10].add_done_callback(lambda _: journal.discard(11))
        for task_id in 2, 10, 12:
            journal.discard(task_id)
        assert [key for key, each in futures.items() if each.cancelled()] == [2, 10, 11, 12]
        with pytest.raises(KeyError):
            journal.discard(10)
    assert ran == [n for n in range(19) if n + 1 not in (2, 10, 11, 12)]


def test_each_recover_takes_the_names_it_knows_and_buries_spent_tasks(path, pool):
    tasks = [("ab"[n % 2], n, "running", 3 if n in (4, 15) else 1) for n in range(20)]
    with Journal(write_journal(path, tasks), pool) as journal:
        for name, expected in ("a", {*range(0, 20, 2)}), ("b", {*range(1, 20, 2)}):
            journal.register(name, abs)
            results = [each.result(PATIENCE) for each in journal.recover()]
            assert results == sorted(expected - {4, 15})
        assert [task.args for task in journal.dead()] == [(4,), (15,)]
        assert journal.stats() == JournalStats(0, 0, 2, 0.0)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_waits_for_no_future_of_the_backlog(path):
    source = """
        import os, sys, threading, pyworkq
        pool = pyworkq.ThreadPoolExecutor(1)
        pool.submit(threading.Event().wait)
        journal = pyworkq.Journal(sys.argv[1], pool)
        journal.register("note", print)
        futures = journal.recover()
        if os.fork() == 0:
            print(futures[-1].exception(0))
        else:
            os.wait()
        os._exit(0)
    """
    write_journal(path, waiting(range(5100)))
    assert run_program(source, path)[:2] == (0, ["task 5100 belongs to the parent process"])


@pytest.mark.measures_memory
@needs_proc
def test_a_recovered_task_takes_little_more_memory_than_its_future(path):
    source = """
        import os, re, sys, threading, pyworkq
        from pyworkq._journal import recovery

        def resident():
            return int(re.search(r"VmRSS:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024

        recovery.WINDOW = recovery.PAGE
        pool = pyworkq.ThreadPoolExecutor(1)
        pool.submit(threading.Event().wait)
        journal = pyworkq.Journal(sys.argv[1], pool)
        journal.register("first", print)
        first = journal.recover()  # which pays the fixed costs, such as a thread and its heap
        journal.register("note", print)
        before = resident()
        futures = journal.recover()
        print((resident() - before) // len(futures))
        os._exit(0)
    """
    write_journal(path, waiting(range(2000), "first") + waiting(range(30_000)))
    # An allocator's own steps are a large part of so few.
    assert int(run_program(source, path)[1][0]) < 1.5 * sys.getsizeof(pyworkq.Future()) + 100


def test_stats_follow_each_task_through_its_life(path, pool):
    write_journal(path, [*waiting(range(10)), ("note", 0, "dead", 3)])
    with Journal(path, pool, max_attempts=1) as journal:
        assert counts(journal) == (10, 0, 1)
        with closed_gate() as gate:
            journal.register("note", gate)
            journal.register("fail", lambda: throw(OSError()))
            futures = journal.recover()
            gate.await_arrivals()
            failing = journal.submit("fail")
            assert counts(journal) == (10, 1, 1)
        pyworkq.wait([*futures, failing], PATIENCE)
        assert counts(journal) == (0, 0, 2)
        with occupied(pool):
            journal.discard(11)
            journal.requeue(failing.task_id)
            assert counts(journal) == (1, 0, 0)
    with pytest.raises(JournalError, match="closed"):
        journal.stats()


def test_stats_do_not_wait_for_the_disk(path, pool):
    with Journal(path, pool) as journal, ThreadPoolExecutor(1) as other, closed_gate() as gate:
        other.submit(journal._latest.writer.call, gate)
        gate.await_arrivals()
        assert journal.stats() == JournalStats(0, 0, 0, 0.0)


def test_a_tasks_age_survives_a_restart_and_an_adoption(tmp_path, pool):
    with time_machine.travel(1_000_000, tick=False) as clock, occupied(pool):
        journal = Journal.in_folder(tmp_path, pool)
        journal.register("note", print)
        for n in range(12):
            journal.submit("note", n)
            clock.shift(10)
        assert journal.stats().oldest_age == 120
        path = journal.path
        journal.close(0)
        with Journal(path, pool) as journal:
            assert journal.stats().oldest_age == 120
            journal.discard(journal.pending()[0].id)
            assert journal.stats().oldest_age == 110
        with Journal.in_folder(tmp_path, pool) as journal:
            journal.register("note", print)
            futures = journal.recover()
            journal.submit("note", "new")
            clock.shift(1)
            for age, future in zip(range(111, 1, -10), futures, strict=True):
                assert journal.stats().oldest_age == age
                journal.discard(future.task_id)
            assert journal.stats().oldest_age == 1
            journal.close(0)


def test_the_age_of_a_task_without_a_time_counts_from_the_first_opening(path, pool):
    write_journal(path, waiting([1]))
    with time_machine.travel(time.time(), tick=False) as clock:
        Journal(path, pool).close()
        clock.shift(50)
        with Journal(path, pool) as journal:
            assert journal.stats().oldest_age == pytest.approx(50)
            clock.shift(-100)
            assert journal.stats().oldest_age == 0


def test_the_times_of_finished_tasks_do_not_pile_up(path, pool, monkeypatch):
    monkeypatch.setattr("pyworkq._journal.times._MARKS_PER_SWEEP", 4)
    write_journal(path, [("note", 0, "dead", 3)])
    with time_machine.travel(1_000_000, tick=False) as clock, Journal(path, pool) as journal:
        journal.register("note", abs)
        for n in range(20):
            journal.submit("note", n).result(PATIENCE)
            clock.shift(10)
    with closing(sqlite3.connect(path)) as db:
        assert len(db.execute("SELECT * FROM times").fetchall()) <= 6


def test_the_exporters_know_a_journal_while_it_is_open(path, pool):
    def exported():
        return [(pool, stats) for (pool, path), stats in read_journals().items() if path == name]

    with Journal(path, pool) as journal:
        name = journal.path
        assert exported() == [(pool.stats().name, JournalStats(0, 0, 0, 0.0))]
    assert exported() == []
