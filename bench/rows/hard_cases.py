"""Where a pool that polls or keeps the GIL could lose."""

import hashlib
import os
import statistics
import time
from functools import partial

from pyworkq._command.workloads import burst, check_total, identity, round_trips, sleeps

from ..sides import LEVEL, both_pools, busy_neighbour, on_each, row, with_each_module

both_shapes = row(("burst", burst), ("round trips", round_trips))


@both_shapes
def time_one_cpu(compare, shape, work):
    if not hasattr(os, "sched_setaffinity"):
        return
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        with both_pools() as pools:
            compare(f"pinned to one CPU, {shape}", on_each(pools, work, 10_000), targets=LEVEL)
    finally:
        os.sched_setaffinity(0, allowed)


@both_shapes
def time_busy_neighbour(compare, shape, work):
    with both_pools() as pools, busy_neighbour():
        sides = on_each(pools, work, 10_000 if work is burst else 20)
        compare(f"beside a busy Python thread, {shape}", sides, targets=LEVEL)


def cpu_time_of_a_trickle(pool, count=400):
    futures, start = [], time.process_time_ns()
    for i in range(count):
        futures.append(pool.submit(identity, i))
        time.sleep(0.001)
    check_total(sum(future.result() for future in futures), count)
    return (time.process_time_ns() - start) / count


@row()
def time_trickle(compare):
    with both_pools() as pools:
        sides = {name: partial(cpu_time_of_a_trickle, pool) for name, pool in pools.items()}
        compare("CPU time at one task a millisecond", sides, targets=LEVEL)


def cpu_time_when_idle(pool):
    burst(pool, 1_000)
    start = time.process_time_ns()
    time.sleep(0.5)
    return (time.process_time_ns() - start) / 500


@row()
def time_idle(compare):
    with both_pools() as pools:
        sides = {name: partial(cpu_time_when_idle, pool) for name, pool in pools.items()}
        compare("CPU time when idle, just after a burst", sides, unit="µs a second", rounds=3)


@row(4_096, 65_536, 1_048_576)
def time_hashing(compare, size):
    data = os.urandom(size)
    expected = hashlib.sha256(data).digest()

    def hash_all(pool, count):
        futures = [pool.submit(hashlib.sha256, data) for _ in range(count)]
        assert all(future.result().digest() == expected for future in futures)

    with both_pools() as pools:
        sides = on_each(pools, hash_all, min(10_000, 400_000_000 // size))
        compare(f"hashing {size // 1024:,} KiB, which releases the GIL", sides, targets=LEVEL)


@row()
def time_sleeping_workers(compare):
    with both_pools(200) as pools:
        sides = on_each(pools, sleeps, 2_000, seconds=0.01)
        compare("200 workers sleeping 10 ms", sides, targets=LEVEL)


@row()
def time_pool_per_task(compare):
    def one_each(module, count):
        for i in range(count):
            with module.ThreadPoolExecutor() as pool:
                assert pool.submit(identity, i).result() == i

    compare("a pool for each task", with_each_module(one_each, 500), targets=LEVEL, rounds=7)


def latencies(pool, per_second, count=5_000):
    """From each submit to the start of its task, with arrivals at a steady rate."""
    started = []
    began = time.perf_counter()
    for i in range(count):
        time.sleep(max(0, began + i / per_second - time.perf_counter()))
        started.append((time.perf_counter_ns(), pool.submit(time.perf_counter_ns)))
    waits = [future.result() - submitted for submitted, future in started]
    cuts = statistics.quantiles(waits, n=1000)
    return {"p50": cuts[499], "p99": cuts[989], "p99.9": cuts[998]}


@row(5_000, 25_000)
def time_latency(compare, per_second):
    with both_pools() as pools:
        sides = {name: partial(latencies, pool, per_second) for name, pool in pools.items()}
        compare(f"latency at {per_second:,} tasks a second", sides, unit="ns")
