"""Submitting from an event loop, which must neither wait nor run the task.

Where a thread would wait for room, the task joins the pool's line by itself. Code that we cannot
see into (an overridden `submit`, a user's policy, a foreign executor) is called on another thread.
"""

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from pyworkq._engine import Future, Task, call_as, cancel_or_stop, fail, submit_as
from pyworkq._pool.policies import THREAD, Caller, line_up
from pyworkq._pool.pool import Pool
from pyworkq._util.errands import Errands


class LoopCaller(Caller):
    """The caller for the event loop of the thread that makes it."""

    def __init__(self) -> None:
        self._loop_thread = threading.get_ident()
        self._stand_ins: WeakKeyDictionary[Pool, Errands] = WeakKeyDictionary()

    def submit(self, executor: Any, fn: Any, args: Any, kwargs: Any) -> Future[Any]:
        future = submit_as(self, executor, fn, args, kwargs)
        if future is None:
            overridden = partial(call_as, self, executor.submit, fn, *args, **kwargs)
            return self._off_loop(executor._pyworkq_pool, overridden)
        return future

    def wait_for_room(self, task: Task, pool: Pool, timeout: float | None) -> Future[Any]:
        def give_up() -> None:
            if pool.leave_line(task.future):
                pool.note_rejection(task)
                fail(task.future, pool.rejection("timeout"))

        line_up(task, pool)
        if timeout is not None:
            try:
                alarm = pool.errands.call_later(timeout, give_up)
                task.future.add_done_callback(lambda _: alarm.cancel())
            except RuntimeError:  # no thread can start
                give_up()
        return task.future

    def run_task(self, task: Task, pool: Pool) -> Future[Any]:
        return line_up(task, pool)

    def pass_on(self, task: Task, pool: Pool, target: Executor) -> Future[Any]:
        if getattr(target, "_pyworkq_pool", None) is not None:
            return self.submit(target, task.fn, task.args, task.kwargs)
        fn = _InContext(task.fn)
        return self._off_loop(pool, partial(target.submit, fn, *task.args, **task.kwargs))

    def ask_user(self, task: Task, pool: Pool, decide: Callable[[], Future[Any]]) -> Future[Any]:
        future = self._off_loop(pool, partial(call_as, THREAD, decide))
        if future is not task.future:  # which the policy may be waiting on
            future.add_done_callback(lambda _: task.future.cancel())
        return future

    def _off_loop(self, pool: Pool, submit: Callable[[], Future[Any]]) -> Future[Any]:
        """Return a future that follows the one that `submit` returns."""
        if threading.get_ident() != self._loop_thread:
            return submit()
        if pool not in self._stand_ins:
            self._stand_ins[pool] = Errands(f"{pool.name}-submit")
        relay: Future[Any] = Future()
        in_context = partial(contextvars.copy_context().run, _relay, submit, relay)
        self._stand_ins[pool].call_soon(in_context)
        return relay


class _InContext:
    """Calls a function in a copy of the present context, which stays behind if it is pickled."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self._fn = fn
        self._context = contextvars.copy_context()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._context.run(self._fn, *args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (self._fn,)


def _relay(submit: Callable[[], Future[Any]], relay: Future[Any]) -> None:
    if relay.cancelled():
        return
    try:
        future = submit()
        future.add_done_callback(partial(_copy_outcome, relay))
        relay.add_done_callback(lambda _: cancel_or_stop(future) if relay.cancelled() else None)
    except BaseException as error:
        fail(relay, error)


def _copy_outcome(relay: Future[Any], source: Future[Any]) -> None:
    if source.cancelled():
        relay.cancel()
    elif (error := source.exception()) is not None:
        fail(relay, error)
    elif relay.set_running_or_notify_cancel():
        relay.set_result(source.result())
