"""The stdlib executor's private attributes, which much public code reads and some assigns."""

from __future__ import annotations

import queue
import threading
from concurrent.futures.thread import _WorkItem

from pyworkq._compat.wrapped_submit import (
    accept_work_item,
    submit_through_wrappers,
    wrapped_submit_to,
)
from pyworkq._engine import ExecutorBase, pool_of
from pyworkq._pool.threads import WorkerSetup

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from pyworkq._engine import Task
    from pyworkq._pool.pool import Handle, Pool


class WorkQueue:
    """The pool's queue, as far as it can pass for the stdlib's `_work_queue`."""

    __slots__ = ("_executor",)

    def __init__(self, executor: PrivateAttributes) -> None:
        self._executor = executor

    def qsize(self) -> int:
        return self._executor._pyworkq_pool.stats().queued

    def empty(self) -> bool:
        return self.qsize() == 0

    def get_nowait(self) -> Task:
        """Take the oldest task out. Ending its future is then up to the caller."""
        task = self._executor._pyworkq_pool.take_queued()
        if task is None:
            raise queue.Empty
        return task

    def get(self, block: bool = True, timeout: float | None = None) -> Task:
        if block:
            raise TypeError("only pyworkq's workers can wait on its queue: use get_nowait()")
        return self.get_nowait()

    def put(self, item: object, block: bool = True, timeout: float | None = None) -> None:
        """Accept the stdlib's work items, and ignore the None with which it wakes workers."""
        if type(item) is _WorkItem:
            accept_work_item(self._executor, item)
        elif item is not None:
            raise TypeError("pyworkq's queue takes tasks only through submit()")

    put_nowait = put


class PrivateAttributes(ExecutorBase):
    _pyworkq_pool: Pool
    _pyworkq_handle: Handle

    @property
    def _max_workers(self) -> int:
        return self._pyworkq_pool.sizing.max_workers

    @_max_workers.setter
    def _max_workers(self, max_workers: int) -> None:
        self._pyworkq_pool.resize({"max_workers": max_workers})

    @property
    def _thread_name_prefix(self) -> str:
        return self._pyworkq_pool.name

    @_thread_name_prefix.setter
    def _thread_name_prefix(self, name: str) -> None:
        self._pyworkq_pool.name = str(name)

    @property
    def _initializer(self) -> Any:
        return self._pyworkq_handle.setup.initializer

    @_initializer.setter
    def _initializer(self, initializer: Any) -> None:
        self._set_initializer(initializer, self._initargs)

    @property
    def _initargs(self) -> Any:
        return self._pyworkq_handle.setup.initargs

    @_initargs.setter
    def _initargs(self, initargs: Any) -> None:
        self._set_initializer(self._initializer, initargs)

    def _set_initializer(self, initializer: Any, initargs: Any) -> None:
        # As in the stdlib, this has no effect before the constructor, or with `prepare_context`.
        if self._pyworkq_pool is not None and not self._pyworkq_handle.setup.adapts_tasks:
            self._pyworkq_handle.setup = WorkerSetup(initializer, initargs)
            self._pyworkq_pool.has_user_code = True

    @property
    def _threads(self) -> set[threading.Thread]:
        # A copy, because the stdlib's shutdown iterates while workers may add.
        return self._pyworkq_pool.threads.copy()

    @property
    def _broken(self) -> str | bool:
        return self._pyworkq_pool.broken or False

    @property
    def _shutdown(self) -> bool:
        return self._pyworkq_pool.shut_down

    @_shutdown.setter
    def _shutdown(self, shut_down: bool) -> None:
        if shut_down:
            self._pyworkq_pool.stop_intake()
        elif self._pyworkq_pool.closed:
            raise RuntimeError("a pool that has been shut down cannot be reopened")

    @property
    def _shutdown_lock(self) -> Any:
        """A lock for callers that expect one. The pool itself never takes it."""
        return wrapped_submit_to(self) or vars(self).setdefault("_shutdown_lock", threading.Lock())

    @_shutdown_lock.setter
    def _shutdown_lock(self, lock: object) -> None:
        vars(self)["_shutdown_lock"] = lock

    @property
    def _idle_semaphore(self) -> threading.Semaphore:
        """A snapshot, for the metrics that read its `_value`."""
        stats = self._pyworkq_pool.stats()
        return threading.Semaphore(max(stats.pool_size - stats.active, 0))

    @property
    def _work_queue(self) -> WorkQueue:
        return WorkQueue(self)

    @_work_queue.setter
    def _work_queue(self, replacement: object) -> None:
        raise AttributeError(
            "pyworkq's _work_queue cannot be replaced. To bound the queue, pass queue_size=n, "
            "with policy='block' to make submit() wait for room."
        )

    # The stdlib's submit calls these two. The pool does both jobs when it accepts the work item.

    def _resolve_work_item_task(self, *call: Any) -> tuple[Any, ...]:
        return call

    def _adjust_thread_count(self) -> None:
        pass

    def _submit_indirectly(self, submission: Any, fn: Any, args: Any, kwargs: Any) -> Any:
        pool_of(self)
        return submit_through_wrappers(self, submission, fn, args, kwargs)
