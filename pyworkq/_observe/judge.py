"""Names the cause from the evidence. docs/my-pool-is-full.md gives the same rules in words."""

from pyworkq._observe.evidence import Evidence
from pyworkq._observe.judge_waits import (
    LONG,
    REMOTE,
    is_overdue,
    judge_waits,
    queueing,
    stuck_workers,
)
from pyworkq._observe.text import count, duration, size
from pyworkq._observe.verdict import Verdict
from pyworkq._observe.worker_time import WorkerTime, is_timed, worker_time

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
    "Move the computing to processes, to code that releases the GIL, or to free-threaded Python.",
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


def judge(evidence: Evidence) -> Verdict:
    if evidence.deadlocked_workers:
        return _deadlock(evidence)
    verdict, stuck = _judge_load(evidence), stuck_workers(evidence)
    if verdict.cause == "healthy":
        return stuck or _with_long_waits(verdict, evidence)
    may_help = verdict.more_workers_help or verdict is REMOTE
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
    busy, spent = evidence.busy, worker_time(evidence)
    has_spare = busy < 0.75 * size(evidence.stats.max_workers) and evidence.queued < 0.5
    has_spare = has_spare and not evidence.rejected
    processors_used_up = evidence.process_cpu >= 0.85 * evidence.processors
    # On a busy machine a task that mostly sleeps also waits long for its few CPU turns.
    computing = spent.computing >= 0.75 * busy or spent.cpu >= busy - spent.computing
    computing = computing or (processors_used_up and not is_timed(evidence))

    spare = _idle_for_a_reason(evidence) or (_HEALTHY if has_spare else None)

    if not busy or not evidence.workers:
        return spare or _HEALTHY
    if _collector_dominates(evidence):
        return _GC
    if evidence.throttled:
        return _THROTTLED_AND_FULL if evidence.rejected else _THROTTLED
    if spare and busy < 1.5:
        return spare
    if _gil_dominates(evidence, spent):
        return _GIL
    if computing and (processors_used_up or spent.cpu_wait >= 0.25 * spent.cpu):
        return _CPU_SATURATED
    if spare:
        return spare
    # If only some workers compute, they may hold the lock for which the others wait.
    if computing and (spent.computing >= 0.8 * busy or not queueing(evidence)):
        return _CPU_SPARE if busy + 0.5 <= evidence.processors else _CPU_SATURATED
    saturated = processors_used_up or spent.cpu_wait >= 2 * evidence.processors
    return judge_waits(evidence, has_headroom=not (saturated or evidence.gil_contended))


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
    stuck, stats = len(evidence.deadlocked_workers), evidence.stats
    is_whole = stuck >= stats.pool_size and (stats.queued or stuck >= stats.max_workers)
    who = "every worker is" if is_whole else count(stuck, "worker is", "workers are")
    if evidence.deadlocked_with:
        *names, last = map(repr, (stats.name, *evidence.deadlocked_with))
        return Verdict(
            "deadlock",
            f"{who} waiting on a task that cannot end, in a deadlock that spans the pools "
            f"{', '.join(names)} and {last}",
            False,
            "They would only delay the deadlock. Let tasks wait on other pools in one direction.",
        )
    if is_whole:
        return Verdict(
            "deadlock",
            f"{who} waiting on a task that needs a worker of this same pool",
            False,
            "They would only delay the deadlock. Use another pool for the inner tasks.",
        )
    return Verdict(
        "deadlock",
        f"{who} waiting on running tasks that wait on each other",
        False,
        "None of those tasks can end first. Break the cycle of waits.",
    )


def _with_long_waits(verdict: Verdict, evidence: Evidence) -> Verdict:
    ages = [
        each.worker.running_for for each in evidence.continuous_waits if each.wait.kind != "sleep"
    ]
    ages = [age for age in ages if age >= LONG and is_overdue(age, evidence)]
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
        # In a process at rest, the watching itself has set the collection off.
        and evidence.process_cpu >= 0.01
    )


def _gil_dominates(evidence: Evidence, spent: WorkerTime) -> bool:
    if not evidence.gil_contended:
        return False
    # Time without a processor is left out, so that a busy machine does not hide the GIL.
    workers_wait = spent.gil_wait > 0.3 * max(evidence.busy - spent.cpu_wait, spent.cpu)
    # A lone worker does not wait for the GIL, but a second worker would.
    one_worker_holds_it = (
        0.5 * evidence.busy <= spent.computing < 1.25 and spent.cpu >= 0.75 * evidence.process_cpu
    )
    return workers_wait or one_worker_holds_it
