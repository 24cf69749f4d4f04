"""Drains every pool when the process is told to stop.

A thread of our own sleeps until SIGTERM arrives. It leaves the pools open while the program stops
in its own way, and then drains them. The signal handler only sets flags, because it may have
interrupted the holder of any lock.
"""

import _thread
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from signal import SIGTERM
from types import FrameType

from pyworkq._drain import Drained, collect, combined, drain_each, give_up, log_leftovers
from pyworkq._engine import SignalArrival, begin_exit, is_exiting, live_pools, monotonic, nap
from pyworkq._pool import process_hooks, unfinished
from pyworkq._pool.pool import Pool
from pyworkq._signals.sigterm import Handler, end_process, intercept
from pyworkq._util import checks
from pyworkq._util.after_fork import repair_in_forked_child
from pyworkq._util.log import logger

_SECONDS_BETWEEN_POLLS = 0.005  # of flags: a handler cannot safely set an Event
_SECONDS_BETWEEN_SWEEPS = 1.0


def drain_on_signal(
    timeout: float | None = 25.0, on_unfinished: Callable[[Drained], object] | None = None
) -> None:
    """Have every accepted task run or be handed over within `timeout` seconds of SIGTERM.

    If the program or its server handles SIGTERM, pools stay open until it has stopped. Otherwise
    they drain at once, and the process then ends by SIGTERM. Tasks that are left are passed to
    `on_unfinished`, as one `Drained` for all pools, and logged by name.

    Call it from the main thread. Calling it again replaces the settings.
    """
    timeout = checks.time_limit("timeout", timeout)
    checks.optional_handler("on_unfinished", on_unfinished)
    if threading.current_thread() is not threading.main_thread():
        raise ValueError("drain_on_signal must be called from the main thread")
    _stop.timeout, _stop.on_unfinished = timeout, on_unfinished
    process_hooks.drain_waits.add(_stop.finish)
    intercept(_stop)


class _Stop:
    """The way from the first SIGTERM to the end of the process."""

    timeout: float
    on_unfinished: Callable[[Drained], object] | None

    def __init__(self) -> None:
        self._start_afresh()
        repair_in_forked_child(self, _Stop._start_afresh)

    def _start_afresh(self) -> None:
        self._arrival = SignalArrival()
        self._has_thread = self._handler_returned = self._is_over = False
        self._is_closing = False  # the program has no more use for its pools
        self._is_fatal = False  # the default action is due

    # On the main thread.

    def handler_was_set(self, is_default: bool) -> None:
        self._arrival.watch(SIGTERM, is_default)
        if not self._has_thread:
            start_thread = _thread.start_new_thread
            if monkey := sys.modules.get("gevent.monkey"):  # a greenlet would stop all the others
                start_thread = monkey.get_original("_thread", "start_new_thread")
            with suppress(RuntimeError):  # `finish` then drains on the main thread
                start_thread(self._run, ())
                self._has_thread = True

    def on_sigterm(self, handler: Handler | None, frame: FrameType | None) -> None:
        self._arrival.note()
        unfinished.track_every_pool()  # before the program's handler can cancel anything
        if handler is not None:
            handler(SIGTERM, frame)
            self._handler_returned = True
            return
        self._is_fatal = True
        # uvicorn raises the signal again once it has stopped. That interrupts nothing, and must not
        # return: asyncio would cancel the awaits of queued tasks, and so the tasks.
        is_raised = self._handler_returned and frame and "raise_signal" in frame.f_code.co_names
        if is_raised or not self._has_thread:
            self.finish()

    def finish(self) -> None:
        """If SIGTERM has come, have the pools drained now, and wait for that."""
        was_closing = self._is_closing
        self._is_closing = bool(self._arrival.time)
        if self._is_closing and not (self._has_thread or was_closing):
            self._run()
        while self._is_closing and self._has_thread and not self._is_over:
            with suppress(SystemExit):  # from the program's handler, which hears every SIGTERM
                while not self._is_over:
                    nap(_SECONDS_BETWEEN_POLLS)

    # On the drain's thread.

    def _run(self) -> None:
        self._arrival.wait()
        deadline, is_stuck = self._arrival.time + self.timeout, False
        try:
            unfinished.track_every_pool()
            self._sweep_while_open(deadline)
            self._hand_over(drain_each(None, deadline - monotonic(), only_new=True))
            begin_exit()  # only now, so that `on_unfinished` can use a pool of its own
            self._hand_over(drain_each(None, deadline - monotonic(), only_new=True))
            is_stuck = any(pool.running_tasks() for pool in live_pools())
        finally:
            # An ordinary exit would wait for a stuck task.
            if self._is_fatal or self._arrival.is_fatal or is_stuck:
                for stream in sys.stdout, sys.stderr:
                    with suppress(Exception):  # closed or absent
                        stream.flush()
                end_process()
            self._is_over = True

    def _sweep_while_open(self, due: float) -> None:
        """A server can outlast the deadline. Hand over the pools' tasks, since a kill is near, but
        keep the pools open for the requests that the server still answers."""
        while not (self._is_closing or self._is_fatal or self._arrival.is_fatal or is_exiting()):
            if monotonic() >= due:
                give_up(live_pools(), close=False)
                self._hand_over(collect(None, only_new=True))
                due = monotonic() + _SECONDS_BETWEEN_SWEEPS
            nap(_SECONDS_BETWEEN_POLLS)

    def _hand_over(self, drains: dict[Pool, Drained]) -> None:
        try:
            if drains and self.on_unfinished is not None:
                self.on_unfinished(combined(drains.values()))
        except BaseException:
            logger.exception("handing over the unfinished tasks failed")
        log_leftovers(drains)  # last, because a log can block


_stop = _Stop()
