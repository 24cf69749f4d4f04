"""The `pyworkq` command."""

import argparse
import sys
from collections.abc import Sequence

from pyworkq import __version__
from pyworkq._command import inspection


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="pyworkq", description="A fast drop-in thread pool.")
    parser.add_argument("--version", action="version", version=f"pyworkq {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("bench", help="compare with the stdlib's pool on this machine")
    run = commands.add_parser(
        "run",
        usage="pyworkq run (SCRIPT | -m MODULE) [ARG ...]",
        help="run an unchanged program on pyworkq's pool",
        description="Run a program as `python` would, after pyworkq.install().",
    )
    run.add_argument("-m", dest="is_module", action="store_true", help="run a module")
    run.add_argument("program", metavar="SCRIPT | MODULE")
    inspection.add_commands(commands.add_parser)

    journal = commands.add_parser("journal", help="list the tasks of a journal, even one in use")
    journal.add_argument("path", metavar="PATH", help="a journal's file, or a folder of them")
    journal.add_argument("--json", action="store_true", help="print a list of objects")

    # The program's arguments never reach argparse, which would drop a "--" from among them.
    words = list(sys.argv[1:] if argv is None else argv)
    ours = len(words)
    if words[:1] == ["run"]:
        if words[1:] and words[1].startswith("-m") and words[1] != "-m":
            words[1:2] = "-m", words[1].removeprefix("-m")  # as in `python -mjson.tool`
        ours = 3 if words[1:2] in (["-m"], ["--"]) else 2
    options = parser.parse_args(words[:ours])

    if options.command == "run":
        from pyworkq._command.run import run_module, run_script

        return (run_module if options.is_module else run_script)(options.program, words[ours:])

    if options.command in ("top", "diagnose"):
        return inspection.main(options)

    if options.command == "journal":
        from pyworkq._command.journal import main as list_tasks

        return list_tasks(options.path, options.json)

    from pyworkq._command import bench

    return bench.main()
