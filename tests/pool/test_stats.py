"""stats(): the counters, the state and the timings. test_model.py checks their arithmetic."""

import dataclasses
import threading
import time

import pytest

from pyworkq import BrokenThreadPool, PoolStats

from ..support import PATIENCE
from .helpers import assert_at_rest, assert_stats, echo, fail, in_thread, race, results

COUNTERS = ["accepted", "completed", "failed", "cancelled", "dropped", "rejected", "caller_ran"]


def test_a_new_pool_shows_its_sizes_and_nothing_else(make_pool):
    pool = make_pool(4, "new", core_workers=2, queue_size=9)
    assert_stats(pool, name="new", state="running", max_workers=4, core_workers=2, queue_size=9)
    assert_stats(pool, **dict.fromkeys([*COUNTERS, "pool_size", "active", "largest", "queued"], 0))
    for times in (pool.stats().wait_time, pool.stats().run_time):
        assert (times.p50, times.p99, times.max) == (0, 0, 0)


def test_stats_are_a_frozen_snapshot(make_pool):
    pool = make_pool(1)
    stats = pool.stats()
    pool.submit(echo).result(PATIENCE)
    assert isinstance(stats, PoolStats)
    assert stats.accepted == 0
    with pytest.raises(dataclasses.FrozenInstanceError):
        stats.accepted = 1


def test_the_state_follows_a_shutdown(make_pool, gate):
    pool = make_pool(1)
    gate.occupy(pool)
    pool.shutdown(wait=False)
    assert_stats(pool, state="shutting_down", active=1)
    gate.open()
    pool.shutdown()
    assert_stats(pool, state="terminated", pool_size=0, largest=1)


def test_a_broken_pool_counts_its_tasks_as_dropped(make_pool):
    pool = make_pool(1, initializer=fail)
    assert isinstance(pool.submit(echo).exception(PATIENCE), BrokenThreadPool)
    assert_stats(pool, state="broken", accepted=1, dropped=1)


def test_a_task_is_counted_before_its_future_is_seen_done(make_pool):
    pool = make_pool(2)
    for number in range(1, 300):
        pool.submit(fail).exception(PATIENCE)
        assert_stats(pool, completed=number, failed=number, active=0)


def test_counters_never_fall_and_parts_never_exceed_their_whole(make_pool):
    pool, done = make_pool(2, queue_size=2, policy="caller_runs"), threading.Event()

    def watch():
        earlier = pool.stats()
        while not done.wait(0.0001):
            now = pool.stats()
            assert all(getattr(now, name) >= getattr(earlier, name) for name in COUNTERS)
            assert now.failed <= now.completed <= now.accepted - now.cancelled - now.dropped
            assert now.caller_ran <= now.rejected
            assert now.active <= now.pool_size <= now.largest <= 2
            assert now.queued <= 2
            earlier = now

    def load():
        for _ in range(3000):
            pool.submit(fail)
            pool.submit(echo).cancel()

    watcher = in_thread(watch)
    race(load, load)
    done.set()
    watcher.result(PATIENCE)
    pool.shutdown()
    assert_at_rest(pool)
    assert pool.stats().accepted + pool.stats().rejected == 12_000


def test_the_timings_tell_waiting_from_running(make_pool):
    pool, began = make_pool(1), time.perf_counter()
    submitted = threading.Event()
    futures = [pool.submit(lambda: (submitted.wait(PATIENCE), time.sleep(0.05)))]
    futures += [pool.submit(echo) for _ in range(9)]
    submitted.set()
    results(futures)
    stats, elapsed = pool.stats(), time.perf_counter() - began
    # The percentiles come from buckets, hence the slack.
    assert stats.run_time.p50 < 0.04 < stats.run_time.p99 <= stats.run_time.max <= elapsed
    assert 0.04 < stats.wait_time.p50 <= stats.wait_time.p99 <= stats.wait_time.max <= elapsed


def test_one_slow_task_among_many_quick_ones_shows_in_the_maximum(make_pool):
    pool = make_pool(1)
    results([pool.submit(time.sleep, 0.05) if n == 3000 else pool.submit(int) for n in range(5000)])
    assert pool.stats().run_time.p50 < 0.03 < pool.stats().run_time.max


def test_a_task_is_queued_while_its_worker_is_in_a_callback(make_pool, gate):
    pool, release = make_pool(1), threading.Event()
    pool.submit(release.wait).add_done_callback(gate)
    release.set()
    gate.await_arrivals()
    pool.submit(echo)
    assert_stats(pool, pool_size=1, active=0, queued=1)
