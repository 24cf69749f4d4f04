"""Stopping pools within a deadline, and handing over whatever does not finish."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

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
    threads_are_green,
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
    """Includes the pools that are made during a drain."""

    def __contains__(self, pool: object) -> bool:
        return True

    def __iter__(self) -> Iterator[Pool]:
        return iter(live_pools())


EVERY_POOL = _EveryPool()
_Scope = list[Pool] | _EveryPool


def drain_all(timeout: float | None) -> Drained:
    """Drain every pool side by side, as `drain` does one, and log what is left by name.

    Call it from a lifespan or a shutdown hook, before closing the resources that tasks use. Called
    from a task, it does not wait for that task.
    """
    if threads_are_green():
        raise RuntimeError("gevent has monkey-patched threading, so no pool supports drain_all")
    drain_until(monotonic() + checks.time_limit("timeout", timeout), EVERY_POOL)
    log_leftovers(left := collect(EVERY_POOL))
    return combined(left)


def drain_pools(pools: list[Pool], timeout: float | None) -> Drained:
    drain_until(monotonic() + checks.time_limit("timeout", timeout), pools)
    return combined(collect(pools))


def drain_until(deadline: float, scope: _Scope) -> None:
    """Wait for the tasks that can end in time, give up the others, and shut the pools down."""
    pools: dict[Pool, None] = {}
    pause = _FIRST_POLL
    try:
        while True:
            for pool in scope:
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
    for pool in pools:
        if pool is not submitters_pool() and not pool.running_tasks():
            pool.join(max(0.0, deadline - monotonic()))


def _are_busy(pools: list[Pool], seconds: float) -> bool:
    def helpers_are_busy() -> bool:
        return any(pool.has_callbacks_due or pool.has_submits_due for pool in pools)

    # The helpers are asked twice, because work passes both ways between them and the workers.
    return helpers_are_busy() or has_work_left(pools, seconds) or helpers_are_busy()


def would_hold_up_exit(pools: list[Pool]) -> bool:
    return any(pool.running_tasks() for pool in pools) or _are_busy(pools, 0)


def give_up(pools: list[Pool], *, close: bool) -> None:
    """Cancel the queued tasks, ask the running ones to stop, and note them all for `collect`.

    All are listed before any is cancelled: a cancellation stops groups and wakes waiters, and their
    tasks could then end, half done, unseen.
    """
    running, caller = set(), this_task()

    def list_running() -> None:
        for pool in pools:
            for task in pool.running_tasks():
                if caller is None or task.future is not caller.future:
                    running.add(task.future)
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


def collect(scope: _Scope, *, only_new: bool = False) -> dict[Pool, Drained]:
    """Take the noted tasks. No unstarted task is ever returned twice.

    Nor is a running one, with `only_new`.
    """
    left: dict[Pool, Drained] = {}
    mark, seen = object(), set()
    for (future, fate), (pool, task) in unfinished.notes.copy().items():
        if pool not in scope or not unfinished.notes.pop((future, fate), None) or future in seen:
            continue
        # A task is noted before it is cancelled, so it could still start, or may have.
        is_unstarted = not future.running() and future.cancel()
        if fate != "running" and not is_unstarted and future.done() and not future.exception():
            continue
        seen.add(future)
        is_new = vars(future).setdefault("_handed_over", mark) is mark
        if is_new or not (only_new or is_unstarted):
            drained = left.setdefault(pool, Drained([], []))
            (drained.unstarted if is_unstarted else drained.running).append(task)
    return left


def combined(drains: dict[Pool, Drained]) -> Drained:
    unstarted = [task for left in drains.values() for task in left.unstarted]
    return Drained(unstarted, [task for left in drains.values() for task in left.running])


def log_leftovers(drains: dict[Pool, Drained]) -> None:
    for pool, left in drains.items():
        logger.warning(
            "pool %r stopped with tasks left: not started %r, still running %r",
            pool.name,
            *(dict(Counter(task.name for task in tasks)) for tasks in left),
        )
