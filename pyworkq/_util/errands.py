"""Calls that are made on another thread, because they may block or run a user's code.

Callers never wait for a lock here. A signal handler that waits for a pool may have interrupted
one of them, and that pool's workers must still be able to send an errand.
"""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from pyworkq._engine import DelayedCall, is_exiting, start_thread
from pyworkq._util.after_fork import repair_in_forked_child
from pyworkq._util.log import logger

# How long a thread with nothing to do stays, so that a trickle of calls does not start one each.
_LINGER = 0.05
# How long a call may hold up the others, unless they must stay in order.
_PATIENCE = 0.05


class Errands:
    """Its thread exists only while calls wait. It is no daemon, nor are the workers it starts."""

    def __init__(self, name: str, *, in_order: bool = True) -> None:
        self._name, self._in_order = name, in_order
        self._start_afresh()
        repair_in_forked_child(self, Errands._start_afresh)

    def _start_afresh(self) -> None:
        self._due: deque[list[Callable[[], object]]] = deque()  # each is emptied by its taker
        self._promised: set[object] = set()
        # Released to ring. Before 3.13 a SimpleQueue's timed get can miss its deadline for ever.
        self._bell = threading.Lock()
        self._staffed = threading.Lock()  # held by the thread that serves
        self._serving: set[int] = set()
        self._is_watched = False

    @property
    def is_this_thread(self) -> bool:
        return threading.get_ident() in self._serving

    def call_soon(self, action: Callable[[], object]) -> None:
        """Raises RuntimeError if no thread can start, and then never makes the call."""
        entry = [action]
        # Publish, then look. The thread does the same from its side, so one sees the other.
        self._due.append(entry)
        try:
            self._summon()
            if not self._in_order and not self._is_watched:
                self._watch()
        except RuntimeError:
            with suppress(IndexError):  # another caller's thread has taken it
                entry.pop()
                raise

    def call_soon_or_here(self, action: Callable[[], object]) -> None:
        """For the timer, which has nobody to report to."""
        try:
            self.call_soon(action)
        except RuntimeError:
            action()

    def call_later(self, delay: float, action: Callable[[], object]) -> DelayedCall:
        """The interpreter does not wait for it. Raises RuntimeError if no thread can start."""
        return DelayedCall(delay, partial(self.call_soon_or_here, action))

    def call_before_exit(self, delay: float, action: Callable[[], object]) -> None:
        """As `call_later`, for a short delay that the interpreter waits for."""
        if delay == 0:
            return self.call_soon(action)

        def keep_promise() -> None:
            self._promised.discard(keep_promise)
            action()

        try:
            self._promised.add(keep_promise)
            self._summon()
            self.call_later(delay, keep_promise)
        except BaseException:
            self._promised.discard(keep_promise)
            raise

    def _summon(self) -> None:
        if not self._staffed.locked():
            start_thread(threading.Thread(target=self._serve, name=self._name, daemon=False))
        elif self._bell.locked():
            with suppress(RuntimeError):  # another caller has rung
                self._bell.release()

    def _watch(self, first: object = None) -> None:
        """On the timer, if `first` is given: the call that was next at the last look."""
        self._is_watched = False  # before the look, so that a new call is seen or sets the alarm
        try:
            now_first = self._due[0]
        except IndexError:
            return
        try:
            self._is_watched = True
            DelayedCall(_PATIENCE, partial(self._watch, now_first))
        except BaseException:
            self._is_watched = False
            raise
        if now_first is first:
            self._staffed = threading.Lock()  # the thread that has the old one ends after its call
            with suppress(RuntimeError):
                self._summon()

    def _serve(self) -> None:
        # The thread takes the lock itself, so that an interrupted caller cannot leave it taken.
        while (self._due or self._promised) and (post := self._staffed).acquire(blocking=False):
            self._serving.add(threading.get_ident())
            try:
                while post is self._staffed and (self._due or self._promised):
                    with suppress(IndexError):
                        while post is self._staffed:
                            self._make_call(self._due.popleft())
                    while post is self._staffed and not self._due:
                        holds_up_exit = is_exiting() and not self._promised
                        if holds_up_exit or not self._bell.acquire(timeout=_LINGER):
                            break
            finally:
                self._serving.discard(threading.get_ident())
                post.release()

    def _make_call(self, entry: list[Callable[[], object]]) -> None:
        try:
            action = entry.pop()
        except IndexError:
            return
        try:
            action()
        except BaseException:
            logger.exception("a call on the thread %r raised", self._name)
