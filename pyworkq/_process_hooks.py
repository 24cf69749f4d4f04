"""What becomes of every pool at exit and at a fork. Importing this registers the hooks."""

import os
import threading

from pyworkq import _engine
from pyworkq._log import logger


def await_sigterm_drain() -> None:
    """Replaced by `drain_on_signal`."""


def _drain_at_exit() -> None:
    await_sigterm_drain()
    try:
        _join_pools()
    finally:
        await_sigterm_drain()  # the signal may have come meanwhile


def _join_pools() -> None:
    _engine.begin_exit()
    cores = _engine.live_cores()
    for core in cores:
        core.close()
    for core in cores:
        if not core.has_thread_factory or not all(each.daemon for each in core.threads.copy()):
            core.join()
        elif (stats := core.stats()).active or stats.queued:
            logger.warning("exiting without the unfinished tasks of daemon workers; %s", stats)


# Runs before non-daemon threads are joined, which `atexit` would not.
threading._register_atexit(_drain_at_exit)  # type: ignore[attr-defined]
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_engine.after_fork_in_child)
