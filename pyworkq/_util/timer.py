"""One thread that makes any number of delayed calls.

Callers never wait for a lock here. A signal handler that waits for a pool may have interrupted
one of them, and that pool's workers must still be able to use the timer.
"""

import heapq
import itertools
import math
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

from pyworkq._engine import monotonic
from pyworkq._util import checks
from pyworkq._util.after_fork import repair_in_forked_child
from pyworkq._util.log import logger

# How long a thread with nothing to do stays, so that a trickle of calls does not start one each.
_LINGER = 0.05
# The longest sleep. It keeps timeouts in range, and bounds the life of cancelled alarms.
_LONGEST_SLEEP = 10.0
# Up to this many new or cancelled alarms may gather before the thread attends to them.
_SLACK = 1024


def time_limit(name: str, value: float | None) -> float:
    """Check an argument that is a number of seconds, or None for no limit."""
    seconds = checks.seconds(name, value)
    return math.inf if seconds is None else seconds


class Alarm:
    """A call that is yet to be made."""

    __slots__ = ("action",)

    def __init__(self, action: Callable[[], object]) -> None:
        self.action: Callable[[], object] | None = action

    def cancel(self) -> None:
        """Drop the call, unless it has begun."""
        self.action = None


class Timer:
    """Makes calls in order of deadline, on a thread that exists only while some are waiting."""

    def __init__(self, name: str, *, daemon: bool) -> None:
        self._name = name
        self._daemon = daemon
        self._order = itertools.count()
        self._start_afresh()
        repair_in_forked_child(self, Timer._start_afresh)

    def _start_afresh(self) -> None:
        self._new: deque[tuple[float, int, Alarm]] = deque()
        self._bell: SimpleQueue[None] = SimpleQueue()
        # Held by the thread that serves, which alone writes the fields below.
        self._staffed = threading.Lock()
        self._heap: list[tuple[float, int, Alarm]] = []
        self._sweep_at_size = _SLACK
        self._wakes_at = math.inf
        self._calling_on: int | None = None

    def call_later(self, delay: float, action: Callable[[], object]) -> Alarm:
        """Call `action` after `delay` seconds. Raises RuntimeError if no thread can start."""
        alarm = Alarm(action)
        deadline = monotonic() + delay
        # Publish, then look. The thread does the same from its side, so one sees the other.
        self._new.append((deadline, next(self._order), alarm))
        if not self._staffed.locked():
            try:
                threading.Thread(target=self._serve, name=self._name, daemon=self._daemon).start()
            except RuntimeError:
                alarm.cancel()
                raise
        elif (deadline < self._wakes_at or len(self._new) > _SLACK) and self._bell.empty():
            self._bell.put(None)
        return alarm

    def is_calling_elsewhere(self) -> bool:
        """Whether a call is in progress, on a thread other than this one."""
        return self._calling_on not in (None, threading.get_ident())

    def wake(self) -> None:
        """Have the thread look again, so that it ends now if every alarm is cancelled."""
        self._bell.put(None)

    def _serve(self) -> None:
        # The thread takes the lock itself, so that an interrupted caller cannot leave it taken.
        while self._new and self._staffed.acquire(blocking=False):
            try:
                while self._new or self._heap:
                    self._collect()
                    self._make_due_calls()
                    due = self._heap[0][0] if self._heap else monotonic() + _LINGER
                    self._sleep_until(min(due, monotonic() + _LONGEST_SLEEP))
            finally:
                self._staffed.release()

    def _collect(self) -> None:
        for _ in range(len(self._new)):
            heapq.heappush(self._heap, self._new.popleft())
        # Sweeping when the heap has doubled costs a constant amount for each alarm.
        if len(self._heap) > self._sweep_at_size:
            self._heap = [entry for entry in self._heap if entry[2].action is not None]
            heapq.heapify(self._heap)
            self._sweep_at_size = 2 * len(self._heap) + _SLACK

    def _make_due_calls(self) -> None:
        while self._heap:
            deadline, _, alarm = self._heap[0]
            action = alarm.action
            if action is not None and deadline > monotonic():
                return
            heapq.heappop(self._heap)
            if action is not None:
                alarm.cancel()
                self._calling_on = threading.get_ident()
                try:
                    action()
                except BaseException:
                    logger.exception("a call on the thread %r raised", self._name)
                finally:
                    self._calling_on = None

    def _sleep_until(self, deadline: float) -> None:
        self._wakes_at = deadline
        if not self._new:
            with suppress(Empty):
                self._bell.get(timeout=max(0.0, deadline - monotonic()))
