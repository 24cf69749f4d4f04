"""Gets tasks that must not be lost onto a pool that may be full, whatever its policy."""

from abc import ABC, abstractmethod
from collections import deque
from concurrent.futures import Future
from functools import partial
from typing import Any

from pyworkq._engine import (
    ExecutorBase,
    Helper,
    Submission,
    call_uninterrupted,
    call_when_done,
    monotonic,
    nap,
    offer_call,
)
from pyworkq._pool.errors import RejectedExecutionError
from pyworkq._pool.policies import wait_for_room
from pyworkq._pool.pool import Pool
from pyworkq._util.after_fork import repair_in_forked_child

_WITHOUT_BLOCKING = Submission(may_block=False)
# How long a place in the window stays empty after the pool has dropped its task.
_PAUSE = 0.05


class KeptTask(ABC):
    """A task for a `Resubmitter`, which sees to it that `run` or `abandon` is called.

    After an interruption either may be called again, so the task must see to it that it acts once.
    """

    due = True  # until it starts or is withdrawn
    queued: Future[Any] | None = None  # while the pool has the task

    def __call__(self) -> None:
        self.due = False
        self.run()

    def withdraw(self) -> None:
        """Give back the task's place in the pool or the backlog."""
        self.due = False
        if (queued := self.queued) is not None:
            queued.cancel()

    def is_awaited(self) -> bool:
        """Whether a worker of the pool has waited for the task."""
        return False

    @abstractmethod
    def run(self) -> None:
        """Do the work, on the pool."""

    @abstractmethod
    def abandon(self) -> None:
        """Learn, on any thread, that the pool will not run this task."""


class Resubmitter:
    """All that the journal and tickets ask of a pool.

    Tasks that the pool has dropped, or that could fill it, wait in a backlog. The pool has only a
    window of that at a time, so there is room for new work and no queue of ours to expire in.
    """

    def __init__(self, pool: Any, name: str) -> None:
        if not isinstance(pool, ExecutorBase):
            raise TypeError(f"pool must be a pyworkq.ThreadPoolExecutor, not {type(pool)!r}")
        if pool._pyworkq_pool is None:
            raise TypeError(
                "pool must run on pyworkq's own workers, and this one runs the stdlib's code, "
                "as under gevent or in a subclass that builds on the stdlib's workers"
            )
        if pool._pyworkq_pool.has_runners:
            raise TypeError("pool must be a ThreadPoolExecutor, and not a process pool")
        self._executor: Any = pool  # a pool whose executor is freed shuts down
        self._pool: Pool = pool._pyworkq_pool
        self.helper = Helper(name)
        self._start_afresh()
        repair_in_forked_child(self, Resubmitter._start_afresh)

    def _start_afresh(self) -> None:
        # Only the helper changes these, since nothing interrupts its thread.
        self._backlog: deque[KeptTask] = deque()
        self._window: set[KeptTask] = set()

    @property
    def pool_closed(self) -> bool:
        return self._pool.is_stopping

    def is_for(self, pool: Pool) -> bool:
        return pool is self._pool

    @property
    def pool_name(self) -> str:
        return self._pool.name

    def submit(self, task: KeptTask) -> RejectedExecutionError | None:
        """Offer `task` under the pool's policy. Return the refusal, if that is to discard it."""
        queued = self._executor.submit(task)
        if self._pool.discards and queued.done() and task.due:
            error = _rejection(queued)
            if error is not None and error.reason == "discarded":
                return error
        self._watch(task, queued)
        return None

    def put(self, task: KeptTask) -> bool:
        """Queue `task` now or in its turn for room, without waiting. False if it is abandoned."""
        try:
            queued = offer_call(self._executor, wait_for_room, _WITHOUT_BLOCKING, task, (), {})
        except Exception:  # shut down, or no worker could be started
            task.abandon()
            return False
        self._watch(task, queued)
        return True

    def put_sparingly(self, task: KeptTask) -> None:
        """As `put`, but leave a bounded pool room for new work."""
        if self._pool.sizing.queue_size is None:
            self.put(task)
        else:
            self._pass_to_helper(task, 0)

    def expedite(self, task: KeptTask) -> None:
        """Take a task out of turn from the backlog, now that a worker waits for it."""
        self.helper.call_soon_or_here(partial(self._put_if_awaited, task))

    def _watch(self, task: KeptTask, queued: Future[Any]) -> None:
        task.queued = queued
        call_when_done(queued, partial(self._left_pool, task))
        if task.is_awaited():
            self._pool.note_release()

    def _left_pool(self, task: KeptTask, queued: Future[Any]) -> None:
        if task.queued is queued:
            task.queued = None
        if task.due and not _was_dropped(queued):
            call_uninterrupted(task.abandon)
            task.due = False
        if task in self._window:
            self._pass_to_helper(task, _PAUSE if task.due else 0)
        elif task.due:
            self._pass_to_helper(task, 0)

    def _pass_to_helper(self, task: KeptTask, delay: float) -> None:
        try:
            self.helper.call_soon(partial(self._refill, task, monotonic() + delay))
        except RuntimeError:  # no thread can start, as at interpreter exit
            self._window.discard(task)
            for each in task, *self._backlog.copy():
                if each.due:
                    each.due = False
                    each.abandon()

    def _refill(self, task: KeptTask, not_before: float) -> None:
        """Take in a task that the pool does not have, and fill the window."""
        if (pause := not_before - monotonic()) > 0:
            nap(pause)  # and not on the timer, which exit would not wait for
        if task.queued is not None:  # this call is a repeat
            return
        if task in self._window:
            self._window.discard(task)
            self._backlog.appendleft(task)
        else:
            self._backlog.append(task)
        self._put_if_awaited(task)
        while self._backlog and len(self._window) < self._window_size():
            task = self._backlog.popleft()
            if task.due and task.queued is None:
                self._window.add(task)
                if not self.put(task):
                    self._window.discard(task)

    def _put_if_awaited(self, task: KeptTask) -> None:
        """The tasks in the window may be the very ones that wait for it."""
        if task.due and task.is_awaited() and task in self._backlog:
            self._backlog.remove(task)
            self.put(task)

    def _window_size(self) -> float:
        """A task for each worker, but no more than half of the pool's room."""
        workers, queue_size = self._pool.sizing.max_workers, self._pool.sizing.queue_size
        if queue_size is None or queue_size >= workers:
            return workers
        return (workers + queue_size) / 2


def _was_dropped(queued: Future[Any]) -> bool:
    """A Ctrl-C that strikes while the pool drops a task takes the place of the rejection."""
    dropped = RejectedExecutionError, KeyboardInterrupt
    return not queued.cancelled() and isinstance(queued.exception(), dropped)


def _rejection(queued: Future[Any]) -> RejectedExecutionError | None:
    error = None if queued.cancelled() else queued.exception()
    return error if isinstance(error, RejectedExecutionError) else None
