"""Wrappers around the stdlib's `submit`. tests/ecosystem has the real libraries that add them."""

import concurrent.futures
import gc
import weakref
from concurrent.futures.thread import ThreadPoolExecutor as StdlibExecutor
from threading import Event, Thread

import pytest
import wrapt

import pyworkq

from ..support import PATIENCE, wait_until


@pytest.fixture(params=["function", "wrapt"])
def wrap(request, monkeypatch):
    """Put `wrapper(submit, executor, fn, *args, **kwargs)` around the stdlib's `submit`."""

    def wrap(wrapper):
        inner = vars(StdlibExecutor)["submit"]

        def as_wrapt_calls_it(bound, executor, args, kwargs):
            return wrapper(lambda _, /, *a, **k: bound(*a, **k), executor, *args, **kwargs)

        replacements = {
            "function": lambda *args, **kwargs: wrapper(inner, *args, **kwargs),
            "wrapt": wrapt.FunctionWrapper(inner, as_wrapt_calls_it),
        }
        monkeypatch.setattr(StdlibExecutor, "submit", replacements[request.param])

    return wrap


@pytest.fixture
def seen(wrap):
    """The futures that the stdlib's `submit` has returned to a wrapper."""
    futures = []

    def keep(submit, /, *args, **kwargs):
        futures.append(submit(*args, **kwargs))
        return futures[-1]

    wrap(keep)
    return futures


def test_stacked_wrappers_apply_in_order_and_the_caller_gets_our_future(wrap, make_pool):
    for tag in "ab":
        wrap(lambda submit, pool, fn, tag=tag: submit(pool, lambda: fn() + tag))
    future = make_pool().submit(str)
    assert type(future) is pyworkq.Future
    assert future.result() == "ba"


def test_a_wrapper_is_given_the_executor_itself(wrap, make_pool):
    wrap(lambda submit, pool, fn: submit(pool, fn, [pool, pool._work_queue.qsize()]))
    pool = make_pool()
    assert pool.submit(tuple).result() == (pool, 0)


def test_every_keyword_belongs_to_the_task(seen, make_pool):
    keywords = {"fn": 1, "self": 2, "executor": 3}
    assert make_pool().submit(dict, **keywords).result() == keywords


def test_a_wrapper_may_wait_for_the_future_before_it_returns(wrap, make_pool):
    results = []

    def wait_for_it(submit, /, *args):
        future = submit(*args)
        results.append(future.result(PATIENCE))
        return future

    wrap(wait_for_it)
    assert make_pool().submit(abs, -3).result() == 3
    assert results == [3]


def test_the_future_a_wrapper_keeps_is_the_callers_in_every_way(seen, make_pool, gate, futures):
    pool = make_pool(1)
    gate.occupy(pool)
    queued = pool.submit(int)
    called = []
    seen[1].add_done_callback(called.append)
    seen[1].span = "kept"
    assert seen[0].running()
    assert seen[1].cancel()
    assert queued.cancelled() and queued.span == "kept" and pool.stats().queued == 0
    assert {seen[1]: "found"}[called[0]] == "found"
    gate.open()
    assert set(futures.as_completed(seen, PATIENCE)) == set(seen)


def test_a_wrapper_may_return_a_future_of_its_own(wrap, make_pool):
    own = concurrent.futures.Future()
    wrap(lambda submit, *args: own)
    assert make_pool().submit(int) is own


def test_a_refusal_passes_through_the_wrapper_which_may_try_again(wrap, make_pool, gate):
    pool = make_pool(1, queue_size=0)
    (running,) = gate.occupy(pool)

    def retry(submit, /, *args):
        with pytest.raises(pyworkq.RejectedExecutionError):
            submit(*args)
        gate.open()
        running.result()
        return submit(*args)

    wrap(retry)
    assert pool.submit(abs, -1).result() == 1


def test_a_blocked_submit_holds_up_no_other_pool_and_ends_at_shutdown(seen, make_pool, gate):
    in_policy = Event()

    def block(task, pool):
        in_policy.set()
        return pyworkq.Block()(task, pool)

    full = make_pool(1, queue_size=0, policy=block)
    gate.occupy(full)
    errors = []

    def submit():
        with pytest.raises(RuntimeError, match="after shutdown") as caught:
            full.submit(int)
        errors.append(caught.value)

    blocked = Thread(target=submit)
    blocked.start()
    assert in_policy.wait(PATIENCE)
    with StdlibExecutor(1) as other:
        assert other.submit(abs, -1).result(PATIENCE) == 1
    full.shutdown(wait=False)
    blocked.join()
    assert len(errors) == 1


def test_a_task_that_runs_in_the_caller_may_submit(seen, make_pool, gate):
    pool = make_pool(1, queue_size=0, policy="caller_runs")
    gate.occupy(pool)
    assert pool.submit(lambda: pool.submit(abs, -2).result()).result() == 2


def test_a_wrapped_submit_keeps_neither_the_executor_nor_the_arguments(wrap):
    wrap(lambda submit, *args: submit(*args))
    gc.disable()
    try:
        pool, argument = pyworkq.ThreadPoolExecutor(1), {1}
        references = weakref.ref(pool), weakref.ref(argument)
        future = pool.submit(len, argument)
        del pool, argument
        assert future.result() == 1
        wait_until(lambda: all(reference() is None for reference in references))
    finally:
        gc.enable()


def test_the_stdlibs_submit_may_be_called_on_our_executor(make_pool):
    pool = make_pool()
    assert StdlibExecutor.submit(pool, pow, 2, exp=5).result(PATIENCE) == 32
    assert pool.stats().accepted == 1
