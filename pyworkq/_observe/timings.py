"""A pool's waiting and running times, in forms that show what is happening now."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Self

from pyworkq._engine import timing_counts
from pyworkq._pool.pool import Pool


@dataclass(frozen=True)
class Histogram:
    """The difference between two readings is the histogram of the tasks between them."""

    counts: Counter[int] = field(default_factory=Counter)  # by a bucket's middle, in nanoseconds

    def __sub__(self, earlier: Self) -> Self:
        return type(self)(self.counts - earlier.counts)

    def percentile(self, percent: int) -> float | None:
        """Return seconds, or None if there was no task."""
        wanted, seen = self.counts.total() * percent, 0
        for middle, count in sorted(self.counts.items()):
            seen += count
            if seen * 100 >= wanted:
                return middle / 1e9
        return None


def histograms(pool: Pool) -> dict[str, Histogram]:
    waits, runs = (Histogram(Counter(counts)) for counts, _ in timing_counts(pool))
    return {"wait": waits, "run": runs}


def oldest_wait(pool: Pool) -> float:
    return pool.oldest_wait


def longest_run(pool: Pool) -> float:
    return max((worker.running_for for worker in pool.workers()), default=0.0)
