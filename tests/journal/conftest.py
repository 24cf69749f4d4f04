import math

import pytest

from pyworkq import ThreadPoolExecutor


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tasks.db"


@pytest.fixture
def pool():
    with ThreadPoolExecutor(1, "worker") as pool:
        yield pool


@pytest.fixture(autouse=True)
def no_scans(monkeypatch):
    """So that on a slow machine no scan adopts what a test expects from `recover`."""
    monkeypatch.setattr("pyworkq._journal.recovery.SCAN_SECONDS", math.inf)


@pytest.fixture
def small_pages(monkeypatch):
    """So that a few tasks span several pages and windows."""
    for module in "backlog", "folder", "recovery":
        monkeypatch.setattr(f"pyworkq._journal.{module}.PAGE", 3)
    monkeypatch.setattr("pyworkq._journal.recovery.WINDOW", 6)
