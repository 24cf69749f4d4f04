"""A snapshot of a pool's workers, and of the tasks of any pool that they wait for."""

import threading
from typing import Any, NamedTuple

from pyworkq._engine import Future, WorkerView, is_pending, live_pools
from pyworkq._observe.stacks import Position, positions, started_workers
from pyworkq._pool.pool import Pool


class WorkerSample(NamedTuple):
    pool: Pool
    view: WorkerView
    position: Position
    awaited: frozenset[Any]  # The unfinished futures that it waits for.

    @property
    def is_busy(self) -> bool:
        # With a stack but no task, it is in an initializer or a callback.
        return bool(self.view.task or self.position.stack)


class PoolSnapshot:
    """Holds tasks, and so their arguments: keep it only for a moment."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.own = _sample_workers([pool])
        self.pools, self.workers = [pool], self.own
        if any(worker.awaited for worker in self.own.values()):
            others = [other for other in live_pools() if other is not pool]
            self.pools, self.workers = [pool, *others], self.own | _sample_workers(others)
        self._runners = {
            worker.view.task.future: thread
            for thread, worker in self.workers.items()
            if worker.view.task
        }

    def runner_of(self, future: Any) -> threading.Thread | None:
        return self._runners.get(future)

    def queue_of(self, future: Any) -> Pool | None:
        """Return the pool in which the future's task waits to start, or waits for room."""
        if not isinstance(future, Future):
            return None
        return next((pool for pool in self.pools if pool.has_queued(future)), None)

    def is_deferred(self, future: Any, waiter: WorkerSample) -> bool:
        """Say whether the task is kept back by its key, delay or retry, or by the pool's rate."""
        pool = self.queue_of(future)
        if pool is None:
            return False
        if pool.sizing.rate is None or pool.is_deferred(future):
            return pool.is_deferred(future)
        # When the rate allows, a pool gives its own worker a spare, or starts another.
        return pool is waiter.pool or len(pool.threads) < pool.sizing.max_workers


def _sample_workers(pools: list[Pool]) -> dict[threading.Thread, WorkerSample]:
    views = {
        thread: (pool, view) for pool in pools for thread, view in started_workers(pool).items()
    }
    where = positions(views) if views else {}
    return {
        thread: WorkerSample(pool, view, where[thread], _pending(view))
        for thread, (pool, view) in views.items()
    }


def _pending(view: WorkerView) -> frozenset[Any]:
    return frozenset(filter(is_pending, view.waiting_on))
