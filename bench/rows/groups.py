"""Groups and unordered maps."""

import concurrent.futures
import tracemalloc
from functools import partial

import pyworkq
from pyworkq._command.workloads import check_total, identity, in_completion_order

from ..sides import WORKERS, both_pools, goals, row, timed

TASKS = 40_000


def through_a_group(pool, count):
    with pool.group() as group:
        futures = [group.submit(identity, i) for i in range(count)]
    check_total(sum([future.result() for future in futures]), count)


def until_the_first_exception(pool, count):
    futures = [pool.submit(identity, i) for i in range(count)]
    _, unfinished = concurrent.futures.wait(futures, return_when="FIRST_EXCEPTION")
    for future in unfinished:
        future.cancel()
    check_total(sum([future.result() for future in futures]), count)


def unordered_map(pool, count):
    check_total(sum(pool.map(identity, range(count), ordered=False)), count)


def stdlib_as_completed(pool, count):
    in_completion_order(pool, count, concurrent.futures.as_completed)


@row(
    ("a group, or `wait(FIRST_EXCEPTION)`", through_a_group, until_the_first_exception, 20),
    ("an unordered `map`, or `as_completed`", unordered_map, stdlib_as_completed, 25),
)
def time_speed(compare, title, ours, stdlibs, target):
    with both_pools() as pools:
        sides = {
            name: timed(work, TASKS, pools[name], TASKS)
            for name, work in {"pyworkq": ours, "stdlib": stdlibs}.items()
        }
        compare(title, sides, targets=goals({"stdlib": target}))


def without_futures(pool, count):
    with pool.group() as group:
        for i in range(count):
            group.execute(identity, i)


def peak_kilobytes(work, count):
    with pyworkq.ThreadPoolExecutor(WORKERS, queue_size=1000, policy="block") as pool:
        work(pool, 10_000)  # for the imports and the threads
        tracemalloc.start()
        work(pool, count)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    return peak / 1000


@row(("a bounded group", without_futures), ("an unordered `map`", unordered_map))
def time_memory_is_flat(compare, title, work):
    sides = {
        "pyworkq": partial(peak_kilobytes, work, 10_000_000),
        "100,000 tasks": partial(peak_kilobytes, work, 100_000),
    }
    title = f"peak memory of ten million tasks in {title}"
    compare(title, sides, targets={"100,000 tasks": 0.8}, unit="kB", rounds=1)
