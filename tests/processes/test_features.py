"""What the process pool has from the thread pool."""

import asyncio
import os
import time

import pytest

import pyworkq
from pyworkq import Overflow, RejectedExecutionError
from pyworkq._observe.metrics import read_series

from ..support import PATIENCE, needs_proc, throw, wait_until
from .support import (
    FORKS,
    await_starts,
    board,
    has_ended,
    held,
    mark,
    occupy,
    open_gate,
    until_stopped,
)

pytestmark = FORKS


def turn():
    return board[mark(0)]


def test_room_is_exact_and_a_cancel_frees_it(process_pool):
    pool = process_pool(2, queue_size=2)
    running = occupy(pool, 2)
    first, second = pool.submit(mark, 1), pool.submit(mark, 2)
    with pytest.raises(RejectedExecutionError):
        pool.submit(mark, 3)
    assert not running[0].cancel() and first.cancel()
    fourth = pool.submit(mark, 4)
    open_gate()
    assert (second.result(), fourth.result(), board[1:5]) == (2, 4, b"\0\1\0\1")


def test_tasks_start_by_priority_and_then_in_order(process_pool):
    pool = process_pool(1)
    occupy(pool)
    levels = "low", "normal", "high", "normal", "high"
    futures = [pool.options(priority=level).submit(turn) for level in levels]
    open_gate()
    assert [each.result() for each in futures] == [5, 3, 1, 4, 2]


def test_a_group_that_stops_tells_its_tasks_and_no_later_one(process_pool):
    pool = process_pool(2)
    with pytest.raises(ExceptionGroup), pool.group() as group:
        stopped = group.submit(until_stopped, 0)
        await_starts(0)
        group.submit(throw, KeyError())
    assert stopped.result(0) == "stopped"
    assert not any(pool.submit(pyworkq.stop_requested).result() for _ in range(4))


def test_a_drain_tells_the_running_task_and_hands_over_the_others(process_pool):
    pool = process_pool(1)
    running, queued = pool.submit(until_stopped, 0), pool.submit(mark, 1)
    await_starts(0)
    left = pool.drain(0.01)
    assert [[task.future for task in tasks] for tasks in left] == [[queued], [running]]
    assert running.result(PATIENCE) == "stopped"


def test_a_follow_up_in_a_drain_may_be_the_first_task_of_a_pool(process_pool, make_pool):
    from pyworkq._drain import drain_pools  # `drain_all` would close other tests' pools

    threads, pool = make_pool(1), process_pool(1)

    def follow_up():
        wait_until(lambda: pool.stats().state != "running")
        return pool.submit(mark, 1).result()

    future = threads.submit(follow_up)
    assert drain_pools([threads._pyworkq_pool, pool._pyworkq_pool], PATIENCE) == ([], [])
    assert future.result(0) == 1


def test_every_repeats_a_task(process_pool):
    process_pool(1).every(0.002, mark, 0)
    wait_until(lambda: board[0] >= 3)


def test_execute_reports_a_failure(process_pool):
    errors = []
    with process_pool(1, on_error=lambda task, error: errors.append((task.name, error))) as pool:
        pool.execute(int, "x")
    assert [(name, type(error)) for name, error in errors] == [("int", ValueError)]


def test_a_loop_awaits_tasks_and_its_cancel_reaches_them(process_pool):
    pool = process_pool(1)

    async def main():
        task = asyncio.ensure_future(pool.run(until_stopped, 0))
        await asyncio.to_thread(await_starts, 0)
        task.cancel()
        pid = await asyncio.get_running_loop().run_in_executor(pool, os.getpid)
        assert await pool.run(os.getpid) == pid != os.getpid()

    began = time.monotonic()
    asyncio.run(main())
    assert time.monotonic() - began < PATIENCE  # at which the task would have given up


@needs_proc
def test_processes_come_and_go_with_the_load(process_pool):
    pool = process_pool(3, core_workers=1, keep_alive=0.01)
    occupy(pool, 3)
    pids = [*pool._processes]
    open_gate()
    wait_until(lambda: sum(map(has_ended, pids)) == 2)
    assert len(pids) == 3 and pool.submit(os.getpid).result() in pids


def test_a_resize_starts_processes_for_queued_tasks(process_pool):
    pool = process_pool(1)
    futures = [pool.submit(held, place) for place in range(3)]
    pool.resize(max_workers=3)
    await_starts(0, 1, 2)
    assert all(each.running() for each in futures)


def test_threads_overflow_to_processes(process_pool, make_pool, gate):
    pool = make_pool(1, queue_size=0, policy=Overflow(process_pool(1)), copy_context=True)
    gate.occupy(pool)
    assert pool.submit(os.getpid).result() != os.getpid()


def test_processes_overflow_to_threads(process_pool, make_pool):
    pool = process_pool(1, queue_size=0, policy=Overflow(make_pool(1)))
    occupy(pool)
    assert pool.submit(os.getpid).result() == os.getpid()


def test_what_needs_threads_is_refused_by_name(process_pool, tmp_path):
    pool = process_pool(1)
    for keyword in "thread_name_prefix", "thread_factory", "copy_context":
        with pytest.raises(TypeError, match=keyword):
            process_pool(1, **{keyword: None})
    with pytest.raises(TypeError, match="parallel_for"):
        pool.parallel_for(int, 1)
    for executor in pool, pool.options(priority="low"):
        with pytest.raises(TypeError, match="process pool"):
            pyworkq.Tickets(executor)
        with pytest.raises(TypeError, match="process pool"):
            pyworkq.Journal(tmp_path / "journal.db", executor)


def test_the_pool_shows_in_the_report_and_the_metrics(process_pool):
    pool = process_pool(2, name="crunching")
    assert sum(pool.map(mark, range(50))) == sum(range(50))
    wait_until(lambda: pool.stats().completed == 50)
    [row] = [line.split() for line in pyworkq.report().splitlines() if "crunching" in line]
    [series] = [each for each in read_series() if each.name == "crunching"]
    assert "50" in row and series.counter("completed") == 50
