"""Stopping pools within a deadline, and accounting for what is left."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from pyworkq._engine import Task, monotonic
from pyworkq._pool.pool import Pool
from pyworkq._util import checks


class Drained(NamedTuple):
    """What `drain` left: the tasks that it cancelled, oldest first, and those still running."""

    unstarted: list[Task]
    running: list[Task]


def drain_all(pools: Iterable[Pool], timeout: float | None) -> Drained:
    """Stop the intake of all, then wait for them under one deadline."""
    return combined(drain_each(pools, timeout).values())


def drain_each(pools: Iterable[Pool], timeout: float | None) -> dict[Pool, Drained]:
    timeout = checks.seconds("timeout", timeout)
    deadline = None if timeout is None else monotonic() + timeout
    pools = list(pools)
    for pool in pools:
        pool.stop_intake()
    for pool in pools:
        pool.join(None if deadline is None else max(0.0, deadline - monotonic()))
    return {pool: cancel_what_is_left(pool) for pool in pools}


def combined(drains: Collection[Drained]) -> Drained:
    unstarted = [task for left in drains for task in left.unstarted]
    return Drained(unstarted, [task for left in drains for task in left.running])


def cancel_what_is_left(pool: Pool) -> Drained:
    unstarted: list[Task] = []
    pool.cancel_queued(unstarted)
    return Drained(unstarted, [worker.task for worker in pool.workers() if worker.task is not None])
