import asyncio
import concurrent.futures
import threading
from queue import SimpleQueue

import pytest

import pyworkq
from pyworkq._engine import advance_timer

from ..support import PATIENCE, Gate, throw, wait_until
from .helpers import HOUR, pass_time, totals


def test_the_future_fails_and_the_task_keeps_its_worker_room_and_key(make_pool, gate):
    pool, saw = make_pool(2, queue_size=0), []
    view = pool.options(timeout=HOUR, key=1)
    future = view.submit(lambda: saw.extend([pyworkq.stop_requested(), gate(), stop()]))
    stop = pyworkq.stop_requested
    gate.await_arrivals()
    behind = view.submit(abs, -1)
    pass_time(HOUR / 2)
    assert future.running()
    pass_time(HOUR / 2)
    with pytest.raises(TimeoutError, match="3600 s"):
        future.result(0)
    with pytest.raises(pyworkq.RejectedExecutionError):
        view.submit(int)
    assert not behind.done() and pool.stats().active == 1
    gate.open()
    assert behind.result(PATIENCE) == 1
    assert saw == [False, None, True] and isinstance(future.exception(), TimeoutError)
    assert totals(pool) == (2, 1, 0, 0)


def test_it_counts_from_the_start(make_pool, gate):
    pool = make_pool(1)
    gate.occupy(pool)
    future = pool.options(timeout=HOUR).submit(abs, -1)
    pass_time(2 * HOUR)
    gate.open()
    assert future.result(PATIENCE) == 1


def test_a_task_that_returns_late_has_timed_out_whoever_notices(make_pool):
    view = make_pool(1).options(timeout=HOUR)
    for _ in range(200):
        assert isinstance(view.submit(advance_timer, HOUR).exception(PATIENCE), TimeoutError)


def test_a_callback_that_blocks_holds_up_no_other_timeout(make_pool, gate):
    pool, callback_gate = make_pool(2), Gate()
    (first,) = gate.occupy(pool.options(timeout=HOUR))
    (second,) = gate.occupy(pool.options(timeout=2 * HOUR))
    first.add_done_callback(callback_gate)
    pass_time(HOUR)
    callback_gate.await_arrivals()
    advance_timer(HOUR)
    assert concurrent.futures.wait([second], PATIENCE).done == {second}
    callback_gate.open()


def test_shutdown_waits_for_the_callbacks(make_pool, gate):
    pool, called = make_pool(1), []
    (future,) = gate.occupy(pool.options(timeout=HOUR))
    future.add_done_callback(
        lambda _: (gate.open(), wait_until(lambda: pool._pyworkq_pool.terminated), called.append(1))
    )
    pass_time(HOUR)
    pool.shutdown()
    assert called == [1]


def test_it_is_reported_once_and_while_the_task_still_runs(make_pool, gate):
    errors = SimpleQueue()
    pool = make_pool(1, on_error=lambda task, error: errors.put((task.args, type(error))))
    pool.options(timeout=HOUR).execute(gate, 5)
    gate.await_arrivals()
    pass_time(HOUR)
    assert errors.get(timeout=PATIENCE) == ((5,), TimeoutError)
    gate.open()
    pool.shutdown()
    assert errors.empty()


def test_drain_lists_it_as_running(make_pool, gate):
    pool = make_pool(1)
    (future,) = gate.occupy(pool.options(timeout=HOUR))
    pass_time(HOUR)
    assert [task.future for task in pool.drain(0).running] == [future]


def test_a_group_stops_and_waits_until_the_task_has_returned(make_pool, gate):
    pool, returned = make_pool(1), []

    def task():
        gate()
        wait_until(lambda: queued.done())
        returned.append(pyworkq.stop_requested())

    with pytest.raises(ExceptionGroup) as raised, pool.options(timeout=HOUR).group() as group:
        group.submit(task)
        queued = group.submit(int)
        gate.await_arrivals()
        pass_time(HOUR)
        queued.add_done_callback(lambda _: gate.open())
    assert [type(each) for each in raised.value.exceptions] == [TimeoutError]
    assert returned == [True] and queued.cancelled()


def test_it_stops_a_group_that_the_task_has_open(make_pool):
    pool, started = make_pool(2), threading.Event()

    def outer():
        with pool.group() as group:
            group.submit(lambda: (started.set(), wait_until(pyworkq.stop_requested)))

    pool.options(timeout=HOUR).submit(outer)
    assert started.wait(PATIENCE)
    pass_time(HOUR)
    assert totals(pool) == (2, 1, 0, 0)


def test_an_await_hears_of_it(make_pool, gate):
    async def main():
        call = make_pool(1).options(timeout=HOUR).run(gate)
        gate.await_arrivals()
        advance_timer(HOUR)
        with pytest.raises(TimeoutError, match="its timeout"):
            await call

    asyncio.run(main())


def test_it_applies_to_a_task_that_runs_in_its_caller(make_pool, gate):
    pool = make_pool(1, queue_size=0, policy="caller_runs")
    gate.occupy(pool)
    saw = []
    task = lambda: saw.append((pass_time(HOUR), pyworkq.stop_requested()))  # noqa: E731
    assert isinstance(pool.options(timeout=HOUR).submit(task).exception(0), TimeoutError)
    assert saw == [(None, True)]


def test_a_callback_that_blocks_holds_up_no_other_callback(make_pool, gate):
    pool, second_called, saw = make_pool(2), threading.Event(), SimpleQueue()
    first, second = gate.occupy(pool.options(timeout=HOUR), 2)
    first.add_done_callback(lambda _: saw.put(second_called.wait(PATIENCE)))
    second.add_done_callback(lambda _: second_called.set())
    pass_time(HOUR)
    assert saw.get(timeout=PATIENCE)


def test_a_worker_that_waits_for_an_overdue_task_counts_as_blocked(make_pool, gate):
    pool = make_pool(2)

    def parent():
        with pool.options(timeout=HOUR).group() as group:
            group.submit(lambda: (gate(), pool.submit(int).result()))
            gate.await_arrivals()
            pass_time(HOUR)
            gate.open()

    assert isinstance(pool.submit(parent).exception(PATIENCE), ExceptionGroup)


def test_ctrl_c_in_an_overdue_task_reaches_its_caller(make_pool, gate):
    pool = make_pool(1, queue_size=0, policy="caller_runs")
    gate.occupy(pool)
    with pytest.raises(KeyboardInterrupt):
        pool.options(timeout=HOUR).submit(lambda: throw(KeyboardInterrupt(pass_time(HOUR))))
