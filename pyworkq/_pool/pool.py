"""A pool's slow paths. It fills in the engine's `PoolHooks`."""

from __future__ import annotations

import sys
import threading
from concurrent.futures.thread import BrokenThreadPool
from functools import partial
from itertools import count

from pyworkq._engine import Pool as EnginePool
from pyworkq._engine import (
    PoolHandle,
    fail,
    is_exiting,
    monotonic,
    nap,
    note_refusal_by_drain,
    threads_are_green,
)
from pyworkq._pool.errors import RejectedExecutionError
from pyworkq._pool.threads import WorkerSetup, watch_for_early_end, work
from pyworkq._util.log import Throttle, logger

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from concurrent.futures import Executor
    from typing import Any, Literal

    from pyworkq._engine import Future, Task, Worker
    from pyworkq._pool.errors import Reason
    from pyworkq._pool.sizing import Sizing
    from pyworkq._stats import PoolStats, Snapshot, State
    from pyworkq._util.errands import Errands

_JOIN_SLICE_SECONDS = 0.05


class Handle(PoolHandle):
    """The user's callables, which the executor and its tasks keep alive but the workers do not."""

    setup = WorkerSetup()
    thread_factory: Callable[..., threading.Thread] | None = None
    on_error: Callable[[Task, BaseException], object] | None = None
    overflows_to: Executor | None = None


class Pool(EnginePool):
    """What an executor shares with its workers. It refers to the executor only weakly."""

    sizing: Sizing
    shut_down = False
    discards = False  # its policy is "discard"
    broken: str | None = None
    report_due = float("-inf")  # until then, a refusal is not passed to `report_refusal`
    on_closed_submit: Callable[[], None] | None = None  # called on the thread that is refused

    def __init__(
        self,
        executor: object,
        *_for_engine: object,
        name: str,
        report_refusal: Callable[[Pool], None],
        report_long_runs: Callable[[Pool, list[threading.Thread]], None],
    ) -> None:
        self.name = name
        self.broken_error: type[Exception] = getattr(executor, "BROKEN", BrokenThreadPool)
        self._report_refusal = report_refusal
        self._report_long_runs = report_long_runs
        self._errands: dict[str, Errands] = {}
        self._to_cancel: set[Future[Any]] = set()
        self._thread_numbers = count()
        self._throttle = Throttle()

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
        while True:
            new = (old := self.sizing).changed(**changes)
            if self.replace_sizing(old, new, new.limits()):
                return

    def close(self, broken: bool = False) -> None:
        super().close(broken)
        for future in self._to_cancel.copy():
            future.cancel()

    def cancel_at_close(self, future: Future[Any]) -> None:
        """Raises what a submit would, if the pool is closed already."""
        self._to_cancel.add(future)
        future.add_done_callback(self._to_cancel.discard)
        if self.closed or is_exiting():
            raise self.closed_error()

    def stop_intake(self) -> None:
        self.shut_down = True
        self.close()

    def fail_initializer(self) -> None:
        self.broken = "A thread initializer failed, the thread pool is not usable anymore"
        self.close(broken=True)

    # Threads.

    def start_thread(self, worker: Worker, handle: Handle | None) -> None:
        if threads_are_green():
            raise RuntimeError(
                "this pool was made before gevent monkey-patched threading, and cannot run on "
                "greenlets: patch first"
            )
        given = Handle if handle is None else handle
        factory = given.thread_factory
        thread = (threading.Thread if factory is None else factory)(
            target=partial(work, worker, [given.setup], self.fail_initializer),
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
            terminated = self._is_over()
            for thread in self.threads.copy():
                if thread.is_alive() and (
                    deadline is None or thread is not threading.current_thread()
                ):
                    _join(thread, deadline)
            if terminated or _seconds_until(deadline) == 0:
                return
            if not self._is_over():
                nap(0.001)  # a submit that got in just before the close is starting a thread

    def _is_over(self) -> bool:
        """The callbacks of a task that the timer has failed may have yet to run."""
        return self.terminated and (not self.owes_errands or self.errands.is_this_thread)

    def adapt(self, handle: Any, fn: Any, args: Any, kwargs: Any) -> Any:
        return handle.setup.adapt(fn, args, kwargs)

    # What the timer passes on.

    @property
    def errands(self) -> Errands:
        """For ending futures."""
        return self._errands_for("errands")

    @property
    def upkeep(self) -> Errands:
        """For what must not wait behind their callbacks."""
        return self._errands_for("upkeep")

    def _errands_for(self, job: str) -> Errands:
        if job not in self._errands:
            from pyworkq._util.errands import Errands

            self._errands.setdefault(job, Errands(f"{self.name}-{job}", in_order=False))
        return self._errands[job]

    def run_upkeep(self, errand: Callable[[], object]) -> None:
        self.upkeep.call_soon_or_here(errand)

    def run_errand(self, errand: Callable[[], object]) -> None:
        self.errands.call_soon_or_here(errand)

    def warn_of_long_runs(self, threads: list[threading.Thread]) -> None:
        self.run_upkeep(partial(self._report_long_runs, self, threads))

    # Tasks that do not get in, do not run, or fail.

    def closed_error(self) -> Exception:
        if self.on_closed_submit is not None:
            self.on_closed_submit()
        if self.broken:
            return self.broken_error(self.broken)
        what = "shutdown" if self.shut_down or not is_exiting() else "interpreter shutdown"
        error = RuntimeError(f"cannot schedule new futures after {what}")
        if self.on_closed_submit is not None:
            note_refusal_by_drain(error)
        return error

    def rejection(self, reason: Reason) -> RejectedExecutionError:
        return RejectedExecutionError(reason, self.snapshot())

    def note_rejection(self, task: Task | None) -> None:
        """Every submit that finds no room passes through here, with its task unless it got in."""
        if task is not None:
            self.count_rejection(task)
        if monotonic() >= self.report_due:
            self._report_refusal(self)

    def drop(self, task: Task, reason: Reason | Literal["broken"] | BaseException) -> None:
        if isinstance(reason, BaseException):
            error, cause = reason, "no worker could be started"
        elif reason == "broken":
            error, cause = self.closed_error(), "the pool is broken"
        else:
            error, cause = self.rejection(reason), reason
        self.note_drop(task, cause)
        fail(task.future, error)

    def note_drop(self, task: Task, cause: str) -> None:
        self.warn(cause, f"was dropped ({cause})", task)

    def warn(self, kind: str, what: str, task: Task) -> None:
        if self._throttle.allows(kind):
            logger.warning("task %r %s; %s", task.name, what, self.stats())

    def task_failed(self, handle: Handle, task: Task, error: BaseException) -> None:
        if handle.on_error is None:
            logger.error("task %r raised in pool %r", task.name, self.name, exc_info=error)
            return
        if self.owns(task.future):
            task.future._reported_in = self  # type: ignore[attr-defined]
        try:
            handle.on_error(task, error)
        except Exception as handler_error:
            if handler_error is not error and handler_error.__context__ is None:
                handler_error.__context__ = error  # so that the log shows the task's error too
            logger.exception("on_error raised for task %r in pool %r", task.name, self.name)

    def report_if_it_fails(self, handle: Handle, task: Task) -> None:
        def report(future: Any) -> None:
            error = None if future.cancelled() else future.exception()
            # A drop has been logged already, at a limited rate.
            if error is not None and not (
                isinstance(error, RejectedExecutionError) and error.__traceback__ is None
            ):
                self.task_failed(handle, task, error)

        # One of our own that has been let go of has been reported and marked by now.
        ours = self.owns(task.future) or getattr(task.future, "_reported_in", None) is self
        if not (ours and self.reports_errors):
            task.future.add_done_callback(report)


def _seconds_until(deadline: float | None) -> float | None:
    if deadline is None:
        return None
    return min(max(deadline - monotonic(), 0), threading.TIMEOUT_MAX)


def _join(thread: threading.Thread, deadline: float | None) -> None:
    """On the main thread, in slices as the engine waits: on Windows, Ctrl-C interrupts no join."""
    if threading.current_thread() is threading.main_thread():
        while thread.is_alive() and (
            deadline is None or deadline - monotonic() > _JOIN_SLICE_SECONDS
        ):
            thread.join(_JOIN_SLICE_SECONDS)
    thread.join(_seconds_until(deadline))
