"""The `pyworkq` command."""

import argparse
from collections.abc import Sequence


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="pyworkq", description="A fast drop-in thread pool.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("bench", help="compare with the stdlib's pool on this machine")
    parser.parse_args(argv)

    from pyworkq import _bench

    return _bench.main()
