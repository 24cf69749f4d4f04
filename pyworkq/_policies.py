"""What `submit` does when there is no room.

A policy is called with the refused task and the executor, and returns a future or raises.
"""

from __future__ import annotations

import contextvars
from concurrent.futures import Executor, Future
from concurrent.futures.thread import ThreadPoolExecutor as StdlibExecutor

from pyworkq import _checks
from pyworkq._engine import monotonic

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, Literal, TypeAlias

    from pyworkq._engine import Task
    from pyworkq._executor import ThreadPoolExecutor

    Policy: TypeAlias = Callable[[Task, ThreadPoolExecutor], Future[Any]]
    PolicyName: TypeAlias = Literal["abort", "caller_runs", "discard", "discard_oldest", "block"]


def note_rejection(task: Task, pool: ThreadPoolExecutor) -> None:
    """Every submit that does not get in for lack of room passes through here."""
    pool._core.count_rejection(task)
    _report_if_due(pool)


def _report_if_due(pool: ThreadPoolExecutor) -> None:
    if monotonic() >= pool._core.report_due:
        from pyworkq._observe.alerts import report_refusal

        report_refusal(pool._core)


def abort(task: Task, pool: ThreadPoolExecutor) -> Future[Any]:
    note_rejection(task, pool)
    raise pool._core.rejection("full")


def caller_runs(task: Task, pool: ThreadPoolExecutor) -> Future[Any]:
    note_rejection(task, pool)
    pool._core.warn("caller_runs", "is running in the caller, because the pool has no room", task)
    pool._core.run_here(task)
    return task.future


def discard(task: Task, pool: ThreadPoolExecutor) -> Future[Any]:
    note_rejection(task, pool)
    pool._core.drop(task, "discarded")
    return task.future


def discard_oldest(task: Task, pool: ThreadPoolExecutor) -> Future[Any]:
    if not pool._core.replace_oldest(task):
        return discard(task, pool)
    _report_if_due(pool)
    return task.future


class Block:
    """The policy that waits for room, first come first served.

    After `timeout` seconds, `submit` raises `RejectedExecutionError`. None waits for ever.
    """

    __module__ = "pyworkq"

    def __init__(self, timeout: float | None = None) -> None:
        self.timeout = _checks.seconds("timeout", timeout)

    def __call__(self, task: Task, pool: ThreadPoolExecutor) -> Future[Any]:
        reason = pool._core.wait_for_room(task, self.timeout)
        if reason is None:
            return task.future
        note_rejection(task, pool)
        raise pool._core.rejection(reason)

    def __repr__(self) -> str:
        return f"Block(timeout={self.timeout!r})"


class Overflow:
    """The policy that submits to another executor, and returns that one's future."""

    __module__ = "pyworkq"

    def __init__(self, executor: Executor) -> None:
        if not isinstance(executor, Executor):
            raise TypeError(f"executor must be a concurrent.futures.Executor, not {executor!r}")
        self.executor = executor

    def __call__(self, task: Task, pool: ThreadPoolExecutor) -> Future[Any]:
        note_rejection(task, pool)
        call: tuple[Any, ...] = (task.fn, *task.args)
        # A context cannot follow a task into another process.
        if pool._core.copy_context and isinstance(self.executor, StdlibExecutor):
            call = (contextvars.copy_context().run, *call)
        return self.executor.submit(*call, **task.kwargs)

    def __repr__(self) -> str:
        return f"Overflow({self.executor!r})"


class Custom:
    """A user's callable, held to what a policy must do."""

    def __init__(self, decide: Policy) -> None:
        self.decide = decide

    def __call__(self, task: Task, pool: ThreadPoolExecutor) -> Future[Any]:
        future = None
        try:
            future = self.decide(task, pool)
            if not isinstance(future, Future):
                raise TypeError(f"policy must return a Future, not {type(future).__name__}")
            return future
        finally:
            note_rejection(task, pool)
            if future is not task.future:
                task.future.cancel()  # the policy may have kept it, and it must not stay pending


_BY_NAME: dict[str, Policy] = {
    "abort": abort,
    "caller_runs": caller_runs,
    "discard": discard,
    "discard_oldest": discard_oldest,
    "block": Block(),
}


def resolve(policy: PolicyName | Policy) -> Policy:
    if isinstance(policy, str):
        if policy not in _BY_NAME:
            raise ValueError(f"policy must be one of {', '.join(_BY_NAME)}, not {policy!r}")
        return _BY_NAME[policy]
    if isinstance(policy, (Block, Overflow)):
        return policy
    if isinstance(policy, type) or not callable(policy):
        raise TypeError(
            f"policy must be a name, Block(...), Overflow(...) or a callable, not {policy!r}"
        )
    _checks.not_async("policy", policy)
    return Custom(policy)
