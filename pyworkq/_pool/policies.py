"""What a submit does when there is no room.

The engine calls a policy as `policy(task, pool, executor)`. It returns a future or raises. The
task's `Submission` says what the submitter allows: a thread may wait and run any code, and an event
loop may do neither.
"""

from __future__ import annotations

import contextvars
from concurrent.futures import Executor, Future
from functools import partial

from pyworkq._engine import Submission, call_as, call_when_done, fail, submit_as
from pyworkq._pool.relay import call_user_code
from pyworkq._util import checks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, Literal, TypeAlias

    from pyworkq._engine import DelayedCall, Task
    from pyworkq._pool.pool import Pool

    Policy: TypeAlias = Callable[[Task, Pool, Any], Future[Any]]
    UsersPolicy: TypeAlias = Callable[[Task, Any], Future[Any]]
    PolicyName: TypeAlias = Literal["abort", "caller_runs", "discard", "discard_oldest", "block"]


def abort(task: Task, pool: Pool, executor: object) -> Future[Any]:
    pool.note_rejection(task)
    raise pool.rejection("full")


def caller_runs(task: Task, pool: Pool, executor: object) -> Future[Any]:
    if task._submission.may_block and pool.may_run_here(task):
        pool.note_rejection(task)
        pool.warn("caller_runs", "is running in the caller, because the pool has no room", task)
        pool.run_here(task)
    elif task._submission.may_block and pool.is_own_worker:
        pool.force_enqueue(task)  # this policy refuses nothing, and only workers can make room
    else:
        wait_for_room(task, pool, executor)
    return task.future


def discard(task: Task, pool: Pool, executor: object) -> Future[Any]:
    pool.note_rejection(task)
    pool.drop(task, "discarded")
    return task.future


def discard_oldest(task: Task, pool: Pool, executor: object) -> Future[Any]:
    if not pool.replace_oldest(task):
        return discard(task, pool, executor)
    pool.note_rejection(None)
    return task.future


def wait_for_room(
    task: Task, pool: Pool, executor: object, timeout: float | None = None
) -> Future[Any]:
    """The submitter waits if it may. Otherwise only the task waits, and its future may fail."""
    future = task.future
    if task._submission.may_block or timeout == 0:
        if (reason := pool.wait_for_room(task, timeout)) is None:
            return future
        pool.note_rejection(task)
        raise pool.rejection(reason)

    def give_up() -> None:
        if pool.leave_wait_queue(future):
            pool.note_rejection(task)
            fail(future, pool.rejection("timeout"))

    pool.join_wait_queue(task)
    try:
        timer = None if timeout is None else pool.callback_helper.call_later(timeout, give_up)
        call_when_done(future, partial(_end_wait, timer, executor))
    except RuntimeError:  # no thread can start
        give_up()
    return future


def _end_wait(timer: DelayedCall | None, executor: object, future: object) -> None:
    """Until now it has kept the executor, which refuses the tasks that wait if it is freed."""
    if timer is not None:
        timer.cancel()


class Block:
    """The policy that waits for room, first come first served.

    After `timeout` seconds, `submit` raises `RejectedExecutionError`. None waits for ever.
    """

    __module__ = "pyworkq"

    def __init__(self, timeout: float | None = None) -> None:
        self.timeout = checks.seconds("timeout", timeout)

    def __call__(self, task: Task, pool: Any) -> Future[Any]:
        return self._decide(task, pool._pyworkq_pool, pool)

    def _decide(self, task: Task, pool: Pool, executor: object) -> Future[Any]:
        return wait_for_room(task, pool, executor, self.timeout)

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

    def _decide(self, task: Task, pool: Pool, executor: object) -> Future[Any]:
        pool.note_rejection(task)
        target = overflow_target(self.executor, pool.options_of(task))
        in_context = pool.copy_context or task._submission.copies_context
        submission = task._submission.replace(copies_context=in_context, view=None)
        if getattr(target, "_pyworkq_pool", None) is not None:
            future = submit_as(submission, target, task.fn, task.args, task.kwargs)
        else:
            fn = _InContext(task.fn) if in_context else task.fn
            submit = partial(target.submit, fn, *task.args, **task.kwargs)
            future = call_user_code(pool, submission, lambda _: submit())
        task.future.cancel()  # a group counts it, and the target has made another
        return future

    def __repr__(self) -> str:
        return f"Overflow({self.executor!r})"


class _InContext:
    """Calls a function in a copy of the present context, which stays behind if it is pickled."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self._fn = fn
        self._context = contextvars.copy_context()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._context.run(self._fn, *args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (self._fn,)


def overflow_target(target: Any, options: dict[str, Any]) -> Any:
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
    return target


def _ask_user(policy: UsersPolicy, task: Task, pool: Pool, executor: object) -> Future[Any]:
    is_relayed = not task._submission.may_call_user_code
    may_block = task._submission.may_block or is_relayed

    def decide(submission: Submission) -> Future[Any]:
        task._submission = submission.replace(may_block=may_block)  # for a Block that it calls
        # Whatever else the policy submits has neither the task's group nor its options.
        own = Submission(may_block=may_block, copies_context=submission.copies_context)
        future = None
        try:
            future = call_as(own, policy, task, executor)
            if not isinstance(future, Future):
                raise TypeError(f"policy must return a Future, not {type(future).__name__}")
            return future
        finally:
            pool.note_rejection(task)
            if future is not task.future:
                task.future.cancel()  # the policy may have kept it, and it must not stay pending

    chosen = call_user_code(pool, task._submission, decide, task.future)
    if is_relayed:  # cancelling the relay must also end a wait for room inside the policy
        call_when_done(chosen, lambda _: task.future.cancel())
    return chosen


def after_expiry(policy: Policy, task: Task, pool: Pool, executor: object) -> Future[Any]:
    """For a pool with a `queue_timeout`, where expired tasks must cause no refusal."""
    return task.future if pool.replace_expired(task) else policy(task, pool, executor)


_BY_NAME: dict[str, Policy] = {
    "abort": abort,
    "caller_runs": caller_runs,
    "discard": discard,
    "discard_oldest": discard_oldest,
    "block": wait_for_room,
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
