"""What a submit does when there is no room.

A policy says what should happen, and its caller how: a thread may wait and run any code, which an
event loop may not. The engine calls it as `policy(task, pool, executor)`, adding the caller unless
that is an ordinary thread. It returns a future or raises.
"""

from __future__ import annotations

import contextvars
from concurrent.futures import Executor, Future
from concurrent.futures.thread import ThreadPoolExecutor as StdlibExecutor
from functools import partial

from pyworkq._engine import ExecutorBase
from pyworkq._util import checks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, Literal, TypeAlias

    from pyworkq._engine import Task
    from pyworkq._pool.pool import Pool

    Policy: TypeAlias = Callable[..., Future[Any]]
    UsersPolicy: TypeAlias = Callable[[Task, Any], Future[Any]]
    PolicyName: TypeAlias = Literal["abort", "caller_runs", "discard", "discard_oldest", "block"]


class Caller:
    """A thread that submits."""

    copies_context = True  # this matters only for a call that began on an event loop

    def wait_for_room(self, task: Task, pool: Pool, timeout: float | None) -> Future[Any]:
        if (reason := pool.wait_for_room(task, timeout)) is None:
            return task.future
        pool.note_rejection(task)
        raise pool.rejection(reason)

    def run_task(self, task: Task, pool: Pool) -> Future[Any]:
        if not pool.may_run_here(task):
            if not pool.is_own_worker:
                return self.wait_for_room(task, pool, None)
            pool.overfill(task)  # this policy refuses nothing, and only workers can make room
            return task.future
        pool.note_rejection(task)
        pool.warn("caller_runs", "is running in the caller, because the pool has no room", task)
        pool.run_here(task)
        return task.future

    def pass_on(self, task: Task, pool: Pool, target: Executor) -> Future[Any]:
        call: tuple[Any, ...] = (task.fn, *task.args)
        # A context cannot follow a task into another process.
        if pool.copy_context and isinstance(target, StdlibExecutor | ExecutorBase):
            call = (contextvars.copy_context().run, *call)
        return target.submit(*call, **task.kwargs)

    def ask_user(self, task: Task, pool: Pool, decide: Callable[[], Future[Any]]) -> Future[Any]:
        return decide()


THREAD = Caller()


def abort(task: Task, pool: Pool, executor: object, caller: Caller = THREAD) -> Future[Any]:
    pool.note_rejection(task)
    raise pool.rejection("full")


def caller_runs(task: Task, pool: Pool, executor: object, caller: Caller = THREAD) -> Future[Any]:
    return caller.run_task(task, pool)


def discard(task: Task, pool: Pool, executor: object, caller: Caller = THREAD) -> Future[Any]:
    pool.note_rejection(task)
    pool.drop(task, "discarded")
    return task.future


def discard_oldest(
    task: Task, pool: Pool, executor: object, caller: Caller = THREAD
) -> Future[Any]:
    if not pool.replace_oldest(task):
        return discard(task, pool, executor)
    pool.note_rejection(None)
    return task.future


def line_up(task: Task, pool: Pool, executor: object = None) -> Future[Any]:
    """Have the task admitted in its turn, without waiting for that."""
    pool.line_up(task)
    return task.future


class Block:
    """The policy that waits for room, first come first served.

    After `timeout` seconds, `submit` raises `RejectedExecutionError`. None waits for ever.
    """

    __module__ = "pyworkq"

    def __init__(self, timeout: float | None = None) -> None:
        self.timeout = checks.seconds("timeout", timeout)

    def __call__(self, task: Task, pool: Any) -> Future[Any]:
        return self._decide(task, pool._pyworkq_pool, pool)

    def _decide(self, task: Task, pool: Pool, _: object, caller: Caller = THREAD) -> Future[Any]:
        return caller.wait_for_room(task, pool, self.timeout)

    def __repr__(self) -> str:
        return f"Block(timeout={self.timeout!r})"


class Overflow:
    """The policy that submits to another executor, and returns that one's future."""

    __module__ = "pyworkq"

    def __init__(self, executor: Executor) -> None:
        if not isinstance(executor, Executor):
            raise TypeError(f"executor must be a concurrent.futures.Executor, not {executor!r}")
        self.executor = executor

    def __call__(self, task: Task, pool: Any) -> Future[Any]:
        return self._decide(task, pool._pyworkq_pool, pool)

    def _decide(self, task: Task, pool: Pool, _: object, caller: Caller = THREAD) -> Future[Any]:
        pool.note_rejection(task)
        return caller.pass_on(task, pool, overflow_target(self.executor, pool.options_of(task)))

    def __repr__(self) -> str:
        return f"Overflow({self.executor!r})"


def overflow_target(target: Any, options: dict[str, Any]) -> Executor:
    """The executor that runs a task with these options for an `Overflow`."""
    if "key" in options:
        raise TypeError("key cannot be combined with Overflow: the other executor has no such key")
    if options and getattr(target, "_pyworkq_pool", None) is not None:
        target = target.options(**options)
    elif unknown := sorted(options.keys() - {"priority"}):
        raise TypeError(
            f"{unknown[0]} cannot be combined with Overflow to a {type(target).__name__}, "
            "which would ignore it"
        )
    return target  # type: ignore[no-any-return]


def _ask_user(
    policy: UsersPolicy, task: Task, pool: Pool, executor: object, caller: Caller = THREAD
) -> Future[Any]:
    def decide() -> Future[Any]:
        future = None
        try:
            future = policy(task, executor)
            if not isinstance(future, Future):
                raise TypeError(f"policy must return a Future, not {type(future).__name__}")
            return future
        finally:
            pool.note_rejection(task)
            if future is not task.future:
                task.future.cancel()  # the policy may have kept it, and it must not stay pending

    return caller.ask_user(task, pool, decide)


def after_expiry(policy: Policy, task: Task, pool: Pool, *rest: object) -> Future[Any]:
    """For a pool with a `queue_timeout`, where expired tasks must cause no refusal."""
    return task.future if pool.replace_expired(task) else policy(task, pool, *rest)


_BY_NAME: dict[str, Policy] = {
    "abort": abort,
    "caller_runs": caller_runs,
    "discard": discard,
    "discard_oldest": discard_oldest,
    "block": Block()._decide,
}


def resolve(policy: PolicyName | UsersPolicy) -> Policy:
    if isinstance(policy, str):
        if policy not in _BY_NAME:
            raise ValueError(f"policy must be one of {', '.join(_BY_NAME)}, not {policy!r}")
        return _BY_NAME[policy]
    if type(policy) is Block or type(policy) is Overflow:
        return policy._decide
    if isinstance(policy, type) or not callable(policy):
        raise TypeError(
            f"policy must be a name, Block(...), Overflow(...) or a callable, not {policy!r}"
        )
    checks.not_async("policy", policy)
    return partial(_ask_user, policy)
