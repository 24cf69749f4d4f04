"""Empty tasks.

As in `pyworkq bench`, the process is cold, and the pool's start and stop are counted.
"""

import concurrent.futures
import threading
import tracemalloc
from functools import partial

from pyworkq._command import workloads as work

from .. import peers
from ..sides import MODULES, WORKERS, goals, peer, row

TASKS = 40_000
TRIPS = 5_000


def target(with_gil, free_threaded=1):
    return goals({"stdlib": with_gil}, {"stdlib": free_threaded})


def on_a_new_pool(shape, count, module, **keywords):
    return work.on_a_new_pool(module, WORKERS, partial(shape, **keywords), count)


def on_each(shape, count, **keywords):
    return {n: partial(on_a_new_pool, shape, count, m, **keywords) for n, m in MODULES.items()}


def on_peers(shape, count):
    side = partial(on_a_new_pool, shape, count)
    return {name: peer(name, side) for name in ("futurist", "threadlet")}


@row()
def burst(compare):
    sides = on_each(work.burst, TASKS) | on_peers(work.burst, TASKS)
    sides["multiprocessing"] = peers.on_multiprocessing(peers.multiprocessing_burst, TASKS)
    sides["fastthreadpool"] = peers.fastthreadpool_burst(TASKS)
    sides["JDK"] = peers.on_jdk("burst", TASKS)
    targets = goals({"stdlib": 50, "fastthreadpool": 4, "JDK": 1}, {"stdlib": 20})
    compare("40,000 submits, then their results", sides, targets=targets, cold=True)


@row()
def round_trip(compare):
    sides = on_each(work.round_trips, TRIPS) | on_peers(work.round_trips, TRIPS)
    sides["multiprocessing"] = peers.on_multiprocessing(peers.multiprocessing_round_trips, TRIPS)
    sides["JDK"] = peers.on_jdk("round_trips", TRIPS)
    compare("`submit().result()` in a loop", sides, targets=target(20, 8), cold=True)


@row()
def mapped(compare):
    chunked = partial(peers.multiprocessing_map, chunksize=TASKS // WORKERS)
    sides = on_each(work.mapped, TASKS)
    sides["multiprocessing in chunks"] = peers.on_multiprocessing(chunked, TASKS)
    compare("`map`", sides, targets=target(100, 30), cold=True)


@row()
def stdlib_as_completed(compare):
    sides = on_each(work.in_completion_order, TASKS, as_completed=concurrent.futures.as_completed)
    compare("the stdlib's `as_completed`", sides, targets=target(10), cold=True)


@row()
def our_as_completed(compare):
    sides = {
        name: on_each(work.in_completion_order, TASKS, as_completed=module.as_completed)[name]
        for name, module in MODULES.items()
    }
    compare("`pyworkq.as_completed`", sides, targets=target(20), cold=True)


@row()
def several_submitters(compare):
    sides = on_each(work.from_threads, 42_000)
    compare("6 submitting threads", sides, targets=target(25, 15), cold=True)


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
    return traced / TASKS + (16.3 if module is MODULES["pyworkq"] else 0)


@row()
def memory(compare):
    sides = {name: partial(bytes_per_queued_task, module) for name, module in MODULES.items()}
    compare("memory for a queued task", sides, targets={"stdlib": 7}, unit="bytes", rounds=1)
