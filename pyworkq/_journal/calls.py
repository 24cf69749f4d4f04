"""Calls that a helper thread makes, so that they neither block an event loop nor meet Ctrl-C.

A pool would not do, because a drain would refuse them or hand them to the program as its own.
"""

import contextvars
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from pyworkq._engine import Future, Helper

T = TypeVar("T")


def start_call(helper: Helper, function: Callable[[], T]) -> Future[T]:
    """Have `function` called in a copy of this context. If no thread can start, call it here."""
    future: Future[T] = Future()
    call = [partial(contextvars.copy_context().run, function)]
    helper.call_soon_or_here(partial(_perform, [future], call))
    return future


def make_call(helper: Helper, function: Callable[[], T]) -> T:
    """Return `function()`. If the wait is interrupted, the call goes on."""
    return function() if helper.is_this_thread else start_call(helper, function).result()


def _perform(future: list[Future[T]], call: list[partial[T]]) -> None:
    """Empty the lists, or an error's traceback would keep the journal open through them."""
    if future[0].set_running_or_notify_cancel():
        try:
            result = call.pop()()
        except BaseException as error:
            future.pop().set_exception(error)
        else:
            future.pop().set_result(result)
