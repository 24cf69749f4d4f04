"""The rate has the real clock, so these check only that nothing is early."""

import time

import pytest

import pyworkq

from ..support import PATIENCE
from .helpers import HOUR, Flaky, totals


@pytest.fixture
def throttled(make_pool):
    """Its next start is an hour away."""
    pool = make_pool(4, rate=1 / HOUR)
    pool.submit(int).result(PATIENCE)
    return pool


@pytest.mark.parametrize("way", ["map", "retries", "nested", "caller_runs"])
def test_no_start_is_before_its_slot(make_pool, way):
    bound = {"queue_size": 0, "policy": way} if way == "caller_runs" else {}
    pool, starts = make_pool(1 if way == "nested" else 4, rate=500, **bound), []
    note = lambda _=None: starts.append(time.perf_counter())  # noqa: E731
    began = time.perf_counter()
    if way == "retries":
        retry, flaky = pyworkq.Retry(20, backoff=0), Flaky(19)
        pool.options(retry=retry).submit(lambda: (note(), flaky()))
    elif way == "nested":
        pool.submit(lambda: list(pool.map(note, range(20)))).result(PATIENCE)
    else:
        list(pool.map(note, range(20)))
    pool.shutdown()
    assert len(starts) == 20
    assert all(start - began >= number / 500 for number, start in enumerate(sorted(starts)))


def test_waiting_tasks_are_queued_and_can_be_cancelled_or_drained(throttled):
    futures = [throttled.submit(int) for _ in range(10)]
    assert (throttled.stats().active, throttled.stats().queued) == (0, 10)
    assert futures[0].cancel()
    assert len(throttled.drain(0).unstarted) == 9
    assert totals(throttled) == (1, 0, 10, 0)


@pytest.mark.parametrize("rate", [None, 10_000])
def test_resize_applies_to_the_tasks_that_wait(throttled, rate):
    futures = [throttled.submit(abs, number) for number in range(10)]
    throttled.resize(rate=rate)
    assert [future.result(PATIENCE) for future in futures] == list(range(10))


def test_the_highest_priority_gets_the_next_slot(make_pool):
    pool, order = make_pool(1, rate=1 / HOUR), []
    pool.submit(int).result(PATIENCE)
    for priority in "low", "normal", "high":
        pool.options(priority=priority).submit(order.append, priority)
    pool.resize(rate=1000)
    pool.shutdown()
    assert order == ["high", "normal", "low"]


def test_the_wait_counts_towards_queue_timeout(make_pool):
    pool = make_pool(2, rate=1 / HOUR, queue_timeout=0.02)
    errors = [future.exception(PATIENCE) for future in [pool.submit(int), pool.submit(int)]]
    assert {error.reason for error in errors if error} == {"expired"}  # only one has a slot
