"""CPython's own tests of thread pools and futures, from the interpreter's `test` package."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

from ..support import PATIENCE

RUNS = [
    ("test_thread_pool", "pyworkq"),
    ("test_future", "pyworkq"),
    ("test_init", "pyworkq"),
    ("test_shutdown", "pyworkq"),
    ("test_wait", "pyworkq"),
    ("test_wait", "stdlib"),
    ("test_as_completed", "pyworkq"),
    ("test_as_completed", "stdlib"),
]


def interpreter_has_the_tests():
    try:
        return importlib.util.find_spec("test.test_concurrent_futures.test_future") is not None
    except ModuleNotFoundError:
        return False


needs_cpythons_tests = pytest.mark.skipif(
    not interpreter_has_the_tests(), reason="this Python was installed without its own tests"
)


def run_cpythons_tests(folder, *arguments):
    command = [sys.executable, "-P", Path(__file__).with_name("cpython_suite.py"), *arguments]
    process = subprocess.run(
        command, cwd=folder, capture_output=True, text=True, timeout=PATIENCE * 3
    )
    assert process.returncode == 0, process.stdout + process.stderr


@needs_cpythons_tests
@pytest.mark.parametrize("run", RUNS, ids="-".join)
def test_cpythons_tests_pass(run, tmp_path):
    run_cpythons_tests(tmp_path, *run)
