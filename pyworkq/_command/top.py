"""`pyworkq top`: levels as they are, and rates and percentiles between two readings."""

import json
import math
import os
import shutil
import sys
import textwrap
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NoReturn, TypeAlias

from pyworkq._command.asking import CannotAsk, Line, NoSuchProcess, Reading, no_pool, survey
from pyworkq._observe.metrics import COUNTERS, TIMINGS
from pyworkq._observe.text import duration, printable, table

Row: TypeAlias = dict[str, Any]  # as --json prints it

_WINDOW_SECONDS = 5.0
_CLEAR_SCREEN = "\x1b[H\x1b[J"


def once(pid: int, interval: float, timeout: float, as_json: bool) -> list[str]:
    """Print one table, and return the problems with processes that are missing from it."""
    window = Window(2)
    readings, problems = survey(pid, timeout, Line.pools)
    if readings:
        window.rows(readings)
        time.sleep(interval)
        readings, problems = survey(pid, timeout, Line.pools)
    if readings or not problems:
        rows = window.rows(readings)
        print(json.dumps(rows, indent=2) if as_json else "\n".join(_lines(pid, rows)))
    return problems


def watch(pid: int, interval: float, timeout: float) -> NoReturn:
    window = Window(math.ceil(min(_WINDOW_SECONDS / interval, 100)) + 1)
    readings, problems = survey(pid, timeout, Line.pools)
    while True:
        listing = _lines(pid, window.rows(readings)) if readings or not problems else []
        _draw([*map(printable, problems)], listing)
        time.sleep(interval)
        try:
            readings, problems = survey(pid, timeout, Line.pools)
        except NoSuchProcess:
            raise CannotAsk(f"process {pid} has ended") from None
        except CannotAsk as error:  # a server may be replacing its workers
            readings, problems = [], [str(error)]


class Window:
    """The last few readings of each pool."""

    def __init__(self, length: int) -> None:
        self._length = length
        self._history: dict[tuple[int, int], deque[Reading]] = {}

    def rows(self, readings: list[Reading]) -> list[Row]:
        former, self._history = self._history, {}
        rows = []
        for new in readings:
            key = new.pid, new.number
            history = former.get(key)
            if history is None or not _continues(history[-1], new):
                history = deque(maxlen=self._length)
            history.append(new)
            recent = None if history[0] is new else _between(history[0], new)
            self._history[key] = history
            rows.append({**new.fields, "pid": new.pid, "recent": recent})
        return rows


def _continues(old: Reading, new: Reading) -> bool:
    """Not if another process has taken the pid."""
    grew = all(new.fields[counter] >= old.fields[counter] for counter in COUNTERS)
    return grew and new.name == old.name and new.taken_at > old.taken_at


def _between(old: Reading, new: Reading) -> dict[str, Any]:
    seconds = new.taken_at - old.taken_at
    recent: dict[str, Any] = {"seconds": seconds}
    for counter in COUNTERS:
        recent[f"{counter}_per_second"] = (new.fields[counter] - old.fields[counter]) / seconds
    for timing in TIMINGS:
        tasks = new.histograms[timing] - old.histograms[timing]
        recent[f"{timing}_time"] = {"p50": tasks.percentile(50), "p99": tasks.percentile(99)}
    return recent


def _rate(*counters: str) -> Callable[[Row], str]:
    def cell(row: Row) -> str:
        if row["recent"] is None:
            return "-"
        rate = sum(row["recent"][f"{counter}_per_second"] for counter in counters)
        return f"{rate:.1f}" if 0 < rate < 10 else f"{rate:.0f}"

    return cell


def _percentile(timing: str, statistic: str) -> Callable[[Row], str]:
    return lambda row: _time(row["recent"] and row["recent"][f"{timing}_time"][statistic])


def _time(seconds: float | None) -> str:
    return duration(seconds) if seconds else "-"


def _name(row: Row) -> str:
    name = printable(row["name"])
    return name if row["state"] == "running" else f"{name} ({row['state']})"


def _out_of(used: int, limit: int | None) -> str:
    return str(used) if limit is None else f"{used}/{limit}"


# What shows a stuck pool comes first, since a narrow terminal cuts off the rest.
_COLUMNS: dict[str, Callable[[Row], object]] = {
    "pid": lambda row: row["pid"],
    "name": _name,
    "active": lambda row: _out_of(row["active"], row["max_workers"]),
    "queued": lambda row: _out_of(row["queued"], row["queue_size"]),
    "oldest": lambda row: _time(row["oldest_wait"]),
    "longest": lambda row: _time(row["longest_run"]),
    "in/s": _rate("accepted"),
    "done/s": _rate("completed"),
    "failed/s": _rate("failed"),
    "refused/s": _rate("rejected", "dropped"),
    "wait_p50": _percentile("wait", "p50"),
    "wait_p99": _percentile("wait", "p99"),
    "run_p50": _percentile("run", "p50"),
    "run_p99": _percentile("run", "p99"),
}


def _lines(pid: int, rows: list[Row]) -> list[str]:
    cells = [[printable(str(cell(row))) for cell in _COLUMNS.values()] for row in rows]
    return table([list(_COLUMNS), *cells], text_columns=2) if rows else [no_pool(pid)]


def _draw(problems: list[str], listing: list[str]) -> None:
    if not sys.stdout.isatty() or os.environ.get("TERM") == "dumb":
        print(time.strftime("%H:%M:%S"), *problems, *listing, "", sep="\n", flush=True)
        return
    width, height = shutil.get_terminal_size()
    lines = [f"{time.strftime('%H:%M:%S')}  Ctrl-C quits"]
    lines += [line for problem in problems for line in textwrap.wrap(problem, width)]
    lines += [line[:width] for line in listing]
    if len(lines) >= (height := max(height, 4)):
        lines[height - 2 :] = [f"... and {len(lines) - height + 2} more: --once prints them all"]
    print(_CLEAR_SCREEN + "\n".join(lines), flush=True)
