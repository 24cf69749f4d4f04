"""Short forms of `make soak` and `make leaks`, and proof that their checks can fail."""

from pathlib import Path

import pytest

from pyworkq import Future

from ..support import needs_proc, run_python
from .leaks import PATHS
from .ledger import Ledger


def run_module(name, *arguments, before="", **options):
    # Appended, so that the installed package comes before the checkout's.
    source = f"import sys; sys.path.append({str(Path(__file__).parents[2])!r})\n"
    source += f"from tests.soak.{name} import *\n{before}\nmain()"
    return run_python(source, *arguments, **options).stdout


@pytest.mark.slow
def test_a_short_soak_accounts_for_every_task():
    assert " in 30 rounds" in run_module("soak", "--seed", "1", "--rounds", "30")


@pytest.mark.parametrize(
    ("runs", "ending", "complaint"),
    [
        (2, lambda future: future.set_result(0), "ran twice"),
        (0, lambda future: None, "left pending"),
        (1, Future.cancel, "its future denies it"),
        (0, lambda future: future.set_result(0), "Entry"),
    ],
)
def test_the_ledger_notices_a_task_that_did_not_end_exactly_once(runs, ending, complaint):
    entry = Ledger().open("submit")
    entry.calls, entry.future = [None] * runs, Future()
    ending(entry.future)
    with pytest.raises(AssertionError, match=complaint):
        entry.audit()


def test_the_ledger_notices_a_lost_task_that_has_no_future(make_pool):
    ledger, pool = Ledger(), make_pool(1)
    ledger.open("execute")
    pool.execute(int)  # counted as completed, though the entry never ran
    pool.shutdown()
    with pytest.raises(AssertionError):
        ledger.audit([pool], has_foreign_tasks=False)


@needs_proc
@pytest.mark.measures_memory
@pytest.mark.parametrize("path", PATHS)
def test_references_and_memory_stay_flat(path):
    assert f"{path}: flat" in run_module("leaks", "--tasks", "20000", path)


@needs_proc
@pytest.mark.measures_memory
@pytest.mark.parametrize(
    "leak",
    ["[object() for _ in range(100)]", "[pyworkq.Future] * 100", "b'x' * 1_000_000"],
    ids=["blocks", "references", "bytes"],
)
def test_the_leak_check_notices_a_leak(leak):
    leaky = f"""
def leaky_path(kept=[]):
    while True:
        yield kept.append({leak})
PATHS["leaky"] = leaky_path
"""
    output = run_module("leaks", "--tasks", "20000", "leaky", before=leaky, returncode=1)
    assert "leaky: NOT FLAT" in output
