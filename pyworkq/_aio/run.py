"""`pool.run`: the awaitable of a task's result."""

from __future__ import annotations

import asyncio
import concurrent.futures
import inspect
import sys
from collections.abc import Callable, Coroutine, Generator
from contextlib import suppress
from functools import partial
from types import CoroutineType
from typing import Any, Never, TypeVar

from pyworkq._aio.on_worker import await_on_worker
from pyworkq._engine import Delivery, ExecutorBase, Future, Submission, submit_as, submitters_pool

T = TypeVar("T")

FROM_LOOP = Submission(may_block=False, may_call_user_code=False, copies_context=True)
_ISCOROUTINE = inspect.iscoroutine.__code__


class Call(asyncio.Future[T]):
    """What `run` returns.

    It is a future, so that `gather` needs no task for it, and also a coroutine, so that
    `create_task` takes it. It holds the executor, which refuses waiting tasks if it is freed.
    """

    __slots__ = ("_delivery",)

    _delivery: Delivery
    cr_running, cr_suspended = False, True  # anyio cancels only a coroutine that has started

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`inspect.iscoroutine` asks for the built-in class, and `isfuture` for a future's."""
        return CoroutineType if sys._getframe(1).f_code is _ISCOROUTINE else Call

    def cancel(self, msg: Any = None) -> bool:
        """Cancel the await, and the task too unless it has started."""
        self._delivery.cancel_task()
        return super().cancel(msg)

    def __await__(self) -> Generator[Any, None, T]:
        if not self.done():
            self._delivery.inbox.poll(True)
            self._asyncio_future_blocking = True
            yield self  # even if the poll has brought the result, so that the loop gets its turn
        return self.result()

    def send(self, value: None) -> Call[T]:
        """As a coroutine's: wait for this future, then return its result."""
        if self.done():
            raise StopIteration(self.result())
        self._asyncio_future_blocking = True
        return self

    def throw(self, error: Any, value: Any = None, traceback: Any = None) -> Never:
        """As a coroutine's: cancel, and raise the error."""
        self.cancel()
        raise error if value is None else value

    def close(self) -> None:
        """As a coroutine's: cancel."""
        self.cancel()


def run(
    executor: ExecutorBase, fn: Callable[..., T], args: Any, kwargs: Any
) -> Coroutine[Any, Any, T]:
    loop = asyncio._get_running_loop()
    if loop is None:
        return _run_once_awaited(executor, fn, args, kwargs)
    try:
        source = submit_as(FROM_LOOP, executor, fn, args, kwargs)
    except Exception as error:
        source = Future()
        source.set_exception(error)
    call: Call[T] = Call(loop=loop)
    call._delivery = Delivery(source, call, loop, None, executor)
    if submitters_pool() is not None:
        await_on_worker(source, call, partial(_give_up, source))
    return call


def _give_up(source: concurrent.futures.Future[Any], error: Exception) -> None:
    if not source.running() and not source.done():
        with suppress(concurrent.futures.InvalidStateError):
            source.set_exception(error)


async def _run_once_awaited(
    executor: ExecutorBase, fn: Callable[..., T], args: Any, kwargs: Any
) -> T:
    if asyncio._get_running_loop() is None:
        raise RuntimeError("run() must be awaited in an asyncio event loop")
    return await run(executor, fn, args, kwargs)
