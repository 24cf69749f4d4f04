"""Tasks for forked workers, which share `board` with the test, and ways to run whole programs."""

import contextlib
import gc
import mmap
import multiprocessing
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import pyworkq

from ..support import PATIENCE, needs_fork, wait_until

# The test runner has threads of its own.
FORKS = [needs_fork, pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")]
METHODS = multiprocessing.get_all_start_methods()

PLACES = 100_000
board = mmap.mmap(-1, PLACES + 1)  # how often each task has started, and whether the gate is open


def forked_pool(*args, **kwargs):
    return pyworkq.ProcessPoolExecutor(
        *args, mp_context=multiprocessing.get_context("fork"), **kwargs
    )


def clear_board():
    board[:] = bytes(len(board))


def open_gate():
    board[PLACES] = 1


def await_starts(*places):
    wait_until(lambda: all(board[place] for place in places))


def mark(place):
    board[place] += 1
    return place


def held(place):
    mark(place)
    wait_until(lambda: board[PLACES])
    return place


def held_from(first, place):
    return held(place) if place >= first else mark(place)


def occupy(pool, workers=1):
    """Return the futures of tasks that now hold the last places, and wait for the gate."""
    places = range(PLACES - workers, PLACES)
    futures = [pool.submit(held, place) for place in places]
    await_starts(*places)
    return futures


def until_stopped(place):
    mark(place)
    wait_until(pyworkq.stop_requested)
    return "stopped"


def echo(value):
    return value


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def has_ended(pid):
    """An orphan stays a zombie in a container whose first process reaps nothing."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "Z"
    except OSError:
        return True


def children():
    """Including zombies."""
    found = set()
    for path in Path("/proc/self/task").glob("*/children"):
        with contextlib.suppress(OSError):
            found.update(map(int, path.read_text().split()))
    return found


def resources():
    gc.collect()
    mappings = Path("/proc/self/maps").read_text().count("memfd:pyworkq")
    return children(), len(os.listdir("/proc/self/fd")), mappings


PREAMBLE = f"""
import asyncio, faulthandler, multiprocessing, os, signal, sys, time, pyworkq

def make_pool(*args, **kwargs):
    context = multiprocessing.get_context(sys.argv[1])
    return pyworkq.ProcessPoolExecutor(*args, mp_context=context, **kwargs)

def say(*words):
    os.write(1, " ".join(map(str, words)).encode() + b"\\n")

def busy(*_):
    say(os.getpid())
    for _ in range({PATIENCE * 40}):  # a signal that comes just before a sleep does not end it
        time.sleep(0.05)
"""


@contextlib.contextmanager
def program(folder, main, definitions="", method="fork"):
    """Start a script in a process group of its own, which does not outlast the block."""
    guarded = textwrap.indent(textwrap.dedent(main), "    ")
    source = f"{PREAMBLE}{textwrap.dedent(definitions)}\nif __name__ == '__main__':\n{guarded}"
    (script := folder / "script.py").write_text(source)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, script, method], start_new_session=True, **pipes
    ) as process:
        try:
            yield process
        except BaseException:
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL) if hasattr(os, "killpg") else process.kill()
            raise


def finish(process, returncode=0):
    """Return the output. The pipes close only once every descendant has ended."""
    output, errors = process.communicate(timeout=PATIENCE)
    assert process.returncode == returncode, output + errors
    return output, errors


def run_program(*args, **kwargs):
    with program(*args, **kwargs) as process:
        output, errors = finish(process)
    assert not errors, errors
    return output
