"""The verdict on workers that wait. More help only if each can have a wait of its own."""

import itertools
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
from pyworkq._observe.worker_time import is_timed, worker_time

LONG = 1.0  # Seconds: from this age, a task that does not move is worth a mention.
_LONG_FOR_A_PAIR = 0.15
# Ages come from a coarse clock, whose tick is usually 4 ms.
_SHORTEST_GAP = 0.008

_SAME_LOCK = "They would queue for the same lock. Shorten what its holder does."
_ONLY_IF_QUEUED = "They would help only if a queued task is what ends the wait. Find what should."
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
    "deferred": "They would not make that task start sooner. See what keeps it back.",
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
_ONE_AT_A_TIME = Verdict(
    "blocked",
    "the workers are blocked on I/O, and their tasks end one by one at an even pace",
    None,
    f"That is how a server looks that takes one request at a time. {_TRY_IT}",
)
_SCALABLE = Verdict(
    "blocked",
    _IO,
    True,
    f"That holds only if what they wait for can serve more callers at once. {_TRY_IT}",
)


def judge_waits(evidence: Evidence, has_headroom: bool) -> Verdict:
    # One worker on the disk is enough: the others are often waiting for a lock that it holds.
    # Starting a child process looks the same, until the child has called exec.
    if worker_time(evidence).disk_wait >= 0.2 and _share(evidence, {"process"}) < 0.5:
        return _DISK
    stuck = stuck_workers(evidence)
    unmoved = sum(each.wait.kind in LOCK_LIKE for each in evidence.continuous_waits)
    if stuck and unmoved >= evidence.busy:
        return stuck
    if evidence.at_one_lock >= max(2, 0.5 * evidence.busy):
        return _ONE_LOCK
    if (
        stuck
        and queueing(evidence)
        and unmoved >= sum(w.kind in LIMITED_CAPACITY for w in evidence.waits)
    ):
        return stuck  # Not a line that moves slowly.
    if verdict := _judge_inner_waits(evidence) or _doubt_about_io(evidence):
        caveat = "" if has_headroom else " Also, the processors or the GIL are used up."
        return verdict._replace(advice=verdict.advice + caveat)
    return _SCALABLE if has_headroom else _NO_HEADROOM


def queueing(evidence: Evidence) -> bool:
    """Say whether workers stand in line for something, as a further one would."""
    return _share(evidence, LIMITED_CAPACITY) >= 0.25


def stuck_workers(evidence: Evidence) -> Verdict | None:
    """The verdict on workers that are kept from a lock or the like, however few they are."""
    stuck = [each for each in evidence.continuous_waits if each.wait.kind in LOCK_LIKE]
    # With no other worker busy, none is about to let go.
    alone = 2 <= len(stuck) == len(evidence.waits)
    least_age = _LONG_FOR_A_PAIR if alone else LONG
    # One with no task is in a callback or an initializer, and has no age.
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
    """Say whether a task of this age has outlasted the pool's usual ones, if it has had any."""
    return age > 2 * evidence.stats.run_time.p99


def _judge_inner_waits(evidence: Evidence) -> Verdict | None:
    """Waits for something in this process, or for its children."""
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
        advice = f"If all tasks need that, it is close to its limit. {_TRY_IT}"
    else:
        return None
    waiting = count(evidence.waits.count(wait), "worker is", "workers are")
    return Verdict("blocked", f"{waiting} waiting for {describe_wait(wait)}", helps, advice)


def _doubt_about_io(evidence: Evidence) -> Verdict | None:
    """From outside, a server that scales shows only by answering, and by how it does."""
    stats = evidence.stats
    recent = evidence if evidence.completed else stats
    if recent.failed > 0.5 * recent.completed:
        return _FAILING
    ages = sorted(worker.running_for for worker in evidence.workers if worker.task)
    in_io = _share(evidence, {"other"}) >= 0.5
    if evidence.completed:
        takes_turns = in_io and evidence.queued >= 0.5 and _take_turns(ages, evidence)
        return _ONE_AT_A_TIME if takes_turns else None
    if not ages or not is_overdue(ages[0], evidence):
        return None
    silent = in_io and (evidence.sleeping >= 0.75 * evidence.busy or not is_timed(evidence))
    # Tasks that poll or retry are not silent, but they too have stopped ending.
    if silent or (stats.completed and ages[0] >= LONG):
        return Verdict(
            "blocked",
            f"{_IO}, and no task has ended for {duration(ages[0])}",
            None,
            "If the other side has stopped answering, they would hang too. Check it, and give the "
            "calls a timeout.",
        )
    return None


def _take_turns(ages: list[float], evidence: Evidence) -> bool:
    """With a backlog each task starts as another ends, so the ages show when tasks ended.

    Calls that are served side by side end in bunches or at random, and seldom evenly.
    """
    since_burst = [age for age in ages if age < ages[-1] - _SHORTEST_GAP]
    if len(since_burst) < len(ages) - 1:  # The oldest started together, when the pool filled.
        ages = since_burst
    gaps = [older - younger for younger, older in itertools.pairwise(ages)]
    if len(gaps) < 3:
        return False
    pace = sum(gaps) / len(gaps)
    return (
        pace >= _SHORTEST_GAP
        and all(abs(gap - pace) <= 0.2 * pace + _SHORTEST_GAP / 2 for gap in gaps)
        # A bunch can be even within, but has a pause before and after it.
        and ages[0] <= 1.5 * pace
        and abs(evidence.completed - evidence.elapsed / pace) <= 1 + 0.2 * evidence.completed
    )


def _share(evidence: Evidence, kinds: Collection[Kind]) -> float:
    return sum(wait.kind in kinds for wait in evidence.waits) / max(len(evidence.waits), 1)


def _commonest(evidence: Evidence, kinds: Collection[Kind]) -> Wait:
    return Counter(wait for wait in evidence.waits if wait.kind in kinds).most_common(1)[0][0]
