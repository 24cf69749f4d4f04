"""`pyworkq bench`: this pool against the stdlib's, on this machine.

The sides take turns. Each turn is a fresh process, and includes the pool's start and stop.
"""

import concurrent.futures
import os
import platform
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any, NamedTuple

import pyworkq
from pyworkq._command import workloads as work

WORKERS = 4
ROUNDS = 3
MODULES = {"stdlib": concurrent.futures, "pyworkq": pyworkq}


class Row(NamedTuple):
    title: str
    tasks: int
    work: Callable[[Any, int], None]
    workers: int = WORKERS


def rows_for(module: Any, paths: list[str]) -> list[Row]:
    on_files = partial(work.for_files, paths=paths)
    as_completed = partial(work.in_completion_order, as_completed=module.as_completed)
    return [
        Row("os.stat, 32 workers", 20_000, partial(on_files, task=work.size_of), 32),
        Row("a small JSON file, 32 workers", 6_000, partial(on_files, task=work.parse_json), 32),
        Row("40,000 submits, then their results", 40_000, work.burst),
        Row("submit().result() in a loop", 5_000, work.round_trips),
        Row("map", 40_000, work.mapped),
        Row("as_completed", 40_000, as_completed),
        Row("6 submitting threads", 42_000, work.from_threads),
        Row("tasks that sleep 1 ms", 400, work.sleeps),
        Row("files, beside a task that computes", 200, partial(work.beside_computing, paths=paths)),
    ]


def measure_here(number: int, side: str) -> float:
    with work.small_files() as paths:
        row = rows_for(MODULES[side], paths)[number]
        return work.on_a_new_pool(MODULES[side], row.workers, row.work, row.tasks)


def measure_apart(number: int, side: str) -> float:
    command = [sys.executable, "-P", "-m", __name__, str(number), side]
    return float(subprocess.check_output(command))


def main() -> int:
    gil = "" if getattr(sys, "_is_gil_enabled", lambda: True)() else ", free-threaded"
    print(f"Python {platform.python_version()}{gil}, {os.cpu_count()} CPUs, {WORKERS} workers\n")
    titles = [row.title for row in rows_for(pyworkq, [])]
    width = max(map(len, titles))
    print(f"{'Nanoseconds a task':<{width}} {'stdlib':>9} {'pyworkq':>9} {'ratio':>7}  range")
    for number, title in enumerate(titles):
        rounds = [[measure_apart(number, side) for side in MODULES] for _ in range(ROUNDS)]
        stdlibs, ours = map(median, zip(*rounds, strict=True))
        ratios = [first / second for first, second in rounds]
        print(
            f"{title:<{width}} {stdlibs:9,.0f} {ours:9,.0f} {median(ratios):6.1f}x  "
            f"{min(ratios):.1f} to {max(ratios):.1f}",
            flush=True,
        )
    return 0


if __name__ == "__main__":
    print(measure_here(int(sys.argv[1]), sys.argv[2]))
