"""Watches a pool for a moment and records what its workers did. Needs no worker to respond."""

import gc
import itertools
import operator
import sys
import threading
import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from pyworkq._engine import (
    CollectorTimer,
    find_deadlock,
    monotonic,
    nap,
    nap_and_time_gil,
    read_gil_sharing,
    seconds_rested,
)
from pyworkq._observe.stacks import Frame, WorkerSample, started_workers
from pyworkq._observe.thread_clock import (
    ThreadReading,
    cpu_wait_seconds,
    read_processes,
    read_threads,
)
from pyworkq._observe.wait_sampler import WaitSampler
from pyworkq._observe.waits import Wait
from pyworkq._pool.pool import Pool
from pyworkq._stats import PoolStats
from pyworkq._util.processors import processor_capacity

_NAPS = 16
_FEWEST_NAPS = 3
_NAPS_PER_POLL = 2
_POLLS_PER_SAMPLE = 2
# In a larger pool, repeated stack samples would disturb the workers, and one sample is enough.
_MOST_TO_SAMPLE = 32
# Well above the delay in waking from a sleep, well below the default switch interval of 5 ms.
_NOTICEABLE_GIL_DELAY = 0.001
# Linux ends a timed wait about this much late.
_TIMER_SLACK = 60e-6


@dataclass(frozen=True)
class WorkerReport:
    """One worker in a `Diagnosis`.

    A share is a part of the watched time, from 0 to 1. It is None outside Linux, and for a worker
    that had only just started. In a process pool, the shares and `kernel_function` describe the
    worker's process, and a task has no `stack`.
    """

    __module__ = "pyworkq"

    name: str
    native_id: int | None
    """The OS thread id, as `top -H` shows it."""
    task: str | None
    """The name of the function that it runs, or None between tasks."""
    running_for: float
    stack: tuple[Frame, ...]
    """Innermost call first."""
    kernel_function: str | None = None
    """Where it sleeps in the Linux kernel."""
    cpu_share: float | None = None
    cpu_wait_share: float | None = None
    """Ready to run, but without a processor."""
    gil_wait_share: float | None = None
    """An estimate."""
    disk_wait_share: float | None = None
    """In uninterruptible sleep, which is nearly always a wait for storage."""
    pid: int | None = None
    """The id of the worker's process, in a process pool."""


class ContinuousWait(NamedTuple):
    """A worker that stayed in one wait while it was watched."""

    worker: WorkerReport
    wait: Wait


class Collections(NamedTuple):
    number: int
    seconds: float
    cpu_seconds: float
    longest: float


class GilSharing(NamedTuple):
    """What the engine did for threads that compute. See fair_gil.h."""

    computing: float = 0.0  # In seconds, as is the next.
    shortened: float = 0.0
    intervals: float = 0.0

    def since(self, earlier: "GilSharing") -> "GilSharing":
        return GilSharing._make(map(operator.sub, self, earlier))

    def time_between_requests(self, elapsed: float) -> float:
        """Return for how long a thread that wants the GIL has slept at a time, on average."""
        requests = max(elapsed - self.shortened, 0.0) / sys.getswitchinterval()
        if self.intervals:
            requests += self.shortened / (self.shortened / self.intervals + _TIMER_SLACK)
        return elapsed / requests


class WorkerTime(NamedTuple):
    """The unit is a worker: 2.0 means two workers for all the watched time."""

    cpu: float
    cpu_wait: float
    gil_wait: float
    disk_wait: float

    @property
    def computing(self) -> float:
        return self.cpu + self.cpu_wait


@dataclass(frozen=True)
class Evidence:
    """It holds only numbers and names, so it keeps no pool, task or argument alive."""

    stats: PoolStats
    workers: tuple[WorkerReport, ...]
    elapsed: float
    completed: int  # This and the next two count tasks during the watch.
    failed: int
    rejected: int
    busy: float  # The mean number of workers with a task.
    queued: float  # The mean number of tasks that wait for a worker or for the rate.
    deferred: float  # The mean number of tasks that wait for their key, a delay or a retry.
    rate: float | None
    sleeping: int  # Workers that did not run at all in half or more of the gaps between polls.
    processors: float
    process_cpu: float  # In processors, without the watching thread's own use.
    gil_delay: float | None  # The upper quartile of waits for the GIL, if there is one.
    gil_contended: bool
    collections: Collections
    throttled: int  # Workers that the pool kept from waiting tasks, for most of the time.
    waits: tuple[Wait, ...]  # One for each busy worker, in a typical sample.
    continuous_waits: tuple[ContinuousWait, ...]
    deadlocked_workers: tuple[WorkerReport, ...]
    deadlocked_with: tuple[str, ...]  # The names of other pools.
    # Only for a process pool: the time of the threads that serve the processes. For such a pool,
    # `spent` is the time of the processes, and `process_cpu` includes them.
    parent_spent: WorkerTime | None = None

    @property
    def has_processes(self) -> bool:
        return self.parent_spent is not None

    @property
    def is_timed(self) -> bool:
        return any(worker.cpu_share is not None for worker in self.workers)

    @property
    def spent(self) -> WorkerTime:
        if not self.is_timed and not self.has_processes:
            # Without a clock for each thread, the pool is charged with the process's CPU time.
            cpu = min(self.process_cpu, self.busy)
            contended = self.gil_contended and cpu >= 0.05
            return WorkerTime(cpu, 0.0, self.busy - cpu if contended else 0.0, 0.0)
        return WorkerTime._make(
            sum(getattr(worker, f"{name}_share") or 0.0 for worker in self.workers)
            for name in WorkerTime._fields
        )


def collect_evidence(pool: Pool, interval: float) -> Evidence:
    timer = CollectorTimer()
    watch = _Watch(pool)
    watch.sampler.take({})
    gc.callbacks.append(timer)
    try:
        started, cpu_before = monotonic(), _cpu_of_other_threads()
        sharing = GilSharing(*read_gil_sharing())
        watch.run(interval)
        sharing = GilSharing(*read_gil_sharing()).since(sharing)
        elapsed, cpu = monotonic() - started, _cpu_of_other_threads() - cpu_before
    finally:
        gc.callbacks.remove(timer)

    gil_delay, process_cpu = watch.gil_delay(), max(cpu, 0.0) / elapsed
    # Beside a thread that computes, the engine keeps the delay short.
    contended = _is_contended(gil_delay, process_cpu) or sharing.computing >= 0.6 * elapsed
    gil_sleep = sharing.time_between_requests(elapsed) if contended else 0.0
    workers = watch.sampler.take(watch.kernel_functions())
    shares = {
        thread: _shares(readings, gil_sleep, watch.rested(thread))
        for thread, readings in watch.threads.items()
    }
    parent_spent = None
    if watch.has_processes:
        parent_spent = _total(shares.values())
        shares = {thread: _shares(readings, 0.0) for thread, readings in watch.readings.items()}
        process_cpu += _total(shares.values()).cpu
    kernel_functions = watch.kernel_functions()
    reports = {
        thread: _report(thread, worker, kernel_functions.get(thread), shares.get(thread, {}))
        for thread, worker in workers.items()
    }
    stuck, pools = find_deadlock(pool)
    if stuck:  # Workers move during a search, so one search can find a false deadlock.
        nap(0.01)
        stuck &= find_deadlock(pool)[0]
    deadlocked = [reports[thread] for thread in reports if thread in stuck]
    first, last = watch.stats[0], watch.stats[-1]
    return Evidence(
        stats=last,
        workers=tuple(reports.values()),
        elapsed=elapsed,
        completed=last.completed - first.completed,
        rejected=last.rejected - first.rejected,
        busy=_mean(watch.busy),
        queued=_mean(watch.queued),
        sleeping=sum(
            _is_mostly_sleeping(readings) and not watch.rested(thread)
            for thread, readings in watch.readings.items()
        ),
        processors=processor_capacity(),
        process_cpu=process_cpu,
        gil_delay=gil_delay,
        gil_contended=contended,
        collections=Collections(timer.collections, timer.seconds, timer.cpu_seconds, timer.longest),
        throttled=sorted(watch.throttled)[len(watch.throttled) // 2],
        failed=last.failed - first.failed,
        waits=watch.sampler.typical(contended and not watch.has_processes),
        continuous_waits=tuple(
            ContinuousWait(reports[thread], wait)
            for thread, wait in watch.sampler.continuous_waits().items()
            if (reports[thread].cpu_share or 0.0) < 0.01
        ),
        deadlocked_workers=tuple(deadlocked),
        deadlocked_with=tuple(sorted(other.name for other in pools - {pool})) if stuck else (),
        deferred=_mean(watch.deferred),
        rate=pool.sizing.rate,
        parent_spent=parent_spent,
    )


class _Watch:
    """Polls a pool between short naps, and times the wait for the GIL after each."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.stats: list[PoolStats] = []
        self.throttled: list[int] = []
        self.deferred: list[int] = []
        self.queued: list[int] = []
        self.busy: list[int] = []
        self.has_processes = pool.process_ids() is not None
        self.threads: dict[threading.Thread, list[ThreadReading]] = {}
        # Of whatever runs each worker's tasks.
        self.readings = {} if self.has_processes else self.threads
        self._pids: dict[threading.Thread, int] = {}
        self._rests: dict[threading.Thread, list[float]] = {}
        self.sampler = WaitSampler(pool)
        self._delays: list[float] = []

    def run(self, interval: float) -> None:
        deadline = monotonic() + interval
        while len(self._delays) < _FEWEST_NAPS or monotonic() < deadline:
            if len(self._delays) % _NAPS_PER_POLL == 0:
                self._poll(last=False)
            self._nap(interval / _NAPS)
            if self.pool.terminated:
                break
        self._poll(last=True)

    def gil_delay(self) -> float | None:
        if not getattr(sys, "_is_gil_enabled", lambda: True)():
            return None
        # The median would be too low, because more naps fit into the time when the GIL is free.
        return sorted(self._delays)[3 * len(self._delays) // 4]

    def kernel_functions(self) -> dict[threading.Thread, str | None]:
        return {thread: readings[-1].kernel_function for thread, readings in self.readings.items()}

    def rested(self, thread: threading.Thread) -> float:
        """Return how long the worker has waited for its turn to compute."""
        return max(self._rests[thread]) - self._rests[thread][0] if thread in self._rests else 0.0

    def _nap(self, seconds: float) -> None:
        """Record the wait for the GIL after a nap, less any time spent waiting for a processor."""
        me = threading.get_native_id()
        cpu_wait, started = cpu_wait_seconds(me), monotonic()
        taking = nap_and_time_gil(seconds)
        late = monotonic() - started - seconds - (cpu_wait_seconds(me) - cpu_wait)
        self._delays.append(max(min(taking, late), 0.0))

    def _poll(self, last: bool) -> None:
        threads = {thread.native_id or 0: thread for thread in started_workers(self.pool)}
        sample = len(self.stats) % _POLLS_PER_SAMPLE == 1 and len(threads) <= _MOST_TO_SAMPLE
        # Most readings are brief, because full ones would disturb a large pool.
        has_new = any(thread not in self.threads for thread in threads.values())
        full = last or sample or has_new
        readings = read_threads(threads, full=full)
        for native_id, reading in readings.items():
            thread = threads[native_id]
            self.threads.setdefault(thread, []).append(reading)
            if full:
                self._rests.setdefault(thread, []).append(seconds_rested(thread.ident or 0))
        if pids := self.pool.process_ids():
            readings = self._read_processes(pids, full)
        self._count()
        # Without a GIL a sample pauses the workers, and those that compute would seem to block.
        awake = sum(reading.state == b"R" for reading in readings.values())
        if sample and not last and awake < self.stats[-1].active:
            self.sampler.take(self.kernel_functions())

    def _read_processes(
        self, pids: dict[threading.Thread, int], full: bool
    ) -> dict[int, ThreadReading]:
        readings = read_processes(pids.values(), full or pids != self._pids)
        for thread, pid in pids.items():
            if self._pids.get(thread) != pid:  # A new process has a new clock.
                self.readings.pop(thread, None)
            if pid in readings:
                self.readings.setdefault(thread, []).append(readings[pid])
        self._pids = pids
        return readings

    def _count(self) -> None:
        deferred, stats = self.pool.deferred, self.pool.stats()
        deferred = min(max(deferred, self.pool.deferred), stats.queued)  # It may change meanwhile.
        queued = stats.queued - deferred
        self.stats.append(stats)
        self.deferred.append(deferred)
        self.queued.append(queued)
        # A worker between two tasks of a backlog is not idle, unless it waits for the rate.
        has_backlog = queued and self.pool.sizing.rate is None
        self.busy.append(stats.pool_size if has_backlog else stats.active)
        self.throttled.append(self.pool.throttled)


def _report(
    thread: threading.Thread,
    worker: WorkerSample,
    kernel_function: str | None,
    shares: dict[str, float],
) -> WorkerReport:
    return WorkerReport(
        name=thread.name,
        native_id=thread.native_id,
        task=worker.view.task.name if worker.view.task else None,
        running_for=worker.view.running_for,
        stack=worker.stack,
        kernel_function=kernel_function,
        pid=worker.pid,
        **shares,
    )


def _shares(
    readings: list[ThreadReading], gil_sleep: float, rested: float = 0.0
) -> dict[str, float]:
    if len(readings) < 2:
        return {}
    first, last = readings[0], readings[-1]
    elapsed = last.taken_at - first.taken_at
    # The counts are zero in the last reading of a thread that was ending.
    sleeps = max(last.sleeps - first.sleeps, 0)
    cpu = min((last.cpu_seconds - first.cpu_seconds) / elapsed, 1.0)
    if sleeps < len(readings) and all(reading.state == b"R" for reading in readings):
        # The kernel's count leaves out a wait still in progress, which is long in a large crowd.
        cpu_wait = 1 - cpu
    else:
        cpu_wait = min(max(last.cpu_wait_seconds - first.cpu_wait_seconds, 0) / elapsed, 1 - cpu)
    # A thread that wants the GIL wakes once every switch interval to ask for it. One that waits
    # for anything else sleeps through, as does a worker that rests until its turn to compute.
    gil_wait = min((sleeps * gil_sleep + rested) / elapsed, 1 - cpu)
    return {
        "cpu_share": cpu,
        # On a busy machine the two waits overlap, since asking for the GIL needs a processor.
        "cpu_wait_share": min(cpu_wait, 1 - cpu - gil_wait),
        "gil_wait_share": gil_wait,
        "disk_wait_share": _mean([reading.state == b"D" for reading in readings]),
    }


def _total(shares: Collection[dict[str, float]]) -> WorkerTime:
    return WorkerTime._make(
        sum(each.get(f"{name}_share", 0.0) for each in shares) for name in WorkerTime._fields
    )


def _is_mostly_sleeping(readings: list[ThreadReading]) -> bool:
    ran = [new.cpu_seconds > old.cpu_seconds for old, new in itertools.pairwise(readings)]
    return 2 * sum(ran) <= len(ran)


def _is_contended(gil_delay: float | None, process_cpu: float) -> bool:
    if gil_delay is None or gil_delay < _NOTICEABLE_GIL_DELAY:
        return False
    # Either a thread kept the GIL until asked to release it, or many threads kept it busy in turn.
    return gil_delay >= 0.6 * sys.getswitchinterval() or process_cpu >= 0.6


def _cpu_of_other_threads() -> float:
    return time.process_time() - time.thread_time()


def _mean(values: list[int]) -> float:
    return sum(values) / len(values)
