"""The metrics, defined once for Prometheus and OpenTelemetry, and read only when they ask."""

import threading
import weakref
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from pyworkq._engine import live_pools
from pyworkq._observe.journals import tracked
from pyworkq._observe.text import size
from pyworkq._observe.timings import Histogram, histograms, longest_run, oldest_wait
from pyworkq._pool.pool import Pool
from pyworkq._stats import PoolStats
from pyworkq._util.after_fork import repair_in_forked_child
from pyworkq._util.log import Throttle, logger

_throttle = Throttle()


class Level(NamedTuple):
    """A field of `PoolStats`, or of a journal's `stats()`, that rises and falls."""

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
# In seconds. Each must be where one of the engine's buckets begins: see histogram.h.
BOUNDS = (1e-4, 1e-3, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 600)


class Age(NamedTuple):
    """The time so far of a task that no histogram has yet."""

    read: Callable[[Pool], float]
    prometheus: str
    opentelemetry: str
    description: str


AGES = (
    Age(oldest_wait, "oldest_wait", "task.wait.oldest", "Age of the oldest waiting task."),
    Age(longest_run, "longest_run", "task.run.longest", "Time so far of the longest running task."),
)
JOURNAL_LEVELS = (
    Level("waiting", "waiting_tasks", "task.waiting", "{task}", "Stored tasks yet to start."),
    Level("running", "running_tasks", "task.running", "{task}", "Stored tasks that are running."),
    Level("dead", "dead_tasks", "task.dead", "{task}", "Stored tasks that were given up on."),
    Level("oldest_age", "oldest_age_seconds", "oldest_age", "s", "Age of the oldest waiting task."),
)


def live_stats() -> dict[Pool, PoolStats]:
    """Ask the pools, since a subclass may give any method of an executor another meaning."""
    return {pool: pool.stats() for pool in live_pools() if pool.executor() is not None}


class Tally(NamedTuple):
    """What only ever grows."""

    counters: Counter[str]
    histograms: dict[str, Histogram]

    def with_increase(self, old: "Tally", new: "Tally") -> "Tally":
        return Tally(
            self.counters + (new.counters - old.counters),
            {
                timing: histogram + (new.histograms[timing] - old.histograms[timing])
                for timing, histogram in self.histograms.items()
            },
        )


_NOTHING = Tally(Counter(), dict.fromkeys(TIMINGS, Histogram()))


class Series(NamedTuple):
    name: str
    pools: dict[Pool, PoolStats]
    totals: Tally

    def counter(self, field: str) -> int:
        return self.totals.counters[field]

    def level(self, field: str) -> float | None:
        """Return None for the size of a queue without bound."""
        values = [getattr(stats, field) for stats in self.pools.values()]
        return None if None in values else size(sum(map(size, values)))

    def timing(self, timing: str, statistic: str) -> float:
        """Percentiles cannot be added, so this is the worst of the namesakes'."""
        times = [getattr(stats, f"{timing}_time") for stats in self.pools.values()]
        return float(max(getattr(each, statistic) for each in times))

    def age(self, age: Age) -> float:
        return max(map(age.read, self.pools))

    def buckets(self, timing: str) -> list[tuple[str, int]]:
        """Return each value of the label `le`, with its count."""
        histogram = self.totals.histograms[timing]
        finite = [(str(float(bound)), histogram.up_to(bound)) for bound in BOUNDS]
        return [*finite, ("+Inf", self.timed_tasks(timing))]

    def timed_tasks(self, timing: str) -> int:
        return self.totals.histograms[timing].counts.total()

    def timed_seconds(self, timing: str) -> float:
        return self.totals.histograms[timing].nanoseconds / 1e9


class Reader:
    """Reads every live pool, by name. A name is one time series, so namesakes are combined."""

    def __init__(self) -> None:
        self._start_afresh()
        repair_in_forked_child(self, Reader._start_afresh)  # as the pools' own counts do

    def _start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._previous: weakref.WeakKeyDictionary[Pool, Tally] = weakref.WeakKeyDictionary()
        self._totals: dict[str, Tally] = {}

    def read(self) -> list[Series]:
        with self._lock:
            namesakes: dict[str, dict[Pool, PoolStats]] = {}
            for pool, stats in live_stats().items():
                name = _label(stats.name)
                namesakes.setdefault(name, {})[pool] = stats
                counters = Counter({field: getattr(stats, field) for field in COUNTERS})
                old, new = self._previous.get(pool, _NOTHING), Tally(counters, histograms(pool))
                self._previous[pool] = new
                # Add increases, since a plain sum would fall when one of two namesakes is freed.
                self._totals[name] = self._totals.get(name, _NOTHING).with_increase(old, new)
            self._totals = {name: self._totals[name] for name in namesakes}
            return [Series(name, pools, self._totals[name]) for name, pools in namesakes.items()]


def read_journals() -> dict[tuple[str, str], dict[str, float]]:
    """Return the fields of `JOURNAL_LEVELS` for each open journal, by its pool's name and path."""
    readings = {}
    for journal in tracked():
        try:
            stats = journal.stats()
        except Exception as error:  # it must not take the other metrics with it
            if journal in tracked() and _throttle.allows("journal"):
                logger.warning("the journal %r is left out of the metrics: %r", journal.path, error)
        else:
            levels = {level.field: getattr(stats, level.field) for level in JOURNAL_LEVELS}
            readings[_label(journal.pool_name), _label(journal.path)] = levels
    return readings


def _label(text: str) -> str:
    """A lone surrogate, as from a file name, would fail the export of every metric."""
    return text.encode(errors="backslashreplace").decode()
