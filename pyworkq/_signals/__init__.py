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

import pyworkq._drain as drain
from pyworkq._drain import EVERY_POOL, Drained
from pyworkq._engine import begin_exit, is_exiting, monotonic, nap, sigterm_is_fatal, sigterm_time
from pyworkq._pool import process_hooks, unfinished
from pyworkq._signals.sigterm import Handler, end_process, intercept
from pyworkq._util import checks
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
    intercept(_stop.on_sigterm, _stop.start)
    process_hooks.await_drain, process_hooks.drains_at_sigterm = _stop.finish, True


class _Stop:
    """The way from the first SIGTERM to the end of the process."""

    timeout: float
    on_unfinished: Callable[[Drained], object] | None

    # On the main thread.

    def start(self) -> None:
        self._handler_returned = self._is_over = False
        self._is_closing = False  # the program has no more use for its pools
        start_thread = _thread.start_new_thread
        if monkey := sys.modules.get("gevent.monkey"):  # a greenlet would stop all the others
            start_thread = monkey.get_original("_thread", "start_new_thread")
        start_thread(self._run, ())

    def on_sigterm(self, handler: Handler | None, frame: FrameType | None) -> None:
        unfinished.track_every_pool()  # before the program's handler can cancel anything
        if handler is not None:
            try:
                handler(SIGTERM, frame)
            except BaseException:
                unfinished.note_this_task()  # one that "caller_runs" has put on this thread
                raise
            self._handler_returned = True
        elif self._is_over:
            end_process()
        # uvicorn raises the signal again once it has stopped. That interrupts nothing, and must not
        # return: asyncio would cancel the awaits of queued tasks, and so the tasks.
        elif self._handler_returned and frame and "raise_signal" in frame.f_code.co_names:
            self.finish()

    def finish(self) -> None:
        """If SIGTERM has come, have the pools drained now, and wait for that."""
        self._is_closing = bool(sigterm_time())
        while self._is_closing and not self._is_over:
            with suppress(SystemExit):  # from the program's handler, which hears every SIGTERM
                while not self._is_over:
                    nap(_SECONDS_BETWEEN_POLLS)

    # On the drain's thread.

    def _run(self) -> None:
        deadline = sweep_due = sigterm_time(wait=True) + self.timeout
        unfinished.track_every_pool()
        # A server can outlast the deadline. Hand over the pools' tasks, since a kill is near, but
        # keep the pools open for the requests that the server still answers.
        while not (self._is_closing or sigterm_is_fatal() or is_exiting()):
            if monotonic() >= sweep_due:
                self._hand_over_after(lambda: drain.give_up([*EVERY_POOL], close=False))
                sweep_due = monotonic() + _SECONDS_BETWEEN_SWEEPS
            nap(_SECONDS_BETWEEN_POLLS)
        try:
            self._hand_over_after(lambda: drain.drain_until(deadline, EVERY_POOL))
            begin_exit()  # only now, so that `on_unfinished` can use a pool of its own
            self._hand_over_after(lambda: drain.drain_until(deadline, EVERY_POOL))
            if sigterm_is_fatal() or drain.would_hold_up_exit([*EVERY_POOL]):
                end_process()
        finally:
            self._is_over = True

    def _hand_over_after(self, give_up: Callable[[], None]) -> None:
        try:
            give_up()
        except BaseException:  # such as SystemExit, from the callback of a cancelled task
            logger.exception("cancelling the unfinished tasks failed")
        left = drain.collect(EVERY_POOL, only_new=True)
        try:
            if left and self.on_unfinished is not None:
                self.on_unfinished(drain.combined(left))
        except BaseException:
            logger.exception("handing over the unfinished tasks failed")
        drain.log_leftovers(left)  # last, because a log can block


_stop = _Stop()
