"""Sizes: of the batch, the pool, the crowd of submitters and the task."""

import time
from functools import partial

import pytest

from pyworkq._command.workloads import burst, check_total, from_threads

from .sides import LEVEL, both_pools, on_each, with_each_module

TASKS = 32_000


@pytest.mark.parametrize("size", [10, 1_000, 400_000, 4_000_000])
def test_batch(compare, size):
    def in_batches(pool, count):
        for _ in range(count // size):
            burst(pool, size)

    with both_pools() as pools:
        sides = on_each(pools, in_batches, max(size, 10_000))
        compare(f"batches of {size:,}", sides, targets=LEVEL, rounds=5 if size < TASKS else 1)


@pytest.mark.parametrize("workers", [1, 32, 300])
def test_workers(compare, workers):
    def on_a_new_pool(module, count):
        with module.ThreadPoolExecutor(workers) as pool:
            burst(pool, count)

    compare(
        f"40,000 tasks on a new pool of {workers}, thread starts included",
        with_each_module(on_a_new_pool, 40_000),
        targets={"stdlib": 10},
        rounds=5,
    )


@pytest.mark.parametrize("threads", [2, 8, 32])
def test_submitters(compare, threads):
    with both_pools() as pools:
        sides = on_each(pools, from_threads, TASKS, threads=threads)
        compare(f"{threads} submitting threads", sides, targets=LEVEL, rounds=5)


def compute(steps, value):
    for _ in range(steps):
        pass
    return value


def steps_per_microsecond():
    start = time.perf_counter()
    compute(1_000_000, None)
    return 1 / (time.perf_counter() - start)


@pytest.mark.parametrize("microseconds", [1, 10, 100, 1_000])
def test_task_length(compare, microseconds):
    task = partial(compute, round(microseconds * steps_per_microsecond()))

    def run(pool, count):
        futures = [pool.submit(task, i) for i in range(count)]
        check_total(sum([future.result() for future in futures]), count)

    with both_pools() as pools:
        sides = on_each(pools, run, min(10_000, 200_000 // microseconds))
        compare(f"Python tasks of {microseconds:,} µs", sides, targets=LEVEL, rounds=5)
