import _thread
import contextvars
import threading
import time
import weakref
from functools import partial
from queue import SimpleQueue

import pytest

from pyworkq._engine import Helper

from ..pool.helpers import in_thread
from ..support import PATIENCE, Payload, run_python, throw, wait_until, wait_until_freed


@pytest.fixture
def helper():
    return Helper("helper under test")


@pytest.fixture(params=["main thread", "another thread"])
def call(request):
    """The two start a helper's thread in different ways."""
    if request.param == "main thread":
        return lambda fn, *args: fn(*args)
    return lambda fn, *args: in_thread(fn, *args).result(PATIENCE)


def test_no_call_is_early(helper):
    lateness = SimpleQueue()
    for delay in 0.03, 0.01, 0.02, 0:
        due = time.perf_counter() + delay
        helper.call_later(delay, lambda due=due: lateness.put(time.perf_counter() - due))
    assert all(lateness.get(timeout=PATIENCE) >= 0 for _ in range(4))


def test_a_call_that_raises_stops_no_other(helper, caplog):
    called = threading.Event()
    helper.call_soon(lambda: 1 / 0)
    helper.call_soon(called.set)
    assert called.wait(PATIENCE)
    assert "ZeroDivisionError" in caplog.text


def test_the_thread_ends_when_idle_and_returns_when_needed(helper, call):
    threads = SimpleQueue()
    for _ in range(2):
        call(helper.call_soon, lambda: threads.put(threading.current_thread()))
        thread = threads.get(timeout=PATIENCE)
        thread.join(PATIENCE)
        assert (thread.name, thread.daemon, thread.is_alive()) == (helper.name, False, False)


def test_calls_that_block_take_no_more_than_the_most_threads(gate):
    helper, threads = Helper("bounded", 3), []
    for _ in range(50):
        helper.call_soon(lambda: (threads.append(threading.current_thread()), gate()))
    gate.await_arrivals(3)
    assert sum(thread.name == "bounded" for thread in threading.enumerate()) == len(threads) == 3
    gate.open()
    wait_until(lambda: not helper.is_busy)
    assert len(threads) == 50


def test_no_call_is_lost_to_a_thread_that_is_ending():
    run_python("""
        from functools import partial
        from queue import SimpleQueue
        from pyworkq._engine import Helper, begin_exit
        begin_exit()  # so that the thread ends as soon as it is idle
        helper, calls = Helper("helper"), SimpleQueue()
        for n in range(1000):
            helper.call_soon(partial(calls.put, n))
            assert calls.get() == n
    """)


def test_exit_waits_for_a_call_whose_thread_has_yet_to_start():
    process = run_python("""
        from pyworkq._engine import Helper
        Helper("helper").call_soon(lambda: print("called"))
    """)
    assert process.stdout == "called\n"


def test_a_call_refused_for_want_of_a_thread_is_never_made(helper, call, monkeypatch):
    calls, error = SimpleQueue(), RuntimeError("can't start new thread")
    with monkeypatch.context() as patch, pytest.raises(RuntimeError):
        patch.setattr(threading.Thread, "start", lambda _: throw(error))
        patch.setattr(_thread, "start_new_thread", lambda *_: throw(error))
        call(helper.call_soon, partial(calls.put, "refused"))
    helper.call_soon(partial(calls.put, "accepted"))
    assert calls.get(timeout=PATIENCE) == "accepted"


def test_the_thread_does_not_keep_its_starters_context(helper, call, gate):
    def start():
        contextvars.ContextVar("request").set(request := Payload())
        helper.call_soon(gate)
        return weakref.ref(request)

    wait_until_freed(call(contextvars.Context().run, start))
