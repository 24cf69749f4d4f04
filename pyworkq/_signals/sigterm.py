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
from contextlib import suppress
from dataclasses import dataclass
from signal import SIG_DFL, SIGTERM
from types import FrameType
from typing import Any, NoReturn

from pyworkq._engine import forget_sigterm, note_sigterm, sigterm_restarts_calls, watch_sigterm

Handler = Callable[[int, FrameType | None], object]
Listener = Callable[[Handler | None, FrameType | None], None]  # None is the default action

_set_handler, _get_handler = _signal.signal, _signal.getsignal
_listener: Listener
_prepare: Callable[[], None]
_listening = False  # in this process, as opposed to one that it forked from
_forking = threading.local()


@dataclass(frozen=True)
class _InFront:
    of: Any

    def __call__(self, signum: int, frame: FrameType | None) -> None:
        note_sigterm(not callable(self.of))  # Windows and `interrupt_main` bypass the C handler
        _listener(self.of if callable(self.of) else None, frame)


def intercept(listener: Listener, prepare: Callable[[], None]) -> None:
    """Give every SIGTERM to `listener`. A forked child does so once it sets a handler itself.

    Each process calls `prepare` once, before it listens.
    """
    global _listener, _prepare
    _listener, _prepare = listener, prepare
    _listen()
    _signal.signal, _signal.getsignal = _set_behind, _get_behind
    _replace(_set_behind, _get_behind(SIGTERM) or _signal.SIG_DFL)  # None, if C code has set it


def _listen() -> None:
    global _listening
    if not _listening:
        _prepare()
        _listening = True


def end_process() -> NoReturn:
    """Take the default action. Unlike `signal.signal`, this works on any thread."""
    for stream in sys.stdout, sys.stderr:
        with suppress(Exception):  # closed or absent
            stream.flush()
    ctypes.pythonapi.PyOS_setsig(SIGTERM, None)
    signal.raise_signal(SIGTERM)
    os._exit(128 + SIGTERM)  # reached by process 1, and where this thread blocks the signal


def _set_behind(signum: int, handler: Any, /) -> Any:
    if signum != SIGTERM or not (callable(handler) or (_listening and handler == SIG_DFL)):
        return _behind(_set_handler(signum, handler))
    _listen()
    previous = _set_handler(signum, _InFront(handler))
    watch_sigterm(not callable(_get_behind(signum)))  # a handler may just have set another
    return _behind(previous)


def _get_behind(signum: int, /) -> Any:
    return _behind(_get_handler(signum))


def _behind(handler: Any) -> Any:
    return handler.of if isinstance(handler, _InFront) else handler


def _replace(set_handler: Callable[[int, Any], object], handler: Any) -> None:
    """Keep SA_RESTART, with which gunicorn shields the system calls of a request."""
    restarts = callable(handler) and sigterm_restarts_calls()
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
    forget_sigterm()
    if isinstance(handler := _get_handler(SIGTERM), _InFront):
        _replace(_set_handler, handler.of)
    _unblock()


forget_sigterm()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_block, after_in_parent=_unblock, after_in_child=_step_aside)
