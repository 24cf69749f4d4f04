"""Submitting through the wrappers that tracing libraries put around the stdlib's `submit`.

A wrapper ends by calling the stdlib's own function. That makes a future and a work item, and puts
the item on `_work_queue` while it holds `_shutdown_lock` and, inside that, a process-wide lock.
Here the item is only noted, and is submitted as `_shutdown_lock` is released: bounds and policies
apply, a refusal passes up through the wrappers, and nothing waits under the process-wide lock.
"""

from __future__ import annotations

import threading
from concurrent.futures import Future
from concurrent.futures.thread import ThreadPoolExecutor as StdlibExecutor

from pyworkq._stdlib_patches import stdlib_method

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class _Alias(Future):  # type: ignore[type-arg]
    """What the stdlib's future is turned into: another name for the real one.

    A wrapper may keep it, wait for it or cancel it. One that does not pays nothing.
    """

    def __getattribute__(self, name: str) -> Any:
        return getattr(_real(self), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(_real(self), name, value)

    def __eq__(self, other: object) -> bool:
        return _real(self) == other

    def __hash__(self) -> int:
        return hash(_real(self))


def _real(alias: _Alias) -> Future[Any]:
    future: Future[Any] = object.__getattribute__(alias, "real")
    return future


def _submit_item(executor: Any, item: Any) -> None:
    call = item.task if hasattr(item, "task") else (item.fn, item.args, item.kwargs)
    made = item.future
    made.real = real = executor._core.submit(executor, *call)
    for callback in made._done_callbacks:
        real.add_done_callback(callback)
    made.__class__ = _Alias


class Passage:
    """One call's way through the wrappers. For that call, it is the executor's `_shutdown_lock`."""

    __slots__ = ("executor", "held", "item")

    def __init__(self, executor: object) -> None:
        self.executor = executor
        self.held = False
        self.item: object = None

    def __enter__(self) -> None:
        self.held = True

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        item, self.item, self.held = self.item, None, False
        if item is not None and kind is None:
            _submit_item(self.executor, item)


class _ThisThread(threading.local):
    passage: Passage | None = None


_this_thread = _ThisThread()


def passage_of(executor: object) -> Passage | None:
    """The submit to `executor` that this thread is in the middle of, if any."""
    passage = _this_thread.passage
    return passage if passage is not None and passage.executor is executor else None


def accept_work_item(executor: object, item: object) -> None:
    passage = passage_of(executor)
    if passage is not None and passage.held:
        passage.item = item
    else:  # the stdlib's submit, or a copy of it, was called directly
        _submit_item(executor, item)


def submit_through_wrappers(
    executor: StdlibExecutor,
    fn: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Future[Any]:
    outer = _this_thread.passage
    try:
        _this_thread.passage = Passage(executor)
        future = stdlib_method(executor, "submit")(fn, *args, **kwargs)
    finally:
        _this_thread.passage = outer
    return _real(future) if type(future) is _Alias else future
