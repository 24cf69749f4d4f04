"""Each entry point, with each policy, option and caller, on a pool that is full."""

import asyncio
import logging
from pathlib import Path

import pytest

import pyworkq

from ..support import run_python
from .catalogue import CALLERS, ENTRIES, POOLS, combinations
from .trial import try_all

PAIRS = [
    (entry, caller)
    for entry in ENTRIES
    for caller in CALLERS
    if CALLERS[caller].can_use(ENTRIES[entry])
]


@pytest.fixture(autouse=True)
def no_reports(caplog):
    """A diagnosis and a warning for each full pool would cost more than the trials do."""
    caplog.set_level(logging.ERROR, "pyworkq")
    pyworkq.set_refusal_report_interval(None)
    yield
    pyworkq.set_refusal_report_interval(600)


@pytest.mark.parametrize(("entry", "caller"), PAIRS)
@pytest.mark.parametrize("pool", POOLS)
def test_a_task_runs_or_is_refused_once_and_in_the_right_place(pool, entry, caller, tmp_path):
    tables = {pool: POOLS[pool]}, {entry: ENTRIES[entry]}, {caller: CALLERS[caller]}
    try_all(combinations(*tables), tmp_path)


def test_so_does_a_task_from_run_in_executor_after_install(tmp_path):
    source = """
        import logging, sys, pyworkq
        sys.path.append(sys.argv[1])
        from tests.combinations import catalogue, trial

        logging.disable(logging.WARNING)
        pyworkq.set_refusal_report_interval(None)
        pyworkq.install()
        del catalogue.POLICIES["Overflow to the stdlib"]  # whose pool is ours from now on
        trial.try_all(catalogue.combinations(entries=catalogue.INSTALLED_ENTRIES), sys.argv[2])
    """
    run_python(source, str(Path(__file__).parents[2]), str(tmp_path))


def test_run_is_refused_by_name_without_a_loop(make_pool):
    with pytest.raises(RuntimeError, match=r"run\(\) must be awaited in an asyncio event loop"):
        make_pool(1).run(int).send(None)


def test_group_run_is_refused_by_name_in_a_plain_with(make_pool):
    async def main():
        with make_pool(1).group() as group, pytest.raises(RuntimeError, match="`async with`"):
            group.run(int)

    asyncio.run(main())
