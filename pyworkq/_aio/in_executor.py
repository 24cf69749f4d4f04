"""`loop.run_in_executor` by the path of `pool.run`.

The loop's own method still checks the call, chooses the executor and makes the future. Only its
submit comes from another caller, and only its chaining of the two futures is replaced.
"""

import asyncio
import threading
from asyncio import _get_running_loop
from collections.abc import Callable
from concurrent.futures import Executor
from functools import wraps
from typing import Any

from pyworkq._aio.caller import LoopCaller
from pyworkq._engine import Delivery, ExecutorBase, Future, Task, call_as
from pyworkq._pool.policies import THREAD
from pyworkq._pool.pool import Pool

_futures: Any = asyncio.futures


class _InExecutor(LoopCaller):
    """Awaits room as `run` does. Everything else happens in the call, and raises there."""

    copies_context = False

    def wait_for_room(self, task: Task, pool: Pool, timeout: float | None) -> Future[Any]:
        if timeout == 0:
            return THREAD.wait_for_room(task, pool, timeout)
        return _keeping(pool.executor(), super().wait_for_room(task, pool, timeout))

    def run_task(self, task: Task, pool: Pool) -> Future[Any]:
        return _keeping(pool.executor(), super().run_task(task, pool))

    def pass_on(self, task: Task, pool: Pool, target: Executor) -> Future[Any]:
        caller = self if isinstance(target, ExecutorBase) else None
        return call_as(caller, THREAD.pass_on, task, pool, target)

    def ask_user(self, task: Task, pool: Pool, decide: Callable[[], Future[Any]]) -> Future[Any]:
        return decide()


def _keeping(executor: object, future: Future[Any]) -> Future[Any]:
    """An executor that is freed refuses the tasks that wait for room."""
    future.add_done_callback(lambda _: executor)
    return future


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.caller = _InExecutor()


_this_thread = _ThisThread()


def speed_up_wrap_future() -> None:
    """uvloop binds `wrap_future` as it is imported, but that looks this function up each time."""
    stdlib_chain = _futures._chain_future

    @wraps(stdlib_chain)
    def chain(source: Any, destination: Any) -> None:
        loop = _get_running_loop()
        if (
            type(source) is not Future
            or type(destination) is not asyncio.Future
            or destination.get_loop() is not loop
        ):
            stdlib_chain(source, destination)
            return
        delivery = Delivery(source, destination, _futures._convert_future_exc, None)
        delivery.call_off_if_cancelled()
        delivery.begin(loop)
        if delivery.poll():
            try:
                loop.call_soon(delivery.inbox.deliver)  # later, so that the loop gets a turn
            except BaseException:
                delivery.inbox.stand_down()
                raise

    _futures._chain_future = chain


def submit_as_loop(loop_class: Any) -> None:
    loops_own = loop_class.run_in_executor

    @wraps(loops_own)
    def run_in_executor(self: Any, executor: Any, func: Any, *args: Any) -> Any:
        if (executor is None or isinstance(executor, ExecutorBase)) and _get_running_loop() is self:
            return call_as(_this_thread.caller, loops_own, self, executor, func, *args)
        return loops_own(self, executor, func, *args)

    loop_class.run_in_executor = run_in_executor
