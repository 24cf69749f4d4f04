"""What becomes of every pool at exit and at a fork. Importing this registers the hooks."""

import os
import threading

from pyworkq._engine import after_fork_in_child, await_helper_starts, begin_exit, live_pools
from pyworkq._util.log import logger

drains_at_sigterm = False


def await_drain() -> None:
    """Wait for the drain, if SIGTERM has come. `drain_on_signal` replaces this function."""


def _drain_at_exit() -> None:
    await_drain()
    try:
        _join_pools()
        await_helper_starts()
    finally:
        await_drain()  # one may have begun meanwhile


def _join_pools() -> None:
    begin_exit()
    pools = live_pools()
    for pool in pools:
        pool.close()
    for pool in pools:
        if not pool.has_thread_factory or not all(each.daemon for each in pool.threads.copy()):
            pool.join()
        elif (stats := pool.stats()).active or stats.queued:
            logger.warning("exiting without the unfinished tasks of daemon workers; %s", stats)


# Runs before non-daemon threads are joined, which `atexit` would not.
threading._register_atexit(_drain_at_exit)  # type: ignore[attr-defined]
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=after_fork_in_child)
