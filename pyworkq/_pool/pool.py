"""A pool's slow paths. It fills in the engine's `PoolHooks`."""

from __future__ import annotations

import sys
import threading
from concurrent.futures.thread import BrokenThreadPool
from contextlib import suppress
from functools import partial
from itertools import count

from pyworkq._engine import (
    Helper,
    PoolHandle,
    call_as,
    call_when_done,
    fail,
    is_exiting,
    lazy_result_error,
    monotonic,
    nap,
    submitters_pool,
    this_task,
    threads_are_green,
)
from pyworkq._engine import Pool as EnginePool
from pyworkq._pool import unfinished
from pyworkq._pool.errors import RejectedExecutionError
from pyworkq._pool.relay import call_user_code
from pyworkq._pool.threads import WorkerSetup, watch_for_early_end, work
from pyworkq._util.log import Throttle, logger

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Container
    from concurrent.futures import Executor
    from typing import Any, Literal

    from pyworkq._engine import Future, Submission, Task, Worker
    from pyworkq._pool.errors import Reason
    from pyworkq._pool.sizing import Sizing
    from pyworkq._stats import PoolStats, Snapshot, State

_FOR_EVER = float("inf")
_JOIN_SLICE_SECONDS = 0.05
# When these call a future's `cancel`, it is not the program that has given the task up.
_CANCELS_FOR_US = ("asyncio.futures", "concurrent.futures._base", "pyworkq.")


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
    is_draining = False  # it stays so, once the drain has closed it
    drains: Collection[Container[Pool]] = ()  # the pools of each drain that is under way

    def __init__(
        self,
        executor: object,
        sizing: Sizing,
        limits: tuple[Any, ...],
        queue_timeout: float | None,
        *,
        name: str,
        report_refusal: Callable[[Pool], None],
        report_long_runs: Callable[[Pool, list[threading.Thread]], None],
    ) -> None:
        self.name, self.expires = name, queue_timeout is not None
        self.broken_error: type[Exception] = getattr(executor, "BROKEN", BrokenThreadPool)
        self._report_refusal = report_refusal
        self._report_long_runs = report_long_runs
        self._helpers: dict[str, Helper] = {}
        self._to_cancel: set[Future[Any]] = set()
        self._thread_numbers = count()
        self._throttle = Throttle()

    # State.

    @property
    def state(self) -> State:
        if self.broken:
            return "broken"
        if not self.is_stopping:
            return "running"
        return "terminated" if self.terminated else "shutting_down"

    @property
    def is_stopping(self) -> bool:
        return self.closed or self.is_draining

    def open(self) -> None:
        super().open()
        if unfinished.tracks_every_pool:
            self.tracks_unfinished = True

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
        self._cancel_periodic()

    def join_drain(self, pools: Container[Pool]) -> None:
        """Take tasks from now on only from the tasks of `pools`."""
        vars(self).setdefault("drains", []).append(pools)
        self.is_draining = self.tracks_unfinished = True
        self.restart_interrupted_starts()
        self.begin_drain()
        self._cancel_periodic()

    def leave_drain(self, pools: Container[Pool]) -> None:
        with suppress(KeyError, ValueError):  # Ctrl-C came as the pool joined
            vars(self)["drains"].remove(pools)

    def is_follow_up(self, own_pool: Pool | None) -> bool:
        own_pool = own_pool or unfinished.this_thread.acts_for
        return own_pool is not None and any(own_pool in pools for pools in self.drains)

    def _cancel_periodic(self) -> None:
        for future in self._to_cancel.copy():
            future.cancel()

    def cancel_at_close(self, future: Future[Any]) -> None:
        """Raises what a submit would, if the pool is closed already."""
        self._to_cancel.add(future)
        future.add_done_callback(self._to_cancel.discard)
        if self.is_stopping or is_exiting():
            raise self.closed_error()

    def stop_intake(self) -> None:
        self.shut_down = True
        self.close()

    def interrupt(self) -> None:
        """After Ctrl-C: stop intake, and start no more retries or delayed tasks."""
        self.stop_intake()
        if cancelled := self.cancel_delayed():
            logger.warning(
                "pool %r was interrupted, and cancelled %d task(s) that awaited a delay or a retry",
                self.name,
                cancelled,
            )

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
            name=f"{self.name}_{'spare_' * worker.is_spare}{next(self._thread_numbers)}",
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

    def join(self, timeout: float = _FOR_EVER) -> None:
        """Wait until a closed pool has no task and no thread left, or for `timeout`."""
        if sys.is_finalizing():
            return  # the daemon workers that are left can never run again
        deadline = monotonic() + timeout
        self.restart_interrupted_starts()
        while True:
            terminated = self._is_over()
            for thread in self.threads.copy():
                if timeout == _FOR_EVER or thread is not threading.current_thread():
                    _join(thread, deadline)
            if terminated or monotonic() >= deadline:
                return
            if not self._is_over():
                nap(0.001)  # a submit that got in just before the close is starting a thread

    def _is_over(self) -> bool:
        """The callbacks of a task that the timer has failed may have yet to run."""
        return self.terminated and not self.has_callbacks_due

    def adapt(self, handle: Any, fn: Any, args: Any, kwargs: Any) -> Any:
        return handle.setup.adapt(fn, args, kwargs)

    def submit_overridden(
        self, submission: Submission, executor: Any, fn: Any, args: Any, kwargs: Any
    ) -> Future[Any]:
        return call_user_code(
            self, submission, lambda given: call_as(given, executor.submit, fn, *args, **kwargs)
        )

    def judge_failure(self, retry: Any, error: BaseException) -> tuple[bool, float | None]:
        return retry._judge(error)  # type: ignore[no-any-return]

    def note_retry(self, task: Task, error: BaseException, attempts: int, pause: float) -> None:
        message = "task %r in pool %r will be tried again in %.3g s, as attempt %d raised %r"
        logger.info(message, task.name, self.name, pause, attempts, error)

    def retry_pause(self, retry: Any, attempts: int) -> float:
        return retry._backoff.after(attempts)  # type: ignore[no-any-return]

    def time_for_retries(self, retry: Any, attempts: int, timeout: float) -> float:
        pauses: float = retry._backoff.least_total(attempts, retry.attempts)
        return pauses + timeout * min(retry.attempts - attempts, 1 << 62)

    # Helper threads, for what the timer and event loops must not run.

    @property
    def callback_helper(self) -> Helper:
        """Ends the futures that time out or expire. Their callbacks may block."""
        return self._helper("callbacks", 8)

    @property
    def maintenance_helper(self) -> Helper:
        """Starts workers and periodic tasks, which must not wait behind those callbacks."""
        return self._helper("maintenance", 4)

    @property
    def submit_helper(self) -> Helper:
        """Makes submits for event loops, in order."""
        return self._helper("submit", 1)

    def _helper(self, job: str, max_threads: int) -> Helper:
        return self._helpers.get(job) or self._helpers.setdefault(
            job, Helper(f"{self.name}-{job}", max_threads)
        )

    @property
    def has_callbacks_due(self) -> bool:
        return self.has_pending_completions and not self.callback_helper.is_this_thread

    @property
    def has_submits_due(self) -> bool:
        return "submit" in self._helpers and self.submit_helper.is_busy

    def run_maintenance(self, call: Callable[[], object]) -> None:
        self.maintenance_helper.call_soon_or_here(call)

    def run_callbacks_later(self, call: Callable[[], object]) -> None:
        self.callback_helper.call_soon_or_here(call)

    @property
    def is_unused_copy(self) -> bool:
        """Whether a fork has copied the pool into a process that is not meant to use it."""
        return False

    def process_ids(self) -> dict[threading.Thread, int] | None:
        """The process that runs each worker's tasks, or None if the threads run them."""
        return None

    def warn_of_long_runs(self, threads: list[threading.Thread]) -> None:
        self.run_maintenance(partial(self._report_long_runs, self, threads))

    # Tasks that do not get in, do not run, or fail.

    def closed_error(self) -> Exception:
        if self.tracks_unfinished and (task := this_task()) and (own_pool := submitters_pool()):
            unfinished.note(own_pool, task, "refused")
        if self.broken:
            return self.broken_error(self.broken)
        is_own_choice = self.shut_down or self.is_draining or not is_exiting()
        what = "shutdown" if is_own_choice else "interpreter shutdown"
        return RuntimeError(f"cannot schedule new futures after {what}")

    def note_cancel(self, task: Task, by_cancel_method: bool) -> None:
        caller = sys._getframe().f_back if by_cancel_method else None
        module = "" if caller is None else str(caller.f_globals.get("__name__"))
        if not by_cancel_method or module.startswith(_CANCELS_FOR_US):
            self.note_unfinished(task, False)

    def note_unfinished(self, task: Task, has_started: bool) -> None:
        unfinished.note(self, task, "running" if has_started else "unstarted")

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
        unreported = [task]

        def report(future: Any) -> None:
            if future.cancelled():
                return
            if (error := future.exception()) is None:
                error = lazy_result_error(future.result())
            # A drop has been logged already, at a limited rate.
            was_dropped = isinstance(error, RejectedExecutionError) and error.__traceback__ is None
            if error is not None and not was_dropped and unreported:
                self.task_failed(handle, unreported.pop(), error)

        # One of our own that has been let go of has been reported and marked by now.
        ours = self.owns(task.future) or getattr(task.future, "_reported_in", None) is self
        if not (ours and self.reports_errors):
            call_when_done(task.future, report)


def _join(thread: threading.Thread, deadline: float) -> None:
    """On the main thread, in slices as the engine waits: on Windows, Ctrl-C interrupts no join."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    longest = _JOIN_SLICE_SECONDS if on_main_thread else threading.TIMEOUT_MAX
    while thread.is_alive() and (left := deadline - monotonic()) > 0:
        thread.join(min(left, longest))
