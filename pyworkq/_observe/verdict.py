"""Names the cause from the evidence. docs/my-pool-is-full.md gives the same rules in words."""

from typing import Literal, NamedTuple

from pyworkq._observe.evidence import Evidence
from pyworkq._observe.text import size

Cause = Literal["healthy", "blocked", "cpu", "gil", "gc", "deadlock"]


class Verdict(NamedTuple):
    cause: Cause
    finding: str
    more_workers_help: bool
    advice: str


class WorkerTime(NamedTuple):
    """Where the workers' time went, in workers: 2.0 is two of them for all the watched time."""

    cpu: float
    cpu_wait: float
    gil_wait: float
    disk_wait: float

    @property
    def computing(self) -> float:
        return self.cpu + self.cpu_wait


_HEALTHY = Verdict(
    "healthy",
    "the pool has workers to spare",
    False,
    "Workers are not short now. If it refused a task, a burst has passed: a queue would absorb it.",
)
_DEADLOCK = Verdict(
    "deadlock",
    "every worker is waiting on a task that needs a worker of this same pool",
    False,
    "They would only put it off. Submit the inner tasks to another pool, or call them directly.",
)
_GC = Verdict(
    "gc",
    "the garbage collector keeps pausing every thread",
    False,
    "Allocate fewer containers, gc.freeze() long-lived data, or raise gc.set_threshold().",
)
_GIL = Verdict(
    "gil",
    "the GIL is contended, and only one thread at a time can run Python code",
    False,
    "Move the computing to processes, to code that releases the GIL, or to free-threaded Python.",
)
_HELD_BACK = Verdict(
    "healthy",
    "workers are held back, because these tasks finish sooner without passing the GIL around",
    False,
    "This is not a fault: the pool lets more in as soon as its tasks block.",
)
_HELD_BACK_AND_FULL = _GIL._replace(finding=f"{_HELD_BACK.finding}, but still more arrive")
_CPU_SATURATED = Verdict(
    "cpu",
    "the workers are computing, and the processors are saturated",
    False,
    "Add processors or CPU quota, stop whatever else uses them, or make the tasks cheaper.",
)
_CPU_SPARE = Verdict(
    "cpu",
    "the workers are computing, and there are processors to spare",
    True,
    "Go up to about one worker for each processor.",
)
_DISK = Verdict(
    "blocked",
    "the workers are blocked, with a wait on disk",
    False,
    "They would queue for the same disk. Take the disk access out of the task, or batch it.",
)
_LOCK = Verdict(
    "blocked",
    "most workers are blocked on a lock, at one line",
    False,
    "They would queue for the same lock. Shorten what its holder does.",
)
_BLOCKED_NO_HEADROOM = Verdict(
    "blocked",
    "the workers are blocked on I/O, a sleep or a lock",
    False,
    "Other work already uses up the processors or the GIL.",
)
_BLOCKED = Verdict(
    "blocked",
    "the workers are blocked on I/O, a sleep or a lock",
    True,
    "That holds only if what they wait for can serve more callers at once.",
)


def judge(evidence: Evidence) -> Verdict:
    busy, spent = evidence.busy, worker_time(evidence)
    roomy = busy < 0.75 * size(evidence.stats.max_workers) and evidence.queued < 0.5
    roomy = roomy and not evidence.rejected
    processors_used_up = evidence.process_cpu >= 0.85 * evidence.processors
    # On a crowded machine a task that mostly sleeps also waits long for its few CPU turns.
    computing = spent.computing >= 0.75 * busy or spent.cpu >= busy - spent.computing
    computing = computing or (processors_used_up and not _timed(evidence))

    if evidence.deadlocked:
        return _DEADLOCK
    if not busy or not evidence.workers:
        return _HEALTHY
    if _collector_dominates(evidence):
        return _GC
    if evidence.held_back:
        return _HELD_BACK_AND_FULL if evidence.rejected else _HELD_BACK
    if roomy and busy < 1.5:
        return _HEALTHY
    if _gil_dominates(evidence, spent):
        return _GIL
    if computing and (processors_used_up or spent.cpu_wait >= 0.25 * spent.cpu):
        return _CPU_SATURATED
    if roomy:
        return _HEALTHY
    if computing:
        return _CPU_SPARE if busy + 0.5 <= evidence.processors else _CPU_SATURATED
    # One worker on the disk is enough: the others are often waiting for a lock that it holds.
    if spent.disk_wait >= 0.2:
        return _DISK
    if evidence.at_one_lock >= max(2, 0.5 * busy) and not evidence.gil_contended:
        return _LOCK
    crowded = processors_used_up or spent.cpu_wait >= 2 * evidence.processors
    return _BLOCKED_NO_HEADROOM if crowded or evidence.gil_contended else _BLOCKED


def worker_time(evidence: Evidence) -> WorkerTime:
    workers = evidence.workers
    if not _timed(evidence):
        # Without a clock for each thread, all that the process used is put down to the pool.
        cpu = min(evidence.process_cpu, evidence.busy)
        contended = evidence.gil_contended and cpu >= 0.05
        return WorkerTime(cpu, 0.0, evidence.busy - cpu if contended else 0.0, 0.0)
    return WorkerTime(
        cpu=sum(worker.cpu_share or 0.0 for worker in workers),
        cpu_wait=sum(worker.cpu_wait_share or 0.0 for worker in workers),
        gil_wait=sum(worker.gil_wait_share or 0.0 for worker in workers),
        disk_wait=sum(worker.disk_wait_share or 0.0 for worker in workers),
    )


def _timed(evidence: Evidence) -> bool:
    return any(worker.cpu_share is not None for worker in evidence.workers)


def _collector_dominates(evidence: Evidence) -> bool:
    collections = evidence.collections
    # Workers that did not want to run lost nothing by a pause, however long it was.
    awake = len(evidence.workers) - evidence.dormant
    return (
        collections.seconds >= 0.3 * evidence.elapsed
        # A finalizer that sleeps makes a collection long, but pauses nobody.
        and collections.cpu_seconds >= 0.1 * evidence.process_cpu * evidence.elapsed
        and collections.cpu_seconds >= 0.01 * collections.seconds
        and awake >= 0.5 * evidence.busy
    )


def _gil_dominates(evidence: Evidence, spent: WorkerTime) -> bool:
    if not evidence.gil_contended:
        return False
    # Time without a processor is left out, so that a crowded machine does not hide the GIL.
    workers_wait = spent.gil_wait > 0.3 * max(evidence.busy - spent.cpu_wait, spent.cpu)
    # A lone worker waits for nobody, but a second one would wait for it.
    one_worker_holds_it = (
        0.5 * evidence.busy <= spent.computing < 1.25 and spent.cpu >= 0.75 * evidence.process_cpu
    )
    return workers_wait or one_worker_holds_it
