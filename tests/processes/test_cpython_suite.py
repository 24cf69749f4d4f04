"""CPython's own tests of the process pool. Many of them sleep, so by default only a part runs."""

import multiprocessing
import os

import pytest

from ..compat.test_cpython_suite import needs_cpythons_tests, run_cpythons_tests

MODULES = "process_pool", "init", "shutdown", "deadlock", "wait", "as_completed"
METHODS = multiprocessing.get_all_start_methods()

if os.environ.get("PYWORKQ_ALL_CPYTHON_TESTS"):
    RUNS = [(module, method) for module in MODULES for method in METHODS]
else:
    RUNS = [(module, "fork") for module in MODULES[:4] if "fork" in METHODS] + [("init", "spawn")]


@needs_cpythons_tests
@pytest.mark.slow
@pytest.mark.parametrize(("module", "method"), RUNS)
def test_cpythons_tests_pass(module, method, tmp_path):
    run_cpythons_tests(tmp_path, f"test_{module}", "pyworkq", method)
