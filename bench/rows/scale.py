"""Sizes."""

import time
from functools import partial
from pathlib import Path

from pyworkq._command.workloads import burst, check_total, from_threads

from ..sides import LEVEL, both_pools, on_each, row, with_each_module

TASKS = 32_000


@row(10, 1_000, 100_000, 1_000_000)
def time_batch(compare, size):
    def in_batches(pool, count):
        for _ in range(count // size):
            burst(pool, size)

    with both_pools() as pools:
        sides = on_each(pools, in_batches, max(size, 10_000))
        compare(f"batches of {size:,}", sides, targets=LEVEL, rounds=5 if size < TASKS else 1)


@row(1, 300)
def time_workers(compare, workers):
    def on_a_new_pool(module, count):
        with module.ThreadPoolExecutor(workers) as pool:
            burst(pool, count)

    compare(
        f"a new pool of {workers}",
        with_each_module(on_a_new_pool, 40_000),
        targets={"stdlib": 10},
        rounds=3,
    )


@row(2, 32)
def time_submitters(compare, threads):
    with both_pools() as pools:
        sides = on_each(pools, from_threads, TASKS, threads=threads)
        compare(f"{threads} submitting threads", sides, targets=LEVEL, rounds=3)


def compute(steps, value):
    for _ in range(steps):
        pass
    return value


def steps_per_microsecond():
    start = time.perf_counter()
    compute(1_000_000, None)
    return 1 / (time.perf_counter() - start)


@row(1, 10, 100, 1_000)
def time_task_length(compare, microseconds):
    speed = Path("steps-per-microsecond")  # measured once, so that every side does the same work
    if not speed.exists():
        speed.write_text(str(steps_per_microsecond()))
    task = partial(compute, round(microseconds * float(speed.read_text())))

    def run(pool, count):
        futures = [pool.submit(task, i) for i in range(count)]
        check_total(sum([future.result() for future in futures]), count)

    with both_pools() as pools:
        sides = on_each(pools, run, min(10_000, 200_000 // microseconds))
        compare(f"Python tasks of {microseconds:,} µs", sides, targets=LEVEL)
