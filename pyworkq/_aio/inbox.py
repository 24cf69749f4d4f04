"""The inbox of the loop that is running on this thread."""

import asyncio
import threading
import weakref
from collections.abc import Callable
from typing import Any

from pyworkq._engine import LoopInbox


class _ThisThread(threading.local):
    inbox: Callable[[], LoopInbox | None] = staticmethod(lambda: None)  # a weak reference


_this_thread = _ThisThread()


def inbox_of(running_loop: asyncio.AbstractEventLoop) -> LoopInbox:
    inbox = _this_thread.inbox()
    if inbox is None or inbox.loop is not running_loop:
        inbox = LoopInbox(running_loop)
        _this_thread.inbox = weakref.ref(inbox)
    return inbox


def fail_await(future: asyncio.Future[Any], error: BaseException) -> None:
    if isinstance(error, StopIteration):  # which an await would take for a return
        cause, error = error, RuntimeError("the task raised StopIteration")
        error.__cause__ = cause
    future.set_exception(error)
