"""The arguments and exit codes of the `pyworkq` command.

Each subcommand is imported only when it is chosen, so that `pyworkq run` loads no other.
"""

import argparse
import io
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress

from pyworkq import __version__

_LONGEST_WAIT = 86400


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="pyworkq", description="A fast drop-in thread pool.")
    parser.add_argument("--version", action="version", version=f"pyworkq {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("bench", help="compare with the stdlib's pool on this machine")
    run = commands.add_parser(
        "run",
        usage="pyworkq run [--processes] (SCRIPT | -m MODULE) [ARG ...]",
        help="run an unchanged program on pyworkq's pool",
        description="Run a program as `python` would, after pyworkq.install().",
    )
    run.add_argument("--processes", action="store_true", help="replace the process pool too")
    run.add_argument("-m", dest="is_module", action="store_true", help="run a module")
    run.add_argument("program", metavar="SCRIPT | MODULE")
    _add_inspection(commands.add_parser)

    journal = commands.add_parser("journal", help="list the tasks of a journal, even one in use")
    journal.add_argument("path", metavar="PATH", help="a journal's file, or a folder of them")
    journal.add_argument("--json", action="store_true", help="print a list of objects")

    # The program's arguments never reach argparse, which would drop a "--" from among them.
    words = list(sys.argv[1:] if argv is None else argv)
    ours = len(words)
    if words[:1] == ["run"]:
        at = 2 if words[1:2] == ["--processes"] else 1
        if words[at:] and words[at].startswith("-m") and words[at] != "-m":
            words[at : at + 1] = "-m", words[at].removeprefix("-m")  # as in `python -mjson.tool`
        ours = at + (2 if words[at : at + 1] in (["-m"], ["--"]) else 1)
    options = parser.parse_args(words[:ours])

    if options.command == "run":
        from pyworkq._command.children import install_with_children
        from pyworkq._command.run import run_module, run_script

        install_with_children(options.processes)
        return (run_module if options.is_module else run_script)(options.program, words[ours:])

    if options.command == "bench":
        from pyworkq._command import bench

        return bench.main()
    return _report(options)


def _report(options: argparse.Namespace) -> int:
    """Run `journal`, `diagnose` or `top`. Return 1 if any file or process could not be read."""
    from pyworkq._command import asking, diagnose, top
    from pyworkq._observe.text import printable

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the locale may lack a name's letters
    watches = options.command == "top" and not (options.once or options.json)
    try:
        if options.command == "journal":
            from pyworkq._command import journal  # some builds of Python lack sqlite3

            problems = journal.show(options.path, options.json)
        elif options.command == "diagnose":
            problems = diagnose.show(options.pid, options.pool, options.timeout, options.json)
        elif watches:
            top.watch(options.pid, options.interval, options.timeout)
        else:
            problems = top.once(options.pid, options.interval, options.timeout, options.json)
        sys.stdout.flush()
    except (asking.CannotAsk, NotImplementedError) as error:
        problems = [str(error)]
    except KeyboardInterrupt:
        return 0 if watches else 130
    except BrokenPipeError:  # the reader has left, and the flush at exit must not fail again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    for problem in problems:
        print(f"pyworkq {options.command}: {printable(problem)}", file=sys.stderr)
    return 1 if problems else 0


def _add_inspection(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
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
