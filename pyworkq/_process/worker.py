"""A worker's thread, as the parent of one process at a time."""

import os
import signal
import sys
from collections.abc import Callable
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, Protocol

from pyworkq._engine import Runner, is_overdue, stop_requested, without_frames
from pyworkq._process.channel import Channel, Disconnected
from pyworkq._process.errors import WorkerDied, describe_end, types_in
from pyworkq._process.launcher import Launcher

# How soon a process hears of a timeout or a request to stop, and a slow batch's outcomes are read.
_FIRST_CHECK, _LATER_CHECKS = 0.005, 0.025
_MOST_STARTS = 5  # in a row, of processes that a signal kills before they are ready

Outcomes = tuple[list[Any], list[int]]  # and the places of the errors among them


def is_sent_by_name(fn: object) -> bool:
    """Any other callable may have state, and each call must then get a fresh copy of it."""
    return type(fn) is FunctionType or (
        type(fn) is BuiltinFunctionType and isinstance(fn.__self__, ModuleType)
    )


class Owner(Protocol):
    launcher: Launcher
    max_tasks_per_child: int
    is_interrupted: bool

    def has_more_tasks(self) -> bool: ...
    def break_for(self, cause: BaseException) -> Exception: ...


class Local:
    """A task that runs on the worker's thread, and itself makes calls in the process."""

    def run_on(self, worker: "ProcessWorker") -> None:
        raise NotImplementedError


class _Parent(Channel):
    """The link to one process."""

    def __init__(self, pool: Owner) -> None:
        self.pool, self.started = pool, pool.launcher.take()
        super().__init__(self.started.link, self.started.memory, self.started.cursors, True)
        self.process, self.tasks_left = self.started.process, pool.max_tasks_per_child
        self.future: Future[Any] | None = None
        self.on_slow_call: Callable[[], None] | None = None
        self.link.settimeout(_FIRST_CHECK)

    def await_answer(self) -> None:
        if not self.poll():
            self.sleep()
            if self.link.gettimeout() != _FIRST_CHECK:
                self.link.settimeout(_FIRST_CHECK)

    def while_waiting(self) -> None:
        if self.link.gettimeout() == _FIRST_CHECK:
            self.link.settimeout(_LATER_CHECKS)
        elif self.pool.launcher.has_ended(self.process):
            raise Disconnected  # a process that it has started has kept the socket open
        if self.future is not None and is_overdue(self.future):
            raise Disconnected
        if self.on_slow_call is not None:
            self.on_slow_call()
        if stop_requested():
            self.request_stop()
        if self.pool.is_interrupted and self.future is not None and not self.note_interrupt():
            with suppress(OSError):
                os.kill(
                    self.process.pid, signal.SIGTERM if sys.platform == "win32" else signal.SIGINT
                )

    def describe(self, value: Any) -> str:
        return f"the task's call, which has values of type {types_in(value)}"


def _start_process(pool: Owner) -> _Parent:
    """Return the link to a process that is ready for calls."""
    for _ in range(_MOST_STARTS):
        channel = _Parent(pool)
        with suppress(Disconnected):
            channel.await_answer()
            return channel
        if ((exitcode := pool.launcher.finish(channel.started)) or 0) >= 0:
            break
    raise BrokenProcessPool(f"a worker process {describe_end(exitcode)} before it was ready")


class ProcessWorker(Runner):
    def __init__(self, pool: Owner) -> None:
        self._pool = pool
        self.channel: _Parent | None = None
        self.batch_began = 0.0
        with suppress(BrokenProcessPool):  # the pool tells its tasks
            self._connect()

    def _connect(self) -> _Parent:
        try:
            self.channel = _start_process(self._pool)
        except BaseException as error:
            raise self._pool.break_for(error) from without_frames(error)
        return self.channel

    def call(self, future: Future[Any], fn: Any, args: Any, kwargs: Any) -> Any:
        self.future = future
        try:
            if isinstance(fn, Local):
                return fn.run_on(self)
            outcomes: list[Any] = []
            while not outcomes:  # the process had died before it began the call
                channel = self.channel or self._connect()
                if kwargs or not is_sent_by_name(fn):
                    channel.post(None, [(fn, args, kwargs)], 0, 1, False)
                else:
                    channel.post(fn, [args[0] if len(args) == 1 else args], 0, 1, len(args) != 1)
                outcomes, errors = self.exchange(channel)
            if errors:
                raise outcomes.pop()
            return outcomes[0]
        finally:
            del self.future

    def ready_channel(self) -> _Parent:
        if self.needs_renewal:
            self.close()
        return self.channel or self._connect()

    def exchange(self, channel: _Parent) -> Outcomes:
        """Deliver the posted calls, and return the last outcomes of those that have started."""
        channel.future = self.future
        try:
            channel.deliver()
            channel.await_answer()
            outcomes, errors = channel.collect(True)
            if errors and isinstance(outcomes[-1], Disconnected):
                return self._after_death(channel, (outcomes, errors))
        except Disconnected:
            channel.process.kill()  # first, so that the socket gives no more
            channel.link.close()
            return self._after_death(channel, None)
        finally:
            channel.future = None
        channel.tasks_left -= channel.collected
        self.needs_renewal = channel.tasks_left <= 0
        return outcomes, errors

    def _after_death(self, channel: _Parent, collected: Outcomes | None) -> Outcomes:
        channel.process.kill()
        self.channel, self.needs_renewal = None, True
        died = WorkerDied(channel.process.pid, self._pool.launcher.finish(channel.started))
        outcomes, errors = collected or channel.collect(True)
        if errors and isinstance(outcomes[-1], Disconnected):  # in the middle of a large result
            outcomes[-1] = died
        elif channel.begun > channel.collected:
            if channel.places is not None:
                channel.places.append(channel.last_place)
            errors.append(len(outcomes))
            outcomes.append(died)
        elif not channel.begun and is_overdue(self.future):
            raise died
        return outcomes, errors

    def renew(self) -> None:
        self.close()
        if self._pool.has_more_tasks():
            with suppress(BrokenProcessPool):  # the pool has told its tasks
                self._connect()

    def close(self) -> None:
        channel, self.channel, self.needs_renewal = self.channel, None, False
        if channel is not None:
            self._pool.launcher.finish(channel.started)
