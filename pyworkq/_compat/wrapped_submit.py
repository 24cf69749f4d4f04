"""Submitting through the wrappers that tracing libraries put around the stdlib's `submit`.

A wrapper ends by calling the stdlib's own function. That makes a future and a work item, and puts
the item on `_work_queue` while it holds `_shutdown_lock` and, inside that, a process-wide lock.
Here the item is only noted, and is submitted as `_shutdown_lock` is released: bounds and policies
apply, a refusal passes up through the wrappers, and nothing waits under the process-wide lock.

All of that is skipped for wrapt's wrappers, such as OpenTelemetry's, which are told what to call.
"""

from __future__ import annotations

import threading
from concurrent.futures import Future
from concurrent.futures.thread import ThreadPoolExecutor as StdlibExecutor
from functools import partial

from pyworkq._compat.patches import stdlib_method
from pyworkq._engine import call_as, current_submission, is_genuine_submit, offer_call

TYPE_CHECKING = False
if TYPE_CHECKING:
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


def _offer(executor: Any, submission: Any, fn: Any, /, *args: Any, **kwargs: Any) -> Future[Any]:
    # Clear the current submission, so that a callback which runs meanwhile does not inherit it.
    return call_as(
        None, offer_call, executor, executor._pyworkq_policy, submission, fn, args, kwargs
    )


def _submit_item(executor: Any, submission: Any, item: Any) -> None:
    fn, args, kwargs = item.task if hasattr(item, "task") else (item.fn, item.args, item.kwargs)
    made = item.future
    made.real = real = _offer(executor, submission, fn, *args, **kwargs)
    for callback in made._done_callbacks:
        real.add_done_callback(callback)
    made.__class__ = _Alias


class WrappedSubmit:
    """One call's way through the wrappers. For that call, it is the executor's `_shutdown_lock`."""

    __slots__ = ("executor", "is_locked", "item", "submission")

    def __init__(self, executor: object, submission: Any) -> None:
        self.executor = executor
        self.submission = submission
        self.is_locked = False
        self.item: object = None

    def __enter__(self) -> None:
        self.is_locked = True

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        item, self.item, self.is_locked = self.item, None, False
        if item is not None and kind is None:
            _submit_item(self.executor, self.submission, item)


class _ThisThread(threading.local):
    under_way: WrappedSubmit | None = None


_this_thread = _ThisThread()


def wrapped_submit_to(executor: object) -> WrappedSubmit | None:
    """The submit to `executor` that this thread is in the middle of, if any."""
    under_way = _this_thread.under_way
    return under_way if under_way is not None and under_way.executor is executor else None


def accept_work_item(executor: object, item: object) -> None:
    under_way = wrapped_submit_to(executor)
    if under_way is not None and under_way.is_locked:
        under_way.item = item
    else:  # the stdlib's submit, or a copy of it, was called directly
        _submit_item(
            executor, current_submission() if under_way is None else under_way.submission, item
        )


def _wrapt_wrapper() -> Any:
    """The function of the one wrapper around the stdlib's submit, if that is wrapt's."""
    method = vars(StdlibExecutor).get("submit")
    if (
        type(method).__name__ != "FunctionWrapper"
        or getattr(method, "_self_enabled", 0) is not None
    ):
        return None
    inner = getattr(method, "__wrapped__", None)
    return getattr(method, "_self_wrapper", None) if is_genuine_submit(inner) else None


def submit_through_wrappers(
    executor: object, submission: Any, fn: Any, args: Any, kwargs: Any
) -> Future[Any]:
    if (wrapper := _wrapt_wrapper()) is not None:
        return wrapper(partial(_offer, executor, submission), executor, (fn, *args), kwargs)  # type: ignore[no-any-return]
    outer = _this_thread.under_way
    try:
        _this_thread.under_way = WrappedSubmit(executor, submission)
        future = stdlib_method(executor, "submit")(fn, *args, **kwargs)
    finally:
        _this_thread.under_way = outer
    return _real(future) if type(future) is _Alias else future
