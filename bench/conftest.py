"""Adds the ratios to pytest-benchmark's report."""

import pytest

import pyworkq

from .sides import FREE_THREADED
from .tables import format_row

rows = []


@pytest.fixture
def record_row():
    return rows.append


def pytest_benchmark_update_machine_info(machine_info):
    machine_info["pyworkq"] = pyworkq.__version__
    machine_info["free_threaded"] = FREE_THREADED


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("ratios")
    for row in rows:
        terminalreporter.line(format_row(row))
