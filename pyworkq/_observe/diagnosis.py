"""`pool.diagnose()`: evidence, then a verdict, then text."""

import math

from pyworkq._observe.diagnosis_text import describe
from pyworkq._observe.evidence import Evidence, WorkerReport, collect_evidence
from pyworkq._observe.judge import Cause, judge
from pyworkq._pool.pool import Pool
from pyworkq._stats import PoolStats
from pyworkq._util import checks


class Diagnosis:
    """Why a pool is busy. `str()` gives the cause, the evidence and the workers' stacks.

    It holds names and numbers only: no pool, task or argument.
    """

    __module__ = "pyworkq"

    cause: Cause
    """One of "healthy", "blocked", "cpu", "gil", "gc" and "deadlock"."""
    more_workers_help: bool
    """Whether raising `max_workers` is likely to raise throughput. False if that is unclear."""
    workers: list[WorkerReport]
    """Every worker, idle ones included."""
    stats: PoolStats
    """The pool at the end of the watched time."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence, self._verdict = evidence, judge(evidence)
        self.cause = self._verdict.cause
        self.more_workers_help = bool(self._verdict.more_workers_help)
        self.workers = list(evidence.workers)
        self.stats = evidence.stats

    def __str__(self) -> str:
        return describe(self._evidence, self._verdict)

    def __repr__(self) -> str:
        return f"<Diagnosis of {self.stats.name!r}: {self.cause}, {len(self.workers)} workers>"


def diagnose(pool: Pool, interval: float = 0.2) -> Diagnosis:
    seconds = checks.seconds("interval", interval)
    if seconds is None or seconds == math.inf:
        raise ValueError(f"interval must be a finite number of seconds, not {interval!r}")
    return Diagnosis(collect_evidence(pool, seconds))
