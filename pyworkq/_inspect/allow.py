"""Turning inspection on, and following the process through forks to its exit."""

import _thread
import atexit
import os
import signal
import sys
import threading

from pyworkq._engine import threads_are_green
from pyworkq._inspect.address import base_folder, check_platform
from pyworkq._inspect.server import Server
from pyworkq._util.log import logger

_lock = threading.RLock()  # a signal handler may call too
_server: Server | None = None


def allow_inspection() -> None:
    """Let this user, and root, run `pyworkq top` and `pyworkq diagnose` on this process.

    It listens on a Unix socket in a private folder, and so do the children that it forks. A second
    call does nothing. Raises OSError if it cannot listen, and NotImplementedError on Windows and
    under gevent's monkey-patching.
    """
    check_platform()
    with _lock:
        if _server is None:
            _start(base_folder())


def allow_from_environment(value: str) -> None:
    """Obey PYWORKQ_INSPECT. Problems go to the log, because an import must not fail for them."""
    if value.lower() in ("1", "true", "yes", "on"):
        try:
            allow_inspection()
        except (OSError, RuntimeError) as error:
            logger.warning("PYWORKQ_INSPECT has no effect: %s", error)
    elif value.lower() not in ("false", "no", "off"):
        logger.warning("PYWORKQ_INSPECT has no effect: it must be 1 or 0, not %r", value)


def _start(base: str) -> None:
    global _server
    if threads_are_green():
        raise NotImplementedError(
            "inspection is not available under gevent's monkey-patching, where pools run the "
            "stdlib's code"
        )
    server = Server(base)
    # The thread inherits this mask. A signal that it took would not wake the main thread, and
    # would be lost to a program that uses sigwait. Faults stay open for faulthandler.
    faults = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - faults)
        # Unknown to `threading`, so a program that counts or joins its threads does not meet it.
        _thread.start_new_thread(server.serve, ())
        _server = server
    except RuntimeError:
        server.withdraw()
        server.close()
        raise
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _after_fork_in_child() -> None:
    global _lock, _server
    _lock, parents, _server = threading.RLock(), _server, None
    if parents is not None:
        parents.close()
        # `subprocess` runs this hook if it has a `preexec_fn`, but its child is about to exec.
        if (caller := sys._getframe().f_back) and caller.f_globals.get("__name__") == "subprocess":
            return
        try:
            _start(parents.base)
        except (OSError, RuntimeError) as error:
            logger.warning("the forked process %d cannot be inspected: %s", os.getpid(), error)


# This runs after pools are drained and threads joined, so an exit that hangs can be looked into.
@atexit.register
def _at_exit() -> None:
    if _server is not None:
        _server.withdraw()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork_in_child)
