"""Executor.map. A test that takes `futures` or `new_pool` runs against the stdlib's too."""

import itertools
import sys
import threading
import time
import types
import weakref

import pytest

import pyworkq

from ..support import PATIENCE, Payload, throw, wait_until, wait_until_freed


@pytest.mark.parametrize(
    "iterables",
    [(), ([],), ([(1, 2), (3,)],), ("abc", range(9)), ("ab",) * 5, (range(1000),)],
    ids=["none", "empty", "tuples", "uneven", "five", "long"],
)
def test_results_come_in_the_order_of_the_zipped_items(new_pool, iterables):
    results = new_pool(4).map(lambda *args: args, *iterables, chunksize=7)
    assert list(results) == list(zip(*iterables, strict=False))


def test_a_slow_first_task_holds_back_results_but_not_tasks(new_pool):
    last_ran = threading.Event()
    calls = [lambda: last_ran.wait(PATIENCE), *[int] * 500, last_ran.set]
    assert list(new_pool(2).map(lambda call: call(), calls)) == [True, *[0] * 500, None]


def items_that_wait_for_their_tasks(pool, count):
    for number in range(count):
        yield number
        wait_until(lambda number=number: pool.stats().completed > number)


def test_a_long_map_keeps_only_the_results_of_tasks_that_have_ended():
    class Noting(pyworkq.ThreadPoolExecutor):
        def submit(self, *call):
            references.append(weakref.ref(future := super().submit(*call)))
            return future

    references = []
    with Noting(1) as pool:
        results = pool.map(abs, items_that_wait_for_their_tasks(pool, 50))
    wait_until_freed(*references[:40])
    assert list(results) == list(range(50))


def test_an_early_failure_is_raised_in_its_place(make_pool):
    pool = make_pool(1)
    results = pool.map(lambda n: 12 // (n - 3), items_that_wait_for_their_tasks(pool, 10))
    assert list(itertools.islice(results, 3)) == [-4, -6, -12]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_a_refusal_after_some_results_cancels_the_rest(make_pool, gate):
    pool, ran = make_pool(1, queue_size=1), []

    def items():
        yield from items_that_wait_for_their_tasks(pool, 5)
        gate.occupy(pool)
        yield from ("queued", "refused")

    with pytest.raises(pyworkq.RejectedExecutionError):
        pool.map(ran.append, items())
    gate.open()
    pool.shutdown()
    assert ran == list(range(5))


def test_all_is_submitted_by_the_call_and_dropping_it_cancels_nothing(new_pool, gate):
    pool, ran, items = new_pool(1), [], iter(range(10))
    gate.occupy(pool)
    pool.map(ran.append, items)
    assert not list(items)
    gate.open()
    pool.shutdown()
    assert ran == list(range(10))


def test_an_error_of_the_iterable_is_raised_by_the_call(new_pool):
    with pytest.raises(ZeroDivisionError):
        new_pool().map(int, (1 / number for number in (1, 0)))
    with pytest.raises(TypeError):
        new_pool().map(int, 5)


def test_it_is_refused_after_shutdown(new_pool):
    pool = new_pool()
    pool.shutdown()
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.map(int, [1])


def test_one_deadline_counts_from_the_call(new_pool):
    pool, allowed = new_pool(), []
    future = types.SimpleNamespace(result=lambda timeout: allowed.append(timeout), cancel=bool)
    pool.submit = lambda fn, item: future
    results = pool.map(int, range(3), timeout=100)
    called = time.perf_counter()
    for _ in range(3):
        time.sleep(0.002)  # the passing of time is what is tested
        spent = time.perf_counter() - called
        next(results)
        assert 100 - PATIENCE < allowed[-1] <= 100 - spent


def test_finished_results_are_yielded_past_the_deadline(new_pool):
    with new_pool() as pool:
        results = pool.map(abs, range(5), timeout=-1)
    assert list(results) == list(range(5))


@pytest.mark.parametrize("ending", ["error", "timeout", "close", "drop"])
def test_an_early_end_cancels_the_rest(new_pool, gate, ending):
    pool, ran = new_pool(1), []
    first = (lambda: 1 / 0) if ending == "error" else int
    calls = [first, gate, *[lambda: ran.append("ran")] * 5]
    results = pool.map(lambda call: call(), calls, timeout=0)
    gate.await_arrivals()
    if ending in ("error", "timeout"):
        with pytest.raises(ZeroDivisionError if ending == "error" else TimeoutError):
            list(results)
    else:
        next(results)
        if ending == "close":
            results.close()
        else:
            del results
    gate.open()
    pool.shutdown()
    assert not ran


def test_a_tasks_stop_iteration_does_not_pass_for_the_end(new_pool):
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(new_pool().map(throw, [StopIteration()]))


def test_a_yielded_result_is_not_kept(new_pool):
    results = new_pool(2).map(lambda _: Payload(), range(3))
    reference = weakref.ref(next(results))
    wait_until_freed(reference)


@pytest.mark.parametrize("where", ["class", "instance"])
def test_it_goes_through_an_overridden_submit(futures, where):
    def submit(pool, fn, *args):
        return futures.ThreadPoolExecutor.submit(pool, lambda: ("wrapped", fn(*args)))

    if where == "class":
        pool = type("Pool", (futures.ThreadPoolExecutor,), {"submit": submit})()
    else:
        pool = futures.ThreadPoolExecutor()
        pool.submit = submit.__get__(pool)
    with pool:
        assert list(pool.map(abs, [-1])) == [("wrapped", 1)]
        assert list(pool.map(pow, [2], [3], timeout=PATIENCE)) == [("wrapped", 8)]


def test_an_overridden_submit_may_return_any_future(new_pool, futures):
    pool, never = new_pool(), futures.Future()
    pool.submit = lambda fn, item: never
    with pytest.raises(TimeoutError):
        next(pool.map(int, [1], timeout=0.01))
    assert never.cancelled()


class TestBuffersize:
    @pytest.fixture
    def pool(self, futures, new_pool):
        if futures is not pyworkq and sys.version_info < (3, 14):
            pytest.skip("the stdlib has buffersize from Python 3.14")
        return new_pool(2)

    @pytest.mark.parametrize("size", [1, 3, 10, 1000])
    def test_every_result_comes_in_order(self, pool, size):
        assert list(pool.map(pow, range(10), [2] * 10, buffersize=size)) == [
            number**2 for number in range(10)
        ]

    def test_it_reads_only_that_far_ahead(self, pool):
        items = itertools.count()
        results = pool.map(abs, items, buffersize=4)
        assert list(itertools.islice(results, 10)) == list(range(10))
        assert next(items) == 14

    @pytest.mark.parametrize(
        ("size", "kind"), [(0, ValueError), (-1, ValueError), (2.0, TypeError), ("2", TypeError)]
    )
    def test_it_must_be_a_positive_integer(self, pool, size, kind):
        with pytest.raises(kind, match="buffersize"):
            pool.map(abs, [1], buffersize=size)

    def test_after_shutdown_it_yields_what_it_has_and_then_raises(self):
        with pyworkq.ThreadPoolExecutor() as pool:
            results = pool.map(abs, range(10), buffersize=3)
        del pool
        assert list(itertools.islice(results, 3)) == [0, 1, 2]
        with pytest.raises(RuntimeError, match="after shutdown"):
            next(results)

    def test_a_dropped_pool_does_not_cut_it_short(self):
        results = pyworkq.ThreadPoolExecutor().map(abs, range(10), buffersize=2)
        assert list(results) == list(range(10))
