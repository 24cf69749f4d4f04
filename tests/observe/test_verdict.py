"""Verdicts on constructed evidence: a second of watching, on two processors."""

import dataclasses
import sys

import pytest

import pyworkq
from pyworkq._observe.evidence import Collections, Evidence, WorkerReport, _is_contended, _shares
from pyworkq._observe.thread_clock import ThreadReading

CONTENDED = {"gil_delay": 0.005, "gil_contended": True, "process_cpu": 1.0}
COLLECTING = {"collections": Collections(40, 0.8, 0.8, 0.03), "process_cpu": 1.0}


def workers(count, cpu=0.0, cpu_wait=0.0, gil_wait=0.0, disk_wait=0.0):
    return (
        WorkerReport("w", 1, "task", 1.0, (), None, cpu, cpu_wait, gil_wait, disk_wait),
    ) * count


def untimed(count):
    return workers(count, None, None, None, None)


def watched(busy_workers, max_workers=None, **changes):
    with pyworkq.ThreadPoolExecutor(max_workers or len(busy_workers)) as pool:
        stats = pool.stats()
    quiet = Evidence(
        stats=stats,
        workers=busy_workers,
        busy_at_start=(),
        elapsed=1.0,
        completed=0,
        rejected=0,
        busy=len(busy_workers),
        queued=0,
        dormant=0,
        at_one_lock=0,
        processors=2,
        process_cpu=sum(worker.cpu_share or 0 for worker in busy_workers),
        gil_delay=0.0001,
        gil_contended=False,
        collections=Collections(0, 0, 0, 0),
        deadlocked=False,
    )
    return dataclasses.replace(quiet, **changes)


# The cause, whether more workers help, and the evidence.
SCENES = {
    "workers to spare": ("healthy", False, watched(workers(2, 0.01), max_workers=8)),
    "one computes in a roomy pool": ("healthy", False, watched(workers(1, 1), 8, **CONTENDED)),
    "a backlog in a roomy pool": ("blocked", True, watched(workers(2), 8, queued=5)),
    "refusals in a roomy pool": ("blocked", True, watched(workers(2), 8, rejected=5)),
    "held back": ("healthy", False, watched(workers(1, 1) + workers(7), queued=90, held_back=7)),
    "held back and full": ("gil", False, watched(workers(8, 0.1), rejected=5, held_back=7)),
    "slow calls": ("blocked", True, watched(workers(4, 0.01))),
    "slow calls on a busy machine": ("blocked", True, watched(workers(4, 0.01, 0.2))),
    "slow calls in a busy process": ("blocked", False, watched(workers(4), process_cpu=1.9)),
    "one lock": ("blocked", False, watched(workers(4), at_one_lock=3)),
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
    "a lone worker holds the GIL": ("gil", False, watched(workers(1, 0.97), **CONTENDED)),
    "I/O starved from outside": ("gil", False, watched(workers(4, 0.01, 0, 0.9), **CONTENDED)),
    "stuck beside Python code": ("blocked", False, watched(workers(4), dormant=4, **CONTENDED)),
    "stuck beside collections": ("blocked", True, watched(workers(4), dormant=4, **COLLECTING)),
    "collector pauses": ("gc", False, watched(workers(4, 0.25), **COLLECTING)),
    "a finalizer sleeps": (
        "blocked",
        True,
        watched(workers(4), collections=Collections(1, 0.8, 0.001, 0.8)),
    ),
    "no readings, stuck": ("blocked", True, watched(untimed(4))),
    "no readings, Python code": ("gil", False, watched(untimed(4), **CONTENDED)),
    "no readings, native code": ("cpu", False, watched(untimed(8), process_cpu=1.9)),
    "deadlock": ("deadlock", False, watched(workers(4), deadlocked=True, **COLLECTING)),
}


@pytest.mark.parametrize(("cause", "helps", "evidence"), SCENES.values(), ids=SCENES)
def test_the_evidence_gives_the_cause_and_whether_more_workers_help(cause, helps, evidence):
    diagnosis = pyworkq.Diagnosis(evidence)
    assert (diagnosis.cause, diagnosis.more_workers_help) == (cause, helps)
    assert f"More workers would {'' if helps else 'not '}help" in str(diagnosis)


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
def test_readings_give_the_shares_of_a_thread(
    monkeypatch, state, cpu, cpu_wait, sleeps, contended, shares
):
    monkeypatch.setattr(sys, "getswitchinterval", lambda: 0.005)
    readings = [
        ThreadReading(0, state, 0, 0, 0, None),
        ThreadReading(1, state, cpu, cpu_wait, sleeps, None),
    ]
    names = ("cpu_share", "cpu_wait_share", "gil_wait_share", "disk_wait_share")
    assert _shares(readings, contended) == pytest.approx(dict(zip(names, shares, strict=True)))


@pytest.mark.parametrize(
    ("delay", "process_cpu", "contended"),
    [(None, 2, False), (0.0002, 1, False), (0.002, 0.1, False), (0.002, 1, True), (0.005, 0, True)],
)
def test_the_gil_is_contended_if_taking_it_is_slow(monkeypatch, delay, process_cpu, contended):
    monkeypatch.setattr(sys, "getswitchinterval", lambda: 0.005)
    assert _is_contended(delay, process_cpu) == contended
