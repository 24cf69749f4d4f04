"""Finds workers that wait for tasks which cannot end before they do, in any number of pools."""

import threading
from collections import Counter
from typing import Any, NamedTuple, TypeAlias

from pyworkq._engine import nap
from pyworkq._observe.snapshot import PoolSnapshot, WorkerSample
from pyworkq._pool.pool import Pool

_SECONDS_BETWEEN_SNAPSHOTS = 0.01

# What a task needs: the worker that runs it, or any worker of the pool that holds it. None
# is anything else, which may yet come.
_Need: TypeAlias = threading.Thread | Pool | None


class Deadlock(NamedTuple):
    workers: frozenset[threading.Thread]  # Of the pool that is being diagnosed.
    other_pools: tuple[str, ...]


def find_deadlock(first: PoolSnapshot) -> Deadlock | None:
    if not _stuck(first, _needs(first)).intersection(first.own):
        return None
    # One snapshot is not taken at one instant, so it can show a deadlock that never was.
    nap(_SECONDS_BETWEEN_SNAPSHOTS)
    second = PoolSnapshot(first.pool)
    before = {thread: worker.awaited for thread, worker in first.workers.items()}
    needs = {
        thread: needed
        for thread, needed in _needs(second).items()
        if second.workers[thread].awaited == before.get(thread)
    }
    workers = frozenset(_stuck(second, needs).intersection(second.own))
    return Deadlock(workers, _other_pools(second, needs, workers)) if workers else None


def _needs(snapshot: PoolSnapshot) -> dict[threading.Thread, set[_Need]]:
    def need(future: Any, waiter: WorkerSample) -> _Need:
        if snapshot.is_deferred(future, waiter):
            return None
        return snapshot.runner_of(future) or snapshot.queue_of(future)

    return {
        thread: {need(future, worker) for future in worker.awaited}
        for thread, worker in snapshot.workers.items()
        if worker.awaited
    }


def _stuck(
    snapshot: PoolSnapshot, needs: dict[threading.Thread, set[_Need]]
) -> set[threading.Thread]:
    """Start from every waiting worker, and strike out those that something else can release."""
    sizes = {pool: pool.stats().pool_size for pool in snapshot.pools} if needs else {}
    stuck = set(needs)
    while True:
        counts = Counter(snapshot.workers[thread].pool for thread in stuck)
        dead = stuck | {pool for pool, count in counts.items() if count >= sizes[pool]}
        # Any one of its futures may be enough for a worker, so all must be dead.
        remaining = {thread for thread in stuck if needs[thread] <= dead}
        if remaining == stuck:
            return stuck
        stuck = remaining


def _other_pools(
    snapshot: PoolSnapshot,
    needs: dict[threading.Thread, set[_Need]],
    workers: frozenset[threading.Thread],
) -> tuple[str, ...]:
    """Leave out pools that only wait for these workers, or have a deadlock of their own."""
    reached: set[_Need] = set()
    fresh: set[_Need] = set(workers)
    while fresh:
        reached |= fresh
        threads = [t for t in needs if t in fresh or snapshot.workers[t].pool in fresh]
        fresh = {need for thread in threads for need in needs[thread]} - reached
    pools = {w.pool for thread, w in snapshot.workers.items() if reached & {thread, w.pool}}
    return tuple(sorted(pool.name for pool in pools - {snapshot.pool}))
