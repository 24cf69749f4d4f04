import pytest

import pyworkq

from ..support import PATIENCE
from .helpers import totals


def started_order(pool, gate, priorities):
    order = []
    gate.occupy(pool)
    for number, priority in enumerate(priorities):
        pool.options(priority=priority).submit(order.append, number)
    gate.open()
    pool.shutdown()
    return order


def test_the_highest_starts_first_and_each_level_is_in_order(make_pool, gate):
    order = started_order(make_pool(1), gate, ["low", "normal", "high"] * 3)
    assert order == [2, 5, 8, 1, 4, 7, 0, 3, 6]


@pytest.mark.parametrize("lower", [["normal"], ["low"], ["normal", "low"]])
def test_a_waiting_lower_level_gets_one_start_in_32(make_pool, gate, lower):
    priorities = lower * 20 + ["high"] * 500
    order = [priorities[number] for number in started_order(make_pool(1), gate, priorities)]
    for start in range(480):
        window = order[start : start + 32]
        assert all(1 <= window.count(level) <= 2 for level in lower)


def test_a_cancelled_task_leaves_its_level(make_pool, gate):
    pool = make_pool(1, queue_size=2)
    gate.occupy(pool)
    for _ in range(100):
        for priority in "high", "low":
            assert pool.options(priority=priority).submit(int).cancel()
    gate.open()
    assert totals(pool) == (1, 0, 200, 0)


def test_discard_oldest_evicts_from_the_lowest_level(make_pool, gate):
    pool = make_pool(1, queue_size=3, policy="discard_oldest")
    gate.occupy(pool)
    levels = ["normal", "low", "low", "high", "high", "low", "normal"]
    futures = [pool.options(priority=level).submit(int) for level in levels]
    assert [future.done() for future in futures] == [True, True, True, False, False, True, False]
    assert all(future.exception().reason == "discarded" for future in futures if future.done())


def test_drain_hands_back_the_oldest_first(make_pool, gate):
    pool = make_pool(1)
    gate.occupy(pool)
    for number, level in enumerate(["low", "high", "normal", "high"]):
        pool.options(priority=level).submit(abs, number)
    assert [task.args for task in pool.drain(0).unstarted] == [(0,), (1,), (2,), (3,)]


def test_every_level_expires_on_a_stalled_pool(make_pool, gate):
    pool = make_pool(1, queue_timeout=0.02, initializer=gate)
    futures = [pool.options(priority=level).submit(int) for level in ("low", "normal", "high")]
    for future in futures:
        with pytest.raises(pyworkq.RejectedExecutionError, match="expired"):
            future.result(PATIENCE)
