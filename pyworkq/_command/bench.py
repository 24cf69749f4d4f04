"""`pyworkq bench`: this pool against the stdlib's, on this machine."""

import concurrent.futures
import os
import platform
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures.thread import ThreadPoolExecutor as StdlibExecutor
from functools import partial
from typing import NamedTuple

import pyworkq
from pyworkq._command import workloads as work

WORKERS = 4
SECONDS_PER_ROW = 1.5
MIN_ROUNDS = 3


class Row(NamedTuple):
    title: str
    tasks: int
    ours: Callable[..., None]
    theirs: Callable[..., None] | None = None  # where the stdlib's side is spelt differently
    workers: int = WORKERS


def everyday_rows(paths: list[str]) -> list[Row]:
    tasks = {"os.stat": work.size_of, "open and parse a JSON file": work.parse_json}
    return [
        Row(f"{name}, 32 workers", 6_000, partial(work.for_files, task=task, paths=paths), None, 32)
        for name, task in tasks.items()
    ]


ROWS = [
    Row("40,000 submits, then their results", 40_000, work.burst),
    Row("submit().result() in a loop", 5_000, work.round_trips),
    Row("map", 40_000, work.mapped),
    Row(
        "as_completed",
        40_000,
        partial(work.in_completion_order, as_completed=pyworkq.as_completed),
        partial(work.in_completion_order, as_completed=concurrent.futures.as_completed),
    ),
    Row("4 submitting threads", 40_000, work.from_threads),
    Row("tasks that sleep 1 ms", 400, work.sleeps),
]


def measure(row: Row) -> tuple[float, float]:
    """The median nanoseconds a task, for the stdlib and for us, taking turns."""
    with (
        StdlibExecutor(row.workers) as stdlib_pool,
        pyworkq.ThreadPoolExecutor(row.workers) as our_pool,
    ):
        sides = (
            partial(row.theirs or row.ours, stdlib_pool, row.tasks),
            partial(row.ours, our_pool, row.tasks),
        )
        rounds: list[list[float]] = []
        deadline = time.monotonic() + SECONDS_PER_ROW
        while len(rounds) < MIN_ROUNDS or time.monotonic() < deadline:
            rounds.append([work.nanoseconds_each(side, row.tasks) for side in sides])
    theirs, ours = map(statistics.median, zip(*rounds, strict=True))
    return theirs, ours


def main() -> int:
    with work.small_files() as paths:
        report([*everyday_rows(paths), *ROWS])
    return 0


def report(rows: list[Row]) -> None:
    gil = "" if getattr(sys, "_is_gil_enabled", lambda: True)() else ", free-threaded"
    print(f"Python {platform.python_version()}{gil}, {os.cpu_count()} CPUs, {WORKERS} workers")
    width = max(len(row.title) for row in rows)
    lines = [f"{'Nanoseconds a task':<{width}} {'stdlib':>9} {'pyworkq':>9} {'ratio':>7}"]
    for number, row in enumerate(rows, 1):
        print(f"[{number}/{len(rows)}] {row.title}", file=sys.stderr, flush=True)
        theirs, ours = measure(row)
        lines.append(f"{row.title:<{width}} {theirs:9,.0f} {ours:9,.0f} {theirs / ours:6.1f}x")
    print("", *lines, sep="\n")
