"""The metrics, defined once for Prometheus and OpenTelemetry, and read only when they ask."""

import threading
import weakref
from collections import Counter
from typing import NamedTuple

from pyworkq._engine import live_pools
from pyworkq._observe.text import size
from pyworkq._pool.pool import Pool
from pyworkq._stats import PoolStats


class Level(NamedTuple):
    """A `PoolStats` field that rises and falls."""

    field: str
    prometheus: str
    opentelemetry: str
    unit: str
    description: str


LEVELS = (
    Level("pool_size", "workers", "worker.count", "{thread}", "Worker threads, busy or idle."),
    Level("core_workers", "core_workers", "worker.core", "{thread}", "Workers kept when idle."),
    Level("max_workers", "max_workers", "worker.limit", "{thread}", "Most workers allowed."),
    Level("largest", "peak_workers", "worker.peak", "{thread}", "Most workers at any one time."),
    Level("active", "active_tasks", "task.active", "{task}", "Tasks that are running."),
    Level("queued", "queued_tasks", "queue.usage", "{task}", "Tasks waiting for a worker."),
    Level("queue_size", "max_queued_tasks", "queue.limit", "{task}", "Most tasks that may wait."),
)
COUNTERS = {
    "accepted": "Tasks that got into the pool.",
    "completed": "Tasks that ran to their end, failed ones included.",
    "failed": "Completed tasks that raised.",
    "cancelled": "Accepted tasks that were cancelled.",
    "dropped": "Accepted tasks that were evicted or expired.",
    "rejected": "Submits that did not get in.",
    "caller_ran": "Rejected submits that ran in the caller.",
}
TIMINGS = {"wait": "Time from submit to start.", "run": "Time from start to end."}


def live_stats() -> dict[Pool, PoolStats]:
    """Ask the pools, since a subclass may give any method of an executor another meaning."""
    return {pool: pool.stats() for pool in live_pools() if pool.executor() is not None}


class Series(NamedTuple):
    name: str
    pools: list[PoolStats]
    totals: dict[str, int]

    def counter(self, field: str) -> int:
        return self.totals[field]

    def level(self, field: str) -> float | None:
        """Return None for the size of a queue without bound."""
        values = [getattr(stats, field) for stats in self.pools]
        return None if None in values else size(sum(map(size, values)))

    def timing(self, timing: str, statistic: str) -> float:
        """Percentiles cannot be added, so this is the worst of the namesakes'."""
        return float(max(getattr(getattr(s, f"{timing}_time"), statistic) for s in self.pools))


class Reader:
    """Reads every live pool, by name. A name is one time series, so namesakes are combined."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._previous: weakref.WeakKeyDictionary[Pool, PoolStats] = weakref.WeakKeyDictionary()
        self._totals: dict[str, Counter[str]] = {}

    def read(self) -> list[Series]:
        with self._lock:
            namesakes: dict[str, list[PoolStats]] = {}
            for pool, stats in live_stats().items():
                previous = self._previous.get(pool)
                self._previous[pool] = stats
                # A lone surrogate, as from a file name, would fail the export of every metric.
                name = stats.name.encode(errors="backslashreplace").decode()
                namesakes.setdefault(name, []).append(stats)
                # Add increases, since a plain sum would fall when one of two namesakes is freed.
                totals = self._totals.setdefault(name, Counter())
                for field in COUNTERS:
                    totals[field] += getattr(stats, field) - getattr(previous, field, 0)
            self._totals = {name: self._totals[name] for name in namesakes}
            return [Series(name, namesakes[name], dict(self._totals[name])) for name in namesakes]
