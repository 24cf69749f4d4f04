import threading
import time
from functools import partial
from queue import SimpleQueue

import pytest

from pyworkq._util.timer import Timer

from ..support import PATIENCE, throw


@pytest.fixture
def timer():
    return Timer("timer under test", daemon=True)


def test_no_call_is_early(timer):
    lateness = SimpleQueue()
    for delay in 0.03, 0.01, 0.02, 0:
        due = time.monotonic() + delay
        timer.call_later(delay, lambda due=due: lateness.put(time.monotonic() - due))
    assert all(lateness.get(timeout=PATIENCE) >= 0 for _ in range(4))


def test_a_call_that_raises_stops_no_other(timer, caplog):
    called = threading.Event()
    timer.call_later(0, lambda: 1 / 0)
    timer.call_later(0, called.set)
    assert called.wait(PATIENCE)
    assert "ZeroDivisionError" in caplog.text


def test_cancelled_alarms_do_not_pile_up_behind_a_live_one(timer):
    sizes = SimpleQueue()
    first = timer.call_later(1000, int)
    for _ in range(20_000):
        timer.call_later(2000, int).cancel()
    timer.call_later(0, lambda: sizes.put(len(timer._heap)))
    assert sizes.get(timeout=PATIENCE) < 2000
    first.cancel()


def test_the_thread_ends_when_idle_and_returns_when_needed(timer):
    threads = SimpleQueue()
    for _ in range(2):
        timer.call_later(0, lambda: threads.put(threading.current_thread()))
        thread = threads.get(timeout=PATIENCE)
        thread.join(PATIENCE)
        assert not thread.is_alive()


def test_no_call_is_lost_to_a_thread_that_is_ending(timer, monkeypatch):
    monkeypatch.setattr("pyworkq._util.timer._LINGER", 0)
    calls = SimpleQueue()
    for n in range(1000):
        timer.call_later(0, partial(calls.put, n))
        assert calls.get(timeout=PATIENCE) == n


def test_ctrl_c_while_the_thread_starts_stops_no_later_call(timer, monkeypatch):
    called = threading.Event()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(threading.Thread, "start", lambda thread: throw(KeyboardInterrupt()))
        timer.call_later(0, int)
    timer.call_later(0, called.set)
    assert called.wait(PATIENCE)


def test_a_call_refused_for_want_of_a_thread_is_never_made(timer, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    calls = SimpleQueue()
    with monkeypatch.context() as patch, pytest.raises(RuntimeError):
        patch.setattr(threading.Thread, "start", refuse)
        timer.call_later(0, partial(calls.put, "refused"))
    timer.call_later(0, partial(calls.put, "accepted"))
    assert calls.get(timeout=PATIENCE) == "accepted"
