"""The `compare` fixture: one row of a table, with the sides taking turns in one run."""

import gc
import statistics
import sys

import pytest

from .sides import FREE_THREADED
from .tables import format_row

OURS = "pyworkq"
rows = []


@pytest.fixture
def compare(benchmark, request):
    """Measure each side, and record the medians with pytest-benchmark.

    `sides` maps a name to a callable that does the work once, checks its results, and returns its
    cost in `unit` (see `timed` in sides.py); lower is better. The side named "pyworkq" is ours,
    and None stands for a peer that is not installed. A side that measures several
    things at once returns a dict of them, which gives a row for each.

    `targets` maps a peer to the ratio aimed at, or each of several things to such a mapping.
    A miss is reported and fails nothing.
    """

    def run(title, sides, *, targets=None, unit="ns a task", rounds=7):
        costs = {name: [] for name, side in sides.items() if side is not None}

        def turn(name):
            costs[name].append(sides[name]())

        def peers_take_their_turns():
            for name in costs:
                if name != OURS:
                    gc.collect()  # so that no side pays for another's garbage
                    turn(name)
            gc.collect()

        benchmark.pedantic(lambda: turn(OURS), setup=peers_take_their_turns, rounds=rounds)
        assert not (FREE_THREADED and sys._is_gil_enabled()), "a peer has turned the GIL on"
        several = isinstance(costs[OURS][0], dict)
        recorded = benchmark.extra_info["rows"] = [
            {
                "table": request.module.__doc__.splitlines()[0].rstrip("."),
                "title": f"{title}: {part}" if several else title,
                "unit": unit,
                "targets": (targets or {}).get(part, targets) or {},
                "costs": dict.fromkeys(sides)
                | {
                    name: statistics.median(each[part] if several else each for each in measured)
                    for name, measured in costs.items()
                },
            }
            for part in (costs[OURS][0] if several else [None])
        ]
        rows.extend(recorded)

    return run


def pytest_benchmark_update_machine_info(machine_info):
    machine_info["free_threaded"] = FREE_THREADED


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("ratios")
    for row in rows:
        terminalreporter.line(format_row(row))
