"""Threads for work that must neither block an event loop nor be cut short by Ctrl-C.

Not a pool, because a drain would refuse that work or hand it to the program as its own.
"""

import contextvars
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from pyworkq._engine import Future, start_thread
from pyworkq._util.after_fork import repair_in_forked_child

T = TypeVar("T")
# Emptied by whoever performs it.
_Call = list[tuple[Future[Any], Callable[[], object]]]


class Clerks:
    """Makes calls in order, on up to `limit` threads that start on demand and stay until `close`.

    With a limit of one, no two calls overlap.
    """

    def __init__(self, name: str, limit: int) -> None:
        self._name = name
        self._limit = limit
        self._closed = False
        self._start_afresh()
        repair_in_forked_child(self, Clerks._start_afresh)

    def _start_afresh(self) -> None:
        self._queue: SimpleQueue[_Call | None] = SimpleQueue()
        self._threads: dict[int, threading.Thread] = {}  # by the seat that each has taken
        self._idle: list[None] = []

    @property
    def used(self) -> bool:
        return bool(self._threads)

    def start(self, function: Callable[[], T]) -> Future[T]:
        """Have `function` called in a copy of this context: after `close`, on this thread."""
        future: Future[T] = Future()
        call: _Call = [(future, partial(contextvars.copy_context().run, function))]
        if not self._closed:
            self._staff()
        self._queue.put(call)
        if self._closed:  # read after the put: either a thread sees the call, or we see this
            _perform(call)
        return future

    def call(self, function: Callable[[], T]) -> T:
        """Return `function()`. If the wait is interrupted, the call goes on."""
        return function() if self._is_here() else self.start(function).result()

    def close(self) -> None:
        """Let the threads end, once they have made the calls asked for so far."""
        self._closed = True
        self._queue.put(None)

    def join(self) -> None:
        if not self._is_here():
            for thread in self._threads.copy().values():
                thread.join()

    def _is_here(self) -> bool:
        return threading.current_thread() in self._threads.copy().values()

    def _staff(self) -> None:
        if self._idle:
            with suppress(IndexError):
                return self._idle.pop()
        if (seat := len(self._threads)) < self._limit:
            seated: Future[None] = Future()
            serve = partial(self._serve, seat, seated)
            try:
                start_thread(threading.Thread(target=serve, name=self._name, daemon=True))
                seated.result()
            except RuntimeError:
                if not self._threads:
                    raise

    def _serve(self, seat: int, seated: Future[None]) -> None:
        # The thread takes its seat itself, so that an interrupted caller cannot leave one empty.
        this = threading.current_thread()
        while seat < self._limit and self._threads.setdefault(seat, this) is not this:
            seat += 1
        seated.set_result(None)
        if seat < self._limit:
            while (call := self._queue.get()) is not None:
                _perform(call, partial(self._idle.append, None))
            self._queue.put(None)


def _perform(call: _Call, before_answer: Callable[[], object] = bool) -> None:
    try:
        future, function = call.pop()
    except IndexError:
        return
    answer: Callable[[], object] = bool
    if future.set_running_or_notify_cancel():
        try:
            answer = partial(future.set_result, function())
        except BaseException as error:
            answer = partial(future.set_exception, error)
    del function  # it may be all that keeps a journal open
    before_answer()
    answer()
    del answer, future  # an exception's traceback holds this frame
