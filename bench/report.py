"""Writes docs/benchmarks.md and its chart from pytest-benchmark's JSON files.

    python -m bench.report FULL_RUN.json [OTHER_PYTHON.json ...]

The first file gives the tables. The others add a column each to the table of Python versions.
"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

from .tables import describe_peers, format_cost, format_ratio

DOCS = Path(__file__).parent.parent / "docs"
EVERYDAY, HEADLINE = "Everyday tasks", "Small tasks"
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
        return list(dict.fromkeys([EVERYDAY, HEADLINE, *(row["table"] for row in self.rows)]))


def markdown(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def describe_row(row):
    ours = f"{format_cost(row['costs']['pyworkq'])} {row['unit']}"
    return [row["title"], ours, describe_peers(row)]


def results_table(rows):
    return markdown(["Work", "pyworkq", "Peers (cost, and ratio)"], map(describe_row, rows))


def stdlib_ratio(row):
    return row["costs"]["stdlib"] / row["costs"]["pyworkq"]


def versions_table(runs):
    columns = [{row["title"]: row for row in run.table(HEADLINE)} for run in runs]

    def cell(row):
        return f"{format_ratio(stdlib_ratio(row))} ({format_cost(row['costs']['pyworkq'])})"

    return markdown(
        ["Ratio to the stdlib (our cost)", *(run.python for run in runs)],
        [[title, *(cell(column[title]) for column in columns)] for title in columns[0]],
    )


def draw_chart(run):
    rows = run.table(HEADLINE)[:2]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "pyworkq", "font.size": 10})
    figure, panels = plt.subplots(1, len(rows), figsize=(9.5, 2.8), layout="constrained")
    for panel, row in zip(panels, rows, strict=True):
        rates = sorted((1e9 / cost, name) for name, cost in row["costs"].items() if cost)
        colours = ["#1f6feb" if name == "pyworkq" else "#9aa4af" for _, name in rates]
        bars = panel.barh([name for _, name in rates], [rate for rate, _ in rates], color=colours)
        panel.bar_label(bars, fmt="{:,.0f}", padding=3)
        panel.set_title(row["title"].replace("`", ""), loc="left", fontsize=11)
        panel.set(xticks=[], xlim=(0, rates[-1][0] * 1.3), xlabel="tasks a second")
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(DOCS / "benchmarks.svg", metadata={"Date": None, "Creator": None})


def main(paths):
    first, *others = runs = [Run(path) for path in paths]
    cpu = first.machine["cpu"]
    sections = [
        f"Measured with `make bench` on {cpu['brand_raw']}, {cpu['count']} CPUs, "
        f"{first.machine['system']} on {first.machine['machine']}, Python {first.python}."
    ]
    sections += [
        f"### {name}\n\n{results_table(first.table(name))}" for name in first.table_names()
    ]
    if others:
        sections.insert(3, f"### Python versions\n\n{versions_table(runs)}")
    for run in others:
        if rows := [row for row in run.rows if row["table"] != HEADLINE]:
            sections.append(f"### More on Python {run.python}\n\n{results_table(rows)}")

    page = DOCS / "benchmarks.md"
    before, _, rest = page.read_text(encoding="utf-8").partition(BEGIN)
    after = rest.partition(END)[2]
    page.write_text("\n\n".join([before + BEGIN, *sections, END + after]), encoding="utf-8")
    draw_chart(first)


if __name__ == "__main__":
    main(sys.argv[1:])
