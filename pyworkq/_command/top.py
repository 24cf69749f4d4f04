"""`pyworkq top`: each pool's present state, and its rates and percentiles between readings."""

import itertools
import json
import math
import os
import shutil
import sys
import textwrap
import time
from collections import Counter, deque
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias

from pyworkq._command.asking import CannotAsk, NoSuchProcess, ask_family, no_pool
from pyworkq._inspect.answers import POOLS_QUESTION
from pyworkq._observe.metrics import COUNTERS, TIMINGS
from pyworkq._observe.text import duration, printable, table

Row: TypeAlias = dict[str, Any]  # as --json prints it

_WINDOW_SECONDS = 5.0
_RATES = {
    "in/s": ["accepted"],
    "done/s": ["completed"],
    "failed/s": ["failed"],
    "refused/s": ["rejected", "dropped"],
}
_CLEAR_SCREEN = "\x1b[H\x1b[J"


class Reading(NamedTuple):
    key: tuple[int, int]  # the pid, and the pool's number in that process
    taken_at: float  # on that process's clock
    histograms: dict[str, Counter[int]]  # tasks by their bucket's middle, in nanoseconds
    fields: Row


def once(pid: int, interval: float, timeout: float, as_json: bool) -> list[str]:
    """Print one table, and return the problems with processes that are missing from it."""
    readings, problems = ask_family(pid, POOLS_QUESTION, timeout, _read)
    if earlier := readings:
        time.sleep(interval)
        readings, problems = ask_family(pid, POOLS_QUESTION, timeout, _read)
    if readings or not problems:
        rows = _rows([earlier, readings])
        print(json.dumps(rows, indent=2) if as_json else "\n".join(_lines(pid, rows)))
    return problems


def watch(pid: int, interval: float, timeout: float) -> NoReturn:
    readings, problems = ask_family(pid, POOLS_QUESTION, timeout, _read)
    window = deque([readings], maxlen=math.ceil(min(_WINDOW_SECONDS / interval, 100)) + 1)
    while True:
        listing = _lines(pid, _rows(window)) if readings or not problems else []
        _draw([*map(printable, problems)], listing)
        time.sleep(interval)
        try:
            readings, problems = ask_family(pid, POOLS_QUESTION, timeout, _read)
        except NoSuchProcess:
            raise CannotAsk(f"process {pid} has ended") from None
        except CannotAsk as error:  # a server may be replacing its workers
            readings, problems = [], [str(error)]
        window.append(readings)


def _read(pid: int, pool: Row) -> Reading:
    histograms = {
        timing: Counter({int(middle): count for middle, count in counts.items()})
        for timing, counts in pool.pop("counts").items()
    }
    return Reading((pid, pool.pop("number")), pool.pop("taken_at"), histograms, pool | {"pid": pid})


def _rows(window: Sequence[list[Reading]]) -> list[Row]:
    """Compare each pool's latest reading with its oldest one in the window."""
    oldest = {reading.key: reading for readings in reversed(window) for reading in readings}
    return [new.fields | {"recent": _between(oldest[new.key], new)} for new in window[-1]]


def _between(old: Reading, new: Reading) -> dict[str, Any] | None:
    if (seconds := new.taken_at - old.taken_at) <= 0:
        return None
    recent: dict[str, Any] = {"seconds": seconds}
    for counter in COUNTERS:
        recent[f"{counter}_per_second"] = (new.fields[counter] - old.fields[counter]) / seconds
    for timing in TIMINGS:
        tasks = new.histograms[timing] - old.histograms[timing]
        recent[f"{timing}_time"] = {"p50": _percentile(tasks, 50), "p99": _percentile(tasks, 99)}
    return recent


def _percentile(histogram: Counter[int], percent: int) -> float | None:
    """Return seconds, or None if there was no task."""
    wanted, seen = histogram.total() * percent, 0
    for middle, count in sorted(histogram.items()):
        seen += count
        if seen * 100 >= wanted:
            return middle / 1e9
    return None


def _cells(row: Row) -> dict[str, str]:
    """The columns that show a stuck pool come first, since a narrow terminal cuts off the rest."""
    name, recent = printable(row["name"]), row["recent"]
    cells = {
        "pid": str(row["pid"]),
        "name": name if row["state"] == "running" else f"{name} ({row['state']})",
        "active": _out_of(row["active"], row["max_workers"]),
        "queued": _out_of(row["queued"], row["queue_size"]),
        "oldest": _time(row["oldest_wait"]),
        "longest": _time(row["longest_run"]),
    }
    for title, counters in _RATES.items():
        rate = sum(recent[f"{counter}_per_second"] for counter in counters) if recent else 0
        cells[title] = format(rate, ".1f" if 0 < rate < 10 else ".0f") if recent else "-"
    for timing, percentile in itertools.product(TIMINGS, ("p50", "p99")):
        cells[f"{timing}_{percentile}"] = _time(recent and recent[f"{timing}_time"][percentile])
    return cells


def _time(seconds: float | None) -> str:
    return duration(seconds) if seconds else "-"


def _out_of(used: int, limit: int | None) -> str:
    return str(used) if limit is None else f"{used}/{limit}"


def _lines(pid: int, rows: list[Row]) -> list[str]:
    cells = [[*map(printable, _cells(row).values())] for row in rows]
    return table([[*_cells(rows[0])], *cells], text_columns=2) if rows else [no_pool(pid)]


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
