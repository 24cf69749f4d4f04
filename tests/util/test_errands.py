import threading
import time
from functools import partial
from queue import SimpleQueue

import pytest
from pyworkq._util.errands import Errands

from ..support import PATIENCE, run_python, throw


@pytest.fixture
def errands():
    return Errands("errands under test")


def test_no_call_is_early(errands):
    lateness = SimpleQueue()
    for delay in 0.03, 0.01, 0.02, 0:
        due = time.perf_counter() + delay
        errands.call_later(delay, lambda due=due: lateness.put(time.perf_counter() - due))
    assert all(lateness.get(timeout=PATIENCE) >= 0 for _ in range(4))


def test_a_call_that_raises_stops_no_other(errands, caplog):
    called = threading.Event()
    errands.call_soon(lambda: 1 / 0)
    errands.call_soon(called.set)
    assert called.wait(PATIENCE)
    assert "ZeroDivisionError" in caplog.text


def test_the_thread_ends_when_idle_and_returns_when_needed(errands):
    threads = SimpleQueue()
    for _ in range(2):
        errands.call_soon(lambda: threads.put(threading.current_thread()))
        thread = threads.get(timeout=PATIENCE)
        thread.join(PATIENCE)
        assert not thread.is_alive()


def test_the_thread_ends_although_its_time_runs_out_as_it_begins_to_wait():
    run_python("""
        import threading
        from pyworkq._util import errands
        errands._LINGER = 1e-6
        for _ in range(200):
            called = threading.Event()
            errands.Errands("errands").call_soon(called.set)
            called.wait()
    """)


def test_no_call_is_lost_to_a_thread_that_is_ending(errands, monkeypatch):
    monkeypatch.setattr("pyworkq._util.errands._LINGER", 0)
    calls = SimpleQueue()
    for n in range(1000):
        errands.call_soon(partial(calls.put, n))
        assert calls.get(timeout=PATIENCE) == n


def test_ctrl_c_while_the_thread_starts_stops_no_later_call(errands, monkeypatch):
    called = threading.Event()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(threading.Thread, "start", lambda thread: throw(KeyboardInterrupt()))
        errands.call_soon(int)
    errands.call_soon(called.set)
    assert called.wait(PATIENCE)


def test_a_call_refused_for_want_of_a_thread_is_never_made(errands, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    calls = SimpleQueue()
    with monkeypatch.context() as patch, pytest.raises(RuntimeError):
        patch.setattr(threading.Thread, "start", refuse)
        errands.call_soon(partial(calls.put, "refused"))
    errands.call_soon(partial(calls.put, "accepted"))
    assert calls.get(timeout=PATIENCE) == "accepted"
