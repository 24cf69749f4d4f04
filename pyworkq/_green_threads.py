"""Noticing that gevent has made threads into greenlets, which a native wait would never wake."""

import threading
from types import BuiltinFunctionType


def threads_are_green() -> bool:
    # A greenlet needs an identity of its own, so patching `threading` always replaces this.
    return not isinstance(threading.get_ident, BuiltinFunctionType)


def refuse_green_threads() -> None:
    if threads_are_green():
        raise RuntimeError(
            "this pool was made before gevent monkey-patched threading, and cannot run on "
            "greenlets: patch first"
        )


def refuse_green_queue() -> None:
    if threads_are_green():
        raise RuntimeError(
            "gevent has monkey-patched threading, and a wait on a pyworkq queue would stop every "
            "greenlet: use queue.Queue"
        )
