import asyncio
import concurrent.futures
import contextvars
import ctypes
import math
import sys
import threading

import pytest

import pyworkq
from pyworkq import Retry

from ..support import PATIENCE, run_with, throw
from .helpers import HOUR, Flaky, pass_time

AT_ONCE = Retry(3, backoff=0)
EVERYTHING = {"priority": "high", "key": 1, "timeout": HOUR, "delay": 1e-6, "retry": AT_ONCE}


class Overriding(pyworkq.ThreadPoolExecutor):
    def submit(self, fn, /, *args, **kwargs):
        return super().submit(lambda: -fn(*args, **kwargs))


def by_execute(view, task):
    results = pyworkq.Queue()
    view.execute(lambda: results.put(task()) or 0)
    return results.get(timeout=PATIENCE)


def by_group(view, task):
    with view.group() as group:
        future = group.submit(task)
    return future.result(0)


def on_loop(way):
    async def main(view, task):
        async with view.group() as group:
            return await way(view, group, task)

    return lambda view, task: asyncio.run(main(view, task))


WAYS = {
    "submit": lambda view, task: view.submit(task).result(PATIENCE),
    "execute": by_execute,
    "map": lambda view, task: next(view.map(lambda _: task(), [0])),
    "unordered map": lambda view, task: next(view.map(lambda _: task(), [0], ordered=False)),
    "group": by_group,
    "run": on_loop(lambda view, group, task: view.run(task)),
    "group.run": on_loop(lambda view, group, task: group.run(task)),
    "run_in_executor": on_loop(
        lambda view, group, task: asyncio.get_running_loop().run_in_executor(view, task)
    ),
}


@pytest.mark.parametrize("kind", ["plain", "overridden", "traced"])
@pytest.mark.parametrize("way", WAYS)
def test_options_reach_the_task_by_every_way(way, kind, monkeypatch):
    stdlib = concurrent.futures.thread.ThreadPoolExecutor
    if kind == "traced":
        real = stdlib.submit
        monkeypatch.setattr(stdlib, "submit", lambda self, fn, *a: real(self, lambda: -fn(*a)))
    with (Overriding if kind == "overridden" else pyworkq.ThreadPoolExecutor)(2) as pool:
        result = WAYS[way](pool.options(**EVERYTHING), Flaky(2))
    assert result == (3 if kind == "plain" or way == "execute" else -3)


@pytest.mark.parametrize("way", ["submit", "run", "group"])
@pytest.mark.parametrize("policy", ["block", "caller_runs", pyworkq.Block(PATIENCE)])
def test_options_outlast_a_wait_for_room(make_pool, policy, way):
    pool = make_pool(1, queue_size=0, policy=policy)
    pool.options(delay=0.01).submit(int)
    assert WAYS[way](pool.options(**EVERYTHING), Flaky(2)) == 3


def test_a_users_policy_gets_the_pool_and_may_offer_the_task_twice(make_pool, gate):
    def policy(task, executor):
        assert executor is pool and task.kwargs == {"a": 1}
        with pytest.raises(pyworkq.RejectedExecutionError):
            pyworkq.Block(0)(task, executor)
        gate.open()
        return pyworkq.Block()(task, executor)

    pool = make_pool(1, queue_size=0, policy=policy)
    gate.occupy(pool)
    assert pool.options(**EVERYTHING).submit(dict, a=1).result(PATIENCE) == {"a": 1}


def test_overflow_passes_options_on_or_refuses_them_at_the_call(make_pool, gate):
    pool = make_pool(1, queue_size=0, policy=pyworkq.Overflow(make_pool(1)))
    gate.occupy(pool)
    assert pool.options(retry=AT_ONCE).submit(Flaky(2)).result(PATIENCE) == 3
    with pytest.raises(TypeError, match="key cannot be combined with Overflow"):
        pool.options(key=1)
    with concurrent.futures.thread.ThreadPoolExecutor(1) as foreign:
        pool = make_pool(1, policy=pyworkq.Overflow(foreign))
        assert pool.options(priority="low").submit(abs, -1).result(PATIENCE) == 1
        with pytest.raises(TypeError, match="timeout cannot be combined with Overflow"):
            pool.options(timeout=1)


def test_a_view_of_a_view_keeps_what_is_not_given_again(make_pool):
    view = make_pool(1).options(retry=AT_ONCE, delay=HOUR).options(delay=0)
    assert view.submit(Flaky(2)).result(PATIENCE) == 3
    assert view.options(retry=None).submit(Flaky(2)).exception(PATIENCE).args == (1,)


def test_a_view_is_an_executor_that_never_closes_its_pool():
    with pyworkq.ThreadPoolExecutor(1).options(key="secret") as view:
        assert isinstance(view, concurrent.futures.Executor) and "secret" not in repr(view)
    view.shutdown(cancel_futures=True)
    assert view.submit(max, 1, 2, 3, 4, key=lambda n: -n).result(PATIENCE) == 1


def test_an_override_does_not_pass_the_options_to_another_pool(make_pool):
    other = make_pool(1)

    class Auditing(pyworkq.ThreadPoolExecutor):
        def submit(self, fn, /, *args):
            other.submit(int).result(PATIENCE)
            return super().submit(fn, *args)

    with Auditing(1) as pool:
        assert pool.options(delay=HOUR).submit(int).cancel()


def test_copy_context_applies(make_pool):
    variable = contextvars.ContextVar("variable")
    variable.set(5)
    view = make_pool(1, copy_context=True).options(**EVERYTHING)
    assert view.submit(variable.get).result(PATIENCE) == 5


@pytest.mark.parametrize("options", [{"priority": "low"}, EVERYTHING])
def test_native_tasks_take_options(make_pool, options):
    c_abs = ctypes.CDLL("msvcrt" if sys.platform == "win32" else None).abs
    c_abs.argtypes, c_abs.restype = [ctypes.c_int], ctypes.c_int
    view, native = make_pool(2).options(**options), pyworkq.native(c_abs)
    assert list(view.map(native, range(-9, 0))) == list(range(9, 0, -1))
    with pytest.raises(TypeError):
        view.submit(native, "text")


def test_the_timer_ends_when_it_has_nothing_to_do():
    run_with(
        pyworkq,
        """
        with futures.ThreadPoolExecutor(1, queue_timeout=1000, warn_after=1000) as pool:
            pool.options(timeout=1000, key=1).submit(int)
            pool.options(delay=1000).submit(int).cancel()
        for thread in set(threading.enumerate()) - {threading.current_thread()}:
            thread.join()
        """,
    )


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        *(("priority", "urgent", ValueError), ("priority", 1, TypeError), ("key", [], TypeError)),
        *(("timeout", 0, ValueError), ("timeout", "1", TypeError), ("timeout", -1, ValueError)),
        *(("delay", None, TypeError), ("delay", math.nan, ValueError), ("retry", 3, TypeError)),
        *(("delay", math.inf, ValueError), ("delay", True, TypeError)),
        *(("per_key", 0, ValueError), ("per_key", 1.5, TypeError), ("rate", 0, ValueError)),
        *(("rate", "5", TypeError), ("warn_after", -1, ValueError), ("attempts", 0, ValueError)),
        *(("on", OSError(), TypeError), ("on", [OSError], TypeError), ("backoff", None, TypeError)),
        *(("max_backoff", -1, ValueError), ("interval", 0, ValueError), ("fn", 5, TypeError)),
    ],
)
def test_a_bad_value_is_named(make_pool, name, value, error):
    pool = make_pool(1)
    with pytest.raises(error, match=f"^{name} must"):
        if name in EVERYTHING:
            pool.options(**{name: value})
        elif name in ("per_key", "rate", "warn_after"):
            pool.resize(**{name: value})
        elif name in ("interval", "fn"):
            pool.every(*({"interval": 1, "fn": int} | {name: value}).values())
        else:
            Retry(**{name: value})


def test_accepted_tasks_end_although_no_more_threads_can_start(make_pool, gate, monkeypatch):
    pool = make_pool(1)
    pool.prestart()
    future = pool.options(delay=HOUR).submit(abs, -1)
    callback_ran = threading.Event()
    (timed,) = gate.occupy(pool.options(timeout=HOUR / 2))
    timed.add_done_callback(lambda _: (callback_ran.set(), gate.open()))
    pass_time(0)  # until the timer's thread is at its post, each alarm starts another
    monkeypatch.setattr(threading.Thread, "start", lambda _: throw(RuntimeError("no threads")))
    pass_time(HOUR)
    assert future.result(PATIENCE) == 1 and callback_ran.is_set()


def test_a_view_has_a_public_type(make_pool):
    assert type(make_pool(1).options(key=1).options()) is pyworkq.PoolView
    assert repr(pyworkq.PoolView) == "<class 'pyworkq.PoolView'>"
    with pytest.raises(TypeError, match="options"):
        pyworkq.PoolView()
