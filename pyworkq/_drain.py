"""Stopping pools within a deadline, and accounting for what is left."""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from pyworkq._engine import Future, Task, monotonic, was_asked_to_stop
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
    # Before as well as after: a cancellation stops a group, whose tasks may then return half done.
    running = _running_in(pool)
    try:
        pool.cancel_queued(unstarted)
        running = {
            future: task
            for future, task in running.items()
            if not future.done() or was_asked_to_stop(future)
        } | _running_in(pool)
    finally:
        pool.request_stop()
    return Drained(unstarted, list(running.values()))


def _running_in(pool: Pool) -> dict[Future[Any], Task]:
    tasks = (task for worker in pool.workers() for task in (worker.task, *worker.nested))
    return {task.future: task for task in tasks if task is not None}
