"""Verdicts on constructed evidence: a second of watching, on two processors."""

import dataclasses
import sys

import pytest

import pyworkq
from pyworkq._observe.evidence import (
    Collections,
    ContinuousWait,
    Evidence,
    GilSharing,
    WorkerReport,
    WorkerTime,
    _is_contended,
    _shares,
)
from pyworkq._observe.thread_clock import ThreadReading
from pyworkq._observe.waits import Wait
from pyworkq._stats import Percentiles

from ..diagnosing import headline

CONTENDED = {"gil_delay": 0.005, "gil_contended": True, "process_cpu": 1.0}
COLLECTING = {"collections": Collections(40, 0.8, 0.8, 0.03), "process_cpu": 1.0}


def workers(count, cpu=0.0, cpu_wait=0.0, gil_wait=0.0, disk_wait=0.0):
    return (
        WorkerReport("w", 1, "task", 1.0, (), None, cpu, cpu_wait, gil_wait, disk_wait),
    ) * count


def parent(cpu, cpu_wait=0.0, gil_wait=0.0):
    return WorkerTime(cpu, cpu_wait, gil_wait, 0.0)


def untimed(count):
    return workers(count, None, None, None, None)


def watched(busy_workers, max_workers=None, **changes):
    with pyworkq.ThreadPoolExecutor(max_workers or len(busy_workers)) as pool:
        stats = pool.stats()
    quiet = Evidence(
        stats=stats,
        workers=busy_workers,
        elapsed=1.0,
        completed=0,
        rejected=0,
        busy=len(busy_workers),
        queued=0,
        sleeping=0,
        processors=2,
        process_cpu=sum(worker.cpu_share or 0 for worker in busy_workers),
        gil_delay=0.0001,
        gil_contended=False,
        collections=Collections(0, 0, 0, 0),
        failed=0,
        deferred=0,
        rate=None,
        throttled=0,
        waits=(),
        continuous_waits=(),
        deadlocked_workers=(),
        deadlocked_with=(),
    )
    return dataclasses.replace(quiet, **changes)


# The cause, whether more workers help, and the evidence.
SCENES = {
    "workers to spare": ("healthy", False, watched(workers(2, 0.01), max_workers=8)),
    "one computes in a roomy pool": ("healthy", False, watched(workers(1, 1), 8, **CONTENDED)),
    "a backlog in a roomy pool": ("blocked", True, watched(workers(2), 8, queued=5)),
    "refusals in a roomy pool": ("blocked", True, watched(workers(2), 8, rejected=5)),
    "held back": ("healthy", False, watched(workers(1, 1) + workers(7), queued=90, throttled=7)),
    "held back and full": ("gil", False, watched(workers(8, 0.1), rejected=5, throttled=7)),
    "slow calls": ("blocked", True, watched(workers(4, 0.01))),
    "slow calls on a busy machine": ("blocked", True, watched(workers(4, 0.01, 0.2))),
    "slow calls in a busy process": ("blocked", False, watched(workers(4), process_cpu=1.9)),
    "one lock": ("blocked", False, watched(workers(4), waits=(Wait("lock"),) * 3)),
    "one on disk": ("blocked", False, watched(workers(5) + workers(1, disk_wait=1))),
    "a processor to spare": ("cpu", True, watched(workers(1, 0.98))),
    "every processor computes": ("cpu", False, watched(workers(4, 0.5, 0.5))),
    "other processes compute too": ("cpu", False, watched(workers(1, 0.4, 0.6))),
    "Python code": ("gil", False, watched(workers(4, 0.25, 0.05, 0.7), **CONTENDED)),
    "Python code on a busy machine": (
        "gil",
        False,
        watched(workers(4, 0.1, 0.6, 0.3), **CONTENDED),
    ),
    "processes compute": ("cpu", False, watched(workers(2, 0.95), parent_spent=parent(0.01))),
    "a process computes beside a contended parent": (
        "cpu",
        True,
        watched(workers(1, 0.95), parent_spent=parent(0.01), **CONTENDED),
    ),
    "processes sleep beside a contended parent": (
        "blocked",
        True,
        watched(workers(4), parent_spent=parent(0.01), **CONTENDED),
    ),
    "a busy machine delays the parent": (
        "blocked",
        True,
        watched(workers(2, 0.1), parent_spent=parent(0.01, 1.2)),
    ),
    "pickling alternates with computing": (
        "cpu",
        False,
        watched(workers(2, 0.6), parent_spent=parent(0.7)),
    ),
    "processes wait for pickling": (
        "cpu",
        False,
        watched(workers(2, 0.1), parent_spent=parent(1, 0.2)),
    ),
    "a process polls for short tasks": (
        "cpu",
        False,
        watched(workers(1, 0.9), parent_spent=parent(0.8)),
    ),
    "processes wait for the parent's GIL": (
        "gil",
        False,
        watched(workers(4, 0.01), parent_spent=parent(0.1, gil_wait=3.5), **CONTENDED),
    ),
    "a lone worker holds the GIL": ("gil", False, watched(workers(1, 0.97), **CONTENDED)),
    "I/O starved from outside": ("gil", False, watched(workers(4, 0.01, 0, 0.9), **CONTENDED)),
    "stuck beside Python code": ("blocked", False, watched(workers(4), sleeping=4, **CONTENDED)),
    "stuck beside collections": ("blocked", True, watched(workers(4), sleeping=4, **COLLECTING)),
    "collector pauses": ("gc", False, watched(workers(4, 0.25), **COLLECTING)),
    "the watch collects": ("blocked", True, watched(untimed(4), **COLLECTING | {"process_cpu": 0})),
    "a finalizer sleeps": (
        "blocked",
        True,
        watched(workers(4), collections=Collections(1, 0.8, 0.001, 0.8)),
    ),
    "no readings, stuck": ("blocked", True, watched(untimed(4))),
    "no readings, Python code": ("gil", False, watched(untimed(4), **CONTENDED)),
    "no readings, native code": ("cpu", False, watched(untimed(8), process_cpu=1.9)),
    "full of delayed tasks": ("healthy", False, watched(workers(1), 8, deferred=9, rejected=5)),
    "as many keys as workers": ("blocked", False, watched(workers(4), deferred=90)),
    "a periodic task, and refusals": ("blocked", True, watched(workers(4), deferred=1, rejected=5)),
    "keys and a backlog": ("blocked", True, watched(workers(4), deferred=90, queued=9)),
    "at the rate": ("healthy", False, watched(workers(7), 8, rate=20, queued=9, completed=19)),
    "below the rate": ("blocked", True, watched(workers(8), rate=90, queued=9, completed=19)),
    "deadlock": (
        "deadlock",
        False,
        watched(workers(4), deadlocked_workers=workers(4), **COLLECTING),
    ),
}


@pytest.mark.parametrize(("cause", "helps", "evidence"), SCENES.values(), ids=SCENES)
def test_the_evidence_gives_the_cause_and_whether_more_workers_help(cause, helps, evidence):
    diagnosis = pyworkq.Diagnosis(evidence)
    assert (diagnosis.cause, diagnosis.more_workers_help) == (cause, helps)
    assert f"More workers would {'' if helps else 'not '}help" in str(diagnosis)


def waiting(ages=None, *, max_workers=None, still=0, usual=0.0, sizes=None, **changes):
    """Evidence of sleeping workers. A keyword that is a kind of wait says how many are in it.

    The first `still` workers did not move, and `usual` is how long earlier tasks took.
    """
    fields = {field.name for field in dataclasses.fields(Evidence)}
    kinds = {name: changes.pop(name) for name in list(changes) if name not in fields}
    waits = [Wait(name.replace("_", " ")) for name, number in kinds.items() for _ in range(number)]
    asleep = [
        dataclasses.replace(workers(1)[0], running_for=age) for age in ages or [0.5] * len(waits)
    ]
    continuous_waits = tuple(map(ContinuousWait, asleep[:still], waits))
    changes = {
        "sleeping": len(asleep),
        "waits": tuple(waits),
        "continuous_waits": continuous_waits,
    } | changes
    evidence = watched(tuple(asleep), max_workers, **changes)
    history = {"completed": 100, "run_time": Percentiles(usual, usual, usual)} if usual else {}
    stats = dataclasses.replace(evidence.stats, **history, **sizes or {})
    return dataclasses.replace(evidence, stats=stats)


YES, NO = "More workers would help", "More workers would not help"
UNDECIDED = "The evidence does not show whether"
BACKLOG = {"queued": 50, "elapsed": 0.2}

# The answer, words of the finding or the advice, and the evidence.
WAITS = {
    "two old ones at locks, others at work": (
        NO,
        "2 workers are stuck waiting for a lock, up to 10.0s",
        waiting([10, 10, 0.1], lock=2, other=1, still=2, max_workers=8),
    ),
    "one that locked itself out": (
        NO,
        "1 worker is stuck",
        waiting([10], lock=1, still=1, max_workers=8),
    ),
    "two stuck, six at work on a backlog": (
        NO,
        "2 workers are stuck",
        waiting([10] * 2 + [0.1] * 6, lock=2, other=6, still=2, completed=9, **BACKLOG),
    ),
    "two stuck among many": (
        YES,
        "Also, 2 workers are stuck",
        waiting([10] * 2 + [0.1] * 38, lock=2, sleep=38, still=2, completed=90),
    ),
    "a semaphore of six": (NO, "semaphore", waiting(semaphore=2, other=6, completed=9)),
    "a semaphore of seven": (UNDECIDED, "its limit", waiting(semaphore=1, other=7, completed=9)),
    "a semaphore, and no processor": (NO, "used up", waiting(semaphore=4, process_cpu=1.9)),
    "a slow consumer": (NO, "too slow", waiting(full_queue=8, completed=5)),
    "no consumer": (UNDECIDED, "queued task", waiting(full_queue=8)),
    "an event as a sleep": (YES, "sleep", waiting(timed_event=8, completed=30)),
    "an event that times out unset": (UNDECIDED, "event", waiting(timed_event=8)),
    "an unknown pool of connections": (
        UNDECIDED,
        "7 workers are waiting for an event",
        waiting(timed_event=7, other=1, completed=4),
    ),
    "children, some starting": (
        UNDECIDED,
        "child process",
        waiting(process=4, workers=workers(4, disk_wait=0.2), completed=9),
    ),
    "subtasks in the queue": (YES, "added worker", waiting(own_pool=7, sleep=1)),
    "long sleeps": (YES, "sleep", waiting([5] * 8, sleep=8, still=8)),
    "a server that answers": (UNDECIDED, "other side", waiting(other=8, completed=4, **BACKLOG)),
    "a server slower than the watch": (UNDECIDED, "serve more", waiting(other=8, usual=0.6)),
    "a server, and few keys": (
        NO,
        "their key",
        waiting(other=8, completed=4, deferred=9),
    ),
    "a server, and no processor": (NO, "uses up", waiting(other=8, completed=4, process_cpu=1.9)),
    "a server that has never answered": (UNDECIDED, "no task has ended", waiting(other=8)),
    "a server that has stopped": (UNDECIDED, "no task has ended", waiting(other=8, usual=0.02)),
    "endless retries": (
        UNDECIDED,
        "no task has ended for 9.0s",
        waiting([9] * 8, sleep=8, usual=0.02, sleeping=0),
    ),
    "timeouts": (UNDECIDED, "most tasks fail", waiting(other=8, completed=8, failed=8)),
    "some hang while others flow": (
        UNDECIDED,
        "2 tasks, up to 60.0s old, did not move",
        waiting([60] * 2 + [0.1] * 6, other=8, still=2, usual=0.1, completed=12),
    ),
    "a pool that fills its queue first": (
        YES,
        "Raise core_workers",
        waiting(
            sleep=2, max_workers=8, sizes={"core_workers": 2, "pool_size": 2, "queued": 9}, queued=9
        ),
    ),
    "one computes under the lock": (
        NO,
        "lock",
        waiting(lock=1, other=1, workers=workers(1, 1.0) + workers(1), processors=8),
    ),
}


@pytest.mark.parametrize(("answer", "words", "evidence"), WAITS.values(), ids=WAITS)
def test_what_workers_wait_for_gives_the_answer(answer, words, evidence):
    diagnosis = pyworkq.Diagnosis(evidence)
    assert (diagnosis.cause, diagnosis.more_workers_help) == ("blocked", answer == YES)
    assert answer in headline(diagnosis)
    assert words in headline(diagnosis)


@pytest.mark.parametrize(
    ("evidence", "mentioned"),
    [
        pytest.param(waiting([60], other=1, still=1, max_workers=8), True, id="unusually long"),
        pytest.param(waiting([60], other=1, still=1, max_workers=8, usual=50), False, id="usual"),
        pytest.param(waiting([60], other=1, max_workers=8), False, id="moving"),
        pytest.param(waiting([60], empty_queue=1, still=1, max_workers=8), True, id="a consumer"),
        pytest.param(waiting(lock=1, other=1, still=2, max_workers=8), False, id="a short wait"),
    ],
)
def test_a_long_task_in_a_pool_with_workers_to_spare_is_healthy(evidence, mentioned):
    diagnosis = pyworkq.Diagnosis(evidence)
    assert diagnosis.cause == "healthy"
    assert ("a long wait or a hang" in headline(diagnosis)) == mentioned


@pytest.mark.parametrize(
    ("state", "cpu", "cpu_wait", "sleeps", "contended", "shares"),
    [
        pytest.param(b"S", 0, 0, 0, True, (0, 0, 0, 0), id="asleep"),
        pytest.param(b"D", 0, 0, 0, False, (0, 0, 0, 1), id="on disk"),
        pytest.param(b"R", 0.25, 0, 0, False, (0.25, 0.75, 0, 0), id="always ready"),
        pytest.param(b"S", 0.1, 0.2, 100, False, (0.1, 0.2, 0, 0), id="in quick calls"),
        pytest.param(b"S", 0.1, 0.2, 100, True, (0.1, 0.2, 0.5, 0), id="asking for the GIL"),
        pytest.param(b"S", 0.1, 0.8, 100, True, (0.1, 0.4, 0.5, 0), id="and for a processor"),
    ],
)
def test_readings_give_the_shares_of_a_thread(state, cpu, cpu_wait, sleeps, contended, shares):
    readings = [
        ThreadReading(0, state, 0, 0, 0, None),
        ThreadReading(1, state, cpu, cpu_wait, sleeps, None),
    ]
    names = ("cpu_share", "cpu_wait_share", "gil_wait_share", "disk_wait_share")
    assert _shares(readings, 0.005 * contended) == pytest.approx(
        dict(zip(names, shares, strict=True))
    )


@pytest.mark.parametrize(
    ("delay", "process_cpu", "contended"),
    [(None, 2, False), (0.0002, 1, False), (0.002, 0.1, False), (0.002, 1, True), (0.005, 0, True)],
)
def test_the_gil_is_contended_if_taking_it_is_slow(monkeypatch, delay, process_cpu, contended):
    monkeypatch.setattr(sys, "getswitchinterval", lambda: 0.005)
    assert _is_contended(delay, process_cpu) == contended


def test_a_rest_counts_as_a_wait_for_the_gil():
    readings = [ThreadReading(0, b"S", 0, 0, 0, None), ThreadReading(1, b"S", 0.2, 0, 50, None)]
    assert _shares(readings, 0.0001, rested=0.7)["gil_wait_share"] == pytest.approx(0.705)


def test_a_sleep_counts_for_less_while_the_switch_interval_is_short(monkeypatch):
    monkeypatch.setattr(sys, "getswitchinterval", lambda: 0.005)
    assert GilSharing().time_between_requests(1) == pytest.approx(0.005)
    assert GilSharing(1, 1, 1 / 40e-6).time_between_requests(1) == pytest.approx(100e-6)
