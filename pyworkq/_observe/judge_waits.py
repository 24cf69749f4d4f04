"""The verdict on blocked workers. More of them help only if they share no limited resource."""

from collections import Counter
from collections.abc import Collection

from pyworkq._observe.evidence import Evidence
from pyworkq._observe.text import count, duration
from pyworkq._observe.verdict import Verdict
from pyworkq._observe.waits import (
    LIMITED_CAPACITY,
    LOCK_LIKE,
    UNKNOWN_CAPACITY,
    Kind,
    Wait,
    describe_wait,
)
from pyworkq._observe.worker_time import worker_time

LONG = 1.0  # Seconds: the report mentions a task of this age that stays in one wait.
_LONG_FOR_A_PAIR = 0.15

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
_ONE_LOCK = Verdict("blocked", "most workers are blocked on a lock, at one line", False, _SAME_LOCK)
_NO_HEADROOM = Verdict(
    "blocked", _IO, False, "Other work already uses up the processors or the GIL."
)
_FAILING = Verdict(
    "blocked",
    f"{_IO}, and most tasks fail",
    None,
    "If those are timeouts, more callers only add to the load. Read the errors first.",
)
REMOTE = Verdict(
    "blocked", _IO, None, f"They help only if the other side can serve more callers. {_TRY_IT}"
)
_SLEEPING = Verdict("blocked", _IO, True, "Each added worker can wait beside the others.")


def judge_waits(evidence: Evidence, has_headroom: bool) -> Verdict:
    # One worker on the disk is enough: the others are often waiting for a lock that it holds.
    # Starting a child process looks the same, until the child has called exec.
    if worker_time(evidence).disk_wait >= 0.2 and _share(evidence, {"process"}) < 0.5:
        return _DISK
    stuck = stuck_workers(evidence)
    at_locks = sum(each.wait.kind in LOCK_LIKE for each in evidence.continuous_waits)
    if stuck and at_locks >= evidence.busy:
        return stuck
    if evidence.at_one_lock >= max(2, 0.5 * evidence.busy):
        return _ONE_LOCK
    in_line = sum(wait.kind in LIMITED_CAPACITY for wait in evidence.waits)
    if stuck and queueing(evidence) and at_locks >= in_line:
        return stuck  # None of the queueing workers has advanced.
    if verdict := _judge_inner_waits(evidence) or _judge_progress(evidence):
        caveat = "" if has_headroom else " Also, the processors or the GIL are used up."
        return verdict._replace(advice=verdict.advice + caveat)
    if not has_headroom:
        return _NO_HEADROOM
    return REMOTE if _is_in_io(evidence) else _SLEEPING


def queueing(evidence: Evidence) -> bool:
    """Say whether workers queue for a resource, for which an added worker would queue too."""
    return _share(evidence, LIMITED_CAPACITY) >= 0.25


def stuck_workers(evidence: Evidence) -> Verdict | None:
    """Return the verdict on workers that never got a lock or the like, however few they are."""
    stuck = [each for each in evidence.continuous_waits if each.wait.kind in LOCK_LIKE]
    # If no other worker is busy, then no worker is about to release the lock.
    alone = 2 <= len(stuck) == len(evidence.waits)
    least_age = _LONG_FOR_A_PAIR if alone else LONG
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
        f"{count(len(stuck), 'worker is', 'workers are')} stuck waiting for {describe_wait(wait)}, "
        f"up to {duration(max(ages))} into a task",
        False,
        advice,
    )


def is_overdue(age: float, evidence: Evidence) -> bool:
    """Say whether a task of this age has run for much longer than the pool's earlier tasks."""
    return age > 2 * evidence.stats.run_time.p99


def _judge_inner_waits(evidence: Evidence) -> Verdict | None:
    """Return the verdict on waits for something in this process, or for its children."""
    unknown = set(UNKNOWN_CAPACITY)
    if evidence.completed and _share(evidence, {"timed event"}) == 1:
        unknown.remove("timed event")  # No worker holds what they wait for, so it is a sleep.
    # The other end of a queue may be a task that has yet to start.
    starved = not evidence.completed and _share(evidence, {"empty queue", "full queue"}) == 1

    helps: bool | None = None
    if queueing(evidence):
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
    return Verdict("blocked", f"{waiting} waiting for {describe_wait(wait)}", helps, advice)


def _judge_progress(evidence: Evidence) -> Verdict | None:
    """Return a verdict if most tasks fail, or if tasks have stopped ending."""
    recent = evidence if evidence.completed else evidence.stats
    if recent.failed > 0.5 * recent.completed:
        return _FAILING
    age = min((worker.running_for for worker in evidence.workers if worker.task), default=0.0)
    if evidence.completed or not is_overdue(age, evidence):
        return None
    # A sleep is suspect only beside shorter tasks: it may then be a loop that polls or retries.
    if _is_in_io(evidence) or (evidence.stats.completed and age >= LONG):
        advice = "If the other side has stopped answering, they would hang too. Set a timeout."
        return Verdict("blocked", f"{_IO}, and no task has ended for {duration(age)}", None, advice)
    return None


def _is_in_io(evidence: Evidence) -> bool:
    return _share(evidence, {"other"}) >= 0.5


def _share(evidence: Evidence, kinds: Collection[Kind]) -> float:
    return sum(wait.kind in kinds for wait in evidence.waits) / max(len(evidence.waits), 1)


def _commonest(evidence: Evidence, kinds: Collection[Kind]) -> Wait:
    return Counter(wait for wait in evidence.waits if wait.kind in kinds).most_common(1)[0][0]
