"""Names the cause from the evidence. docs/my-pool-is-full.md gives the same rules in words."""

from collections import Counter
from collections.abc import Collection
from typing import Literal, NamedTuple

from pyworkq._observe.evidence import Evidence, WorkerTime
from pyworkq._observe.text import count, duration, size
from pyworkq._observe.waits import LIMITED_CAPACITY, LOCK_LIKE, UNKNOWN_CAPACITY, Kind, Wait

Cause = Literal["healthy", "blocked", "cpu", "gil", "gc", "deadlock"]


class Verdict(NamedTuple):
    cause: Cause
    finding: str
    more_workers_help: bool | None  # None if the evidence does not decide.
    advice: str


_LONG = 1.0  # Seconds: the report mentions a task of this age that stays in one wait.
_LONG_FOR_A_PAIR = 0.15

_HEALTHY = Verdict(
    "healthy",
    "the pool has workers to spare",
    False,
    "If the pool refused a task, then a burst has passed. A queue would absorb the next one.",
)
_DEFERRED = Verdict(
    "healthy",
    "tasks wait for their key, a delay or a retry, not for a worker",
    False,
    "No task is ready to run. Waiting tasks count as queued, so they can fill a bounded pool.",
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
    "Move the computing to a pyworkq.ProcessPoolExecutor, to code that releases the GIL, or to "
    "free-threaded Python.",
)
_THROTTLED = Verdict(
    "healthy",
    "workers are held back, because these tasks finish sooner without passing the GIL around",
    False,
    "This is not a fault: the pool uses more workers as soon as its tasks block.",
)
_THROTTLED_AND_FULL = _GIL._replace(finding=f"{_THROTTLED.finding}, but still more arrive")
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

_PASSING_ON = Verdict(
    "cpu",
    "the workers' processes wait for this one, which sends their tasks and receives the results",
    False,
    "Send fewer and longer tasks, with smaller arguments and results.",
)
_PASSING_ON_SLOWLY = _PASSING_ON._replace(
    cause="gil",
    finding=f"{_PASSING_ON.finding}, and its GIL is contended",
    advice=f"{_PASSING_ON.advice} Move any other computing out of this process.",
)
_UNSEEN = Verdict(
    "blocked",
    "the workers wait for their processes, whose use of the CPU could not be read",
    None,
    "If the tasks compute, go up to about one worker for each processor.",
)

_SAME_LOCK = "They would queue for the same lock. Shorten what its holder does."
_ONLY_IF_QUEUED = "They would help only if a queued task ends the wait. Find what should end it."
_TRY_IT = "Add a few, and keep them only if more tasks complete each second."
_ADVICE: dict[Kind, str] = {
    "lock": _SAME_LOCK,
    "file lock": _SAME_LOCK,
    "logging": "A handler writes one record at a time. Put the slow one behind a QueueHandler.",
    "database": "They would wait for the same transaction. Shorten it, or find what holds it open.",
    "semaphore": "They would queue for the same semaphore. Raise its count, or hold it less long.",
    "connection": "They would queue for the same connections. Allow more, or look for a leak.",
    "empty queue": "They would wait on the same queue. If it lends out connections, give it more.",
    "full queue": "They would wait on the same queue. Whatever reads it is too slow.",
    "pool": "Their tasks would wait there too. Diagnose that pool.",
    "deferred": "They would not make that task start sooner. Find what delays it.",
    "process": "They help unless the children fill the processors, or hang on an unread pipe.",
}

_IO = "the workers are blocked on I/O or a sleep"
_DISK = Verdict(
    "blocked",
    "the workers are blocked, with a wait on disk",
    False,
    "They would queue for the same disk. Take the disk access out of the task, or batch it.",
)
_NO_HEADROOM = Verdict(
    "blocked", _IO, False, "Other work already uses up the processors or the GIL."
)
_FAILING = Verdict(
    "blocked",
    f"{_IO}, and most tasks fail",
    None,
    "If those are timeouts, more callers only add to the load. Read the errors first.",
)
_REMOTE = Verdict(
    "blocked", _IO, None, f"They help only if the other side can serve more callers. {_TRY_IT}"
)
_SLEEPING = Verdict("blocked", _IO, True, "Each added worker can wait beside the others.")


def judge(evidence: Evidence) -> Verdict:
    if evidence.deadlocked_workers:
        return _deadlock(evidence)
    verdict, stuck = _judge_load(evidence), _stuck_workers(evidence)
    if verdict.cause == "healthy":
        return stuck or _with_long_waits(verdict, evidence)
    may_help = verdict.more_workers_help or verdict is _REMOTE
    if stuck and (verdict.cause, verdict.more_workers_help) != ("blocked", False):
        verdict = verdict._replace(finding=f"{verdict.finding}. Also, {stuck.finding}")
    if not may_help:
        return verdict
    if _are_mostly_deferred(evidence):
        return verdict._replace(more_workers_help=False, advice=f"The queued {_DEFERRED.finding}.")
    stats = evidence.stats
    if evidence.queued and stats.pool_size == stats.core_workers < stats.max_workers:
        advice = "Raise core_workers: this pool grows past it only once its queue is full."
        verdict = verdict._replace(advice=f"{verdict.advice} {advice}")
    if evidence.rate is not None:
        advice = f"The pool's rate still allows only {evidence.rate:g} starts a second."
        verdict = verdict._replace(advice=f"{verdict.advice} {advice}")
    return verdict if stuck else _with_long_waits(verdict, evidence)


def _judge_load(evidence: Evidence) -> Verdict:
    busy, spent = evidence.busy, evidence.spent
    has_spare = busy < 0.75 * size(evidence.stats.max_workers) and evidence.queued < 0.5
    has_spare = has_spare and not evidence.rejected
    processors_used_up = evidence.process_cpu >= 0.85 * evidence.processors
    # On a busy machine a task that mostly sleeps also waits long for its few CPU turns.
    computing = spent.computing >= 0.75 * busy or spent.cpu >= busy - spent.computing
    computing = computing or (processors_used_up and not evidence.is_timed)

    spare = _idle_for_a_reason(evidence) or (_HEALTHY if has_spare else None)

    if not busy or not evidence.workers:
        return spare or _HEALTHY
    if evidence.parent_spent is not None:
        if verdict := _judge_parent(evidence, evidence.parent_spent):
            return spare or verdict
    elif _collector_dominates(evidence):
        return _GC
    if evidence.throttled:
        return _THROTTLED_AND_FULL if evidence.rejected else _THROTTLED
    if spare and busy < 1.5:
        return spare
    gil_contended = evidence.gil_contended and not evidence.has_processes
    if gil_contended and _gil_dominates(evidence, spent):
        return _GIL
    if computing and (processors_used_up or spent.cpu_wait >= 0.25 * spent.cpu):
        return _CPU_SATURATED
    if spare:
        return spare
    # If only some workers compute, they may hold the lock for which the others wait.
    if computing and (spent.computing >= 0.8 * busy or not _queueing(evidence)):
        return _CPU_SPARE if busy + 0.5 <= evidence.processors else _CPU_SATURATED
    saturated = processors_used_up or spent.cpu_wait >= 2 * evidence.processors
    return _judge_waits(evidence, has_headroom=not (saturated or gil_contended))


def _judge_parent(evidence: Evidence, parent: WorkerTime) -> Verdict | None:
    """Return a verdict on a process pool, unless its processes alone explain why it is busy."""
    if not evidence.is_timed:
        return _UNSEEN
    # On a busy machine, even a thread that does little waits long for a processor.
    does_much = parent.cpu > 0.3 * evidence.spent.cpu or parent.gil_wait > 0.5 * evidence.busy
    blocked = evidence.busy - evidence.spent.computing
    if not does_much or parent.computing + parent.gil_wait < 0.5 * blocked:
        return None
    return _PASSING_ON_SLOWLY if evidence.gil_contended else _PASSING_ON


def _idle_for_a_reason(evidence: Evidence) -> Verdict | None:
    """Return a verdict if the queued tasks wait for something other than a worker."""
    busy, most, rate = evidence.busy, size(evidence.stats.max_workers), evidence.rate
    if rate is not None and evidence.queued >= 0.5 and busy <= most - 0.5:
        # Retries use up the rate without completing a task, so idle workers are evidence too.
        idle = busy <= evidence.stats.pool_size - 0.5 and evidence.process_cpu < 0.25
        if idle or evidence.completed + 1 >= 0.75 * rate * evidence.elapsed:
            return Verdict(
                "healthy",
                f"tasks wait for the pool's rate of {rate:g} starts a second, not for a worker",
                False,
                "Raise the rate, or submit less.",
            )
    if busy < 0.75 * most and _are_mostly_deferred(evidence):
        return _DEFERRED
    return None


def _are_mostly_deferred(evidence: Evidence) -> bool:
    # A periodic task or two explain nothing about a busy pool.
    return evidence.queued < 0.5 and evidence.deferred >= max(evidence.busy, 0.5)


def _deadlock(evidence: Evidence) -> Verdict:
    who = count(len(evidence.deadlocked_workers), "worker is", "workers are")
    finding = f"{who} waiting on a task that cannot end"
    advice = (
        "Look for running tasks that wait on each other, a wait for a task behind the waiter's "
        "own key, or a wait with a timeout, which gets no spare thread."
    )
    if evidence.deadlocked_with:
        *names, last = map(repr, (evidence.stats.name, *evidence.deadlocked_with))
        finding += f", in a deadlock that spans the pools {', '.join(names)} and {last}"
        advice = "They would only delay it. Let tasks wait on other pools in one direction."
    return Verdict("deadlock", finding, False, advice)


def _with_long_waits(verdict: Verdict, evidence: Evidence) -> Verdict:
    ages = [
        each.worker.running_for for each in evidence.continuous_waits if each.wait.kind != "sleep"
    ]
    ages = [age for age in ages if age >= _LONG and _is_overdue(age, evidence)]
    if not ages:
        return verdict
    return verdict._replace(
        advice=f"{verdict.advice} {count(len(ages), 'task')}, up to {duration(max(ages))} old, "
        "did not move. That may be a long wait or a hang: see the stacks."
    )


def _collector_dominates(evidence: Evidence) -> bool:
    collections = evidence.collections
    # Workers that did not want to run lost nothing by a pause, however long it was.
    awake = len(evidence.workers) - evidence.sleeping
    return (
        collections.seconds >= 0.3 * evidence.elapsed
        # A finalizer that sleeps makes a collection long, but pauses nobody.
        and collections.cpu_seconds >= 0.1 * evidence.process_cpu * evidence.elapsed
        and collections.cpu_seconds >= 0.01 * collections.seconds
        and awake >= 0.5 * evidence.busy
        # In an idle process, the diagnosis itself has caused the collection.
        and evidence.process_cpu >= 0.01
    )


def _gil_dominates(evidence: Evidence, spent: WorkerTime) -> bool:
    # Time without a processor is left out, so that a busy machine does not hide the GIL.
    workers_wait = spent.gil_wait > 0.3 * max(evidence.busy - spent.cpu_wait, spent.cpu)
    # A lone worker does not wait for the GIL, but a second worker would.
    one_worker_holds_it = (
        0.5 * evidence.busy <= spent.computing < 1.25 and spent.cpu >= 0.75 * evidence.process_cpu
    )
    return workers_wait or one_worker_holds_it


def _judge_waits(evidence: Evidence, has_headroom: bool) -> Verdict:
    """Judge blocked workers. More of them help only if they share no limited resource."""
    # One worker on the disk is enough: the others are often waiting for a lock that it holds.
    # Starting a child process looks the same, until the child has called exec.
    if evidence.spent.disk_wait >= 0.2 and _share(evidence, {"process"}) < 0.5:
        return _DISK
    stuck = _stuck_workers(evidence)
    at_locks = sum(each.wait.kind in LOCK_LIKE for each in evidence.continuous_waits)
    in_line = sum(wait.kind in LIMITED_CAPACITY for wait in evidence.waits)
    if stuck and _queueing(evidence) and at_locks >= in_line:
        return stuck  # None of the queueing workers has advanced.
    if verdict := _judge_inner_waits(evidence) or _judge_progress(evidence):
        caveat = "" if has_headroom else " Also, the processors or the GIL are used up."
        return verdict._replace(advice=verdict.advice + caveat)
    if not has_headroom:
        return _NO_HEADROOM
    return _REMOTE if _is_in_io(evidence) else _SLEEPING


def _queueing(evidence: Evidence) -> bool:
    """Say whether workers queue for a resource, for which an added worker would queue too."""
    return _share(evidence, LIMITED_CAPACITY) >= 0.25


def _stuck_workers(evidence: Evidence) -> Verdict | None:
    """Return the verdict on workers that never got a lock or the like, however few they are."""
    stuck = [each for each in evidence.continuous_waits if each.wait.kind in LOCK_LIKE]
    # If no other worker is busy, then no worker is about to release the lock.
    alone = 2 <= len(stuck) == len(evidence.waits)
    least_age = _LONG_FOR_A_PAIR if alone else _LONG
    # A worker with no task is in a callback or an initializer, and has no age.
    ages = [each.worker.running_for or evidence.elapsed for each in stuck]
    if not stuck or max(ages) < least_age:
        return None
    wait = Counter(each.wait for each in stuck).most_common(1)[0][0]
    advice = _ADVICE[wait.kind]
    if wait.kind == "lock":
        advice = "Find the holder. If they hold each other's locks, take those in one order."
    return Verdict(
        "blocked",
        f"{count(len(stuck), 'worker is', 'workers are')} stuck waiting for {wait}, "
        f"up to {duration(max(ages))} into a task",
        False,
        advice,
    )


def _is_overdue(age: float, evidence: Evidence) -> bool:
    """Say whether a task of this age has run for much longer than the pool's earlier tasks."""
    return age > 2 * evidence.stats.run_time.p99


def _judge_inner_waits(evidence: Evidence) -> Verdict | None:
    """Return the verdict on waits for something in this process, or for its children."""
    unknown = set(UNKNOWN_CAPACITY)
    if evidence.completed and _share(evidence, {"timed event"}) == 1:
        unknown.remove("timed event")  # Tasks end while all wait so, which makes it a sleep.
    # The other end of a queue may be a task that has yet to start.
    starved = not evidence.completed and _share(evidence, {"empty queue", "full queue"}) == 1

    helps: bool | None = None
    if _queueing(evidence):
        wait = _commonest(evidence, LIMITED_CAPACITY)
        helps, advice = (None, _ONLY_IF_QUEUED) if starved else (False, _ADVICE[wait.kind])
    elif _share(evidence, unknown) >= 0.25:
        wait = _commonest(evidence, unknown)
        advice = _TRY_IT if evidence.completed else _ONLY_IF_QUEUED
        advice = _ADVICE.get(wait.kind, advice)
    elif _share(evidence, LIMITED_CAPACITY | unknown) >= 0.1:
        wait = _commonest(evidence, LIMITED_CAPACITY | unknown)
        advice = f"If every task needs that resource, it is close to its limit. {_TRY_IT}"
    else:
        return None
    waiting = count(evidence.waits.count(wait), "worker is", "workers are")
    return Verdict("blocked", f"{waiting} waiting for {wait}", helps, advice)


def _judge_progress(evidence: Evidence) -> Verdict | None:
    """Return a verdict if most tasks fail, or if tasks have stopped ending."""
    recent = evidence if evidence.completed else evidence.stats
    if recent.failed > 0.5 * recent.completed:
        return _FAILING
    age = min((worker.running_for for worker in evidence.workers if worker.task), default=0.0)
    if evidence.completed or not _is_overdue(age, evidence):
        return None
    # A sleep is suspect only beside shorter tasks: it may then be a loop that polls or retries.
    if _is_in_io(evidence) or (evidence.stats.completed and age >= _LONG):
        advice = "If the other side has stopped answering, they would hang too. Set a timeout."
        return Verdict("blocked", f"{_IO}, and no task has ended for {duration(age)}", None, advice)
    return None


def _is_in_io(evidence: Evidence) -> bool:
    return _share(evidence, {"other"}) >= 0.5


def _share(evidence: Evidence, kinds: Collection[Kind]) -> float:
    return sum(wait.kind in kinds for wait in evidence.waits) / max(len(evidence.waits), 1)


def _commonest(evidence: Evidence, kinds: Collection[Kind]) -> Wait:
    return Counter(wait for wait in evidence.waits if wait.kind in kinds).most_common(1)[0][0]
