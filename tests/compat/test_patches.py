"""What a project's tests do to the stdlib's classes works on ours too."""

import concurrent.futures
import copy
import gc
import threading
from unittest import mock

import pytest

import pyworkq

from ..support import PATIENCE, throw

Future, Executor = concurrent.futures.Future, concurrent.futures.Executor
StdlibPool = concurrent.futures.ThreadPoolExecutor


def spy_on(owner, name):
    return mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


@pytest.mark.parametrize(
    ("name", "args", "kwargs"),
    [
        *((name, (), {}) for name in ("cancel", "cancelled", "done", "running", "result")),
        ("result", (5,), {}),
        ("result", (), {"timeout": 5}),
        ("exception", (None,), {}),
        ("exception", (), {"timeout": 5}),
        ("add_done_callback", (print,), {}),
        ("set_result", (1,), {}),
        ("set_exception", (OSError,), {}),
        ("set_running_or_notify_cancel", (), {}),
    ],
)
def test_a_mock_on_the_stdlibs_future_answers_until_it_is_removed(new_pool, name, args, kwargs):
    future = new_pool(1).submit(abs, -1)
    assert future.result(PATIENCE) == 1
    with mock.patch.object(Future, name, return_value="canned") as method:
        assert getattr(future, name)(*args, **kwargs) == "canned"
    method.assert_called_once_with(*args, **kwargs)
    assert (future.result(), future.done(), future.cancel()) == (1, True, False)


def test_map_takes_its_results_through_the_patch(new_pool):
    with mock.patch.object(Future, "result", return_value="canned"):
        assert list(new_pool(1).map(abs, [1, 2])) == ["canned"] * 2


@pytest.mark.parametrize("name", ["result", "exception", "add_done_callback", "done"])
def test_a_spy_that_calls_the_real_method_misses_no_end(new_pool, name):
    pool, heard = new_pool(3), threading.Semaphore(0)
    with spy_on(Future, name) as spy:
        for number in range(200):
            future = pool.submit(abs, number)
            future.add_done_callback(lambda _: heard.release())
            assert future.exception(PATIENCE) is None
            assert (future.result(PATIENCE), future.done()) == (number, True)
            assert heard.acquire(timeout=PATIENCE)
    assert spy.call_count == 200


@pytest.mark.parametrize("module", [pyworkq, concurrent.futures], ids=["ours", "stdlib's"])
def test_a_spy_on_cancel_withdraws_the_task_and_tells_the_waiters(make_pool, gate, module):
    pool, done, ran = make_pool(1), pyworkq.Future(), []
    done.set_result(None)
    gate.occupy(pool)
    future = pool.submit(ran.append, 1)
    ended = module.as_completed([done, future], PATIENCE)
    next(ended)
    with spy_on(Future, "cancel") as spy:
        assert future.cancel()
    assert list(ended) == [future]
    assert (spy.call_count, pool.stats().cancelled, ran) == (1, 1, [])


def test_workers_end_futures_through_the_patch(futures, gate):
    error = OSError()
    with (
        spy_on(Future, "set_result") as results,
        spy_on(Future, "set_exception") as failures,
        futures.ThreadPoolExecutor(1) as pool,
    ):
        good, bad, heard = pool.submit(gate, 7), pool.submit(throw, error), []
        good.add_done_callback(heard.append)
        gate.open()
        assert set(futures.as_completed([good, bad], PATIENCE)) == {good, bad}
    results.assert_called_once_with(good, 7)
    failures.assert_called_once_with(bad, error)
    assert (good.result(), bad.exception(), heard) == (7, error, [good])


@pytest.mark.parametrize(
    ("owner", "name", "args"),
    [
        (Executor, "map", (abs, [1])),
        (StdlibPool, "map", (abs, [1])),
        (StdlibPool, "submit", (abs, 1)),
        (StdlibPool, "shutdown", (False,)),
    ],
)
def test_a_mock_on_the_stdlibs_executor_answers(new_pool, owner, name, args):
    pool = new_pool(1)
    with mock.patch.object(owner, name, return_value="canned") as method:
        assert getattr(pool, name)(*args) == "canned"
    method.assert_called_once_with(*args)
    assert list(pool.map(abs, [-1])) == [1]


def test_spies_on_map_and_shutdown_see_real_work(futures):
    with (
        spy_on(Executor, "map") as maps,
        spy_on(StdlibPool, "shutdown") as shutdowns,
        futures.ThreadPoolExecutor(2) as pool,
    ):
        results = pool.map(abs, range(-50, 0))
    assert not any(thread.is_alive() for thread in pool._threads)
    assert (sum(results), maps.call_count, shutdowns.call_count) == (1275, 1, 1)


@pytest.mark.parametrize("kept", [0, 1], ids=["original", "copy"])
def test_a_copy_of_a_pool_shares_its_workers_and_survives_the_other(kept):
    pools = [pyworkq.ThreadPoolExecutor(1)]
    pools[0].label = "mine"
    pools.append(copy.copy(pools[0]))
    assert len({pool.submit(threading.get_ident).result(PATIENCE) for pool in pools}) == 1
    pool = pools[kept]
    del pools
    gc.collect()
    with pool:
        assert (pool.label, pool.submit(abs, -1).result(PATIENCE)) == ("mine", 1)


def test_an_assigned_initializer_runs_on_the_threads_that_start_afterwards(make_pool):
    pool, seen = make_pool(1, initializer=print), []
    pool._initializer, pool._initargs = seen.append, ("assigned",)
    assert pool.submit(list, seen).result(PATIENCE) == ["assigned"]
    assert (pool._initializer, pool._initargs) == (seen.append, ("assigned",))
