import json
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from pyworkq._command.main import main

from ..support import PATIENCE

PRELUDE = """
import os, signal, sys, threading, time, pyworkq

def say(*words):
    os.write(1, " ".join(map(str, words)).encode() + b"\\n")

def hold(*arguments):
    started.release()
    threading.Event().wait()

started = threading.Semaphore(0)
"""


class Program:
    """It reports with `say`, and waits for `proceed` with `input`."""

    def __init__(self, process, base):
        self.process, self.pid = process, process.pid
        self.socket = base / f"pyworkq-{os.geteuid()}" / f"{self.pid}.sock"

    def hear(self):
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        return line.strip()

    def proceed(self):
        print(file=self.process.stdin, flush=True)

    def finish(self):
        """Return its standard error."""
        errors = self.process.communicate("\n", PATIENCE)[1]
        assert self.process.returncode == 0, errors
        return errors


@pytest.fixture(autouse=True)
def base(monkeypatch):
    if sys.platform not in ("linux", "darwin"):
        pytest.skip("inspection is not available here")
    if sys.platform == "linux" and not os.path.exists("/proc/self"):
        pytest.skip("on Linux, processes are found in /proc")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # a socket's path must be short
        monkeypatch.setenv("PYWORKQ_INSPECT_DIR", folder)
        monkeypatch.delenv("PYWORKQ_INSPECT", raising=False)
        yield Path(folder)


@pytest.fixture
def start(base):
    """Starts a program, and returns once it has said something, which is `.first`."""

    def kill(process):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)

    def start(source, inspect="1", flags=(), prefix=()):
        process = subprocess.Popen(
            [*prefix, sys.executable, "-P", *flags, "-c", PRELUDE + textwrap.dedent(source)],
            env=os.environ | {"PYWORKQ_INSPECT": inspect},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        stack.enter_context(process)
        stack.callback(kill, process)
        program = Program(process, base)
        program.first = program.hear()
        return program

    with ExitStack() as stack:
        yield start


class Command:
    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, *words, status=0):
        """Return what `pyworkq *words` printed."""
        quickly = ["--interval", "0.001"] if words[0] == "top" else []
        actual = main([words[0], "--timeout", str(PATIENCE), *quickly, *map(str, words[1:])])
        printed = self._capsys.readouterr()
        assert actual == status, printed
        return printed

    def json(self, *words):
        return json.loads(self(*words, "--json").out, parse_constant=pytest.fail)

    def names(self, pid):
        return [pool["name"] for pool in self.json("top", pid)]


@pytest.fixture
def command(capsys):
    return Command(capsys)
