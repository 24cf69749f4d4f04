"""Runs each row: its sides take turns, and every turn is a fresh process."""

import json
import os
import pkgutil

import pytest

from . import rows
from .host import undisturbed
from .measure import rows_of
from .sides import run_module

OURS = "pyworkq"
ROWS = [
    (table.name, name)
    for table in pkgutil.iter_modules(rows.__path__)
    for name in rows_of(table.name)
]


@pytest.mark.parametrize(("table", "name"), ROWS)
def test_row(benchmark, record_row, tmp_path_factory, table, name):
    def ask(*side):
        folder = {"BENCH_FOLDER": str(tmp_path_factory.getbasetemp())}
        return json.loads(
            run_module("bench.measure", table, name, *side, env=os.environ | folder) or "null"
        )

    row = ask()
    if row is None:
        pytest.skip("needs something that is not installed")
    sides, rounds, targets = row.pop("sides"), row.pop("rounds"), row.pop("targets")
    costs = {side: [] for side, is_installed in sides.items() if is_installed}

    def take_turn(side):
        costs[side].append(undisturbed(lambda: ask(side)))

    def peers_take_their_turns():
        for side in costs:
            if side != OURS:
                take_turn(side)

    benchmark.pedantic(lambda: take_turn(OURS), setup=peers_take_their_turns, rounds=rounds)
    first = costs[OURS][0]
    for part in first if isinstance(first, dict) else [None]:
        measured = {side: [each[part] if part else each for each in costs[side]] for side in costs}
        line = row | {
            "title": f"{row['title']}: {part}" if part else row["title"],
            "targets": targets.get(part, targets) or {},
            "costs": dict.fromkeys(sides) | measured,
        }
        benchmark.extra_info.setdefault("rows", []).append(line)
        record_row(line)
