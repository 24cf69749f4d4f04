"""The metrics, defined once for Prometheus and OpenTelemetry, and read only when they ask.

Pools with one name share a series. Each reading of a pool adds what the pool has counted since
its previous reading to the totals of that series, and a pool is read a last time as it is freed.
"""

import itertools
import os
import re
import sys
import threading
from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Callable
from functools import cache, partial
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakValueDictionary

from pyworkq._engine import call_uninterrupted, live_pools, timing_counts
from pyworkq._observe.stacks import longest_run
from pyworkq._observe.text import size
from pyworkq._pool.pool import Pool
from pyworkq._stats import PoolStats
from pyworkq._util.log import encodable


class Gauge(NamedTuple):
    """A value that rises and falls, with its name in each exporter."""

    field: str
    prometheus: str
    opentelemetry: str
    unit: str
    description: str


GAUGES = (
    Gauge("pool_size", "workers", "worker.count", "{thread}", "Worker threads, busy or idle."),
    Gauge("core_workers", "core_workers", "worker.core", "{thread}", "Workers kept when idle."),
    Gauge("max_workers", "max_workers", "worker.limit", "{thread}", "Most workers allowed."),
    Gauge("largest", "peak_workers", "worker.peak", "{thread}", "Most workers at any one time."),
    Gauge("active", "active_tasks", "task.active", "{task}", "Tasks that are running."),
    Gauge("queued", "queued_tasks", "queue.usage", "{task}", "Tasks waiting for a worker."),
    Gauge("queue_size", "max_queued_tasks", "queue.limit", "{task}", "Most tasks that may wait."),
    Gauge("oldest", "oldest_wait_seconds", "task.wait.oldest", "s", "Longest wait in progress."),
    Gauge("longest", "longest_run_seconds", "task.run.longest", "s", "Longest run in progress."),
)
JOURNAL_GAUGES = (
    Gauge("waiting", "waiting_tasks", "task.waiting", "{task}", "Stored tasks yet to start."),
    Gauge("running", "running_tasks", "task.running", "{task}", "Stored tasks that are running."),
    Gauge("dead", "dead_tasks", "task.dead", "{task}", "Stored tasks that were given up on."),
    Gauge("oldest_age", "oldest_age_seconds", "oldest_age", "s", "Age of the oldest waiting task."),
)
COUNTERS = {
    "accepted": "Tasks that got into the pool.",
    "completed": "Tasks that ran to their end, failed ones included.",
    "failed": "Completed tasks that raised.",
    "cancelled": "Accepted tasks that were cancelled.",
    "dropped": "Accepted tasks that were evicted or expired.",
    "rejected": "Submits that did not get in.",
    "caller_ran": "Rejected submits that ran in the caller.",
    "retried": "Attempts after the first.",
}
TIMINGS = {"wait": "Time from submit to start.", "run": "Time from start to end."}
# In seconds. Each must be where one of the engine's buckets begins: see histogram.h.
BOUNDS = (1e-4, 1e-3, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 600)
_BUCKET_LABELS = (*(str(float(bound)) for bound in BOUNDS), "+Inf")
_AGES: dict[str, Any] = {"oldest": attrgetter("oldest_wait"), "longest": longest_run}

_DEFAULT_NAME = re.compile(r"ThreadPoolExecutor-[0-9]+")
# A series never ends, so their number is limited. Freed pools may start only the first few, so
# that a flood of short-lived names leaves series for the pools that an exporter finds alive.
_MOST_SERIES = 500
_MOST_SERIES_FOR_FREED_POOLS = 100

# A key is a counter's field, a timing for its sum in nanoseconds, or (timing, bucket's index).
Counts: TypeAlias = Counter[str | tuple[str, int]]

_lock = threading.Lock()  # Guards `_totals`, and each pool's previous reading.
_totals: dict[str, Counts] = {}
_freed: deque[Pool] = deque()
# The open journals, by `id`. Each has a `path`, a `pool_name` and `stats()`.
journals: WeakValueDictionary[int, Any] = WeakValueDictionary()


class Series(NamedTuple):
    """The pools of one name. Without a live pool, it has totals but no gauge or percentile."""

    name: str
    pools: dict[Pool, PoolStats]
    totals: Counts

    def gauge(self, field: str) -> float | None:
        """Return the greatest age, or the sum of sizes. An unbounded queue has no size."""
        if field in _AGES:
            return max(map(_AGES[field], self.pools), default=None)
        values = [getattr(stats, field) for stats in self.pools.values()]
        return None if not values or None in values else size(sum(map(size, values)))

    def counter(self, field: str) -> int:
        return self.totals[field]

    def percentile(self, timing: str, statistic: str) -> float | None:
        """Percentiles cannot be added, so this is the worst among the pools."""
        times = [getattr(stats, f"{timing}_time") for stats in self.pools.values()]
        return max((getattr(each, statistic) for each in times), default=None)

    def buckets(self, timing: str) -> list[tuple[str, int]]:
        """Return each value of the label `le`, with its cumulative count."""
        counts = (self.totals[timing, index] for index in range(len(_BUCKET_LABELS)))
        return list(zip(_BUCKET_LABELS, itertools.accumulate(counts), strict=True))

    def timed_tasks(self, timing: str) -> int:
        return self.buckets(timing)[-1][1]

    def timed_seconds(self, timing: str) -> float:
        return self.totals[timing] / 1e9


def is_in_use(pool: Pool, stats: PoolStats) -> bool:
    return pool.executor() is not None or bool(stats.active or stats.queued)


def read_series() -> list[Series]:
    in_use: dict[str, dict[Pool, PoolStats]] = {}
    with _lock:
        for pool in live_pools():
            stats = pool.stats()
            name = _add_to_totals(pool, stats, _MOST_SERIES)
            if is_in_use(pool, stats):
                in_use.setdefault(name, {})[pool] = stats
        _add_freed_pools()
        return [Series(name, in_use.get(name, {}), totals) for name, totals in _totals.items()]


def read_journals() -> dict[tuple[str, str], Any]:
    """Return each open journal's `JournalStats`, by its pool's name and its path."""
    # Unlike `values`, this copies the dictionary at once, so another thread may change it.
    found = filter(None, [reference() for reference in journals.valuerefs()])
    return {(encodable(each.pool_name), encodable(each.path)): each.stats() for each in found}


@cache
def start_counting() -> None:
    """Give pools their finalizer only now, so that a program without an exporter pays nothing."""
    # This binds the pool without a Python frame, at whose entry Ctrl-C would lose the counts.
    Pool.__del__ = property(partial(partial, call_uninterrupted, _finalize))  # type: ignore[attr-defined]
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_reset)


def _finalize(pool: Pool, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
    # At exit, this module's globals may be gone. A pool has no name if its construction failed.
    if is_finalizing() or not hasattr(pool, "name"):
        return
    _freed.append(pool)
    # On 3.14, Ctrl-C can leave a `with` holding its lock. `extend` takes it and notes that at once.
    taken: list[bool] = []
    try:
        taken.extend(map(_lock.acquire, [False]))
        if any(taken):  # This very thread may hold it. The next reading then adds the pool.
            _add_freed_pools()
    finally:
        if taken == [True]:
            _lock.release()


def _add_freed_pools() -> None:
    for _ in range(len(_freed)):
        _add_to_totals(_freed[0], _freed[0].stats(), _MOST_SERIES_FOR_FREED_POOLS)
        _freed.popleft()  # Last, so that an interruption leaves the pool for the next call.


def _add_to_totals(pool: Pool, stats: PoolStats, most_series: int) -> str:
    """Add what the pool has counted since its previous reading, and return its series' name."""
    name = encodable(stats.name)  # One lone surrogate would fail the whole export.
    if _DEFAULT_NAME.fullmatch(name):
        name = "(unnamed)"
    elif name not in _totals and len(_totals) >= most_series:
        name = "(other)"
    reading: Counts = Counter({field: getattr(stats, field) for field in COUNTERS})
    # The pool stores this itself, since the collector clears weak references before finalizers.
    previous: Counts = vars(pool).get("previous_reading", Counter())
    for timing, (counts, nanoseconds) in zip(TIMINGS, timing_counts(pool), strict=True):
        reading[timing] = previous[timing] + (nanoseconds - previous[timing]) % 2**64  # It wraps.
        for middle, count in counts.items():
            reading[timing, bisect_left(BOUNDS, middle / 1e9)] += count
    totals = _totals.get(name, Counter()) + (reading - previous)
    vars(pool)["previous_reading"], _totals[name] = reading, totals
    return name


def _reset() -> None:
    """A forked child counts from zero, as its pools do."""
    global _lock
    _freed.clear()
    _totals.clear()
    for pool in live_pools():
        vars(pool).pop("previous_reading", None)
    _lock = threading.Lock()
