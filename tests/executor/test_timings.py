"""`wait_time` and `run_time`, checked against the test's own clock and never against a speed."""

import time

import pytest

# A percentile is the middle of a bucket, and an unsampled run is timed by a coarse clock.
BUCKET_ERROR = 0.07
COARSE_TICK = 0.016


def timed_sleep(seconds):
    started = time.perf_counter()
    time.sleep(seconds)
    return time.perf_counter() - started


def test_timings_are_zero_before_the_first_task(make_pool):
    stats = make_pool(1).stats()
    for timing in (stats.wait_time, stats.run_time):
        assert (timing.p50, timing.p99, timing.max) == (0, 0, 0)


def test_run_time_tells_the_usual_task_from_the_slow_ones(make_pool):
    pool = make_pool(1)
    inside, outside = [], []
    for seconds in [0.001] * 27 + [0.05] * 3:
        started = time.perf_counter()
        inside.append(pool.submit(timed_sleep, seconds).result())
        outside.append(time.perf_counter() - started)
    pool.shutdown()
    inside.sort()
    outside.sort()
    run_time = pool.stats().run_time
    assert inside[14] * (1 - BUCKET_ERROR) <= run_time.p50 <= outside[15] * (1 + BUCKET_ERROR)
    assert inside[-2] * (1 - BUCKET_ERROR) <= run_time.p99 <= run_time.max
    assert inside[-1] <= run_time.max <= outside[-1]


def test_wait_time_is_the_time_in_the_queue(make_pool, gate):
    pool = make_pool(1)
    started = time.perf_counter()
    gate.occupy(pool)
    for _ in range(9):
        pool.submit(int)
    held = timed_sleep(0.05)
    gate.open()
    pool.shutdown()
    wait_time = pool.stats().wait_time
    assert held * (1 - BUCKET_ERROR) <= wait_time.p50 <= wait_time.p99 <= wait_time.max
    assert wait_time.max <= time.perf_counter() - started


@pytest.mark.parametrize("position", [1000, 1001])
def test_one_slow_task_in_a_flood_is_the_maximum_but_not_the_median(make_pool, gate, position):
    pool = make_pool(1)
    gate.occupy(pool)
    futures = [
        pool.submit(timed_sleep, 0.1) if number == position else pool.submit(int)
        for number in range(5000)
    ]
    gate.open()
    pool.shutdown()
    run_time = pool.stats().run_time
    assert run_time.p50 < futures[position].result() - COARSE_TICK <= run_time.max


def test_a_cancelled_task_is_not_timed(make_pool, gate):
    pool = make_pool(1)
    gate.occupy(pool)
    before = pool.stats().wait_time
    assert pool.submit(int).cancel()
    gate.open()
    pool.shutdown()
    assert pool.stats().wait_time == before
