"""The soak's record of every task, and the check that each ended exactly once."""

import itertools
from collections import Counter

from pyworkq import RejectedExecutionError


class Planned(Exception):
    """What a task raises on purpose."""


class NoThread(Exception):
    """What an unreliable thread factory raises."""


def means_not_run(error):
    """Whether a pool may give this error for a task that it did not run."""
    return isinstance(error, (RejectedExecutionError, NoThread)) or (
        type(error) is RuntimeError and "after shutdown" in str(error)
    )


class Entry:
    """One task. The lists get an item for each event, since appending loses none in a race."""

    def __init__(self, number, kind, raises):
        self.number, self.kind, self.raises = number, kind, raises
        self.result = number
        self.future = None
        self.must_have_run = None  # for a task without a future, where its submitter can tell
        self.calls, self.endings, self.reports = [], [], []
        self.tallies = bytearray(1)  # a native task's runs, for each of its items
        self.expected_endings = 0

    @property
    def runs(self):
        assert len(set(self.tallies)) == 1, f"{self} ran only in part"
        return len(self.calls) + self.tallies[0]

    @property
    def has_failed(self):
        return self.runs * self.raises

    def watch(self):
        self.expected_endings += 1
        self.future.add_done_callback(self.endings.append)

    def audit(self):
        assert self.runs <= 1, f"{self} ran twice"
        assert self.must_have_run in (None, self.runs), f"{self} contradicts its submitter"
        assert len(self.reports) <= self.runs * self.raises, f"{self} was wrongly reported"
        if self.future is None:
            return
        assert self.future.done(), f"{self} was left pending"
        assert len(self.endings) == self.expected_endings, f"{self} lost or repeated a callback"
        if self.future.cancelled() or means_not_run(self.future.exception()):
            assert self.runs == 0, f"{self} ran, though its future denies it"
        elif self.raises:
            assert self.runs == 1 and isinstance(self.future.exception(), Planned), self
        else:
            assert self.runs == 1 and self.future.result() == self.result, self

    def __repr__(self):
        return f"Entry({vars(self)})"


class EntryWithOptions(Entry):
    """Its first few attempts raise. It counts as run if its last attempt ended its future."""

    failures = attempts_allowed = 0
    is_running = False

    @property
    def runs(self):
        future = self.future
        return not (future is None or future.cancelled() or means_not_run(future.exception()))

    @property
    def has_failed(self):
        return self.runs and self.future.exception() is not None

    def audit(self):
        assert len(self.calls) <= self.attempts_allowed, f"{self} was tried too often"
        if self.future is None:
            assert not self.calls, f"{self} ran, though it was refused"
            return
        assert self.future.done(), f"{self} was left pending"
        assert len(self.endings) == self.expected_endings, f"{self} lost or repeated a callback"
        assert len(self.reports) <= 1, f"{self} was reported twice"
        if not self.runs:
            assert len(self.calls) < self.attempts_allowed, f"{self} had its last attempt"
        elif (error := self.future.exception()) is None:
            assert self.future.result() == self.result and len(self.calls) > self.failures, self
        else:
            assert self.calls and isinstance(error, Planned | TimeoutError), (self, error)


class Ledger:
    def __init__(self):
        self.entries = []
        self._numbers = itertools.count()

    def open(self, kind, raises=False, entry_class=Entry):
        self.entries.append(entry := entry_class(next(self._numbers), kind, raises))
        return entry

    def audit(self, pools, *, has_foreign_tasks):
        """Check each entry, and their sums against the counters of pools that have terminated.

        The sums account for tasks without a future. Returns the count of each kind and outcome.
        """
        for entry in self.entries:
            entry.audit()
        all_stats = [pool.stats() for pool in pools]
        for stats in all_stats:
            assert (stats.state, stats.active, stats.queued) == ("terminated", 0, 0), stats
            assert stats.accepted == stats.completed + stats.cancelled + stats.dropped, repr(stats)
        runs = sum(entry.runs for entry in self.entries)
        counted = sum(stats.completed + stats.caller_ran for stats in all_stats)
        assert runs <= counted if has_foreign_tasks else runs == counted, (runs, all_stats)
        return Counter((entry.kind, "run" if entry.runs else "not run") for entry in self.entries)
