"""Futures: their states, timeouts and callbacks. A test that takes `futures` or `new_pool` runs
against the stdlib's too."""

import concurrent.futures
import gc
import re
import threading
import time
import weakref
from concurrent.futures import CancelledError, InvalidStateError

import pytest

import pyworkq

from ..support import PATIENCE, Payload, throw, wait_until


def flags(future):
    return future.running(), future.cancelled(), future.done()


@pytest.fixture
def busy_pool(make_pool, gate):
    """One of ours, whose only worker is at the gate."""
    pool = make_pool(1)
    gate.occupy(pool)
    return pool


class TestStates:
    def test_a_task_is_pending_then_running_then_finished(self, new_pool, gate):
        pool = new_pool(1)
        (running,) = gate.occupy(pool)
        assert flags(pool.submit(int)) == (False, False, False)
        assert not running.cancel()
        assert flags(running) == (True, False, False)
        gate.open()
        assert running.exception() is None
        assert not running.cancel()
        assert flags(running) == (False, False, True)

    def test_a_cancelled_task_never_runs(self, new_pool, gate):
        pool, ran = new_pool(1), []
        gate.occupy(pool)
        future = pool.submit(ran.append, "ran")
        assert future.cancel() and future.cancel()
        gate.open()
        pool.shutdown()
        assert not ran and flags(future) == (False, True, True)
        for read in future.result, future.exception:
            with pytest.raises(CancelledError):
                read()

    def test_a_cancel_that_races_the_workers_wins_or_loses_outright(self, new_pool):
        pool, ran, cancelled = new_pool(3), [], []
        for start in range(0, 3000, 30):
            batch = {n: pool.submit(ran.append, n) for n in range(start, start + 30)}
            batch[start].result()
            cancelled += [number for number, future in batch.items() if future.cancel()]
        pool.shutdown()
        assert sorted(ran + cancelled) == list(range(3000))

    @pytest.mark.parametrize(
        ("step", "text"),
        [
            (lambda future: None, "pending"),
            (lambda future: future.set_running_or_notify_cancel(), "running"),
            (lambda future: future.cancel(), "cancelled"),
            (lambda future: future.set_result(1), "finished returned int"),
            (lambda future: future.set_exception(OSError()), "finished raised OSError"),
        ],
    )
    def test_the_repr_gives_the_state(self, futures, step, text):
        future = futures.Future()
        step(future)
        assert re.fullmatch(f"<Future at 0x[0-9a-f]+ state={text}>", repr(future))

    @pytest.mark.parametrize("end", [lambda f: f.cancel(), lambda f: f.set_result(1)])
    def test_a_future_ends_only_once(self, futures, end):
        future = futures.Future()
        end(future)
        for again in future.set_result, future.set_exception:
            with pytest.raises(InvalidStateError):
                again(ValueError())

    def test_a_future_starts_only_once(self, futures):
        future = futures.Future()
        assert future.set_running_or_notify_cancel()
        with pytest.raises(RuntimeError, match="unexpected state"):
            future.set_running_or_notify_cancel()

    def test_an_exception_that_is_returned_is_a_result(self, new_pool):
        future = new_pool().submit(ValueError)
        assert type(future.result()) is ValueError and future.exception() is None

    def test_the_class_is_generic_and_can_be_subclassed(self, futures):
        class Labelled(futures.Future[int]):
            def __init__(self, label):
                super().__init__()
                self.label = label

        future = Labelled("answer")
        future.set_result(42)
        assert (future.label, future.result()) == ("answer", 42)
        assert futures.wait([future]).done == {future}

    def test_a_falsy_exception_is_raised(self, make_pool):
        class NoErrors(Exception):
            def __len__(self):
                return 0

        pool = make_pool()
        with pytest.raises(NoErrors):
            pool.submit(throw, NoErrors()).result()
        with pytest.raises(NoErrors):
            next(pool.map(throw, [NoErrors()]))

    def test_set_result_on_a_queued_future_replaces_the_task(self, busy_pool, gate):
        ran = []
        future = busy_pool.submit(ran.append, "ran")
        future.set_result("by hand")
        gate.open()
        assert busy_pool.submit(int).result(PATIENCE) == 0
        assert future.result() == "by hand" and not ran

    def test_set_result_on_a_running_future_stands_and_the_worker_lives(self, make_pool, gate):
        pool, heard = make_pool(1), []
        (future,) = gate.occupy(pool)
        future.add_done_callback(heard.append)
        future.set_result("by hand")
        gate.open()
        assert pool.submit(int).result(PATIENCE) == 0
        assert future.result() == "by hand" and heard == [future]

    def test_a_snapshot_is_what_asyncio_reads(self):
        pending, cancelled, returned, raised = (pyworkq.Future() for _ in range(4))
        error = ValueError()
        cancelled.cancel()
        returned.set_result(1)
        raised.set_exception(error)
        assert pending._get_snapshot() == (False, False, None, None)
        assert cancelled._get_snapshot() == (True, True, None, None)
        assert returned._get_snapshot() == (True, False, 1, None)
        assert raised._get_snapshot() == (True, False, None, error)


@pytest.mark.parametrize("read", ["result", "exception"])
class TestWaiting:
    @pytest.mark.parametrize("timeout", [0, -1, -1e30, 0.02])
    def test_a_timeout_is_never_early_and_cancels_nothing(self, futures, read, timeout):
        future, began = futures.Future(), time.perf_counter()
        with pytest.raises(TimeoutError):
            getattr(future, read)(timeout=timeout)
        assert time.perf_counter() - began >= timeout
        assert not future.done()

    def test_a_finished_future_ignores_the_timeout(self, futures, read):
        future = futures.Future()
        future.set_result(None)
        assert getattr(future, read)(-1) is None

    def test_a_timeout_must_be_a_number(self, futures, read):
        with pytest.raises(TypeError):
            getattr(futures.Future(), read)("1")

    @pytest.mark.parametrize("end", ["cancel", "set_result"])
    def test_the_end_wakes_every_waiting_thread(self, futures, read, end):
        future = futures.Future()
        with concurrent.futures.ThreadPoolExecutor(8) as readers:
            reads = [readers.submit(getattr(future, read), PATIENCE) for _ in range(8)]
            wait_until(lambda: all(each.running() for each in reads))
            future.cancel() if end == "cancel" else future.set_result(None)
        expected = CancelledError if end == "cancel" else type(None)
        assert [type(each.exception()) for each in reads] == [expected] * 8


class TestCallbacks:
    @pytest.mark.parametrize("count", [1, 4])
    def test_they_run_in_order_on_the_worker_before_shutdown_returns(self, new_pool, gate, count):
        pool, calls = new_pool(1), []
        (future,) = gate.occupy(pool)
        for number in range(count):
            future.add_done_callback(
                lambda done, n=number: calls.append((n, done, threading.current_thread()))
            )
        gate.open()
        pool.shutdown()
        (worker,) = pool._threads
        assert calls == [(number, future, worker) for number in range(count)]

    def test_they_run_on_the_cancelling_thread_and_inline_when_late(self, new_pool, gate):
        pool, threads = new_pool(1), []
        gate.occupy(pool)
        future = pool.submit(int)
        future.add_done_callback(lambda _: threads.append(threading.current_thread()))
        future.cancel()
        future.cancel()
        future.add_done_callback(lambda _: threads.append(threading.current_thread()))
        assert threads == [threading.current_thread()] * 2

    def test_no_lock_is_held_while_one_runs(self, new_pool, gate):
        pool, finish = new_pool(2), threading.Event()
        future = pool.submit(finish.wait)
        future.add_done_callback(gate)
        finish.set()
        gate.await_arrivals()
        assert future._condition.acquire(timeout=PATIENCE)
        future._condition.release()
        assert future.result(0) is True
        assert pool.submit(int).result(PATIENCE) == 0

    @pytest.mark.parametrize("bad", [lambda _: 1 / 0, None, []], ids=["raises", "None", "list"])
    def test_an_error_is_logged_and_the_rest_still_run(self, futures, caplog, bad):
        future, heard = futures.Future(), []
        future.add_done_callback(bad)
        future.add_done_callback(heard.append)
        future.set_result(1)
        future.add_done_callback(bad)
        assert heard == [future]
        assert [(each.name, each.getMessage()) for each in caplog.records] == [
            ("concurrent.futures", f"exception calling callback for {future!r}")
        ] * 2

    def test_one_added_as_the_task_ends_runs_exactly_once(self, new_pool):
        pool, heard, tasks = new_pool(2), [], []
        for _ in range(2000):
            tasks.append(pool.submit(int))
            tasks[-1].add_done_callback(heard.append)
            tasks[-1].add_done_callback(heard.append)
        pool.shutdown()
        assert sorted(heard, key=id) == sorted(tasks * 2, key=id)

    def test_an_exit_in_one_costs_neither_the_worker_nor_the_rest(self, make_pool, gate, caplog):
        pool, heard = make_pool(1), []
        (future,) = gate.occupy(pool)
        future.add_done_callback(lambda _: throw(SystemExit()))
        future.add_done_callback(heard.append)
        gate.open()
        assert pool.submit(int).result(PATIENCE) == 0
        assert heard == [future]
        assert [logged.exc_info[0] for logged in caplog.records] == [SystemExit]

    def test_an_interrupt_in_one_leaves_no_future_of_a_shutdown_pending(self, busy_pool):
        queued = [busy_pool.submit(int) for _ in range(3)]
        queued[0].add_done_callback(lambda _: throw(KeyboardInterrupt()))
        with pytest.raises(KeyboardInterrupt):
            busy_pool.shutdown(wait=False, cancel_futures=True)
        assert all(future.cancelled() for future in queued)

    def test_a_cancel_callback_can_submit_and_shut_down(self, busy_pool, make_pool):
        other, outcomes = make_pool(), []

        def reenter(_):
            busy_pool.shutdown(wait=False, cancel_futures=True)
            with pytest.raises(RuntimeError, match="after shutdown"):
                busy_pool.submit(int)
            outcomes.append(other.submit(int).result(PATIENCE))

        for _ in range(2):
            busy_pool.submit(int).add_done_callback(reenter)
        busy_pool.shutdown(wait=False, cancel_futures=True)
        assert outcomes == [0, 0]


class TestReleasing:
    def test_cancel_lets_go_of_the_arguments_and_the_queue_of_the_future(self, busy_pool):
        argument = Payload()
        future, reference = busy_pool.submit(id, argument), weakref.ref(argument)
        del argument
        future.cancel()
        assert reference() is None
        reference = weakref.ref(future)
        del future
        assert reference() is None

    @pytest.mark.parametrize("count", [1, 3])
    def test_fired_callbacks_are_let_go(self, count):
        future, callbacks = pyworkq.Future(), weakref.WeakSet()
        for _ in range(count):
            future.add_done_callback(callback := lambda _: None)
            callbacks.add(callback)
        del callback
        assert len(callbacks) == count
        future.set_result(None)
        assert not callbacks

    def test_a_finalizer_that_cancel_triggers_can_submit_and_shut_down(self, busy_pool, gate):
        submitted = []

        class Reentrant:
            def __del__(self):
                submitted.append(busy_pool.submit(int))
                busy_pool.shutdown(wait=False)

        busy_pool.submit(id, Reentrant()).cancel()
        gate.open()
        assert submitted[0].result(PATIENCE) == 0

    @pytest.mark.parametrize(
        ("task", "tie"),
        [
            (list, lambda future: future.result().append(future)),
            (int, lambda future: setattr(future, "me", future)),
            (int, lambda future: vars(future).update(me=future)),
            (int, lambda future: future._waiters.append(future)),
            (int, lambda future: future._done_callbacks.append(future)),
            (int, lambda future: setattr(future, "_result", future)),
        ],
        ids=["result", "attribute", "vars", "_waiters", "_done_callbacks", "_result"],
    )
    def test_a_future_in_a_cycle_is_collected(self, new_pool, task, tie):
        with new_pool() as pool:
            future = pool.submit(task)
        tie(future)
        reference = weakref.ref(future)
        del future
        gc.collect()
        assert reference() is None

    def test_a_future_in_a_cycle_through_its_traceback_is_collected(self, new_pool):
        def fail_and_catch():
            with new_pool() as pool:
                future = pool.submit(divmod, 1, 0)
            try:
                future.result()
            except ZeroDivisionError:
                return weakref.ref(future)

        reference = fail_and_catch()
        gc.collect()
        assert reference() is None

    def test_the_collector_spares_a_queued_task_that_nobody_holds(self, new_pool, gate):
        pool, ran = new_pool(1), []
        gate.occupy(pool)
        future = pool.submit(ran.extend, [1, 2])
        future.me = future
        del future
        gc.collect()
        gate.open()
        pool.shutdown()
        assert ran == [1, 2]
