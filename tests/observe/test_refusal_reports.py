import _thread
import contextlib
import logging
import queue
import re
import threading
import weakref

import pytest

import pyworkq
from pyworkq import RejectedExecutionError
from pyworkq._engine import Helper
from pyworkq._observe import alerts

from ..diagnosing import once_asleep
from ..support import PATIENCE, run_python


@contextlib.contextmanager
def full_pool(name, policy="discard", queue_size=0):
    release = threading.Event()
    with pyworkq.ThreadPoolExecutor(1, name, queue_size=queue_size, policy=policy) as pool:
        for _ in range(1 + queue_size):
            pool.submit(release.wait)
        try:
            yield pool
        finally:
            release.set()


@pytest.fixture
def reports(caplog):
    """Return a function that gives the records of a pool's reports, once none is in progress."""

    def of(name):
        alerts.wait_for_reports(60)
        start = f"a task was refused; pool {name!r}"
        return [record for record in caplog.records if record.getMessage().startswith(start)]

    yield of
    pyworkq.set_refusal_report_interval(600)


@contextlib.contextmanager
def listening(listener):
    pyworkq.add_refusal_listener(listener)
    try:
        yield
    finally:
        pyworkq.remove_refusal_listener(listener)


def test_the_first_refusal_logs_a_diagnosis_from_another_thread(reports):
    with full_pool("first", "abort") as pool:
        once_asleep(pool)
        with pytest.raises(RejectedExecutionError):
            pool.submit(int)
        [record] = reports("first")
    assert (record.name, record.levelno) == ("pyworkq", logging.WARNING)
    assert record.threadName == "pyworkq-reporter"
    assert "rejected=1" in record.getMessage()
    assert "Pool 'first': blocked" in record.getMessage()


def test_every_policy_reports_each_pool_for_itself(reports):
    with contextlib.ExitStack() as stack:
        policies = {
            "caller_runs": "caller_runs",
            "discard": "discard",
            "discard_oldest": "discard_oldest",
            "block": pyworkq.Block(0),
            "overflow": pyworkq.Overflow(stack.enter_context(pyworkq.ThreadPoolExecutor(1))),
            "custom": lambda task, pool: pyworkq.Future(),
        }
        for name, policy in policies.items():
            pool = stack.enter_context(full_pool(name, policy, queue_size=1))
            with contextlib.suppress(RejectedExecutionError):
                pool.submit(int)
        assert {name: len(reports(name)) for name in policies} == dict.fromkeys(policies, 1)


def test_a_storm_of_refusals_from_many_threads_is_reported_once(reports):
    start = threading.Barrier(8)

    def storm(_):
        start.wait()
        for _ in range(200):
            pool.submit(int)

    with full_pool("storm") as pool, pyworkq.ThreadPoolExecutor(8) as clients:
        for _ in range(2):
            list(clients.map(storm, range(8)))
            assert len(reports("storm")) == 1


def test_the_next_report_comes_after_ten_minutes(reports):
    def age_the_last_report(seconds):
        alerts._reported_at[pool._pyworkq_pool] -= seconds
        pool._pyworkq_pool.report_due -= seconds

    with full_pool("later") as pool:
        counts = []
        for seconds in (500, 100, 0):
            pool.submit(int)
            counts.append(len(reports("later")))
            age_the_last_report(seconds)
    assert counts == [1, 1, 2]


def test_a_new_interval_applies_to_existing_pools(reports):
    with full_pool("settable") as pool:
        counts = []
        for interval in (None, 600, 600, 0):
            pyworkq.set_refusal_report_interval(interval)
            pool.submit(int)
            counts.append(len(reports("settable")))
    assert counts == [0, 1, 1, 2]


def test_the_submitter_goes_on_while_the_log_is_stuck(reports):
    stuck, release = threading.Event(), threading.Event()

    def stall(record):
        stuck.set()
        return release.wait()

    pyworkq.set_refusal_report_interval(0)  # so only the report in progress prevents another
    with full_pool("stalled", "abort") as pool:
        logging.getLogger("pyworkq").addFilter(stall)
        try:
            for _ in range(2):
                with pytest.raises(RejectedExecutionError):
                    pool.submit(int)
                stuck.wait()
        finally:
            release.set()
            logging.getLogger("pyworkq").removeFilter(stall)
        assert len(reports("stalled")) == 1


def test_a_listener_that_raises_is_logged_and_the_next_still_hears(reports, caplog):
    heard = queue.SimpleQueue()
    with full_pool("heard") as pool, listening(lambda diagnosis: 1 / 0), listening(heard.put):
        once_asleep(pool)
        pool.submit(int)
        while (diagnosis := heard.get()).stats.name != "heard":
            pass
    assert diagnosis.cause == "blocked"
    assert "a refusal listener raised for pool 'heard'" in caplog.text


def test_bad_listeners_and_intervals_are_refused():
    with pytest.raises(TypeError, match="listener"):
        pyworkq.add_refusal_listener("print")
    with pytest.raises(ValueError, match="not been added"):
        pyworkq.remove_refusal_listener(print)
    with pytest.raises(ValueError, match="seconds"):
        pyworkq.set_refusal_report_interval(-1)


def test_without_a_thread_to_spare_the_refusal_is_logged_bare(reports, monkeypatch):
    def no_more_threads(function, args):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(alerts, "_reporter", Helper("new", daemon=True))  # it has no idle thread
    with full_pool("exhausted", "abort") as pool:
        monkeypatch.setattr(_thread, "start_new_thread", no_more_threads)
        with pytest.raises(RejectedExecutionError):
            pool.submit(int)
    [record] = reports("exhausted")
    assert "no diagnosis" in record.getMessage()


def test_a_report_in_progress_does_not_keep_the_pool_alive(reports, gate):
    pool = pyworkq.pools.fixed(1, thread_name_prefix="dropped", policy="discard")
    gate.occupy(pool)
    pool.submit(int)
    reference = weakref.ref(pool)
    del pool
    assert reference() is None
    assert len(reports("dropped")) == 1


def test_the_report_is_in_the_log_when_shutdown_returns(caplog, monkeypatch):
    monkeypatch.setattr(alerts, "_SECONDS_TO_WAIT_FOR_LOG", PATIENCE)
    with full_pool("closing") as pool:
        pool.submit(int)
    assert "Pool 'closing'" in caplog.text


def test_a_refusal_that_ends_the_program_is_still_reported():
    program = f"""
import threading, pyworkq._observe.alerts
pyworkq._observe.alerts._SECONDS_TO_WAIT_FOR_LOG = {PATIENCE}
release = threading.Event()
pool = pyworkq.pools.fixed(1)
pool.submit(release.wait)
try:
    pool.submit(int)
finally:
    release.set()
"""
    # The advice depends on whether the task ends during the watch.
    advice = "More workers would|does not show whether to add workers"
    assert re.search(advice, run_python(program, returncode=1).stderr)


def test_only_a_pool_that_can_refuse_loads_the_diagnosis():
    program = """
import sys, pyworkq
for queue_size in (None, 1):
    pyworkq.ThreadPoolExecutor(queue_size=queue_size).submit(int).result()
    print("pyworkq._observe.diagnosis" in sys.modules)
"""
    assert run_python(program).stdout.split() == ["False", "True"]


def test_an_async_listener_is_refused():
    async def alert(diagnosis):
        pass

    with pytest.raises(TypeError, match="listener must not be an async function"):
        pyworkq.add_refusal_listener(alert)
