"""What stays true while a pool holds workers back. How much that gains is for the benchmarks."""

import asyncio
import concurrent.futures
import ctypes
import itertools
import os
import sys
import threading
from functools import partial

import pytest

import pyworkq
from pyworkq._util.processors import processor_count

from ..diagnosing import once_asleep
from ..support import FREE_THREADED, PATIENCE, wait_until
from .helpers import assert_at_rest, results

WORKERS = 8
BATCH = 3000

needs_pacing = pytest.mark.skipif(
    FREE_THREADED or sys.platform == "win32" or processor_count() < 2,
    reason="workers are held back only with a GIL, fine timers and several processors",
)


def crowd(value=None):
    """Passes the GIL on, even where the machine is too busy for threads to run side by side."""
    os.sched_yield()
    return value


def once_holding_back(pool, then, make_batch=None):
    """Run crowded tasks until one sees workers held back from many more. Those call `then`."""
    seen, to_come, workers = [], 0, pool.stats().max_workers

    def task(number):
        nonlocal to_come
        to_come -= 1
        if seen:
            then()
        # Other threads may empty the queue within stats(), but none runs once `to_come` is read.
        elif pool._pyworkq_pool.throttled and pool.stats().queued > workers and to_come > workers:
            seen.append(True)
        return crowd(number)

    def try_a_batch():
        nonlocal to_come
        to_come = BATCH
        assert list((make_batch or pool.map)(task, range(BATCH))) == list(range(BATCH))
        return seen

    wait_until(try_a_batch)


@needs_pacing
@pytest.mark.parametrize("workers", [2, 200])
def test_tasks_that_wait_for_each_other_all_start(make_pool, workers):
    barrier, tickets, met = threading.Barrier(workers), itertools.count(), []

    def meet():
        if next(tickets) < workers:
            met.append(barrier.wait(PATIENCE))

    once_holding_back(make_pool(workers), meet)
    assert sorted(met) == list(range(workers))


@needs_pacing
@pytest.mark.parametrize("poll", [int, crowd], ids=["pure Python", "system calls"])
def test_tasks_that_poll_for_each_other_all_start(make_pool, poll):
    arrived = set()

    def poll_for_others():
        arrived.add(threading.get_ident())
        while len(arrived) < 3:
            poll()

    once_holding_back(make_pool(3), poll_for_others)
    assert len(arrived) == 3


@needs_pacing
@pytest.mark.parametrize("closes", [True, False], ids=["shut down", "keep_alive=0"])
def test_a_worker_that_is_held_back_does_not_retire(make_pool, gate, closes):
    """Once its queue has room, this kind of pool starts no worker to replace one."""
    pool = make_pool(
        4, core_workers=1, queue_size=BATCH, growth="queue_first", keep_alive=60 * closes
    )
    barrier = threading.Barrier(4)
    futures = [pool.submit(gate) for _ in range(4)]
    futures += [pool.submit(crowd) for _ in range(BATCH - 4)]
    futures += [pool.submit(barrier.wait, PATIENCE) for _ in range(4)]
    gate.await_arrivals(4)
    if closes:
        pool.shutdown(wait=False)
    gate.open()
    assert sorted(results(futures)[-4:]) == [0, 1, 2, 3]


@needs_pacing
def test_tasks_start_in_order(make_pool):
    pool = make_pool(WORKERS)

    def with_markers(task, numbers):
        started, futures = [], []
        for number in numbers:
            futures.append(pool.submit(task, number))
            last = pool.submit(started.append, number)  # C code, so nothing comes in between
        values = results(futures)
        last.result(PATIENCE)
        assert started == list(numbers)
        return values

    once_holding_back(pool, int, with_markers)


def by_completion(as_completed):
    def through(pool, task, numbers):
        futures = [pool.submit(task, number) for number in numbers]
        return sorted(future.result() for future in as_completed(futures, PATIENCE))

    return through


def by_run(pool, task, numbers):
    async def gather():
        return await asyncio.gather(*[pool.run(task, number) for number in numbers])

    return asyncio.run(gather())


@needs_pacing
@pytest.mark.parametrize(
    "through",
    [
        by_completion(pyworkq.as_completed),
        by_completion(concurrent.futures.as_completed),
        by_run,
        lambda pool, task, numbers: pool.map(task, numbers, buffersize=100),
    ],
    ids=["as_completed", "the stdlib's as_completed", "run", "buffersize"],
)
@pytest.mark.parametrize(
    "options",
    [{}, {"queue_size": 100, "policy": "block"}, {"queue_timeout": PATIENCE * 4}],
    ids=["plain", "block", "queue_timeout"],
)
def test_every_result_arrives(make_pool, through, options):
    pool = make_pool(WORKERS, **options)
    once_holding_back(pool, int, partial(through, pool))
    pool.shutdown()
    assert_at_rest(pool)


@needs_pacing
def test_a_native_task_ends_the_holding_back(make_pool):
    pool, held_back = make_pool(WORKERS), []
    native_abs = pyworkq.native(ctypes.CDLL(None).abs, "int (int)")

    def submit_native():
        if not held_back:
            held_back.extend([pool.submit(native_abs, -3), pool._pyworkq_pool.throttled])

    once_holding_back(pool, submit_native)
    assert (held_back[0].result(PATIENCE), held_back[1]) == (3, 0)


@needs_pacing
def test_afterwards_no_worker_wakes(make_pool):
    pool = make_pool(WORKERS)
    once_holding_back(pool, int)
    assert {worker.cpu_share or 0 for worker in once_asleep(pool).workers} == {0}


@needs_pacing
def test_a_diagnosis_says_that_workers_are_held_back(make_pool):
    pool, stop = make_pool(WORKERS), threading.Event()

    def crowd_again():
        crowd()
        if not stop.is_set():
            pool.execute(crowd_again)

    for _ in range(100):
        pool.execute(crowd_again)
    try:
        wait_until(lambda: "healthy: workers are held back" in str(pool.diagnose(0.02)))
    finally:
        stop.set()
        wait_until(lambda: pool.stats().accepted == pool.stats().completed)


@pytest.mark.skipif(not FREE_THREADED, reason="needs a free-threaded build")
def test_without_a_gil_no_worker_is_held_back(make_pool):
    pool = make_pool(WORKERS)
    assert not any(pool.map(lambda _: crowd(pool._pyworkq_pool.throttled), range(BATCH)))
