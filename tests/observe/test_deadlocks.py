"""Circles of waits through several pools, or through part of one."""

import concurrent.futures
import threading

import pytest

import pyworkq

from ..diagnosing import headline, once_asleep
from ..pool.waits import WAYS, await_waiting
from ..support import PATIENCE, wait_until


def deadlock_in(pool):
    once_asleep(pool)
    diagnosis = pool.diagnose(0)
    assert (diagnosis.cause, diagnosis.more_workers_help) == ("deadlock", False)
    return headline(diagnosis)


def call_on_the_next(pools, call, workers=2):
    """Every worker of each pool calls `call` with the next pool, once all are running."""
    all_running = threading.Barrier(len(pools) * workers + 1)
    awake = threading.Semaphore(0)

    def task(other):
        all_running.wait()
        awake.release()
        call(other)

    futures = [
        pool.submit(task, other)
        for pool, other in zip(pools, [*pools[1:], pools[0]], strict=True)
        for _ in range(workers)
    ]
    all_running.wait()
    for _ in futures:  # without the kernel's readings, one still in the barrier looks asleep
        assert awake.acquire(timeout=PATIENCE)
    for pool in pools:
        once_asleep(pool)
    return futures


def release(pools, futures):
    for pool in pools:
        pool.resize(max_workers=8)
    assert not pyworkq.wait(futures, PATIENCE).not_done


def test_two_pools_that_wait_on_each_other_are_both_named(make_pool):
    pools = [make_pool(2, "orders"), make_pool(2, "stock\n")]
    futures = call_on_the_next(pools, lambda other: other.submit(int).result())
    try:
        assert r"pools 'orders' and 'stock\n'." in deadlock_in(pools[0])
        assert r"pools 'stock\n' and 'orders'." in deadlock_in(pools[1])
    finally:
        release(pools, futures)


def test_a_circle_of_three_is_found_and_those_behind_it_are_not_part_of_it(make_pool):
    pools = [make_pool(2, name) for name in "abc"]
    futures = call_on_the_next(pools, lambda other: concurrent.futures.wait([other.submit(int)]))
    try:
        front = make_pool(4, "front")
        futures.append(front.submit(futures[0].result))
        assert "1 worker is waiting on a task that cannot end" in deadlock_in(front)
        assert "pools 'a', 'b' and 'c'." in deadlock_in(pools[0])
    finally:
        release(pools, futures)


def test_pools_that_wait_for_room_in_each_other_are_deadlocked(make_pool):
    pools = [make_pool(2, name, queue_size=0, policy="block") for name in "ab"]
    futures = call_on_the_next(pools, lambda other: other.submit(int))
    try:
        assert "pools 'a' and 'b'" in deadlock_in(pools[0])
    finally:
        release(pools, futures)


def test_one_worker_that_can_finish_in_the_other_pool_means_no_deadlock(make_pool, gate):
    pools = [make_pool(2), make_pool(3)]
    gate.occupy(pools[1])
    futures = call_on_the_next(pools, lambda other: other.submit(int).result())
    try:
        assert [once_asleep(pool).cause for pool in pools] == ["blocked", "blocked"]
    finally:
        release(pools, futures)


@pytest.mark.parametrize("way", WAYS)
def test_a_wait_for_a_task_behind_the_waiters_own_key_is_deadlock(make_pool, way):
    pool = make_pool(4)
    host = pool.options(key="a.example")
    host.submit(lambda: list(WAYS[way](host, abs, [1])))
    try:
        await_waiting(pool)
        wait_until(lambda: pool.diagnose(0).cause == "deadlock")
    finally:
        pool.resize(per_key=2)


@pytest.mark.parametrize("way", WAYS)
def test_a_wait_for_a_delay_or_for_a_spare_is_no_deadlock(make_pool, gate, way):
    delayed, lent = make_pool(1), make_pool(1)
    delayed.submit(lambda: list(WAYS[way](delayed.options(delay=3600), abs, [1])))
    lent.submit(lambda: list(WAYS[way](lent, gate, [1])))
    await_waiting(delayed)
    gate.await_arrivals()
    assert "deadlock" not in (delayed.diagnose(0).cause, lent.diagnose(0).cause)


def test_running_tasks_that_wait_on_each_other_are_deadlocked_beside_idle_workers(make_pool):
    pool, both_known, futures = make_pool(8), threading.Event(), []
    over = threading.Event()

    def wait_for(index):
        both_known.wait()
        while not over.is_set():
            pyworkq.wait([futures[index]], 0.1)

    futures += [pool.submit(wait_for, 1), pool.submit(wait_for, 0)]
    pool.submit(int).result()
    both_known.set()
    try:
        wait_until(lambda: "running tasks that wait on each other" in headline(pool.diagnose(0)))
    finally:
        over.set()
