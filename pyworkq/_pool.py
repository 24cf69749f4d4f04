"""The slow paths of a pool's core, which the engine calls by name."""

from __future__ import annotations

import sys
import threading
import time
from concurrent.futures.thread import BrokenThreadPool
from functools import partial
from itertools import count

from pyworkq import _engine
from pyworkq._engine import monotonic
from pyworkq._errors import RejectedExecutionError
from pyworkq._green_threads import refuse_green_threads
from pyworkq._log import Throttle, logger
from pyworkq._threads import WorkerSetup, watch_for_early_end, work
from pyworkq._wrapped_submit import submit_through_wrappers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from concurrent.futures import Future
    from typing import Any, Literal

    from pyworkq._engine import Task, Worker
    from pyworkq._errors import Reason
    from pyworkq._executor import ThreadPoolExecutor
    from pyworkq._sizing import Sizing
    from pyworkq._stats import PoolStats, Snapshot, State


class Core(_engine.Pool):
    """What an executor shares with its workers. It refers to the executor only weakly."""

    def __init__(
        self,
        executor: ThreadPoolExecutor,
        sizing: Sizing,
        queue_timeout: float | None,
        *,
        name: str,
    ) -> None:
        self.name = name
        self.shut_down = False
        self.broken: str | None = None
        self.broken_error: type[Exception] = getattr(executor, "BROKEN", BrokenThreadPool)
        self._thread_numbers = count()
        self._throttle = Throttle()
        self.report_due = float("-inf")  # until then, a refusal starts no report
        if sizing.queue_size is not None:
            # Now, since in an overloaded process the first refusal could wait seconds for it.
            import pyworkq._observe.alerts  # noqa: F401

    # State.

    @property
    def state(self) -> State:
        if self.broken:
            return "broken"
        if not self.closed:
            return "running"
        return "terminated" if self.terminated else "shutting_down"

    def snapshot(self) -> Snapshot:
        return self.name, self.state, self.sizing, self.counts()

    def stats(self) -> PoolStats:
        from pyworkq._stats import stats_from

        return stats_from(self.snapshot())

    def resize(self, changes: dict[str, Any]) -> None:
        old = self.sizing
        while not self.replace_sizing(old, old.changed(**changes)):
            old = self.sizing
        self.grow()

    def stop_intake(self) -> None:
        self.shut_down = True
        self.close()

    def fail_initializer(self) -> None:
        self.broken = "A thread initializer failed, the thread pool is not usable anymore"
        self.close(broken=True)

    # Threads.

    def start_thread(self, worker: Worker, handle: Handle | None) -> None:
        refuse_green_threads()
        factory = None if handle is None else handle.thread_factory
        thread = (threading.Thread if factory is None else factory)(
            target=partial(work, self, worker, [WorkerSetup() if handle is None else handle.setup]),
            name=f"{self.name}_{next(self._thread_numbers)}",
        )
        if not isinstance(thread, threading.Thread):
            raise TypeError(f"thread_factory must return a Thread, not {type(thread).__name__}")
        if factory is not None:
            watch_for_early_end(thread, worker)
        worker.assign(thread)
        thread.start()

    def thread_not_started(self, error: Exception) -> None:
        if self._throttle.allows("thread"):
            logger.warning("pool %r could not start another worker: %r", self.name, error)

    def join(self, timeout: float | None = None) -> None:
        """Wait until a closed pool has no task and no thread left, or for `timeout`."""
        if sys.is_finalizing():
            return  # the daemon workers that are left can never run again
        deadline = None if timeout is None else monotonic() + timeout
        self.restart_interrupted_starts()
        while True:
            terminated = self.terminated
            for thread in self.threads.copy():
                if thread.is_alive() and (
                    deadline is None or thread is not threading.current_thread()
                ):
                    thread.join(_seconds_until(deadline))
            if terminated or _seconds_until(deadline) == 0:
                return
            if not self.terminated:
                time.sleep(0.001)  # a submit that got in just before the close is starting a thread

    # Tasks that do not get in, do not run, or fail.

    def closed_error(self) -> Exception:
        if self.broken:
            return self.broken_error(self.broken)
        if self.shut_down or not _engine.is_exiting():
            return RuntimeError("cannot schedule new futures after shutdown")
        return RuntimeError("cannot schedule new futures after interpreter shutdown")

    def rejection(self, reason: Reason) -> RejectedExecutionError:
        return RejectedExecutionError(reason, self.snapshot())

    def no_room(self, executor: ThreadPoolExecutor, task: Task) -> Future[Any]:
        return executor._policy(task, executor)

    def drop(self, task: Task, reason: Reason | Literal["broken"] | BaseException) -> None:
        if isinstance(reason, BaseException):
            error, cause = reason, "no worker could be started"
        elif reason == "broken":
            error, cause = self.closed_error(), "the pool is broken"
        else:
            error, cause = self.rejection(reason), reason
        self.warn(cause, f"was dropped ({cause})", task)
        _engine.fail(task.future, error)

    def warn(self, kind: str, what: str, task: Task) -> None:
        if self._throttle.allows(kind):
            logger.warning("task %r %s; %s", task.name, what, self.stats())

    # Ways in that the engine does not take itself.

    def submit_wrapped(
        self,
        executor: ThreadPoolExecutor,
        fn: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Future[Any]:
        return submit_through_wrappers(executor, fn, args, kwargs)


class Handle(_engine.PoolHandle):
    """The user's callables, and the slow paths that need them."""

    pool: Core

    def __init__(
        self,
        pool: Core,
        setup: WorkerSetup,
        thread_factory: Callable[..., threading.Thread] | None,
        on_error: Callable[[Task, BaseException], object] | None,
    ) -> None:
        self.thread_factory = thread_factory
        self.on_error = on_error
        pool.has_user_code = thread_factory is not None
        self.set_up_with(setup)

    def set_up_with(self, setup: WorkerSetup) -> None:
        self.setup = setup
        self.pool.has_user_code |= setup.has_user_code

    def task_failed(self, task: Task, error: BaseException) -> None:
        if self.on_error is None:
            logger.error("task %r raised in pool %r", task.name, self.pool.name, exc_info=error)
            return
        if self.pool.owns(task.future):
            task.future._reported_in = self.pool  # type: ignore[attr-defined]
        try:
            self.on_error(task, error)
        except Exception as handler_error:
            if handler_error is not error and handler_error.__context__ is None:
                handler_error.__context__ = error  # so that the log shows the task's error too
            logger.exception("on_error raised for task %r in pool %r", task.name, self.pool.name)

    def no_room_to_execute(self, executor: ThreadPoolExecutor, task: Task) -> None:
        future = self.pool.no_room(executor, task)
        if future is not task.future:
            future.add_done_callback(partial(self._report_unobserved, task))

    def execute_through_submit(
        self,
        executor: ThreadPoolExecutor,
        fn: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> None:
        future = executor.submit(fn, *args, **kwargs)
        # A future that the pool has let go of has been reported and marked by now, if it is ours.
        if self.on_error is None or not (
            self.pool.owns(future) or getattr(future, "_reported_in", None) is self.pool
        ):
            task = _engine.Task(fn, args, kwargs, future)
            future.add_done_callback(partial(self._report_unobserved, task))

    def _report_unobserved(self, task: Task, future: Future[Any]) -> None:
        error = None if future.cancelled() else future.exception()
        # A drop has been logged already, at a limited rate.
        if error is not None and not (
            isinstance(error, RejectedExecutionError) and error.__traceback__ is None
        ):
            self.task_failed(task, error)


def _seconds_until(deadline: float | None) -> float | None:
    if deadline is None:
        return None
    return min(max(deadline - monotonic(), 0), threading.TIMEOUT_MAX)
