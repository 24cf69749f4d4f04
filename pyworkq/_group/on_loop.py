"""`async with` on a group, and `group.run`."""

import asyncio
import math
import sys
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any

from pyworkq._aio.on_worker import await_on_worker
from pyworkq._aio.run import FROM_LOOP, Call
from pyworkq._engine import Delivery, GroupBase, submit_as


class LoopBlock:
    """One `async with`, from its entry."""

    def __init__(self, group: GroupBase) -> None:
        task = asyncio.current_task()
        if task is None:
            raise RuntimeError("`async with` on a group needs an asyncio task")
        self._task, self._cancels_before = task, task.cancelling()
        self._state = group._state
        group._open_on_loop(FROM_LOOP)

    def run(self, group: GroupBase, fn: Callable[..., Any], args: Any, kwargs: Any) -> Call[Any]:
        loop = asyncio.get_running_loop()
        source = submit_as(group._submission(), group._executor, fn, args, kwargs)
        call: Call[Any] = Call(loop=loop)
        call._delivery = Delivery(source, call, loop, None, group._executor)
        # The block raises the exception, so asyncio must not log it as never retrieved.
        call.add_done_callback(lambda done: done.cancelled() or done.exception())
        await_on_worker(self._state, call, self._state.fail)
        return call

    async def leave(self, error: BaseException | None) -> tuple[list[BaseException], bool]:
        """Wait for the tasks. Returns what `GroupState.close` does, or passes a cancellation on."""
        cancellation = None
        # An anyio scope repeats its cancellation at every await, unless that is shielded.
        anyio = sys.modules.get("anyio") if "anyio._backends._asyncio" in sys.modules else None
        try:
            if isinstance(error, asyncio.CancelledError):
                # The await of a task that the stop has cancelled raises this too.
                if not self._state.stopped or self._task.cancelling() > self._cancels_before:
                    cancellation = error
                self._state.stop()
            elif error is not None:
                self._state.fail(error)
            while not isinstance(error, GeneratorExit) or self._awaits_while_closing():
                shield = anyio.CancelScope(shield=True) if anyio and cancellation else nullcontext()
                try:
                    with shield:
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
        if cancellation and not (anyio and anyio.current_effective_deadline() == -math.inf):
            self._task.get_loop().call_soon(self._cancel_again, *cancellation.args[:1])
        return failures, stopped_for_owner

    def _cancel_again(self, message: object = None) -> None:
        """Failures took the cancellation's place. By now, a timeout has withdrawn its own."""
        if self._task.cancelling() > self._cancels_before and self._task.cancel(message):
            self._task.uncancel()  # it is still one request

    def _awaits_while_closing(self) -> bool:
        """An async generator that is being closed may await, and an abandoned coroutine may not."""
        return bool(
            asyncio._get_running_loop() and asyncio.current_task() and not self._state.leave()
        )

    async def _end_of_tasks(self) -> None:
        loop = asyncio.get_running_loop()
        ended = loop.create_future()

        def wake() -> None:
            with suppress(RuntimeError):  # the loop is closed
                loop.call_soon_threadsafe(lambda: None if ended.done() else ended.set_result(None))

        if self._state.leave(wake):
            wake()  # what the tasks have sent to the loop comes first
        await_on_worker(self._state, ended, self._state.fail)
        await ended
