"""Logs a diagnosis when a pool refuses a task, and tells listeners, from another thread.

Takes no lock on the way in, so that a signal handler may submit and be refused.
"""

import atexit
import math
import os
import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from pyworkq._engine import Helper, live_pools, monotonic
from pyworkq._observe.diagnosis import Diagnosis, diagnose
from pyworkq._pool.pool import Pool
from pyworkq._stats import Snapshot, stats_from
from pyworkq._util import checks
from pyworkq._util.log import logger

Listener = TypeVar("Listener", bound=Callable[[Diagnosis], object])

_MOST_REPORTS_AT_ONCE = 16
_SECONDS_TO_WAIT_FOR_LOG = 2.0

_reporter = Helper("pyworkq-reporter", _MOST_REPORTS_AT_ONCE, daemon=True)
_interval: float | None = 600.0
_listeners: list[Callable[[Diagnosis], object]] = []
_reported_at: weakref.WeakKeyDictionary[Pool, float] = weakref.WeakKeyDictionary()
# The pools being diagnosed, each with an event that is set once its diagnosis is in the log.
_in_progress: dict[Pool, threading.Event] = {}


def set_refusal_report_interval(seconds: float | None) -> None:
    """Set the least time between two reports on one pool, for all pools. The default is 600.

    None turns reports off, for listeners too.
    """
    global _interval
    _interval = checks.seconds("seconds", seconds)
    for pool in live_pools():
        pool.report_due = -math.inf  # The next refusal works it out again.


def add_refusal_listener(listener: Listener) -> Listener:
    """Call `listener(diagnosis)` after each report is logged, on the reporting thread.

    Returns `listener`, for use as a decorator. An exception from it is logged.
    """
    if not callable(listener):
        raise TypeError(f"listener must be a callable, not {type(listener).__name__}")
    checks.not_async("listener", listener)
    _listeners.append(listener)
    return listener


def remove_refusal_listener(listener: Callable[[Diagnosis], object]) -> None:
    """Undo one `add_refusal_listener`. Raises `ValueError` if there was none."""
    try:
        _listeners.remove(listener)
    except ValueError:
        raise ValueError("the listener has not been added") from None


def report_refusal(pool: Pool) -> None:
    """Start a report if one is due, and move `pool.report_due` on. Never waits."""
    now = monotonic()
    if not _is_due(pool, now) or len(_in_progress) >= _MOST_REPORTS_AT_ONCE:
        return
    logged = threading.Event()
    if _in_progress.setdefault(pool, logged) is not logged:
        return
    try:
        if not _is_due(pool, now):  # Another thread's whole report came between the two checks.
            return _finish(pool)
        _reported_at[pool], refused = now, pool.snapshot()
        try:
            _reporter.call_soon(partial(_report, pool, refused))
        except RuntimeError as error:
            _log(pool, refused, f"; no diagnosis: {error!r}")
    except BaseException:
        _finish(pool)
        raise


def _is_due(pool: Pool, now: float) -> bool:
    interval, last = _interval, _reported_at.get(pool)
    due = math.inf if interval is None else now if last is None else last + interval
    pool.report_due = due
    return now >= due


def _report(pool: Pool, refused: Snapshot) -> None:
    try:
        diagnosis = diagnose(pool)
    except Exception as error:
        return _log(pool, refused, f"; no diagnosis: {error!r}")
    _log(pool, refused, "\n", diagnosis)
    for listener in _listeners.copy():
        try:
            listener(diagnosis)
        except Exception:
            logger.exception("a refusal listener raised for pool %r", pool.name)


def _log(pool: Pool, refused: Snapshot, note: str, diagnosis: Diagnosis | str = "") -> None:
    try:
        logger.warning("a task was refused; %s%s%s", stats_from(refused), note, diagnosis)
    finally:
        _finish(pool)


def _finish(pool: Pool) -> None:
    if logged := _in_progress.pop(pool, None):
        logged.set()


def wait_for_report(pool: Pool) -> None:
    """Let a terminated pool's report, which then ends early, reach the log."""
    if logged := _in_progress.get(pool):
        logged.wait(_SECONDS_TO_WAIT_FOR_LOG)


@atexit.register
def wait_for_reports(timeout: float | None = None) -> None:
    """Let reports in progress reach the log: a refusal is often what ends the program."""
    deadline = monotonic() + (_SECONDS_TO_WAIT_FOR_LOG if timeout is None else timeout)
    for logged in _in_progress.copy().values():
        logged.wait(deadline - monotonic())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_progress.clear)
