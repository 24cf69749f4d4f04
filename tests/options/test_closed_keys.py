"""`rate_per_key` and `Retry(after=)`: the two things that keep a key's tasks from starting."""

import gc
import itertools
import threading
import time
import tracemalloc
import weakref

import pytest

import pyworkq
from pyworkq import Retry

from ..support import PATIENCE, Payload, throw, wait_until
from .helpers import HOUR, Flaky, await_held, flush, pass_time, totals

HOURLY = 1 / HOUR


def asks_for(seconds, attempts=2):
    return Retry(attempts, after=lambda error: seconds, backoff=0, max_backoff=1)


def test_each_key_starts_once_in_an_interval_and_in_order(make_pool):
    pool, started = make_pool(1, per_key=9, rate_per_key=HOURLY), []
    for number, key in itertools.product(range(3), "ab"):
        pool.options(key=key).execute(started.append, f"{key}{number}")
    for hours, count in (0, 2), (0.9, 2), (0.2, 4), (5, 6):
        pass_time(hours * HOUR)
        flush(pool)
        assert started == ["a0", "b0", "a1", "b1", "a2", "b2"][:count]


def test_the_rate_holds_for_a_key_that_was_idle(make_pool):
    pool = make_pool(1, rate_per_key=HOURLY)
    pool.options(key=1).submit(int).result(PATIENCE)
    flush(pool)
    future = pool.options(key=1).submit(int)
    flush(pool)
    assert not future.done()
    pass_time(HOUR)
    assert future.result(PATIENCE) == 0


def test_tasks_that_waited_for_a_worker_do_not_start_together(make_pool, gate):
    pool = make_pool(1, per_key=9, rate_per_key=HOURLY)
    gate.occupy(pool)
    futures = [pool.options(key=1).submit(int) for _ in range(3)]
    pass_time(9 * HOUR)
    gate.open()
    flush(pool)
    assert [future.done() for future in futures] == [True, False, False]


def test_a_retry_obeys_the_rate_and_stays_ahead(make_pool):
    pool, task = make_pool(1, rate_per_key=HOURLY), Flaky(1)
    pool.options(key=1, retry=Retry(backoff=0)).submit(task)
    behind = pool.options(key=1).submit(int)
    for hours, calls in (0, 1), (1, 2):
        pass_time(hours * HOUR)
        flush(pool)
        pass_time(0)
        flush(pool)
        assert task.calls == calls and not behind.done()


def test_resize_applies_to_tasks_that_are_queued_already(make_pool, gate):
    pool, started = make_pool(1, per_key=9), []
    gate.occupy(pool)
    futures = [pool.options(key=1).submit(started.append, number) for number in range(4)]
    pool.resize(rate_per_key=HOURLY)
    gate.open()
    flush(pool)
    assert started == [0] and not any(future.running() for future in futures)
    pool.resize(rate_per_key=None)
    assert not pyworkq.wait(futures, PATIENCE).not_done
    assert started == [0, 1, 2, 3] and pool.stats().retried == 0


@pytest.mark.parametrize(("rate", "error"), [(0, ValueError), (-1, ValueError), ("1", TypeError)])
def test_a_bad_rate_is_refused_by_name(rate, error):
    with pytest.raises(error, match="rate_per_key"):
        pyworkq.pools.fixed(1, rate_per_key=rate)


@pytest.mark.parametrize("end", ["interval", "shutdown"])
def test_a_key_is_freed_in_the_end_and_not_on_the_timer(make_pool, end):
    pool, key, freed_on = make_pool(1, rate_per_key=HOURLY), Payload(), []
    pool.options(key=key).submit(int).result(PATIENCE)
    weakref.finalize(key, lambda: freed_on.append(threading.current_thread().name))
    del key
    flush(pool)
    assert not freed_on
    pass_time(HOUR) if end == "interval" else pool.shutdown()
    wait_until(lambda: gc.collect() >= 0 and freed_on)  # without a GIL, that merges its counts
    assert freed_on != ["pyworkq-timer"]


@pytest.mark.measures_memory
def test_many_keys_take_no_memory_after_their_interval(make_pool):
    pool, count = make_pool(1, rate_per_key=HOURLY), 20_000
    tracemalloc.start()
    try:
        for key in range(count):
            pool.options(key=key).execute(int)
        wait_until(lambda: pool.stats().completed == count)
        assert 50 < tracemalloc.get_traced_memory()[0] / count < 500
        pass_time(HOUR)
        assert tracemalloc.get_traced_memory()[0] / count < 15
    finally:
        tracemalloc.stop()


def test_no_task_of_the_key_starts_in_the_pause_even_from_the_run_queue(make_pool, gate):
    pool, task, started = make_pool(1, per_key=3), Flaky(1), []
    gate.occupy(pool)
    future = pool.options(key=1, retry=asks_for(HOUR)).submit(task)
    behind = [pool.options(key=1).submit(started.append, number) for number in range(4)]
    other = pool.options(key=2).submit(int)
    gate.open()
    for hours in 0, 0.9:
        pass_time(hours * HOUR)
        flush(pool)
        assert other.done() and task.calls == 1 and not started
    assert behind.pop(1).cancel()
    pass_time(0.1 * HOUR)
    assert future.result(PATIENCE) == 2
    assert totals(pool)[1:] == (0, 1, 0) and started == [0, 2, 3]


def test_the_key_stays_closed_after_the_last_attempt(make_pool):
    pool = make_pool(1)
    assert pool.options(key=1, retry=asks_for(HOUR, 1)).submit(Flaky(1)).exception(PATIENCE)
    future = pool.options(key=1).submit(int)
    flush(pool)
    assert not future.done()
    pass_time(HOUR)
    assert future.result(PATIENCE) == 0


def test_a_pause_that_nobody_asked_for_leaves_the_key_open(make_pool):
    pool = make_pool(1, per_key=2)
    pool.options(key=1, retry=Retry(after=lambda error: None, backoff=HOUR)).submit(Flaky(1))
    await_held(pool, 1)
    assert pool.options(key=1).submit(int).result(PATIENCE) == 0


def test_a_task_expires_at_a_closed_key(make_pool):
    pool = make_pool(1, rate_per_key=HOURLY, queue_timeout=HOUR / 2)
    pool.options(key=1).submit(int).result(PATIENCE)
    future = pool.options(key=1).submit(int)
    pass_time(0.6 * HOUR)
    assert future.exception(PATIENCE).reason == "expired"


def test_a_drain_waits_only_for_a_key_that_opens_in_time(make_pool):
    soon, late = make_pool(1, rate_per_key=50), make_pool(1, rate_per_key=HOURLY / 9)
    for pool in soon, late:
        for number in range(3):
            pool.options(key=1).submit(abs, number)
    assert not soon.drain(HOUR).unstarted and soon.stats().completed == 3
    assert [task.args for task in late.drain(HOUR).unstarted] == [(1,), (2,)]


def test_ctrl_c_cancels_the_tasks_behind_a_pause_that_was_asked_for(make_pool):
    with pytest.raises(KeyboardInterrupt), make_pool(1) as pool:
        pool.options(key=1, retry=asks_for(HOUR, 1)).submit(Flaky(1)).exception(PATIENCE)
        future = pool.options(key=1).submit(int)
        throw(KeyboardInterrupt)
    assert future.cancelled()


def test_a_wait_for_a_closed_key_is_no_deadlock_and_gets_a_spare(make_pool):
    pool = make_pool(1, per_key=2, rate_per_key=HOURLY, queue_size=1, policy="block")
    view = pool.options(key=1)
    future = view.submit(lambda: view.submit(abs, -1).result())
    await_held(pool, 1)
    assert pool.diagnose(0.02).cause != "deadlock"
    pass_time(HOUR)
    assert future.result(PATIENCE) == 1


def test_a_worker_is_not_refused_room_that_comes_when_a_key_opens(make_pool):
    pool = make_pool(2, rate_per_key=HOURLY, queue_size=0, policy="block")
    view = pool.options(key=1)
    view.submit(int).result(PATIENCE)
    view.submit(int)
    future = pool.submit(view.submit, abs, -1)
    wait_until(lambda: pool._pyworkq_pool.blocked_workers or future.done())
    pass_time(HOUR)
    inner = future.result(PATIENCE)
    pass_time(HOUR)
    assert inner.result(PATIENCE) == 1


def test_both_work_on_the_process_pool():
    with pyworkq.ProcessPoolExecutor(1, per_key=2, rate_per_key=HOURLY) as pool:
        retry = Retry(2, on=lambda error: "x" in str(error), after=lambda error: 2 * HOUR)
        future = pool.options(key=1, retry=retry).submit(int, "x")
        behind = pool.options(key=1).submit(time.time)
        for hours, retried in (0, 0), (1.5, 0), (0.5, 1):
            pass_time(hours * HOUR)
            flush(pool)
            assert pool.stats().retried == retried and not behind.done()
        assert isinstance(future.exception(PATIENCE), ValueError)
        pass_time(2 * HOUR)
        assert behind.result(PATIENCE)
