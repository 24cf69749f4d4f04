"""`every`: a task that runs again and again, at a fixed rate."""

import contextvars
import math
from collections.abc import Callable
from typing import Any

from pyworkq._engine import (
    DelayedCall,
    Future,
    Submission,
    Task,
    call_when_done,
    is_overdue,
    options_of_view,
    pool_of,
    submit_as,
    timer_time,
)
from pyworkq._pool.pool import Pool
from pyworkq._util import checks
from pyworkq._util.after_fork import fail_inherited, repair_in_forked_child
from pyworkq._util.log import logger

_FROM_TIMER = Submission(may_block=False, discards_result=True)
# A run that takes less than this is not worth a warning, however short the interval is.
_SECONDS_BEFORE_WARNING = 0.5
_SHORTEST_SKIP = 0.001  # or a tiny interval would spin behind a long run


class _Series:
    """A timer ticks at the rate, and each tick starts a run unless the last is under way."""

    def __init__(self, executor: Any, interval: float, task: Task) -> None:
        self._pool: Pool = pool_of(executor)
        self._interval, self._task = interval, task
        self._context = contextvars.copy_context()
        self._delay = options_of_view(executor).get("delay", 0)  # of the first run alone
        self._executor = executor.options(delay=0) if self._delay else executor
        self._origin = timer_time() + self._delay
        self._number = 0  # of the next run, counting those that were skipped
        self._timer: DelayedCall | None = None
        self._run: Future[Any] | None = None
        self._warn_at = math.inf

    def start(self) -> None:
        future = self._task.future
        try:
            call_when_done(future, self._stop)
            self._pool.cancel_at_close(future)  # first, since a process pool may fork here
            repair_in_forked_child(self, _Series._fail_inherited)
            self._schedule() if self._delay else self._tick()
        except BaseException:
            future.cancel()
            raise

    def _tick(self) -> None:
        self._number += 1
        task, handle = self._task, self._executor._pyworkq_handle
        if task.future.done():
            return
        if self._run is not None and (not self._run.done() or is_overdue(self._run)):
            if timer_time() >= self._warn_at:
                what = f"is skipping its runs every {self._interval:g} s, because one has not ended"
                self._pool.warn(f"skips of {task.name}", what, task)
            return self._schedule(_SHORTEST_SKIP)
        self._warn_at = timer_time() + _SECONDS_BEFORE_WARNING
        call = _FROM_TIMER, self._executor, task.fn, task.args, task.kwargs
        try:
            self._run = run = self._context.copy().run(submit_as, *call)
        except Exception as error:
            if not self._pool.is_stopping:
                self._pool.task_failed(handle, task, error)
        else:
            self._pool.report_if_it_fails(handle, Task(task.fn, task.args, task.kwargs, run))
        finally:
            self._schedule()

    def _schedule(self, least_delay: float = 0.0) -> None:
        elapsed = timer_time() - self._origin
        if self._number:  # the first run is never missed, even if its delay has passed already
            self._number = max(self._number, math.ceil(elapsed / self._interval))
        delay = max(least_delay, self._number * self._interval - elapsed)
        self._timer = self._pool.maintenance_helper.call_later(delay, self._tick)
        if self._pool.is_stopping:
            self._task.future.cancel()
        if self._task.future.done():  # the cancel came just too soon to find the run or the timer
            self._stop(None)

    def _stop(self, _: object) -> None:
        if self._timer is not None:
            self._timer.cancel()
        if self._run is not None and not self._pool.is_draining:  # a drain lets that run finish
            self._run.cancel()

    def _fail_inherited(self) -> None:
        if not self._task.future.done():
            what = "repeats only in the process that this one forked from"
            logger.warning("task %r of pool %r %s", self._task.name, self._pool.name, what)
            fail_inherited(self._task.future, RuntimeError(f"the task {what}"))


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
