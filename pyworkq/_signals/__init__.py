"""Drains every pool when the process is told to stop.

The signal handler may have interrupted the holder of any lock, so it only sets flags and starts a
thread. That thread leaves the pools open while the program stops in its own way, then drains them.
"""

import _thread
import sys
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from signal import SIGTERM
from types import FrameType
from typing import Any

from pyworkq._drain import Drained, cancel_what_is_left, combined, drain_each
from pyworkq._engine import Future, Task, begin_exit, is_exiting, live_pools, monotonic, nap
from pyworkq._pool import process_hooks
from pyworkq._pool.pool import Pool
from pyworkq._signals.sigterm import Handler, end_process, intercept
from pyworkq._util import checks
from pyworkq._util.after_fork import repair_in_forked_child
from pyworkq._util.checks import time_limit
from pyworkq._util.log import logger

_SECONDS_BETWEEN_POLLS = 0.005  # of flags: a handler cannot safely set an Event
_SECONDS_BETWEEN_SWEEPS = 1.0


def drain_on_signal(
    timeout: float | None = 25.0, on_unfinished: Callable[[Drained], object] | None = None
) -> None:
    """Have every accepted task run or be handed over within `timeout` seconds of SIGTERM.

    If the program or its server handles SIGTERM, pools stay open until it has stopped. Otherwise
    they stop intake at once, and the process ends by SIGTERM after the drain. Tasks that are left
    are passed to `on_unfinished`, as one `Drained` for all pools, and logged by name. A task
    that fails because the drain has refused its follow-up is among the running ones.

    Call it from the main thread. Calling it again replaces the settings.
    """
    timeout = time_limit("timeout", timeout)
    checks.optional_handler("on_unfinished", on_unfinished)
    if threading.current_thread() is not threading.main_thread():
        raise ValueError("drain_on_signal must be called from the main thread")
    _stop.timeout, _stop.on_unfinished = timeout, on_unfinished
    process_hooks.await_sigterm_drain = _stop.finish
    intercept(_stop.on_sigterm)


class _Stop:
    """The way from the first SIGTERM to the end of the process."""

    timeout: float
    on_unfinished: Callable[[Drained], object] | None

    def __init__(self) -> None:
        self._start_afresh()
        repair_in_forked_child(self, _Stop._start_afresh)

    def _start_afresh(self) -> None:
        self._signalled = threading.Lock()  # a test-and-set, since handlers can nest
        self._deadline = 0.0
        self._told: list[Handler] = []
        self._handler_returned = False
        self._closing = False  # the program has no more use for its pools
        self._fatal = False  # the default action is due
        self._threadless = self._has_thread = False
        self._begun = threading.Lock()
        self._over = False
        self._reported_running: set[object] = set()
        self._refused: dict[Future[Any], tuple[Pool, Task]] = {}  # tasks, of a follow-up

    # On the main thread.

    def on_sigterm(self, handler: Handler | None, frame: FrameType | None) -> None:
        self._deadline = self._deadline or monotonic() + self.timeout
        first = self._signalled.acquire(blocking=False)
        if self._closing and not first:
            return
        self._fatal |= handler is None
        self._closing |= self._fatal or is_exiting()
        if first:
            try:
                _thread.start_new_thread(self._run, ())  # Thread.start would take locks
                self._has_thread = True
            except RuntimeError:
                self._threadless = True
        if handler is None:
            # uvicorn raises the signal again once it has stopped. That interrupts nothing, and must
            # not return: asyncio would cancel the awaits of queued tasks, and so the tasks.
            if self._handler_returned and frame and "raise_signal" in frame.f_code.co_names:
                self.finish()
        elif handler not in self._told:
            self._told.append(handler)
            handler(SIGTERM, frame)
            self._handler_returned = True
        if self._closing and self._threadless:
            self.finish()

    def finish(self) -> None:
        """If SIGTERM has come, have the pools drained now, and wait for that."""
        if self._signalled.locked():
            self._closing = True
            if not self._has_thread:  # none could start, or Ctrl-C interrupted the handler
                self._run()
            while not self._over:
                nap(_SECONDS_BETWEEN_POLLS)

    # On any thread whose submit the drain refuses.

    def _note_refused_task(self) -> None:
        ident = threading.get_ident()
        for pool in live_pools():
            for worker in pool.workers():
                if worker.thread is not None and worker.thread.ident == ident:
                    for task in filter(None, (worker.task, *worker.nested)):
                        self._refused[task.future] = pool, task

    # On the drain's thread.

    def _run(self) -> None:
        if not self._begun.acquire(blocking=False):
            return
        stuck = False
        try:
            self._sweep_while_open()
            drained: dict[Pool, Drained] = {}
            self._drain_new_pools(drained)
            begin_exit()  # only now, so that tasks and `on_unfinished` can use pools of their own
            self._drain_new_pools(drained)
            stuck = any(pool.stats().active for pool, left in drained.items() if left.running)
        finally:
            if self._fatal or stuck:  # an ordinary exit would wait for a stuck task
                for stream in sys.stdout, sys.stderr:
                    with suppress(Exception):  # closed or absent
                        stream.flush()
                end_process()
            self._over = True

    def _sweep_while_open(self) -> None:
        """A server can outlast the deadline. Hand over what the pools hold, since a kill is near,
        but keep them open for the requests that it still answers."""
        due = self._deadline
        while not self._closing:
            if monotonic() >= due:
                self._hand_over({pool: cancel_what_is_left(pool) for pool in live_pools()})
                due = monotonic() + _SECONDS_BETWEEN_SWEEPS
            nap(_SECONDS_BETWEEN_POLLS)

    def _drain_new_pools(self, drained: dict[Pool, Drained]) -> None:
        """Drain the pools that are not yet in `drained`, and those that are made meanwhile."""
        failed_before: dict[Pool, int] = {}
        while pools := [pool for pool in live_pools() if pool not in drained]:
            failed_before |= {pool: pool.stats().failed for pool in pools}
            for pool in pools:
                pool.on_closed_submit = self._note_refused_task
            seconds = max(0.0, self._deadline - monotonic())
            drained |= drain_each(pools, seconds)
            if not seconds:
                break
        left = {pool: drained[pool] for pool in failed_before}
        self._hand_over(self._with_tasks_cut_short(left))
        for pool, before in failed_before.items():
            # A refused follow-up ends in the future of its parent, which nobody may look at now.
            if failed := pool.stats().failed - before:
                logger.warning(
                    "%d task(s) raised in pool %r during the drain, which refuses follow-ups",
                    failed,
                    pool.name,
                )

    def _with_tasks_cut_short(self, drains: dict[Pool, Drained]) -> dict[Pool, Drained]:
        """A task that raised after it was refused a follow-up is half done, like a running one."""
        cut_short: dict[Pool, list[Task]] = {}
        listed = {task.future for left in drains.values() for task in left.running}
        for future, (pool, task) in self._refused.copy().items():
            ended = future.done() and not future.cancelled()
            if ended and future not in listed and future.exception() is not None:
                cut_short.setdefault(pool, []).append(task)
        return {
            pool: Drained(left.unstarted, left.running + cut_short.get(pool, []))
            for pool, left in drains.items()
        }

    def _hand_over(self, drains: dict[Pool, Drained]) -> None:
        news = {}
        for pool, left in drains.items():
            running = [task for task in left.running if task.future not in self._reported_running]
            self._reported_running.update(task.future for task in running)
            if left.unstarted or running:
                news[pool] = Drained(left.unstarted, running)
        try:
            if news and self.on_unfinished is not None:
                self.on_unfinished(combined(news.values()))
        except BaseException:
            logger.exception("handing over the unfinished tasks failed")
        for pool, left in news.items():  # last, because a log can block
            logger.warning(
                "pool %r stopped with tasks left: not started %r, still running %r",
                pool.name,
                _count_by_name(left.unstarted),
                _count_by_name(left.running),
            )


def _count_by_name(tasks: list[Task]) -> dict[str, int]:
    return dict(Counter(task.name for task in tasks))


_stop = _Stop()
