"""`async with` on a group, and `group.run`."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

from pyworkq._aio.caller import LoopCaller
from pyworkq._aio.run import awaitable_of
from pyworkq._engine import GroupBase
from pyworkq._group.caller import MemberCaller
from pyworkq._pool.pool import Pool


class _LoopCaller(MemberCaller, LoopCaller):
    def __init__(self, *_for_engine: object) -> None:
        LoopCaller.__init__(self)
        self.copies_context = True

    def _off_loop(self, pool: Pool, submit: Callable[[], Future[Any]]) -> Future[Any]:
        """Both futures join the group: the relay can be cancelled while the other one runs."""
        return self.through(super()._off_loop, pool, partial(self.through, submit))


class LoopBlock:
    """One `async with`, from its entry."""

    def __init__(self, group: GroupBase) -> None:
        task = asyncio.current_task()
        if task is None:
            raise RuntimeError("`async with` on a group needs an asyncio task")
        self._task, self._cancels_before = task, task.cancelling()
        self._tasks = group._tasks
        group._open_on_loop(_LoopCaller(self._tasks))

    async def leave(self, error: BaseException | None) -> tuple[list[BaseException], bool]:
        """Wait for the tasks. Returns what `GroupState.close` does, or passes a cancellation on."""
        cancellation = None
        try:
            if isinstance(error, asyncio.CancelledError):
                # The await of a task that the stop has cancelled raises this too.
                if not self._tasks.stopped or self._task.cancelling() > self._cancels_before:
                    cancellation = error
                self._tasks.stop()
            elif error is not None:
                self._tasks.fail(error)
            while not isinstance(error, GeneratorExit) or self._may_still_await():
                try:
                    await self._end_of_tasks()
                    break
                except asyncio.CancelledError as again:
                    if cancellation is not None:  # as a second Ctrl-C does
                        raise
                    cancellation = again
                    self._tasks.stop()
        finally:
            failures, stopped_for_owner = self._tasks.close()
        if cancellation is not None and not failures:
            raise cancellation
        return failures, stopped_for_owner

    def _may_still_await(self) -> bool:
        """An async generator that is being closed may, and an abandoned coroutine may not."""
        return asyncio._get_running_loop() is not None and asyncio.current_task() is not None

    async def _end_of_tasks(self) -> None:
        loop, ended = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            with suppress(RuntimeError):  # the loop is closed
                loop.call_soon_threadsafe(ended.set)

        if not self._tasks.leave(wake):
            await ended.wait()


def run(group: GroupBase, fn: Callable[..., Any], args: Any, kwargs: Any) -> asyncio.Future[Any]:
    caller = group._caller()
    if not isinstance(caller, _LoopCaller):
        raise RuntimeError("group.run() needs `async with` on the group, and that event loop")
    source = caller.submit(group._executor, fn, args, kwargs)
    call = awaitable_of(source, group._executor, asyncio.get_running_loop())
    call.add_done_callback(_mark_as_seen)
    return call


def _mark_as_seen(call: asyncio.Future[Any]) -> None:
    """The block raises the exception, so asyncio must not log it as never retrieved."""
    if not call.cancelled():
        call.exception()
