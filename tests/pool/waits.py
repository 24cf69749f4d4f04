"""Every way in which a task can wait for other tasks."""

import asyncio
import concurrent.futures
import threading

import pyworkq

from ..support import wait_until


def on_futures(module):
    def first_completed(futures):
        pending = futures
        while pending:
            _, pending = module.wait(pending, return_when="FIRST_COMPLETED")

    return {
        "wait": module.wait,
        "first exception": lambda futures: module.wait(futures, None, "FIRST_EXCEPTION"),
        "first completed": first_completed,
        "as_completed": lambda futures: list(module.as_completed(futures)),
    }


# Each takes a list of futures, and returns once they have all ended.
ON_FUTURES = {
    "result": lambda futures: [each.result() for each in futures],
    "exception": lambda futures: [each.exception() for each in futures],
    **on_futures(pyworkq),
    **{f"stdlib {name}": wait for name, wait in on_futures(concurrent.futures).items()},
}


def after(wait):
    def results(pool, fn, items):
        futures = [pool.submit(fn, item) for item in items]
        wait(futures)
        return [future.result(0) for future in futures]

    return results


def in_a_group(pool, fn, items):
    with pool.group() as group:
        futures = [group.submit(fn, item) for item in items]
    return [future.result(0) for future in futures]


def in_an_async_group(pool, fn, items):
    async def main():
        async with pool.group() as group:
            futures = [group.submit(fn, item) for item in items]
        return [future.result(0) for future in futures]

    return asyncio.run(main())


def awaited(pool, fn, items):
    async def main():
        return await asyncio.gather(*[pool.run(fn, item) for item in items])

    return asyncio.run(main())


# Each is called as `way(pool, fn, items)`, and gives the results of `fn` for the items.
GROUP_WAYS = {"with": in_a_group, "async with": in_an_async_group}
WAYS = {
    **{name: after(wait) for name, wait in ON_FUTURES.items()},
    "map": lambda pool, fn, items: pool.map(fn, items),
    "unordered map": lambda pool, fn, items: pool.map(fn, items, ordered=False),
    "await": awaited,
    **GROUP_WAYS,
}


def is_on_spare(_=None):
    return "_spare_" in threading.current_thread().name


def await_waiting(pool, threads=1):
    """Return once so many of the pool's threads are waiting for tasks or for room."""
    wait_until(lambda: sum(bool(v.waiting_on) for v in pool._pyworkq_pool.workers()) == threads)
