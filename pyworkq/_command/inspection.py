"""The arguments and exit codes of `pyworkq top` and `pyworkq diagnose`."""

import argparse
import io
import os
import sys
from collections.abc import Callable
from contextlib import suppress

_LONGEST_WAIT = 86400


def add_commands(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    needs = "It must run with PYWORKQ_INSPECT=1, or have called pyworkq.allow_inspection()."
    top = add_parser(
        "top",
        help="watch the pools of a running process",
        description=f"Show every pool of a process and its children, until Ctrl-C. {needs}",
    )
    diagnose = add_parser(
        "diagnose",
        help="say why the pools of a running process are busy",
        description=f"Diagnose the pools of a process and its children. {needs}",
    )
    for command in (top, diagnose):
        command.add_argument(
            "pid", metavar="PID", type=_pid, help="a process, or a server's parent"
        )
        command.add_argument("--json", action="store_true", help="print one list, and exit")
        command.add_argument(
            "--timeout", type=_seconds, default=10.0, help="seconds to wait for an answer (10)"
        )
    top.add_argument("--once", action="store_true", help="print one table, and exit")
    top.add_argument("--interval", type=_seconds, default=1.0, help="seconds between readings (1)")
    diagnose.add_argument("pool", metavar="POOL", nargs="?", help="only the pools of this name")


def main(options: argparse.Namespace) -> int:
    # These imports are not at the top, because `pyworkq run` would load them too.
    from pyworkq._command import diagnose, top
    from pyworkq._command.asking import CannotAsk
    from pyworkq._inspect.address import check_platform
    from pyworkq._observe.text import printable

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the locale lacks
    watches = options.command == "top" and not (options.once or options.json)
    try:
        check_platform()
        if watches:
            top.watch(options.pid, options.interval, options.timeout)
        elif options.command == "top":
            problems = top.once(options.pid, options.interval, options.timeout, options.json)
        else:
            problems = diagnose.show(options.pid, options.pool, options.timeout, options.json)
        sys.stdout.flush()
    except (CannotAsk, NotImplementedError) as error:
        problems = [str(error)]
    except KeyboardInterrupt:
        return 0 if watches else 130
    except BrokenPipeError:  # as into `head`. The flush at exit must not fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    for problem in problems:
        print(f"pyworkq {options.command}: {printable(problem)}", file=sys.stderr)
    return 1 if problems else 0


def _pid(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"must be one process id, not {text!r}")
    return int(text)


def _seconds(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) <= _LONGEST_WAIT:
            return float(text)
    raise argparse.ArgumentTypeError(
        f"must be seconds, above 0 and at most {_LONGEST_WAIT}, not {text!r}"
    )
