"""Numbered futures for a client that multiplexes requests over one connection."""

import itertools
from collections.abc import Callable
from concurrent.futures import InvalidStateError
from contextlib import suppress
from functools import partial
from typing import Any, Self

from pyworkq._engine import DelayedCall, Future, Helper, call_uninterrupted, is_exiting
from pyworkq._executor import ThreadPoolExecutor
from pyworkq._pool.resubmit import KeptTask, Resubmitter
from pyworkq._util.after_fork import fail_inherited, repair_in_forked_child
from pyworkq._util.checks import time_limit
from pyworkq._util.log import logger


class _Ticket(Future[Any]):
    """A future that is completed in place, but whose callbacks run on the pool.

    Completing it on the pool instead would hang a pool whose workers all wait for replies.
    """

    def __init__(self, resubmitter: Resubmitter) -> None:
        super().__init__()
        self._resubmitter = resubmitter
        self._expiry: DelayedCall | None = None
        self._due: list[Callable[[Any], object]] = []
        # A ticket has one turn at a time, so callbacks stay in order. With `setdefault` as the
        # lock, a thread that Ctrl-C has interrupted can tell whether it took the lock.
        self._turn: dict[None, _Turn] = {}

    def add_done_callback(self, fn: Callable[[Any], object]) -> None:
        """Have the pool call `fn(future)` once the ticket has ended, even if it already has."""
        self._due.append(fn)
        self._request_turn()

    def _request_turn(self) -> None:
        if self._due and self.done():
            call_uninterrupted(partial(self._take_turn, _Turn(self)))

    def _take_turn(self, turn: "_Turn") -> None:
        if self._turn.setdefault(None, turn) is turn:
            self._resubmitter.put(turn)


class _Turn(KeptTask):
    """Runs the callbacks of a ticket that has ended."""

    def __init__(self, ticket: _Ticket) -> None:
        self.__name__ = self.__qualname__ = "ticket callbacks"  # what logs call the task
        self._resubmitter = ticket._resubmitter
        # Popped by whoever runs the turn: a drain both abandons it and hands it to its caller.
        self._unclaimed = [ticket]

    def run(self) -> None:
        try:
            ticket = self._unclaimed.pop()
        except IndexError:
            return
        while ticket._due:
            callbacks = ticket._due[:]
            del ticket._due[: len(callbacks)]
            for callback in callbacks:
                try:
                    callback(ticket)
                except BaseException:
                    logger.exception("a ticket's callback raised")
        ticket._turn.clear()
        ticket._request_turn()

    def abandon(self) -> None:
        try:
            self._resubmitter.helper.call_soon(self.run)
        except RuntimeError:
            if not is_exiting():
                raise
            self.run()  # Python 3.12 starts no thread at exit, so no other can run them


class Tickets:
    """Matches replies to numbered requests, and expires the requests that get none.

    Exactly one of `resolve`, `fail`, the future's `cancel`, expiry and `close` ends a ticket.
    No method waits for the pool or runs a future's callbacks: those run on `pool`.
    """

    __module__ = "pyworkq"

    def __init__(self, pool: ThreadPoolExecutor, timeout: float | None = 3.0) -> None:
        self._timeout = time_limit("timeout", timeout)
        self._resubmitter = Resubmitter(pool, "pyworkq-tickets-helper")
        self._expiries = Helper("pyworkq-tickets-expiry")
        self._numbers = itertools.count(1)
        self._open: dict[int, _Ticket] = {}
        self._closed = False
        repair_in_forked_child(self, Tickets._fail_inherited)

    def open(self, timeout: float | None = None) -> tuple[int, Future[Any]]:
        """Return a new number and the future of its reply.

        The future fails with TimeoutError after `timeout` seconds, by default the constructor's.
        """
        timeout = self._timeout if timeout is None else time_limit("timeout", timeout)
        number = next(self._numbers)
        ticket = _Ticket(self._resubmitter)
        Future.add_done_callback(ticket, partial(call_uninterrupted, self._ended, number))
        try:
            # Listed before `_closed` is read, so that a racing `close` cannot miss it.
            self._open[number] = ticket
            if self._closed:
                raise RuntimeError("cannot open a ticket after close")
            expire = partial(self._expire, number, timeout)
            ticket._expiry = self._expiries.call_later(timeout, expire)
            if ticket.done():  # it ended before `_ended` could find the timer
                ticket._expiry.cancel()
        except BaseException:
            ticket.cancel()
            raise
        return number, ticket

    def resolve(self, number: int, reply: object) -> bool:
        """End a ticket with `reply`. Return False if it has ended already or is unknown."""
        return self._end(number, _Ticket.set_result, reply)

    def fail(self, number: int, error: BaseException) -> bool:
        """End a ticket with `error`. Return False if it has ended already or is unknown."""
        if not isinstance(error, BaseException):
            raise TypeError(f"error must be an exception instance, not {error!r}")
        return self._end(number, _Ticket.set_exception, error)

    def close(self, error: BaseException | None = None) -> None:
        """Refuse new tickets, and fail the open ones with `error`, by default a RuntimeError."""
        if not isinstance(error, BaseException | None):
            raise TypeError(f"error must be an exception instance or None, not {error!r}")
        self._closed = True
        for number in self._open.copy():
            closed = RuntimeError(f"ticket {number} was closed before its reply came")
            self.fail(number, closed if error is None else error)

    @property
    def pending(self) -> int:
        """How many tickets are open."""
        return len(self._open)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _end(self, number: int, complete: Callable[[_Ticket, Any], None], outcome: object) -> bool:
        ticket = self._open.get(number)
        if ticket is None:
            return False
        try:
            self._open.pop(number, None)
            complete(ticket, outcome)
        except InvalidStateError:  # it has ended in another way just now
            return False
        except BaseException:  # interrupted, and nothing else can find the ticket any more
            with suppress(InvalidStateError):
                complete(ticket, outcome)
            self._ended(number, ticket)
            raise
        return True

    def _fail_inherited(self) -> None:
        while self._open:
            number, ticket = self._open.popitem()
            ticket._due.clear()
            fail_inherited(ticket, RuntimeError(f"ticket {number} belongs to the parent process"))

    def _expire(self, number: int, timeout: float) -> None:
        self.fail(number, TimeoutError(f"ticket {number} got no reply within {timeout:g} s"))

    def _ended(self, number: int, ticket: Any) -> None:
        self._open.pop(number, None)
        if ticket._expiry is not None:
            ticket._expiry.cancel()
        ticket._request_turn()
