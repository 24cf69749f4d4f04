"""The stdlib executor's private attributes, which much public code reads and some assigns."""

from __future__ import annotations

import queue
import threading

from pyworkq._engine import Submitter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from pyworkq._engine import Task
    from pyworkq._pool import Core


class WorkQueue:
    """The pool's queue, as far as it can pass for the stdlib's `_work_queue`."""

    def __init__(self, core: Core) -> None:
        self._core = core

    def qsize(self) -> int:
        return self._core.stats().queued

    def empty(self) -> bool:
        return self.qsize() == 0

    def get_nowait(self) -> Task:
        """Take the oldest task out. Ending its future is then up to the caller."""
        task = self._core.take_queued()
        if task is None:
            raise queue.Empty
        return task

    def put(self, item: object, block: bool = True, timeout: float | None = None) -> None:
        """Accept None, the stdlib's wake-up call, which workers here do not need."""
        if item is not None:
            raise TypeError("pyworkq's queue takes tasks only through submit()")


class PrivateAttributes(Submitter):
    @property
    def _max_workers(self) -> int:
        return self._core.sizing.max_workers

    @_max_workers.setter
    def _max_workers(self, max_workers: int) -> None:
        self._core.resize({"max_workers": max_workers})

    @property
    def _thread_name_prefix(self) -> str:
        return self._core.name

    @_thread_name_prefix.setter
    def _thread_name_prefix(self, name: str) -> None:
        self._core.name = name

    @property
    def _threads(self) -> set[threading.Thread]:
        return self._core.threads

    @property
    def _broken(self) -> str | bool:
        return self._core.broken or False

    @property
    def _shutdown(self) -> bool:
        return self._core.shut_down

    @_shutdown.setter
    def _shutdown(self, shut_down: bool) -> None:
        if shut_down:
            self._core.stop_intake()
        elif self._core.closed:
            raise RuntimeError("a pool that has been shut down cannot be reopened")

    @property
    def _shutdown_lock(self) -> Any:
        """For callers that take it. The pool itself never does."""
        return vars(self).setdefault("_shutdown_lock", threading.Lock())

    @property
    def _work_queue(self) -> WorkQueue:
        return WorkQueue(self._core)

    @_work_queue.setter
    def _work_queue(self, replacement: object) -> None:
        raise AttributeError(
            "pyworkq's _work_queue cannot be replaced. To bound the queue, pass queue_size=n, "
            "with policy='block' to make submit() wait for room."
        )
