"""`loop.run_in_executor` by the path of `pool.run`.

The loop's own method still checks the call, chooses the executor and makes the future. Only its
`Submission` differs, and only its chaining of the two futures is replaced.
"""

import asyncio
from asyncio import _get_running_loop
from functools import wraps
from typing import Any

from pyworkq._engine import Delivery, ExecutorBase, Future, Submission, call_as

_futures: Any = asyncio.futures
# It awaits room as `run` does. Everything else happens in the call, and raises there.
_FROM_RUN_IN_EXECUTOR = Submission(may_block=False)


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
        delivery = Delivery(source, destination, loop, _futures._convert_future_exc, None)
        delivery.cancel_task_if_cancelled()
        delivery.inbox.poll(False)  # the caller expects a future that is still pending

    _futures._chain_future = chain


def submit_as_loop(loop_class: Any) -> None:
    loops_own = loop_class.run_in_executor

    @wraps(loops_own)
    def run_in_executor(self: Any, executor: Any, func: Any, *args: Any) -> Any:
        if (executor is None or isinstance(executor, ExecutorBase)) and _get_running_loop() is self:
            return call_as(_FROM_RUN_IN_EXECUTOR, loops_own, self, executor, func, *args)
        return loops_own(self, executor, func, *args)

    loop_class.run_in_executor = run_in_executor
