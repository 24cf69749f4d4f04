"""`pool.run`: the awaitable of a task's result."""

from __future__ import annotations

import asyncio
import concurrent.futures
import threading
import weakref
from collections.abc import Callable, Coroutine, Generator
from typing import TYPE_CHECKING, Any, Never, TypeVar

from pyworkq import _asyncio_submit, _engine
from pyworkq._engine import Mailbox

if TYPE_CHECKING:
    from pyworkq._executor import ThreadPoolExecutor

T = TypeVar("T")


class Call(asyncio.Future[T]):
    """What `run` returns.

    It is a future, so that `gather` needs no task for it, and also a coroutine, so that
    `create_task` takes it. It holds the executor, which refuses waiting tasks if it is freed.
    """

    __slots__ = ("_executor", "_mailbox", "_source")

    _executor: ThreadPoolExecutor | None
    _mailbox: Mailbox
    _source: concurrent.futures.Future[T] | None  # None once it has been delivered

    def _no_room(self, executor: ThreadPoolExecutor, task: _engine.Task) -> Any:
        return _asyncio_submit.no_room(self, executor, task)

    def _settle(self) -> None:
        source = self._source
        if source is None or self.done():
            pass
        elif source.cancelled():
            self.cancel()
        elif (error := source.exception()) is None:
            self.set_result(source.result())
        elif isinstance(error, StopIteration):  # which an await would take for a return
            replacement = RuntimeError("the task raised StopIteration")
            replacement.__cause__ = error
            self.set_exception(replacement)
        else:
            self.set_exception(error)
        self._source = self._executor = None

    def cancel(self, msg: Any = None) -> bool:
        """Cancel the await, and the task too unless it has started."""
        if self._source is not None:
            self._source.cancel()
        return super().cancel(msg)

    def __await__(self) -> Generator[Any, None, T]:
        mailbox = self._mailbox
        try:
            if mailbox.poll(self._source):
                yield  # the loop still gets its turn
                mailbox.deliver()
        except BaseException as error:
            mailbox.stand_down()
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


class _ThisThread(threading.local):
    mailbox: Callable[[], Mailbox | None] = staticmethod(lambda: None)  # a weak reference


_this_thread = _ThisThread()


def run(
    executor: ThreadPoolExecutor,
    fn: Callable[..., T],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Coroutine[Any, Any, T]:
    loop = asyncio._get_running_loop()
    if loop is None:
        return _run_once_awaited(executor, fn, args, kwargs)
    mailbox = _this_thread.mailbox()
    if mailbox is None or mailbox.loop is not loop:
        mailbox = Mailbox(loop)
        _this_thread.mailbox = weakref.ref(mailbox)
    call: Call[T] = Call(loop=loop)
    call._executor = executor
    call._mailbox = mailbox
    try:
        source = _asyncio_submit.submit(call, executor, fn, args, kwargs)
    except Exception as error:
        source = _engine.Future()
        source.set_exception(error)
    call._source = source
    mailbox.expect(call, source)
    return call


async def _run_once_awaited(
    executor: ThreadPoolExecutor,
    fn: Callable[..., T],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> T:
    if asyncio._get_running_loop() is None:
        raise RuntimeError("run() must be awaited in an asyncio event loop")
    return await run(executor, fn, args, kwargs)
