"""Builds the sides of a comparison."""

import concurrent.futures
import importlib
import sys
import sysconfig
import threading
from contextlib import ExitStack, contextmanager
from functools import partial

import pyworkq
from pyworkq._command.workloads import nanoseconds_each

WORKERS = 4
MODULES = {"pyworkq": pyworkq, "stdlib": concurrent.futures}

FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))

# "No worse than the stdlib", allowing for this much noise.
LEVEL = {"stdlib": 0.95}


def goals(on_3_11, free_threaded=None):
    """The project sets its goals on Python 3.11, and a few on free-threaded builds."""
    return free_threaded if FREE_THREADED else on_3_11 if sys.version_info < (3, 12) else None


def optional(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


def timed(work, count, *args, **kwargs):
    return partial(nanoseconds_each, partial(work, *args, **kwargs), count)


@contextmanager
def both_pools(workers=WORKERS):
    with ExitStack() as stack:
        yield {
            name: stack.enter_context(module.ThreadPoolExecutor(workers))
            for name, module in MODULES.items()
        }


def on_each(pools, work, count, **kwargs):
    """Sides that time `work(pool, count)`."""
    return {
        name: pool and timed(work, count, pool, count, **kwargs) for name, pool in pools.items()
    }


def with_each_module(work, count):
    """Sides that time `work(module, count)`."""
    return on_each(MODULES, work, count)


@contextmanager
def busy_neighbour():
    stop = threading.Event()

    def keep_busy():
        while not stop.is_set():
            pass

    thread = threading.Thread(target=keep_busy)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
