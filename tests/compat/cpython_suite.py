"""Runs modules of CPython's own tests with pyworkq's classes in place of the stdlib's.

    python cpython_suite.py MODULE[,MODULE...] {pyworkq,stdlib} [START_METHOD]

The second argument says whose wait() and as_completed() to use. With a start method, the tests are
those of the process pool.
"""

import concurrent.futures
import concurrent.futures._base
import importlib
import sys
import unittest
from types import SimpleNamespace

import pyworkq

# The tests of the process pool that do not apply. docs/migration.md gives the reasons.
DIFFERENT_ON_PURPOSE = {
    "test_broken_process_pool_traceback",
    "test_cancel_futures",
    "test_error_at_task_unpickle",
    "test_error_during_result_unpickle_in_result_handler",
    "test_exit_at_task_unpickle",
    "test_exit_during_result_unpickle_in_result_handler",
    "test_failed_worker_replacement_breaks_pool",
    "test_force_shutdown_during_max_tasks_worker_exit",
    "test_force_shutdown_workers_invalid_op",
    "test_gc_during_max_tasks_worker_exit_gh152967",
    "test_kill_workers",
    "test_killed_child",
    "test_max_workers_too_large",
    "test_python_finalization_error",
    "test_shutdown_no_wait_max_tasks_gh119592",
    "test_terminate_workers",
}


def lend_internals(executor_type):
    """Three tests wait for a pool's end through the stdlib's threads, which ours does not have."""

    def manager_thread(executor):
        return SimpleNamespace(join=executor._pyworkq_pool.join)

    executor_type._executor_manager_thread = property(manager_thread)
    executor_type._call_queue = SimpleNamespace(join_thread=lambda: None)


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


def tests_in(name):
    module = importlib.import_module(f"test.test_concurrent_futures.{name}")
    if hasattr(module, "assert_python_ok"):
        aim_programs_at_pyworkq(module)
    return each_test(unittest.defaultTestLoader.loadTestsFromModule(module))


def main(names, waiting, start_method=None):
    importlib.import_module("concurrent.futures.process")  # keeps the stdlib's Future
    concurrent.futures.ThreadPoolExecutor = pyworkq.ThreadPoolExecutor
    concurrent.futures.Future = concurrent.futures._base.Future = pyworkq.Future
    if waiting == "pyworkq":
        concurrent.futures.wait = pyworkq.wait
        concurrent.futures.as_completed = pyworkq.as_completed

    if start_method is not None:
        concurrent.futures.ProcessPoolExecutor = pyworkq.ProcessPoolExecutor
        lend_internals(pyworkq.ProcessPoolExecutor)

    util = importlib.import_module("test.test_concurrent_futures.util")
    assert util.ThreadPoolMixin.executor_type is pyworkq.ThreadPoolExecutor
    assert util.ProcessPoolSpawnMixin.executor_type is concurrent.futures.ProcessPoolExecutor
    assert type(util.PENDING_FUTURE) is pyworkq.Future

    def is_chosen(test):
        kind, name = test.id().split(".")[-2:]
        if start_method is None:
            return isinstance(test, util.ThreadPoolMixin) or kind == "FutureTests"
        if kind == "FailingInitializerResourcesTest":
            return name == f"test_{start_method}"
        return getattr(test, "ctx", None) == start_method and name not in DIFFERENT_ON_PURPOSE

    tests = [test for name in names.split(",") for test in tests_in(name) if is_chosen(test)]
    result = unittest.TextTestRunner(verbosity=2).run(unittest.TestSuite(tests))
    return 0 if tests and result.wasSuccessful() else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
