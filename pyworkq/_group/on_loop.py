"""`async with` on a group, and `group.run`."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pyworkq._aio.on_worker import await_on_worker
from pyworkq._aio.run import FROM_LOOP, awaitable_of
from pyworkq._engine import GroupBase, submit_as


class LoopBlock:
    """One `async with`, from its entry."""

    def __init__(self, group: GroupBase) -> None:
        task = asyncio.current_task()
        if task is None:
            raise RuntimeError("`async with` on a group needs an asyncio task")
        self._task, self._cancels_before = task, task.cancelling()
        self._state = group._state
        group._open_on_loop(FROM_LOOP)

    async def leave(self, error: BaseException | None) -> tuple[list[BaseException], bool]:
        """Wait for the tasks. Returns what `GroupState.close` does, or passes a cancellation on."""
        cancellation = None
        try:
            if isinstance(error, asyncio.CancelledError):
                # The await of a task that the stop has cancelled raises this too.
                if not self._state.stopped or self._task.cancelling() > self._cancels_before:
                    cancellation = error
                self._state.stop()
            elif error is not None:
                self._state.fail(error)
            while not isinstance(error, GeneratorExit) or self._may_still_await():
                try:
                    await self._end_of_tasks()
                    break
                except asyncio.CancelledError as again:
                    if cancellation is not None:  # as a second Ctrl-C does
                        raise
                    cancellation = again
                    self._state.stop()
        finally:
            failures, stopped_for_owner = self._state.close()
        if cancellation is not None and not failures:
            raise cancellation
        return failures, stopped_for_owner

    def _may_still_await(self) -> bool:
        """An async generator that is being closed may, and an abandoned coroutine may not."""
        return asyncio._get_running_loop() is not None and asyncio.current_task() is not None

    async def _end_of_tasks(self) -> None:
        loop = asyncio.get_running_loop()
        ended = loop.create_future()

        def wake() -> None:
            with suppress(RuntimeError):  # the loop is closed
                loop.call_soon_threadsafe(lambda: None if ended.done() else ended.set_result(None))

        if not self._state.leave(wake):
            await_on_worker(self._state, ended, self._state.fail)
            await ended


def run(group: GroupBase, fn: Callable[..., Any], args: Any, kwargs: Any) -> asyncio.Future[Any]:
    submission = group._submission()
    if submission.may_block:
        raise RuntimeError("group.run() needs `async with` on the group, and that event loop")
    source = submit_as(submission, group._executor, fn, args, kwargs)
    call = awaitable_of(source, group._executor, asyncio.get_running_loop())
    call.add_done_callback(_mark_as_seen)
    await_on_worker(group._state, call, group._state.fail)
    return call


def _mark_as_seen(call: asyncio.Future[Any]) -> None:
    """The block raises the exception, so asyncio must not log it as never retrieved."""
    if not call.cancelled():
        call.exception()
