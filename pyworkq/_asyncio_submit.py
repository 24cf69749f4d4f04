"""Submitting from an event loop, which must neither wait nor run the task.

Where a thread would wait for room, the task joins the pool's line by itself. Code that we cannot
see into (an overridden `submit`, a user's policy, a foreign executor) is called by a courier.
"""

from __future__ import annotations

import asyncio
import contextvars
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from pyworkq import _engine, _policies
from pyworkq._executor import ThreadPoolExecutor

if TYPE_CHECKING:
    from pyworkq._asyncio import Call

# Nobody announces that a queued task has expired, so a loop with tasks in the line has to look.
SECONDS_BETWEEN_EXPIRIES = 0.05

_NEVER_WAIT = (_policies.abort, _policies.discard, _policies.discard_oldest)


def submit(
    call: Call[Any],
    executor: ThreadPoolExecutor,
    fn: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Future[Any]:
    future = _engine.submit_for(call, executor, fn, args, kwargs)
    if future is None:
        errand = partial(_engine.call_for, call, executor.submit, fn, *args, **kwargs)
        return _off_loop(call, executor, errand)
    return future


def no_room(call: Call[Any], executor: ThreadPoolExecutor, task: _engine.Task) -> Future[Any]:
    """Stands in for the executor's policy."""
    policy = executor._policy
    if policy is _policies.caller_runs:
        return _line_up(call, executor, task, None)
    if type(policy) is _policies.Block:
        return _line_up(call, executor, task, policy.timeout)
    if type(policy) is _policies.Overflow:
        _policies.note_rejection(task, executor)
        target = policy.executor
        if isinstance(target, ThreadPoolExecutor):
            return submit(call, target, task.fn, task.args, task.kwargs)
        errand = partial(target.submit, _InContext(task.fn), *task.args, **task.kwargs)
        return _off_loop(call, executor, errand)
    decide = partial(_engine.call_for, None, policy, task, executor)
    if policy in _NEVER_WAIT:
        return decide()
    future = _off_loop(call, executor, decide)
    if future is not task.future:
        future.add_done_callback(lambda _: task.future.cancel())  # the policy may be waiting on it
    return future


class _InContext:
    """Calls a function in a copy of the present context, which stays behind if it is pickled."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self._fn = fn
        self._context = contextvars.copy_context()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._context.run(self._fn, *args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (self._fn,)


def _is_on_loop(call: Call[Any]) -> bool:
    return asyncio._get_running_loop() is call.get_loop()


def _line_up(
    call: Call[Any], executor: ThreadPoolExecutor, task: _engine.Task, timeout: float | None
) -> Future[Any]:
    core, loop, mailbox = executor._core, call.get_loop(), call._mailbox

    def give_up() -> None:
        if core.leave_line(task.future):
            _policies.note_rejection(task, executor)
            _engine.fail(task.future, core.rejection("timeout"))

    def set_timers() -> None:
        if core not in mailbox.expiring:
            _keep_expiring(mailbox, core)
        if timeout is not None:
            timer = loop.call_later(timeout, give_up)
            call.add_done_callback(lambda _: timer.cancel())

    core.line_up(task)
    if _is_on_loop(call):
        set_timers()
    else:
        with suppress(RuntimeError):  # the loop is closed
            loop.call_soon_threadsafe(set_timers)
    return task.future


def _keep_expiring(mailbox: _engine.Mailbox, core: _engine.Pool) -> None:
    mailbox.expiring.discard(core)
    if _engine.expire_for_line(core):
        mailbox.expiring.add(core)
        mailbox.loop.call_later(SECONDS_BETWEEN_EXPIRIES, _keep_expiring, mailbox, core)


def _off_loop(
    call: Call[Any], executor: ThreadPoolExecutor, errand: Callable[[], Future[Any]]
) -> Future[Any]:
    """Return a future that follows the one that `errand` returns."""
    if not _is_on_loop(call):
        return errand()
    core, couriers = executor._core, call._mailbox.couriers
    relay: Future[Any] = _engine.Future()
    in_context = partial(contextvars.copy_context().run, _relay, errand, relay)
    courier = couriers.get(core)
    if courier is None or not courier.accept(in_context):
        Courier(f"{core.name}-submit", in_context).take_post(couriers, core)
    return relay


def _relay(errand: Callable[[], Future[Any]], relay: Future[Any]) -> None:
    if relay.cancelled():
        return
    try:
        future = errand()
        future.add_done_callback(partial(_copy_outcome, relay))
        relay.add_done_callback(lambda _: relay.cancelled() and future.cancel())
    except BaseException as error:
        _engine.fail(relay, error)


def _copy_outcome(relay: Future[Any], source: Future[Any]) -> None:
    if source.cancelled():
        relay.cancel()
    elif (error := source.exception()) is not None:
        _engine.fail(relay, error)
    elif relay.set_running_or_notify_cancel():
        relay.set_result(source.result())


class Courier:
    """A thread that submits to one pool in place of one loop, in order, and ends when idle."""

    def __init__(self, name: str, first: Callable[[], object]) -> None:
        self._name = name
        self._errands = deque([first])
        self._lock = threading.Lock()
        self._retired = False

    def take_post(self, couriers: dict[_engine.Pool, Courier], core: _engine.Pool) -> None:
        couriers[core] = self
        try:
            threading.Thread(target=self._work, args=(couriers, core), name=self._name).start()
        except RuntimeError:
            del couriers[core]
            raise

    def accept(self, errand: Callable[[], object]) -> bool:
        with self._lock:
            if not self._retired:
                self._errands.append(errand)
            return not self._retired

    def _work(self, couriers: dict[_engine.Pool, Courier], core: _engine.Pool) -> None:
        while not self._retired:
            self._errands.popleft()()
            with self._lock:
                if not self._errands:
                    del couriers[core]
                    self._retired = True
