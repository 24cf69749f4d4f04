"""The errors of a task that could not be run in another process, or reported from there."""

from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from itertools import islice
from signal import Signals
from typing import Any


class WorkerDied(BrokenProcessPool):
    """The process that was running a task ended. Only that task fails, and the pool goes on.

    `exitcode` is as for `multiprocessing.Process`: -N means signal N.
    """

    __module__ = "pyworkq"

    def __init__(self, pid: int, exitcode: int | None) -> None:
        super().__init__(pid, exitcode)
        self.pid, self.exitcode = pid, exitcode

    def __str__(self) -> str:
        return f"worker process {self.pid} {describe_end(self.exitcode)} while it ran the task"


def describe_end(exitcode: int | None) -> str:
    with suppress(ValueError):
        if exitcode is not None and exitcode < 0:
            return f"was killed by {Signals(-exitcode).name}"
    return f"ended with exit code {exitcode}"


def explain(error: BaseException, remark: str) -> None:
    """Add to pickle's own error, whose class programs catch, and which seldom says what failed."""
    if len(error.args) == 1 and isinstance(error.args[0], str):
        error.args = (f"{error.args[0]} ({remark})",)
    else:
        error.add_note(remark)


def types_in(value: Any, depth: int = 2) -> str:
    """A call is sent as one value, or as a tuple with tuples and dicts in it."""
    if type(value) not in (tuple, dict) or not depth:
        return type(value).__qualname__
    parts = islice(value.values() if type(value) is dict else value, 20)
    return ", ".join(dict.fromkeys(filter(None, [types_in(each, depth - 1) for each in parts])))
