"""Small tasks."""

import concurrent.futures
import threading
import tracemalloc
from functools import partial

import pytest

import pyworkq
from pyworkq._command import workloads as work

from . import peers
from .sides import MODULES, WORKERS, both_pools, goals, on_each, timed

TASKS = 40_000
TRIPS = 5_000


def target(with_gil, free_threaded=1):
    return goals({"stdlib": with_gil}, {"stdlib": free_threaded})


@pytest.fixture
def pools():
    with both_pools() as pools:
        yield pools


@pytest.fixture(scope="module")
def jdk():
    with peers.jdk_pool() as measure:
        yield measure


def test_burst(compare, pools, jdk):
    fast = peers.fastthreadpool()
    with peers.executor_peers() as others, peers.multiprocessing_pool() as thread_pool:
        sides = on_each(pools | others, work.burst, TASKS) | {
            "multiprocessing": timed(peers.multiprocessing_burst, TASKS, thread_pool, TASKS),
            "fastthreadpool": fast and timed(peers.fastthreadpool_burst, TASKS, fast, TASKS),
            "JDK": jdk and partial(jdk, "burst", TASKS),
        }
        targets = goals({"stdlib": 40, "fastthreadpool": 4, "JDK": 1.5}, {"stdlib": 12})
        compare("40,000 submits, then their results", sides, targets=targets)


def test_round_trip(compare, pools, jdk):
    with peers.executor_peers() as others, peers.multiprocessing_pool() as thread_pool:
        sides = on_each(pools | others, work.round_trips, TRIPS) | {
            "multiprocessing": timed(peers.multiprocessing_round_trips, TRIPS, thread_pool, TRIPS),
            "JDK": jdk and partial(jdk, "round_trips", TRIPS),
        }
        compare("`submit().result()` in a loop", sides, targets=target(20, 8))


def test_map(compare, pools):
    with peers.multiprocessing_pool() as thread_pool:
        chunked = [
            timed(peers.multiprocessing_map, TASKS, thread_pool, TASKS, chunksize)
            for chunksize in (100, 1_000, TASKS // WORKERS)
        ]
        sides = on_each(pools, work.mapped, TASKS) | {
            "multiprocessing, best chunk size": lambda: min(side() for side in chunked)
        }
        compare("`map`", sides, targets=target(60))


def test_stdlib_as_completed(compare, pools):
    as_completed = concurrent.futures.as_completed
    sides = on_each(pools, work.in_completion_order, TASKS, as_completed=as_completed)
    compare("through the stdlib's `as_completed`", sides, targets=target(6))


def test_our_as_completed(compare, pools):
    sides = {
        name: timed(work.in_completion_order, TASKS, pools[name], TASKS, module.as_completed)
        for name, module in MODULES.items()
    }
    compare("through `pyworkq.as_completed`", sides, targets=target(20))


def test_several_submitters(compare, pools):
    compare(
        "4 submitting threads", on_each(pools, work.from_threads, TASKS), targets=target(25, 10)
    )


def bytes_per_queued_task(module):
    gate = threading.Event()
    with module.ThreadPoolExecutor(1) as pool:
        pool.submit(gate.wait)
        tracemalloc.start()
        futures = [pool.submit(work.identity, i) for i in range(TASKS)]
        traced, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        gate.set()
        work.check_total(sum(future.result() for future in futures), TASKS)
    # tracemalloc does not see the C queue: a 16-byte slot, and a share of its segment's header.
    return traced / TASKS + (16.3 if module is pyworkq else 0)


def test_memory(compare):
    sides = {name: partial(bytes_per_queued_task, module) for name, module in MODULES.items()}
    compare("memory for a queued task", sides, targets={"stdlib": 7}, unit="bytes", rounds=1)
