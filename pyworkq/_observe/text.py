"""Formatting that the diagnosis, the metrics and the table of pools share."""

import math
from collections.abc import Sequence


def printable(text: str) -> str:
    """Quote a name that could break a line of the log or steer a terminal."""
    return text if text.isprintable() else repr(text)


def size(number: float) -> float:
    """Return a size as every exporter can take it. `max_workers` may be 2.5, or 10**400."""
    return math.ceil(number) if number < 2**63 else math.inf


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.1f}s"
    return f"{seconds * 1e3:.1f}ms" if seconds >= 1e-3 else f"{seconds * 1e6:.0f}us"


def table(rows: Sequence[Sequence[str]], text_columns: int) -> list[str]:
    """Align the first `text_columns` columns to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if index < text_columns else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]


def count(number: int, one: str, several: str | None = None) -> str:
    return f"{number} {one if number == 1 else several or one + 's'}"


def how_to_see_stack(pid: int) -> str:
    return f"The pool cannot see the stack of another process: try `py-spy dump --pid {pid}`."
