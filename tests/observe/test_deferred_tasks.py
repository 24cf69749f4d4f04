"""Diagnoses of pools whose tasks wait for a key, a delay, a retry or the rate."""

import threading

import pytest

import pyworkq

from ..diagnosing import assert_undecided, headline, once_asleep
from ..support import PATIENCE, throw, wait_until

NEVER = 3600


def assert_not_short_of_workers(pool, reason):
    diagnosis = once_asleep(pool)
    assert (diagnosis.cause, diagnosis.more_workers_help) == ("healthy", False)
    assert reason in headline(diagnosis)


def test_a_queue_behind_one_key_is_no_shortage_of_workers(make_pool, gate):
    pool = make_pool(4)
    for _ in range(9):
        pool.options(key="account").submit(gate)
    assert_not_short_of_workers(pool, "wait for their key")
    assert "not ready  8 of the queued" in str(pool.diagnose(0))


def test_a_pool_that_is_full_of_delayed_tasks_is_no_shortage_of_workers(make_pool):
    pool = make_pool(2, queue_size=2)
    for _ in range(4):
        pool.options(delay=NEVER).submit(int)
    with pytest.raises(pyworkq.RejectedExecutionError):
        pool.submit(int)
    assert_not_short_of_workers(pool, "a delay")


def test_tasks_between_attempts_are_no_shortage_of_workers(make_pool):
    pool, retry = make_pool(2), pyworkq.Retry(backoff=NEVER, max_backoff=NEVER)
    for _ in range(4):
        pool.options(retry=retry).submit(throw, OSError())
    assert_not_short_of_workers(pool, "a retry")


def test_a_queue_behind_the_rate_is_no_shortage_of_workers(make_pool):
    pool = make_pool(4, rate=0.001)
    for _ in range(9):
        pool.submit(int)
    assert_not_short_of_workers(pool, "rate of 0.001 starts a second")


@pytest.mark.parametrize(("sizing", "options"), [({}, {"delay": NEVER}), ({"rate": 0.001}, {})])
def test_a_worker_that_waits_for_such_a_task_is_not_deadlocked(make_pool, sizing, options):
    pool = make_pool(1, **sizing)
    pool.submit(lambda: pool.options(**options).submit(int).result(PATIENCE))
    assert_undecided(once_asleep(pool), "waiting for a task that waits for")


def test_a_task_past_its_timeout_still_has_its_worker(make_pool):
    pool, lock = make_pool(1), threading.Lock()

    def overdue():
        with lock:
            pass

    with lock:
        wait_until(pool.options(timeout=0.001).submit(overdue).done)
        diagnosis = once_asleep(pool)
    assert (diagnosis.cause, diagnosis.more_workers_help) == ("blocked", False)
    assert diagnosis.workers[0].task == overdue.__qualname__
