"""`pyworkq journal`: lists the tasks of a journal, or of a folder of them."""

import json
import os
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from io import TextIOWrapper

from pyworkq._command import journal_copy
from pyworkq._journal.task import JournalError, Row
from pyworkq._observe.text import printable

_LONGEST_CELL = 200


def main(path: str, as_json: bool) -> int:
    """Print as it reads, since there may be millions. Return 1 if any file could not be read."""
    errors: list[JournalError] = []

    def tasks() -> Iterator[tuple[str, Row]]:
        with closing(journal_copy.read(path)) as found:
            for file, row in found:
                if isinstance(row, JournalError):
                    errors.append(row)
                else:
                    yield file, row

    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        (_print_json if as_json else _print_text)(tasks(), errors)
        sys.stdout.flush()
    except JournalError as error:
        errors.append(error)
    except BrokenPipeError:  # as under `head`; the flush at exit would complain again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    for each in errors:
        print(f"pyworkq journal: {printable(str(each))}", file=sys.stderr)
    return 1 if errors else 0


def _print_json(tasks: Iterator[tuple[str, Row]], errors: list[JournalError]) -> None:
    sys.set_int_max_str_digits(0)  # the submitter's limit may be above ours
    opening = "["
    for _, row in tasks:
        fields = vars(row.decode()) | {"state": row.state}
        print(opening, json.dumps(fields), sep="\n", end="")  # which is all printable ASCII
        opening = ","
    if opening == ",":
        print("\n]")
    elif not errors:
        print("[]")


def _print_text(tasks: Iterator[tuple[str, Row]], errors: list[JournalError]) -> None:
    counts: Counter[str] = Counter()
    shown = None
    for file, row in tasks:
        if file != shown:
            shown, width = file, len(str(row.id)) + 3
            print(printable(file))
            print(f"{'id':>{width}}  state    attempts  task")
        counts[row.state] += 1
        error = "" if row.error is None else f"  {_cell(row.error)}"
        task = f"{_cell(row.name)} {_cell(row.arguments)}{error}"
        print(f"{row.id:>{width}}  {row.state:7}  {row.attempts:8}  {task}")
    if counts or not errors:
        print(", ".join(f"{counts[state]} {state}" for state in ("waiting", "running", "dead")))


def _cell(text: str) -> str:
    return printable(text if len(text) <= _LONGEST_CELL else text[:_LONGEST_CELL] + "...")
