"""Submitting through the wrappers that tracing libraries put around the stdlib's `submit`.

A wrapper ends by calling the stdlib's own function, so it is given a stand-in for the executor.
That function queues a work item while it holds the executor's lock and, inside it, a process-wide
one. The stand-in only notes the item, and submits it for real as its own lock is released: bounds
and policies apply, a refusal passes up through the wrappers, and nothing waits under the
process-wide lock.
"""

from __future__ import annotations

from concurrent.futures.thread import ThreadPoolExecutor as StdlibExecutor
from functools import partial

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from concurrent.futures import Future
    from typing import Any

    from pyworkq._executor import ThreadPoolExecutor


class _StandIn:
    """The executor as the stdlib's `submit` sees it, and also its lock and its queue."""

    _broken = _shutdown = False  # the real submit refuses
    _item: Any = None
    stdlib_future: Future[Any] | None = None
    future: Future[Any]

    def __init__(self, executor: ThreadPoolExecutor) -> None:
        self._executor = executor

    def __getattr__(self, name: str) -> Any:
        return getattr(self._executor, name)

    @property
    def _shutdown_lock(self) -> _StandIn:
        return self

    _work_queue = _shutdown_lock

    def _resolve_work_item_task(self, *call: Any) -> tuple[Any, ...]:
        return call

    def put(self, item: Any) -> None:
        self._item = item

    def _adjust_thread_count(self) -> None:
        pass

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        item, self._item = self._item, None
        if item is None or kind is not None:
            return
        call = item.task if hasattr(item, "task") else (item.fn, item.args, item.kwargs)
        self.future = self._executor._core.submit(self._executor, *call)
        self.stdlib_future = item.future
        self.future.add_done_callback(partial(_copy_outcome, item.future))


def _copy_outcome(copy: Future[Any], source: Future[Any]) -> None:
    """A wrapper may have kept the stdlib's future, or added a callback to it."""
    if source.cancelled():
        copy.cancel()
    if not copy.set_running_or_notify_cancel():
        return
    error = source.exception()
    if error is None:
        copy.set_result(source.result())
    else:
        copy.set_exception(error)


def submit_through_wrappers(
    executor: ThreadPoolExecutor,
    fn: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Future[Any]:
    stand_in: Any = _StandIn(executor)
    returned: Future[Any] = StdlibExecutor.submit(stand_in, fn, *args, **kwargs)
    return stand_in.future if returned is stand_in.stdlib_future else returned
