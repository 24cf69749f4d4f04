"""A process pool's workers are its processes, and not the threads that wait for them."""

import contextlib
import json
import logging
import multiprocessing
import os
import re
import time

import pytest

import pyworkq
from pyworkq._engine import monotonic
from pyworkq._inspect import answers
from pyworkq._observe import evidence

from ..diagnosing import assert_undecided, headline, once_asleep
from ..support import PATIENCE, needs_fork, needs_proc, run_python, wait_until

SPIN = "while True: pass"


@contextlib.contextmanager
def running(*call):
    """Yield a pool whose one worker makes the call."""
    with pyworkq.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            pool.submit(*call)
            wait_until(lambda: any(worker.task for worker in pool.diagnose(0).workers))
            yield pool
        finally:
            pool.kill_workers()


@needs_proc
def test_a_computing_process_is_shown_with_its_id_and_cpu_and_no_stack():
    with running(exec, SPIN) as pool:
        wait_until(lambda: pool.diagnose(0.05).cause == "cpu")
        wait_until(lambda: pool.diagnose(0.05).workers[0].cpu_share)
        diagnosis = pool.diagnose(0.02)
        (worker,) = diagnosis.workers
        with open(f"/proc/{worker.pid}/stat") as file:
            assert file.read().rpartition(") ")[2].startswith("R ")
    assert worker.pid != os.getpid() and (worker.task, worker.stack) == ("exec", ())
    assert f"cannot see the stack of another process: try `py-spy dump --pid {worker.pid}`" in str(
        diagnosis
    )
    assert re.search(rf"pid +running +CPU\n.* {worker.pid} .*%", str(diagnosis))
    assert "waiting for the GIL" not in str(diagnosis)


@needs_proc
def test_a_sleeping_process_is_not_taken_for_a_wait_on_the_network():
    with running(time.sleep, PATIENCE * 4) as pool:
        if not once_asleep(pool).workers[0].kernel_function:
            pytest.skip("this kernel does not say where a thread sleeps")
        wait_until(lambda: "1 for a sleep to end" in str(pool.diagnose(0.02)))
        wait_until(lambda: pool.diagnose(0.02).more_workers_help)


def test_without_readings_the_verdict_says_so(monkeypatch):
    monkeypatch.setattr(evidence, "read_processes", lambda pids, full: {})
    with running(time.sleep, PATIENCE * 4) as pool:
        diagnosis = pool.diagnose(0.02)
    assert_undecided(diagnosis, "whose use of the CPU could not be read")
    assert diagnosis.workers[0].pid and diagnosis.workers[0].cpu_share is None


def test_a_thread_that_waits_for_a_process_pool_waits_for_a_child_process(make_pool):
    with pyworkq.ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as processes:
        try:
            threads = make_pool(1)
            threads.submit(processes.submit(time.sleep, PATIENCE * 4).exception)
            wait_until(lambda: "a child process" in headline(threads.diagnose(0.02)))
        finally:
            processes.kill_workers()


def test_the_command_gets_the_same_diagnosis():
    with running(time.sleep, PATIENCE * 4) as pool:
        (worker,), question = pool.diagnose(0).workers, answers.diagnose_question(pool.stats().name)
        (found,) = json.loads(next(answers.answer(question)))["pools"]
    assert f"--pid {worker.pid}`" in found["text"]


@needs_fork
def test_a_forked_worker_does_not_report_its_copy_of_the_pool_to_the_commands():
    run_python("""
        import json, multiprocessing, pyworkq
        from pyworkq._inspect.answers import POOLS_QUESTION, answer

        def count_pools():
            return len(json.loads(next(answer(POOLS_QUESTION)))["pools"])

        with pyworkq.ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            assert count_pools() == 1
            assert pool.submit(count_pools).result() == 0
            assert count_pools() == 1
    """)


def test_a_long_run_is_reported_with_its_process_and_not_the_parents_stack(caplog):
    caplog.set_level(logging.WARNING, "pyworkq")
    context = multiprocessing.get_context("spawn")
    with pyworkq.ProcessPoolExecutor(1, context, warn_after=0.05) as pool:
        try:
            pid = pool.submit(os.getpid).result()
            pool.submit(time.sleep, PATIENCE * 4)
            wait_until(lambda: "'sleep' has run" in caplog.text)
        finally:
            pool.kill_workers()
    assert f"in the process {pid} of the worker" in caplog.text
    assert f"--pid {pid}`" in caplog.text and "File " not in caplog.text


def test_an_item_of_a_map_is_not_as_old_as_the_map():
    with pyworkq.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            results = pool.map(time.sleep, [0.05, 0.1, *[PATIENCE * 4] * 100])
            next(results)
            first_ended = monotonic()
            next(results)

            def is_younger():
                (worker,) = pool.diagnose(0).workers
                return worker.task == "sleep" and worker.running_for < monotonic() - first_ended

            wait_until(is_younger)
        finally:
            pool.kill_workers()
