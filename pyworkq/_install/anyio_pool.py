"""The pool named `anyio`, which reports anyio's default limiters as its own limit and queue.

The engine's pool has no bound, because a call gets there only once it has a limiter's token.
"""

import os
import threading
from asyncio import AbstractEventLoop
from collections import Counter
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from pyworkq._engine import monotonic
from pyworkq._executor import ThreadPoolExecutor
from pyworkq._pool.pool import Pool
from pyworkq._stats import PoolStats
from pyworkq._util.after_fork import repair_in_forked_child


class Backlog:
    """What waits for one loop's default limiter. The loop's thread writes it, and any may read."""

    def __init__(self, limiter: Any) -> None:
        self.limiter = limiter
        self.pool: AnyioPool | None = None  # it is known from the loop's first call
        self.waiting_since: dict[object, float] = {}

    def record_wait(self, since: float) -> None:
        if self.pool is not None:
            self.pool.record_wait(monotonic() - since)

    def count_refusal(self) -> None:
        if self.pool is not None:
            self.pool.refusals[threading.get_ident()] += 1


_backlogs: WeakKeyDictionary[AbstractEventLoop, Backlog] = WeakKeyDictionary()


def backlog_of(loop: AbstractEventLoop, limiter: Any) -> Backlog:
    backlog = _backlogs.get(loop)
    if backlog is None or backlog.limiter is not limiter:
        backlog = _backlogs[loop] = Backlog(limiter)
    return backlog


class AnyioPool(Pool):
    def open(self) -> None:
        self.refusals: Counter[int] = Counter()  # by thread, so that no two loops write one number
        repair_in_forked_child(self, lambda pool: pool.refusals.clear())
        super().open()

    def _backlogs(self) -> list[Backlog]:
        # Unlike `items`, `keyrefs` copies the dictionary at once, so another thread may change it.
        loops = filter(None, [reference() for reference in _backlogs.keyrefs()])
        found = [_backlogs.get(loop) for loop in loops if not loop.is_closed()]
        return [backlog for backlog in found if backlog is not None and backlog.pool is self]

    def stats(self) -> PoolStats:
        backlogs = self._backlogs()
        borrowed = _borrowed(backlogs)
        stats = super().stats()
        if backlogs:
            # A call with another limiter takes no token, so it adds a place to the pool.
            others = max(stats.active - max(borrowed, _borrowed(backlogs)), 0)
            tokens = sum(backlog.limiter.total_tokens for backlog in backlogs)
            queued = sum(len(backlog.waiting_since) for backlog in backlogs)
            stats = replace(stats, max_workers=tokens + others, queued=stats.queued + queued)
        return replace(stats, rejected=stats.rejected + self.refusals.copy().total())

    @property
    def oldest_wait(self) -> float:  # type: ignore[override]
        times = [since for each in self._backlogs() for since in each.waiting_since.copy().values()]
        return max(super().oldest_wait, monotonic() - min(times) if times else 0.0)


def _borrowed(backlogs: list[Backlog]) -> int:
    return sum(backlog.limiter.borrowed_tokens for backlog in backlogs)


class AnyioExecutor(ThreadPoolExecutor):
    _pyworkq_pool: AnyioPool

    def _pyworkq_new_pool(self, kind: Any, *args: Any) -> Any:
        return super()._pyworkq_new_pool(AnyioPool, *args)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_backlogs.clear)
