"""What a worker's process does."""

import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from concurrent.futures._base import LOGGER
from concurrent.futures.process import _ExceptionWithTraceback
from contextlib import suppress
from multiprocessing import connection, parent_process
from typing import Any, NamedTuple

from pyworkq._engine import Cursors
from pyworkq._process.channel import Channel, Disconnected, keep_from_forks
from pyworkq._process.memory import receive_memory


class Settings(NamedTuple):
    initializer: Callable[..., object] | None
    initargs: Any
    outlives_sigterm: bool  # the parent drains at SIGTERM, which its whole group may get


class _Child(Channel):
    def describe(self, value: object) -> str:
        is_error = isinstance(value, _ExceptionWithTraceback)
        what, value = ("exception", value.exc) if is_error else ("result", value)  # type: ignore[attr-defined]
        return f"the task's {what}, of type {type(value).__qualname__}"

    def _failure(self, error: BaseException) -> list[Any]:
        """If the error cannot be pickled, the reason takes its place, and keeps its traceback."""
        for _ in range(2):
            try:
                return self._pickle(_ExceptionWithTraceback(error, error.__traceback__))  # type: ignore[arg-type]
            except BaseException as reason:
                name, error = type(error).__qualname__, reason
        return self._pickle(TypeError(f"cannot pickle an exception of type {name}"))

    def on_interrupt(self, *_: object) -> None:
        """Ctrl-C reaches every process. An idle one leaves it to the parent to end the pool."""
        if self.is_in_call:
            self.note_interrupt()
            raise KeyboardInterrupt


def serve(link: socket.socket, settings: Settings) -> None:
    """The process's target. It returns when the parent closes the socket."""
    keep_from_forks(link).setblocking(True)
    memory, cursors, lifeline = receive_memory(link)
    child = _Child(link, memory, Cursors(cursors), False)
    end_with_parent(lifeline)
    signal.set_wakeup_fd(-1)  # after a fork it would lead to the parent's event loop
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a fork copies the parent's
    if settings.outlives_sigterm:
        signal.signal(signal.SIGTERM, lambda *_: None)  # SIG_IGN would pass to its subprocesses
    try:
        if settings.initializer is not None:
            settings.initializer(*settings.initargs)
    except BaseException:
        LOGGER.critical("Exception in initializer:", exc_info=True)
        return
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, child.on_interrupt)
    with suppress(Disconnected), link:
        child.deliver()  # says that this process is ready
        while True:
            if not child.poll():
                child.sleep()
            child.answer()


def end_with_parent(lifeline: int | None) -> None:
    if sys.platform == "linux" and lifeline is not None:
        import fcntl

        # The kernel does it, so even a call that never gives up the GIL is ended.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
        with suppress(BlockingIOError):
            os.read(lifeline, 1)
            os._exit(1)  # the parent has gone already
        return

    def wait_and_end() -> None:
        connection.wait([parent_process().sentinel if lifeline is None else lifeline])  # type: ignore[union-attr]
        os._exit(1)

    threading.Thread(target=wait_and_end, name="pyworkq-lifeline", daemon=True).start()
