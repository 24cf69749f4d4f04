"""Writes docs/benchmarks.md and its chart from pytest-benchmark's JSON files.

    python -m bench.report [--keep] RUN.json [OTHER_PYTHON.json ...]

The first file gives the tables. The others add a column each to a table of Python versions. With
--keep, the tables that were not run stay as they are.
"""

import json
import re
import sys
from pathlib import Path
from statistics import median, mode

import matplotlib.pyplot as plt

from .tables import describe_peers, describe_ratio, our_cost

DOCS = Path(__file__).parent.parent / "docs"
EVERYDAY, HEADLINE = "Everyday tasks, on 32 workers", "Empty tasks"
ASYNC = "Async programs under `pyworkq run`"
BEGIN, END = "<!-- measured -->", "<!-- end of measured -->"


class Run:
    def __init__(self, path):
        data = json.loads(Path(path).read_text(encoding="utf-8"))
        self.machine = data["machine_info"]
        self.python = self.machine["python_version"] + (
            "t" if self.machine["free_threaded"] else ""
        )
        self.rows = [row for each in data["benchmarks"] for row in each["extra_info"]["rows"]]

    def table(self, name):
        return [row for row in self.rows if row["table"] == name]

    def table_names(self):
        names = dict.fromkeys([EVERYDAY, ASYNC, HEADLINE, *(row["table"] for row in self.rows)])
        return [name for name in names if self.table(name)]


def markdown(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def results_table(rows):
    """The usual unit stands in the header."""
    unit = mode(row["unit"] for row in rows)
    return markdown(
        ["Work", f"pyworkq, {unit}", "Times as fast as"],
        [
            [
                row["title"],
                f"{our_cost(row)} {row['unit']}".removesuffix(f" {unit}"),
                describe_peers(row),
            ]
            for row in rows
        ],
    )


def versions_table(runs, name):
    """Against the first peer of each row, which is the stdlib's way."""
    columns = [{(row["table"], row["title"]): row for row in run.table(name)} for run in runs]

    def cell(row):
        return describe_ratio(row, next(side for side in row["costs"] if side != "pyworkq"))

    return markdown(
        ["Times as fast as the stdlib", *(run.python for run in runs)],
        [
            [key[1], *(cell(column[key]) if key in column else "" for column in columns)]
            for key in {key: None for column in columns for key in column}
        ],
    )


def draw_chart(run):
    rows = run.table(HEADLINE)[:2]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "pyworkq", "font.size": 10})
    figure, panels = plt.subplots(1, len(rows), figsize=(9.5, 2.8), layout="constrained")
    for panel, row in zip(panels, rows, strict=True):
        rates = sorted((1e9 / median(cost), name) for name, cost in row["costs"].items() if cost)
        colours = ["#1f6feb" if name == "pyworkq" else "#9aa4af" for _, name in rates]
        bars = panel.barh([name for _, name in rates], [rate for rate, _ in rates], color=colours)
        panel.bar_label(bars, fmt="{:,.0f}", padding=3)
        panel.set_title(row["title"].replace("`", ""), loc="left", fontsize=11)
        panel.set(xticks=[], xlim=(0, rates[-1][0] * 1.3), xlabel="tasks a second")
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(DOCS / "benchmarks.svg", metadata={"Date": None, "Creator": None})


def main(arguments):
    first, *others = [Run(path) for path in arguments if path != "--keep"]
    page = DOCS / "benchmarks.md"
    before, _, rest = page.read_text(encoding="utf-8").partition(BEGIN)
    measured, _, after = rest.partition(END)
    kept = re.findall(r"### (.*)\n\n((?s:.*?))\n\n(?=###|$)", measured)
    sections = dict(kept if "--keep" in arguments else ())

    cpu = first.machine["cpu"]
    caption = (
        f"pyworkq {first.machine['pyworkq']} on {cpu['brand_raw']}, {cpu['count']} CPUs, "
        f"{first.machine['system']} on {first.machine['machine']}, Python {first.python}."
    )
    for name in first.table_names():
        sections[name] = f"{caption}\n\n{results_table(first.table(name))}"
        if any(run.table(name) for run in others):
            sections[name] += f"\n\n{versions_table(others, name)}"
    parts = [f"### {name}\n\n{text}" for name, text in sections.items()]
    page.write_text("\n\n".join([before + BEGIN, *parts, END + after]), encoding="utf-8")
    if first.table(HEADLINE):
        draw_chart(first)


if __name__ == "__main__":
    main(sys.argv[1:])
