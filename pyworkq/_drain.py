"""Stopping pools within a deadline, and handing over whatever does not finish."""

from collections import Counter
from collections.abc import Collection, Container, Iterable
from concurrent.futures import Future
from typing import Any, NamedTuple

from pyworkq._engine import (
    Task,
    cancel_or_stop,
    cancel_queued,
    has_work_left,
    live_pools,
    monotonic,
    nap,
    submitters_pool,
    this_task,
)
from pyworkq._pool import unfinished
from pyworkq._pool.pool import Pool
from pyworkq._util import checks
from pyworkq._util.log import logger

_FIRST_POLL, _LONGEST_POLL = 0.0001, 0.005


class Drained(NamedTuple):
    """What a drain left: the tasks that were cancelled, and those that it cut short."""

    unstarted: list[Task]
    running: list[Task]


Drained.__module__ = "pyworkq"


class _EveryPool:
    def __contains__(self, pool: object) -> bool:
        return True


def drain_all(timeout: float | None) -> Drained:
    """Drain every pool side by side, as `drain` does one, and log what is left by name.

    Call it from a lifespan or a shutdown hook, before closing the resources that tasks use. Called
    from a task, it does not wait for that task.
    """
    left = drain_each(None, checks.time_limit("timeout", timeout))
    log_leftovers(left)
    return combined(left.values())


def drain_pools(pools: Iterable[Pool], timeout: float | None) -> Drained:
    return combined(drain_each(list(pools), checks.time_limit("timeout", timeout)).values())


def drain_each(
    chosen: list[Pool] | None, timeout: float, *, only_new: bool = False
) -> dict[Pool, Drained]:
    """Drain the `chosen` pools or, for None, all of them, even those that are made meanwhile."""
    deadline, pause = monotonic() + timeout, _FIRST_POLL
    scope: Container[Pool] = _EveryPool() if chosen is None else {*chosen}
    pools: dict[Pool, None] = {}
    try:
        while True:
            for pool in live_pools() if chosen is None else chosen:
                if pool not in pools:
                    pools[pool] = None
                    pool.join_drain(scope)
            if (seconds := deadline - monotonic()) <= 0 or not _are_busy([*pools], seconds):
                break
            nap(min(pause, seconds))
            pause = min(2 * pause, _LONGEST_POLL)
        give_up([*pools], close=True)
    finally:
        for pool in pools:
            pool.stop_intake()
            pool.leave_drain(scope)
    left = collect(scope, only_new=only_new)
    for pool in pools:
        if pool is not submitters_pool() and not (pool in left and left[pool].running):
            pool.join(max(0.0, deadline - monotonic()))
    return left


def _are_busy(pools: list[Pool], seconds: float) -> bool:
    def helpers_are_busy() -> bool:
        return any(pool.has_callbacks_due or pool.has_submits_due for pool in pools)

    # The helpers are asked twice, because work passes both ways between them and the workers.
    return helpers_are_busy() or has_work_left(pools, seconds) or helpers_are_busy()


def give_up(pools: list[Pool], *, close: bool) -> None:
    """Cancel the queued tasks, ask the running ones to stop, and note them all for `collect`.

    All are listed before any is cancelled: a cancellation stops groups and wakes waiters, and their
    tasks could then end, half done, unseen.
    """
    running: dict[Future[Any], None] = {}
    caller = this_task()

    def list_running() -> None:
        for pool in pools:
            for task in pool.running_tasks():
                if caller is None or task.future is not caller.future:
                    running[task.future] = None
                    unfinished.note(pool, task, "running")

    if close:
        list_running()  # now too, since closing fails the follow-ups that wait for room
        for pool in pools:
            pool.stop_intake()
    try:
        cancel_queued(pools, list_running)
    finally:
        for pool in pools if close else ():
            pool.request_stop()
        for future in running:
            cancel_or_stop(future)


def collect(pools: Container[Pool] | None, *, only_new: bool) -> dict[Pool, Drained]:
    """Take the noted tasks of these pools, or of all. No unstarted task is ever returned twice.

    Nor is a running one, with `only_new`.
    """
    left: dict[Pool, Drained] = {}
    mark, seen = object(), set()
    for key, (pool, task) in unfinished.notes.copy().items():
        if (pools is not None and pool not in pools) or unfinished.notes.pop(key, None) is None:
            continue
        future, fate = key
        is_unstarted = future.cancelled() or not (future.running() or future.done())
        if future in seen or not (is_unstarted or fate != "unstarted"):  # it started after all
            continue
        if fate == "refused" and future.done() and not is_unstarted and not future.exception():
            continue
        seen.add(future)
        is_new = vars(future).setdefault("_handed_over", mark) is mark
        if is_new or not (only_new or is_unstarted):
            drained = left.setdefault(pool, Drained([], []))
            (drained.unstarted if is_unstarted else drained.running).append(task)
    return left


def combined(drains: Collection[Drained]) -> Drained:
    unstarted = [task for left in drains for task in left.unstarted]
    return Drained(unstarted, [task for left in drains for task in left.running])


def log_leftovers(drains: dict[Pool, Drained]) -> None:
    for pool, left in drains.items():
        logger.warning(
            "pool %r stopped with tasks left: not started %r, still running %r",
            pool.name,
            *(dict(Counter(task.name for task in tasks)) for tasks in left),
        )
