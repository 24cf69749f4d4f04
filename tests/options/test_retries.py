import logging
import random
import threading

import pytest

import pyworkq
from pyworkq import Retry

from ..support import PATIENCE, throw
from .helpers import HOUR, Flaky, await_held, flush, pass_time, totals

AT_ONCE, HOURLY = Retry(3, backoff=0), Retry(3, backoff=HOUR, max_backoff=None)


def test_one_future_has_the_last_outcome_and_counts_once(make_pool):
    errors = []
    pool = make_pool(2, on_error=lambda task, error: errors.append(error.args))
    view = pool.options(retry=AT_ONCE)
    assert view.submit(Flaky(2)).result(PATIENCE) == 3
    assert view.submit(Flaky(5)).exception(PATIENCE).args == (3,)
    assert totals(pool) == (2, 1, 0, 0) and errors == [(3,)]


@pytest.mark.parametrize(
    ("on", "kind", "calls"),
    [
        (OSError, ConnectionError, 2),
        ((KeyError, OSError), ValueError, 1),
        (Exception, SystemExit, 1),
    ],
)
def test_on_is_what_except_takes(make_pool, on, kind, calls):
    task = Flaky(1, kind)
    make_pool(1).options(retry=Retry(on=on, backoff=0)).submit(task).exception(PATIENCE)
    assert task.calls == calls


def test_the_pause_doubles_and_holds_room_and_key_but_no_worker(make_pool):
    pool, task = make_pool(1), Flaky(2)
    future = pool.options(retry=HOURLY, key=1).submit(task)
    behind = pool.options(key=1).submit(lambda: task.calls)
    for hours, calls in (0, 1), (0.9, 1), (0.4, 2), (1.9, 2):
        pass_time(hours * HOUR)
        flush(pool)
        assert task.calls == calls and not future.running() and not future.done()
        assert (pool.stats().active, pool.stats().queued) == (0, 2)
    pass_time(0.7 * HOUR)
    assert behind.result(PATIENCE) == future.result(PATIENCE) == 3


@pytest.mark.parametrize(("failures", "least", "most"), [(1, 1, 1.25), (3, 4, 5), (10**6, 4, 5)])
def test_pauses_spread_out_even_at_the_cap(make_pool, failures, least, most):
    retry, before = Retry(backoff=1, max_backoff=5), random.getstate()
    pauses = {make_pool(1)._pyworkq_pool.retry_pause(retry, failures) for _ in range(20)}
    assert len(pauses) == 20 and least <= min(pauses) and max(pauses) <= most
    assert random.getstate() == before  # the program's own random numbers


def test_it_can_be_cancelled_or_drained_in_its_pause(make_pool):
    pool = make_pool(1)
    first, second = (pool.options(retry=HOURLY).submit(Flaky(1)) for _ in range(2))
    await_held(pool, 2)
    assert first.cancel()
    assert [task.future for task in pool.drain(0).unstarted] == [second]
    assert totals(pool) == (0, 0, 2, 0)


@pytest.mark.parametrize("how", ["cancel", "cancel_futures", "group"])
def test_an_attempt_that_is_no_longer_wanted_is_the_last(make_pool, gate, how):
    pool = make_pool(1)
    with pytest.raises(ExceptionGroup), pool.options(retry=HOURLY).group() as group:
        future = group.submit(lambda: throw(OSError(gate())))
        gate.await_arrivals()
        if how == "cancel":
            assert not future.cancel()
        elif how == "group":
            group.cancel()
        else:
            pool.shutdown(wait=False, cancel_futures=True)
        gate.open()
    assert isinstance(future.exception(0), OSError)


def test_shutdown_waits_for_the_retries(make_pool):
    pool = make_pool(1)
    future = pool.options(retry=Retry(5, backoff=0.001)).submit(Flaky(4))
    pool.shutdown()
    assert future.result(0) == 5


def test_each_attempt_has_the_timeout_and_none_overlap(make_pool, gate):
    pool, saw = make_pool(4), []

    def task():
        if not saw:
            gate()
        saw.append(pyworkq.stop_requested())
        return len(saw)

    future = pool.options(retry=AT_ONCE, timeout=HOUR).submit(task)
    gate.await_arrivals()
    pass_time(HOUR)
    flush(pool)
    assert future.running() and not saw
    gate.open()
    assert future.result(PATIENCE) == 2 and saw == [True, False]


@pytest.mark.parametrize("earlier_failures", [0, 1])
def test_a_hung_call_fails_when_its_last_attempt_would_have(make_pool, gate, earlier_failures):
    pool, flaky = make_pool(4), Flaky(earlier_failures)
    view = pool.options(retry=HOURLY, timeout=HOUR, key=1)
    future, behind = view.submit(lambda: gate(flaky())), view.submit(int)
    if earlier_failures:
        await_held(pool, 2)
        pass_time(1.25 * HOUR)
    gate.await_arrivals()
    # Timeouts of an hour each, with pauses of one hour and two between them.
    pass_time((4 if earlier_failures else 6) * HOUR - 60)
    assert future.running()
    pass_time(60)
    assert isinstance(future.exception(PATIENCE), TimeoutError) and not behind.done()
    gate.open()
    assert behind.result(PATIENCE) == 0
    assert totals(pool) == (2, 1, 0, 0) and flaky.calls == earlier_failures + 1


def test_a_group_hears_of_a_hung_call_and_waits_for_it(make_pool, gate):
    pool, returned = make_pool(1), []
    view = pool.options(retry=AT_ONCE, timeout=HOUR)
    with pytest.raises(ExceptionGroup) as raised, view.group() as group:
        future = group.submit(lambda: returned.append(gate(1)))
        future.add_done_callback(lambda _: gate.open())
        gate.await_arrivals()
        pass_time(3 * HOUR)
    assert [type(each) for each in raised.value.exceptions] == [TimeoutError] and returned == [1]


def test_a_timeout_that_on_does_not_cover_fails_the_future_at_once(make_pool, gate):
    (future,) = gate.occupy(make_pool(1).options(retry=Retry(on=KeyError), timeout=HOUR))
    pass_time(HOUR)
    assert isinstance(future.exception(0), TimeoutError)


def test_a_task_that_runs_on_a_spare_is_retried(make_pool):
    pool = make_pool(1)
    outer = pool.submit(lambda: pool.options(retry=AT_ONCE).submit(Flaky(2)).result())
    assert outer.result(PATIENCE) == 3
    assert totals(pool) == (2, 0, 0, 0)


def test_cancels_that_race_with_retries_end_each_task_once(make_pool):
    pool, retry = make_pool(4), Retry(10**9, backoff=0)
    futures = [pool.options(retry=retry, key=n % 7).submit(Flaky(10**9)) for n in range(300)]
    cancellers = [threading.Thread(target=lambda: [f.cancel() for f in futures]) for _ in range(2)]
    for thread in cancellers:
        thread.start()
    assert not pyworkq.wait(futures, PATIENCE).not_done
    for thread in cancellers:
        thread.join()
    completed, failed, cancelled, _ = totals(pool)
    assert completed == failed and cancelled == sum(future.cancelled() for future in futures)


def test_on_may_be_a_function(make_pool):
    view = make_pool(1).options(retry=Retry(9, on=lambda error: error.args[0] < 3, backoff=0))
    assert view.submit(Flaky(9)).exception(PATIENCE).args == (3,)


@pytest.mark.parametrize(("leaf", "asked"), [(ConnectionError(), 2), (KeyError(), 0)])
def test_classes_match_a_group_whose_leaves_all_match(make_pool, leaf, asked):
    group, seen = ExceptionGroup("", [OSError(), ExceptionGroup("", [leaf])]), []
    task = Flaky(1, lambda _: group)
    retry = Retry(on=OSError, after=seen.append, backoff=0)
    make_pool(1).options(retry=retry).submit(task).exception(PATIENCE)
    assert task.calls == 1 + bool(asked)
    assert len(seen) == asked and all(isinstance(each, OSError) for each in seen)


@pytest.mark.parametrize(("asked", "backoff"), [(HOUR, 0), (-5, HOUR), (None, HOUR)])
def test_the_pause_is_the_longer_of_after_and_the_backoff(make_pool, asked, backoff):
    pool, task = make_pool(1), Flaky(1)
    retry = Retry(after=lambda error: asked, backoff=backoff, max_backoff=backoff)
    future = pool.options(retry=retry).submit(task)
    flush(pool)
    pass_time(0.7 * HOUR)
    flush(pool)
    assert task.calls == 1
    pass_time(0.3 * HOUR)
    assert future.result(PATIENCE) == 2


@pytest.mark.parametrize(
    ("keywords", "kind"),
    [
        ({"on": lambda error: 1 / 0}, ZeroDivisionError),
        ({"after": lambda error: throw(SystemExit)}, SystemExit),
        ({"after": lambda error: "5"}, TypeError),
        ({"after": lambda error: float("nan")}, ValueError),
        ({"after": lambda error: float("inf")}, ValueError),
    ],
)
def test_a_function_that_fails_ends_the_future(make_pool, keywords, kind):
    pool = make_pool(1)
    error = pool.options(key=1, retry=Retry(**keywords)).submit(Flaky(1)).exception(PATIENCE)
    assert type(error) is kind and isinstance(error.__context__, OSError)
    assert pool.options(key=1).submit(int).result(PATIENCE) == 0


@pytest.mark.parametrize("keyword", ["on", "after"])
def test_a_function_must_be_callable_and_not_async(keyword):
    async def function(error): ...

    for value in function, 5:
        with pytest.raises(TypeError, match=f"^{keyword} must"):
            Retry(**{keyword: value})


@pytest.mark.parametrize(
    ("answer", "kind"), [(lambda: False, TimeoutError), (lambda: 1 / 0, ZeroDivisionError)]
)
def test_a_function_can_end_a_call_that_hangs_at_its_first_timeout(make_pool, gate, answer, kind):
    asked_on = []
    retry = Retry(on=lambda error: asked_on.append(threading.current_thread().name) or answer())
    pool = make_pool(1)
    [future] = gate.occupy(pool.options(timeout=HOUR, retry=retry))
    pass_time(HOUR)
    assert type(future.exception(PATIENCE)) is kind
    gate.open()
    assert totals(pool) == (1, 1, 0, 0)
    assert len(asked_on) == 1 and asked_on != ["pyworkq-timer"]


def test_a_function_is_asked_once_about_a_timeout_that_it_retries(make_pool, gate):
    seen = []
    retry = Retry(on=lambda error: not seen.append(type(error)), backoff=0)
    [future] = gate.occupy(make_pool(1).options(timeout=HOUR, retry=retry))
    pass_time(HOUR)
    gate.open()
    assert future.exception(PATIENCE) is None and seen == [TimeoutError]


def test_each_retry_is_counted_and_logged(make_pool, caplog):
    caplog.set_level("INFO", "pyworkq")
    pool = make_pool(1, "a")
    pool.options(retry=AT_ONCE).submit(Flaky(9)).exception(PATIENCE)
    assert pool.stats().retried == 2
    text = "task 'Flaky' in pool 'a' will be tried again in 0 s, as attempt {0} raised OSError({0})"
    assert caplog.record_tuples == [("pyworkq", logging.INFO, text.format(n)) for n in (1, 2)]
