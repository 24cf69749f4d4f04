"""Growing, prestarting and retiring."""

import threading
import time

import pytest

from ..diagnosing import once_asleep
from ..support import PATIENCE, wait_until
from .helpers import assert_stats, echo, refusal, results


def spike(pool, workers):
    together = threading.Barrier(workers)
    results([pool.submit(together.wait, PATIENCE) for _ in range(workers)])


def shape_after_each_submit(pool, gate, submits):
    shapes = []
    for _ in range(submits):
        pool.submit(gate)
        shapes.append((pool.stats().pool_size, pool.stats().queued))
    return shapes


def test_no_thread_starts_before_the_first_task(make_pool):
    assert_stats(make_pool(4, core_workers=2), pool_size=0, largest=0)


def test_an_idle_worker_is_used_before_another_starts(make_pool):
    pool = make_pool(8, core_workers=4)
    for _ in range(200):
        pool.submit(echo).result(PATIENCE)
    assert_stats(pool, largest=1)


def test_eager_growth_starts_threads_and_then_queues(make_pool, gate):
    pool = make_pool(3, core_workers=1, queue_size=2)
    assert shape_after_each_submit(pool, gate, 5) == [(1, 0), (2, 0), (3, 0), (3, 1), (3, 2)]
    refusal(pool)


@pytest.mark.parametrize(
    ("core", "shapes"),
    [
        (0, [(1, 0), (1, 1), (1, 2), (2, 2), (3, 2)]),
        (1, [(1, 0), (1, 1), (1, 2), (2, 2), (3, 2)]),
        (2, [(1, 0), (2, 0), (2, 1), (2, 2), (3, 2)]),
    ],
)
def test_queue_first_fills_the_core_then_the_queue_then_grows(make_pool, gate, core, shapes):
    pool = make_pool(3, core_workers=core, queue_size=2, growth="queue_first")
    assert shape_after_each_submit(pool, gate, 5) == shapes
    refusal(pool)


def test_a_worker_started_by_a_full_queue_takes_the_oldest_task(make_pool, gate):
    pool = make_pool(2, core_workers=1, queue_size=1, growth="queue_first")
    gate.occupy(pool)
    order = []
    results([pool.submit(order.append, number) for number in range(2)])
    assert order == [0, 1]


@pytest.mark.parametrize(("core", "started"), [(None, 4), (0, 0), (3, 3)])
def test_prestart_starts_the_core_and_says_how_many(make_pool, core, started):
    initialized = threading.Semaphore(0)
    pool = make_pool(4, core_workers=core, initializer=initialized.release)
    assert pool.prestart() == started
    assert pool.prestart() == 0
    assert all(initialized.acquire(timeout=PATIENCE) for _ in range(started))
    assert_stats(pool, pool_size=started, active=0, accepted=0)


def test_prestart_counts_only_the_workers_that_were_missing(make_pool, gate):
    pool = make_pool(4, core_workers=3)
    gate.occupy(pool)
    assert pool.prestart() == 2


def test_prestart_after_shutdown_starts_nothing(make_pool):
    pool = make_pool(2)
    pool.shutdown()
    assert pool.prestart() == 0


@pytest.mark.parametrize("core", [0, 2])
@pytest.mark.parametrize("growth", ["eager", "queue_first"])
def test_idle_workers_retire_down_to_the_core_and_come_back(make_pool, core, growth):
    pool = make_pool(5, "ebb", core_workers=core, keep_alive=0.01, queue_size=0, growth=growth)
    for _ in range(2):
        spike(pool, 5)
        wait_until(lambda: sum(t.name.startswith("ebb_") for t in threading.enumerate()) == core)
        time.sleep(0.03)  # long enough for one too many to go
        assert_stats(pool, pool_size=core, largest=5)


@pytest.mark.parametrize(
    "options",
    [
        {"keep_alive": 0},
        {"core_workers": 0, "keep_alive": None},
        {"core_workers": 0, "keep_alive": float("inf")},
        {"core_workers": 0},
    ],
    ids=str,
)
def test_workers_stay_unless_they_are_above_the_core_and_past_keep_alive(make_pool, options):
    pool = make_pool(3, **options)
    spike(pool, 3)
    time.sleep(0.05)
    assert_stats(pool, pool_size=3)


def test_keep_alive_counts_from_the_end_of_the_last_task(make_pool):
    def outlast_keep_alive():
        time.sleep(0.08)
        return time.perf_counter()

    pool = make_pool(1, core_workers=0, keep_alive=0.05)
    ended = pool.submit(outlast_keep_alive).result(PATIENCE)
    wait_until(lambda: pool.stats().pool_size == 0)
    assert time.perf_counter() - ended >= 0.05


def test_after_a_spike_a_trickle_lets_the_pool_shrink(make_pool):
    # Workers that took turns would each get a task well within keep_alive, and none would retire.
    pool = make_pool(12, core_workers=1, keep_alive=0.2)
    spike(pool, 12)
    wait_until(lambda: pool.submit(pool.stats).result(PATIENCE).pool_size == 1)


def test_workers_that_idled_since_before_a_spike_retire_too(make_pool):
    pool = make_pool(12, core_workers=8, keep_alive=0.1)
    pool.prestart()
    once_asleep(pool)
    results([pool.submit(int) for _ in range(200)])

    def shrunk_under_a_steady_load():
        spike(pool, 6)
        return pool.stats().pool_size == 8

    wait_until(shrunk_under_a_steady_load)


def test_tasks_that_wait_for_each_other_all_start_in_a_pool_with_many_idle_workers(make_pool):
    pool = make_pool(100)
    for parties in 40, 100:
        barrier = threading.Barrier(parties, timeout=PATIENCE)
        arrivals = [pool.submit(barrier.wait) for _ in range(parties)]
        assert sorted(future.result() for future in arrivals) == list(range(parties))
        assert pool.stats().pool_size == parties
