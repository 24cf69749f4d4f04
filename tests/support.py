"""What many tests share."""

import gc
import os
import signal
import subprocess
import sys
import sysconfig
import textwrap
import threading
import time

import pytest

# Long enough for a loaded machine. Only a failing test waits this long.
PATIENCE = 30

FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
needs_proc = pytest.mark.skipif(
    sys.platform != "linux" or not os.path.exists("/proc/self"), reason="needs Linux's /proc"
)
needs_posix_signals = pytest.mark.skipif(
    not hasattr(signal, "setitimer"), reason="needs POSIX signals"
)

# For a program that presses Ctrl-C on itself, and the options to start it with. On Windows that
# reaches every process of a console, so it gets one of its own.
if sys.platform == "win32":
    CTRL_C = """
import ctypes, os, signal
ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)  # a parent may have turned it off
def press_ctrl_c(): os.kill(0, signal.CTRL_C_EVENT)
"""
    OWN_CONSOLE = {"creationflags": subprocess.CREATE_NO_WINDOW}
else:
    CTRL_C = "import os, signal\ndef press_ctrl_c(): os.kill(os.getpid(), signal.SIGINT)\n"
    OWN_CONSOLE = {}


class Gate:
    """A task that blocks until the gate is opened."""

    def __init__(self):
        self._opened = threading.Event()
        self._arrivals = threading.Semaphore(0)

    def __call__(self, value=None):
        self._arrivals.release()
        assert self._opened.wait(PATIENCE * 2), "the gate was never opened"
        return value

    def open(self):
        self._opened.set()

    def await_arrivals(self, count=1):
        for _ in range(count):
            assert self._arrivals.acquire(timeout=PATIENCE), "a task never started"

    def occupy(self, pool, workers=1):
        """Return the futures of `workers` tasks that are now blocked in `pool`."""
        futures = [pool.submit(self) for _ in range(workers)]
        self.await_arrivals(workers)
        return futures


def wait_until(condition):
    """For a state that sets no event, such as a counter."""
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.001)


def run_python(source, *args, returncode=0, **options):
    """Run `source` in a new interpreter. A hang ends it with every thread's stack."""
    watchdog = (
        f"import faulthandler; faulthandler.dump_traceback_later({PATIENCE * 2}, exit=True)\n"
    )
    process = subprocess.run(
        [
            sys.executable,
            "-P",
            "-X",
            "faulthandler",
            "-c",
            watchdog + textwrap.dedent(source),
            *args,
        ],
        capture_output=True,
        text=True,
        timeout=PATIENCE * 3,
        **options,
    )
    assert process.returncode == returncode, process.stdout + process.stderr
    return process


def run_with(module, *sources, **options):
    """Run the sources as one program, with `module` imported as `futures`. Returns the process."""
    imports = f"import gc, os, signal, sys, threading, time, {module.__name__} as futures\n"
    constants = f"PATIENCE = {PATIENCE}\n"
    return run_python(imports + constants + "".join(map(textwrap.dedent, sources)), **options)


def wait_until_freed(*references):
    def freed():
        if FREE_THREADED:
            gc.collect()  # otherwise an object waits for the thread that made it to run again
        return all(reference() is None for reference in references)

    wait_until(freed)


class Payload:
    """Something to watch through a weak reference."""


def throw(error):
    raise error
