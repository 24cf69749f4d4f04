"""Builds the sides of a comparison."""

import concurrent.futures
import importlib.util
import subprocess
import sys
import sysconfig
import threading
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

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


def row(*cases):
    """Marks a function as a row for each case: its arguments after `compare`. See measure.py."""

    def mark(function):
        function.cases = [each if type(each) is tuple else (each,) for each in cases] or [()]
        return function

    return mark


def run_module(name, *arguments, **options):
    """Return its output. The checkout comes last, or its `pyworkq` would hide the installed one."""
    program = "import runpy, sys; sys.path.append(sys.argv.pop(1)); runpy.run_module(%r, {}, %r)"
    command = [sys.executable, "-Pc", program % (name, "__main__"), Path(__file__).parents[1]]
    return subprocess.check_output([*command, *map(str, arguments)], **options)


def peer(name, side):
    """`side(module)`, or None if that is not installed. Other sides are spared the import."""
    if importlib.util.find_spec(name.partition(".")[0]) is None:
        return None
    return lambda: side(importlib.import_module(name))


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
