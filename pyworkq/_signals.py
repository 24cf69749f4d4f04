"""Drains every pool when the process is told to stop."""

import os
import signal
import sys
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from types import FrameType
from typing import NoReturn

from pyworkq import _checks
from pyworkq._drain import Drained, drain
from pyworkq._engine import Task, live_cores, monotonic
from pyworkq._log import logger
from pyworkq._timer import time_limit


def drain_on_signal(
    timeout: float | None = 25.0, on_unfinished: Callable[[Drained], object] | None = None
) -> None:
    """On SIGTERM, drain every live pool within `timeout` seconds in all, then stop.

    Tasks that are left are logged by name and passed to `on_unfinished`, as one `Drained` for
    all pools. Then the handler that was installed before this call runs; without one, the
    process ends by SIGTERM. A second SIGTERM ends it at once.

    Call it from the main thread. Calling it again replaces the settings.
    """
    timeout = time_limit("timeout", timeout)
    _checks.optional_handler("on_unfinished", on_unfinished)
    if threading.current_thread() is not threading.main_thread():
        raise ValueError("drain_on_signal must be called from the main thread")
    earlier = signal.getsignal(signal.SIGTERM)
    if isinstance(earlier, _Handler):
        earlier = earlier.then
    then = earlier if callable(earlier) else _flush_and_end
    signal.signal(signal.SIGTERM, _Handler(timeout, on_unfinished, then))


@dataclass(frozen=True)
class _Handler:
    timeout: float
    on_unfinished: Callable[[Drained], object] | None
    then: Callable[[int, FrameType | None], object]

    def __call__(self, signum: int, frame: FrameType | None) -> None:
        # The default action needs no help from the interpreter, but process 1, the first in a
        # container, is never sent a signal that it does not handle.
        signal.signal(signum, _end if os.getpid() == 1 else signal.SIG_DFL)
        try:
            left = _drain_all(self.timeout)
            if self.on_unfinished is not None and (left.unstarted or left.running):
                self.on_unfinished(left)
        except BaseException:
            logger.exception("handing over the unfinished tasks failed")
        finally:
            self.then(signum, frame)


def _drain_all(timeout: float) -> Drained:
    deadline = monotonic() + timeout
    cores = live_cores()  # a pool whose executor was dropped still has tasks to account for
    for core in cores:
        core.stop_intake()
    # Logging comes last: a slow log must not let a later pool start tasks past the deadline.
    drains = [(core, drain(core, max(0.0, deadline - monotonic()))) for core in cores]
    unstarted: list[Task] = []
    running: list[Task] = []
    for core, left in drains:
        unstarted += left.unstarted
        running += left.running
        if left.unstarted or left.running:
            # Raised if the signal interrupted a write to the log's own stream.
            with suppress(RuntimeError):
                logger.warning(
                    "pool %r stopped with tasks left: not started %r, still running %r",
                    core.name,
                    _count_by_name(left.unstarted),
                    _count_by_name(left.running),
                )
    return Drained(unstarted=unstarted, running=running)


def _count_by_name(tasks: list[Task]) -> dict[str, int]:
    return dict(Counter(task.name for task in tasks))


def _flush_and_end(signum: int, frame: FrameType | None) -> NoReturn:
    for stream in sys.stdout, sys.stderr:
        with suppress(Exception):  # closed, absent, or interrupted in mid-write
            stream.flush()
    _end(signum, frame)


def _end(signum: int, frame: FrameType | None) -> NoReturn:
    signal.signal(signum, signal.SIG_DFL)
    signal.raise_signal(signum)
    os._exit(128 + signum)  # reached by process 1, and where this thread blocks the signal
