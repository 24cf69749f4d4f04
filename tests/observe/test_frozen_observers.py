"""Diagnoses, reports and counters in a test suite that freezes or patches time."""

import contextlib
import queue
import threading
from unittest import mock

import freezegun
import pytest
import time_machine

import pyworkq

from ..diagnosing import once_asleep
from ..support import PATIENCE


def patched(*names):
    return mock.patch.multiple("time", **dict.fromkeys(names, mock.Mock(side_effect=SystemError)))


FREEZERS = {
    "freezegun": lambda: freezegun.freeze_time("2030-01-01"),
    "freezegun in leaps": lambda: freezegun.freeze_time("2030-01-01", auto_tick_seconds=3600),
    "time-machine": lambda: time_machine.travel(0, tick=False),
    "no sleep or clock": lambda: patched("sleep", "monotonic", "perf_counter"),
}


@pytest.fixture(params=FREEZERS.values(), ids=FREEZERS)
def frozen(request):
    with request.param():  # the first freeze searches every module, which can outlast a gate
        pass
    return request.param


def test_a_diagnosis_watches_for_real_time(frozen, make_pool, gate):
    pool = make_pool(1)
    gate.occupy(pool)
    once_asleep(pool)
    with frozen():
        diagnosis = pool.diagnose(0.05)
    assert diagnosis.cause == "blocked"
    assert 0.05 <= diagnosis._evidence.elapsed < 3600


def test_a_deadlock_is_found(frozen, make_pool):
    pool = make_pool(1)
    parent = pool.submit(lambda: pool.submit(int).result(PATIENCE))
    once_asleep(pool)
    with contextlib.ExitStack() as stack:
        stack.callback(pool.resize, max_workers=2)
        with frozen():
            assert pool.diagnose(0).cause == "deadlock"
    assert parent.result(PATIENCE) == 0


def test_refusals_are_reported_once(frozen, make_pool, gate, caplog):
    heard = queue.SimpleQueue()
    pool = make_pool(1, "frozen", queue_size=0, policy="discard")
    gate.occupy(pool)
    pyworkq.add_refusal_listener(heard.put)
    try:
        with frozen():
            pool.submit(int)
            assert heard.get(timeout=PATIENCE).stats.name == "frozen"
            pool.submit(int)
            gate.open()
            pool.shutdown()
    finally:
        pyworkq.remove_refusal_listener(heard.put)
    assert caplog.text.count("Pool 'frozen'") == 1


def test_timings_are_real_and_shutdown_ends(frozen):
    with frozen():
        with pyworkq.ThreadPoolExecutor(1, "timed") as pool:
            pool.submit(threading.Event().wait, 0.02)
            assert "timed" in pyworkq.report()
        stats = pool.stats()
    assert (stats.state, stats.completed) == ("terminated", 1)
    assert 0.01 < stats.run_time.max < 3600
