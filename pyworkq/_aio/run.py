"""`pool.run`: the awaitable of a task's result."""

from __future__ import annotations

import asyncio
import concurrent.futures
from collections.abc import Callable, Coroutine, Generator
from contextlib import suppress
from functools import partial
from typing import Any, Never, TypeVar

from pyworkq._aio.on_worker import await_on_worker
from pyworkq._engine import Delivery, ExecutorBase, Future, Submission, submit_as, submitters_pool

T = TypeVar("T")

FROM_LOOP = Submission(may_block=False, may_call_user_code=False, copies_context=True)


class Call(asyncio.Future[T]):
    """What `run` returns.

    It is a future, so that `gather` needs no task for it, and also a coroutine, so that
    `create_task` takes it. It holds the executor, which refuses waiting tasks if it is freed.
    """

    __slots__ = ("_delivery",)

    _delivery: Delivery

    def cancel(self, msg: Any = None) -> bool:
        """Cancel the await, and the task too unless it has started."""
        self._delivery.cancel_task()
        return super().cancel(msg)

    def __await__(self) -> Generator[Any, None, T]:
        delivery = self._delivery
        try:
            if delivery.poll():
                yield  # the loop still gets its turn
                delivery.inbox.deliver()
        except BaseException as error:
            delivery.inbox.stop_polling()
            if isinstance(error, asyncio.CancelledError):
                self.cancel()
            raise
        return (yield from super().__await__())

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
    call = awaitable_of(source, executor, loop)
    if submitters_pool() is not None:
        await_on_worker(source, call, partial(_give_up, source))
    return call


def _give_up(source: concurrent.futures.Future[Any], error: Exception) -> None:
    if not source.running() and not source.done():
        with suppress(concurrent.futures.InvalidStateError):
            source.set_exception(error)


def awaitable_of(
    source: concurrent.futures.Future[T], executor: ExecutorBase, loop: asyncio.AbstractEventLoop
) -> Call[T]:
    call: Call[T] = Call(loop=loop)
    call._delivery = Delivery(source, call, None, executor)
    call._delivery.begin(loop)
    return call


async def _run_once_awaited(
    executor: ExecutorBase, fn: Callable[..., T], args: Any, kwargs: Any
) -> T:
    if asyncio._get_running_loop() is None:
        raise RuntimeError("run() must be awaited in an asyncio event loop")
    return await run(executor, fn, args, kwargs)
