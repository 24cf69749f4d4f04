"""`pyworkq journal`: lists the tasks of a journal, or of a folder of them."""

import json
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import closing

from pyworkq._command import journal_copy
from pyworkq._journal.task import JournalError, Row
from pyworkq._observe.text import printable

_LONGEST_CELL = 200


def show(path: str, as_json: bool) -> list[str]:
    """Print tasks as they are read, since there may be millions. Return the files' problems."""
    problems: list[str] = []
    try:
        with closing(journal_copy.read(path, problems)) as tasks:
            (_print_json if as_json else _print_text)(tasks, problems)
    except JournalError as error:
        problems.append(str(error))
    return problems


def _print_json(tasks: Iterator[tuple[str, Row]], problems: list[str]) -> None:
    sys.set_int_max_str_digits(0)  # the submitter's limit may be above ours
    opening = "["
    for _, row in tasks:
        fields = vars(row.decode()) | {"state": row.state}
        print(opening, json.dumps(fields), sep="\n", end="")  # JSON escapes control codes
        opening = ","
    if opening == ",":
        print("\n]")
    elif not problems:
        print("[]")


def _print_text(tasks: Iterator[tuple[str, Row]], problems: list[str]) -> None:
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
    if counts or not problems:
        print(", ".join(f"{counts[state]} {state}" for state in ("waiting", "running", "dead")))


def _cell(text: str) -> str:
    return printable(text if len(text) <= _LONGEST_CELL else text[:_LONGEST_CELL] + "...")
