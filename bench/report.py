"""Writes docs/benchmarks.md and its chart from pytest-benchmark's JSON files.

    python -m bench.report FULL_RUN.json [OTHER_PYTHON.json ...]

The first file gives the tables. The others add a column each to the table of Python versions.
"""

import json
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
        return list(
            dict.fromkeys([EVERYDAY, ASYNC, HEADLINE, *(row["table"] for row in self.rows)])
        )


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


def versions_table(runs):
    """Against the first peer of each row, which is the stdlib's way."""
    columns = [{(row["table"], row["title"]): row for row in run.rows} for run in runs]

    def cell(row):
        return describe_ratio(row, next(name for name in row["costs"] if name != "pyworkq"))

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


def main(paths):
    first, *others = [Run(path) for path in paths]
    cpu = first.machine["cpu"]
    sections = [
        f"Measured with `make bench` on {cpu['brand_raw']}, {cpu['count']} CPUs, "
        f"{first.machine['system']} on {first.machine['machine']}, Python {first.python}."
    ]
    sections += [
        f"### {name}\n\n{results_table(first.table(name))}" for name in first.table_names()
    ]
    if others:
        sections.append(f"### Other Python versions\n\n{versions_table(others)}")

    page = DOCS / "benchmarks.md"
    before, _, rest = page.read_text(encoding="utf-8").partition(BEGIN)
    after = rest.partition(END)[2]
    page.write_text("\n\n".join([before + BEGIN, *sections, END + after]), encoding="utf-8")
    draw_chart(first)


if __name__ == "__main__":
    main(sys.argv[1:])
