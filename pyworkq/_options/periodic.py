"""`every`: a task that runs again and again, at a fixed rate."""

import contextvars
import math
from collections.abc import Callable
from functools import partial
from typing import Any

from pyworkq._aio.caller import LoopCaller
from pyworkq._engine import (
    DelayedCall,
    Future,
    Task,
    is_overdue,
    options_of_view,
    pool_of,
    timer_time,
)
from pyworkq._pool.pool import Pool
from pyworkq._util import checks
from pyworkq._util.after_fork import fail_inherited, repair_in_forked_child


class _Caller(LoopCaller):
    """Like an event loop, it neither waits for room nor runs the task."""

    copies_context = False

    def _off_loop(self, pool: Pool, submit: Callable[[], Future[Any]]) -> Future[Any]:
        return submit()  # only the task's own future shows whether it has outlived its timeout


class _Series:
    """At any time it has one run under way, or one alarm for the next."""

    def __init__(self, executor: Any, interval: float, task: Task) -> None:
        self._pool: Pool = pool_of(executor)
        self._interval, self._task = interval, task
        self._context = contextvars.copy_context()
        self._delay = options_of_view(executor).get("delay", 0)  # of the first run alone
        self._executor = executor.options(delay=0) if self._delay else executor
        self._origin = timer_time() + self._delay
        self._number = 0  # of the next run, counting those that were skipped
        self._alarm: DelayedCall | None = None
        self._run: Future[Any] | None = None

    def start(self) -> None:
        future = self._task.future
        future.add_done_callback(self._stop)
        repair_in_forked_child(self, _Series._fail_inherited)
        try:
            self._pool.cancel_at_close(future)
            if self._delay:
                self._await_turn()
            else:
                self._tick()
        except BaseException:
            future.cancel()
            raise

    def _tick(self) -> None:
        self._number += 1
        if self._task.future.done():
            return
        if self._run is not None and is_overdue(self._run):
            return self._await_turn()
        task, handle = self._task, self._executor._pyworkq_handle
        submit = partial(_Caller().submit, self._executor, task.fn, task.args, task.kwargs)
        try:
            self._run = run = self._context.copy().run(submit)
        except Exception as error:
            if not self._pool.closed:
                self._pool.task_failed(handle, task, error)
            return self._await_turn()
        self._pool.report_if_it_fails(handle, Task(task.fn, task.args, task.kwargs, run))
        run.add_done_callback(lambda _: self._await_turn())
        self._stop_if_ended()

    def _await_turn(self) -> None:
        if self._pool.closed:
            self._task.future.cancel()
        elif not self._task.future.done():
            elapsed = timer_time() - self._origin
            self._number = max(self._number, math.ceil(elapsed / self._interval))
            delay = max(0.0, self._number * self._interval - elapsed)
            self._alarm = self._pool.upkeep.call_later(delay, self._tick)
            self._stop_if_ended()

    def _stop_if_ended(self) -> None:
        """A cancel may have come just too soon to find the run or the alarm."""
        if self._task.future.done():
            self._stop(None)

    def _stop(self, _: object) -> None:
        for pending in self._alarm, self._run:
            if pending is not None:
                pending.cancel()

    def _fail_inherited(self) -> None:
        error = RuntimeError("the task repeats in the process that this one forked from")
        fail_inherited(self._task.future, error)


def every(
    executor: Any, interval: float, fn: Callable[..., object], args: Any, kwargs: Any
) -> Future[None]:
    interval = checks.required_seconds("interval", interval)
    if not 1e-9 <= interval < math.inf:
        raise ValueError(f"interval must be finite and greater than 0, but is {interval!r}")
    if not callable(fn):
        raise TypeError(f"fn must be a callable, not {type(fn).__name__}")
    checks.not_async("fn", fn)
    future: Future[None] = Future()
    _Series(executor, interval, Task(fn, args, kwargs, future)).start()
    return future
