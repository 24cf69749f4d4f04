"""Hearing of SIGTERM ahead of the program's own handler, whenever that one is installed.

A process has one handler, and servers replace it after the application has been imported. An exit
hook cannot make up for that: it does not know when the signal came, and uvicorn skips it by ending
with the default action. So the two functions under `signal.signal` and `signal.getsignal` are
wrapped, and the program sets and sees the handler that stands behind ours.
"""

import _signal  # type: ignore[import-not-found]
import ctypes
import os
import signal
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from signal import SIG_DFL, SIGTERM
from types import FrameType
from typing import Any, NoReturn, Protocol

from pyworkq._engine import SignalArrival

Handler = Callable[[int, FrameType | None], object]


class Listener(Protocol):
    def handler_was_set(self, is_default: bool) -> None:
        """Python has just installed ours, in front of the program's handler or the default."""

    def on_sigterm(self, handler: Handler | None, frame: FrameType | None) -> None:
        """Act in place of the program's handler, which is None for the default action."""


_set_handler, _get_handler = _signal.signal, _signal.getsignal
_listener: Listener
_listening = False  # in this process, as opposed to one that it forked from
_forking = threading.local()


@dataclass(frozen=True)
class _InFront:
    of: Any

    def __call__(self, signum: int, frame: FrameType | None) -> None:
        _listener.on_sigterm(self.of if callable(self.of) else None, frame)


def intercept(listener: Listener) -> None:
    """Give every SIGTERM to `listener`. A forked child does so once it sets a handler itself."""
    global _listener, _listening
    if "_listener" not in globals() and hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_block, after_in_parent=_unblock, after_in_child=_step_aside)
    _listener, _listening = listener, True
    _signal.signal, _signal.getsignal = _set_behind, _get_behind
    handler = _get_behind(SIGTERM)
    _replace(_set_behind, handler if callable(handler) else _signal.SIG_DFL)


def end_process() -> NoReturn:
    """Take the default action. Unlike `signal.signal`, this works on any thread."""
    ctypes.pythonapi.PyOS_setsig(SIGTERM, None)
    signal.raise_signal(SIGTERM)
    os._exit(128 + SIGTERM)  # reached by process 1, and where this thread blocks the signal


def _set_behind(signum: int, handler: Any, /) -> Any:
    global _listening
    if signum != SIGTERM or not (callable(handler) or (_listening and handler == SIG_DFL)):
        return _behind(_set_handler(signum, handler))
    previous, _listening = _set_handler(signum, _InFront(handler)), True
    _listener.handler_was_set(not callable(handler))
    return _behind(previous)


def _get_behind(signum: int, /) -> Any:
    return _behind(_get_handler(signum))


def _behind(handler: Any) -> Any:
    return handler.of if isinstance(handler, _InFront) else handler


def _replace(set_handler: Callable[[int, Any], object], handler: Any) -> None:
    """Keep SA_RESTART, with which gunicorn shields the system calls of a request."""
    restarts = callable(handler) and SignalArrival.restarts_system_calls(SIGTERM)
    set_handler(SIGTERM, handler)
    if restarts and sys.platform != "win32":
        signal.siginterrupt(SIGTERM, False)


def _block() -> None:
    """CPython forgets a signal that a new child catches, so keep it pending across the fork."""
    _forking.was_blocked = SIGTERM in signal.pthread_sigmask(signal.SIG_BLOCK, [SIGTERM])


def _unblock() -> None:
    if not getattr(_forking, "was_blocked", True):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [SIGTERM])


def _step_aside() -> None:
    global _listening
    _listening = False
    if isinstance(handler := _get_handler(SIGTERM), _InFront):
        _replace(_set_handler, handler.of)
    _unblock()
