"""Runs one module of CPython's own tests with pyworkq's classes in place of the stdlib's.

    python cpython_suite.py MODULE {pyworkq,stdlib}

The second argument says whose wait() and as_completed() to use.
"""

import concurrent.futures
import concurrent.futures._base
import importlib
import sys
import unittest

import pyworkq


def each_test(suite):
    for member in suite:
        yield from each_test(member) if isinstance(member, unittest.TestSuite) else [member]


def aim_programs_at_pyworkq(module):
    """Some tests run a program, which imports the executor for itself."""
    run = module.assert_python_ok
    theirs, ours = "from concurrent.futures import", "from pyworkq import"

    def run_ours(flag, source):
        assert theirs in source
        return run(flag, source.replace(theirs, ours))

    module.assert_python_ok = run_ours


def main(name, waiting):
    importlib.import_module("concurrent.futures.process")  # keeps the stdlib's Future
    concurrent.futures.ThreadPoolExecutor = pyworkq.ThreadPoolExecutor
    concurrent.futures.Future = concurrent.futures._base.Future = pyworkq.Future
    if waiting == "pyworkq":
        concurrent.futures.wait = pyworkq.wait
        concurrent.futures.as_completed = pyworkq.as_completed

    module = importlib.import_module(f"test.test_concurrent_futures.{name}")
    util = importlib.import_module("test.test_concurrent_futures.util")
    assert util.ThreadPoolMixin.executor_type is pyworkq.ThreadPoolExecutor
    assert type(util.PENDING_FUTURE) is pyworkq.Future
    if hasattr(module, "assert_python_ok"):
        aim_programs_at_pyworkq(module)

    tests = [
        test
        for test in each_test(unittest.defaultTestLoader.loadTestsFromModule(module))
        if isinstance(test, util.ThreadPoolMixin) or type(test).__name__ == "FutureTests"
    ]
    result = unittest.TextTestRunner(verbosity=2).run(unittest.TestSuite(tests))
    return 0 if tests and result.wasSuccessful() else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
