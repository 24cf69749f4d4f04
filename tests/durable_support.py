"""What the tests of drain, the journal and tickets share."""

import subprocess
import sys
import textwrap
from contextlib import contextmanager

from .support import PATIENCE, Gate


@contextmanager
def closed_gate():
    """A gate that is opened at the end of the block."""
    gate = Gate()
    try:
        yield gate
    finally:
        gate.open()


@contextmanager
def occupied(pool):
    """Keep one worker of `pool` busy."""
    with closed_gate() as gate:
        gate.occupy(pool)
        yield gate


@contextmanager
def program(source, *args, launcher=()):
    """Run `source` in a new interpreter, with unbuffered pipes for text. Kill it in the end."""
    command = [
        *launcher,
        sys.executable,
        "-P",
        "-u",
        "-c",
        textwrap.dedent(source),
        *map(str, args),
    ]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def expect(process, line):
    assert process.stdout.readline() == line + "\n", process.kill() or process.stderr.read()


def finish(process):
    """Return the exit status, the remaining lines of output, and the error output."""
    status = process.wait(PATIENCE)
    return status, process.stdout.read().splitlines(), process.stderr.read()


def run_program(source, *args):
    with program(source, *args) as process:
        return finish(process)
