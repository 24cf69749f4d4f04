"""Changing the sizes of a live pool."""

import pytest

from ..support import PATIENCE, Gate, wait_until
from .helpers import assert_stats, echo, fill, race, refusal, results


@pytest.fixture(params=["resize", "_max_workers"])
def set_max(request):
    if request.param == "resize":
        return lambda pool, size: pool.resize(max_workers=size)
    return lambda pool, size: setattr(pool, "_max_workers", size)


def test_a_higher_maximum_starts_the_queued_tasks(make_pool, gate, set_max):
    pool = make_pool(1)
    for _ in range(5):
        pool.submit(gate)
    set_max(pool, 4)
    gate.await_arrivals(4)
    assert pool._max_workers == 4
    assert_stats(pool, max_workers=4, core_workers=4, pool_size=4, queued=1)


def test_a_lower_maximum_retires_idle_workers_at_once(make_pool, set_max):
    pool = make_pool(4)
    pool.prestart()
    set_max(pool, 1)
    wait_until(lambda: pool.stats().pool_size == 1)
    assert pool.submit(echo, 1).result(PATIENCE) == 1


def test_workers_above_a_lower_maximum_finish_and_take_no_more(make_pool, gate, set_max):
    pool, earlier = make_pool(4), Gate()
    running = earlier.occupy(pool, 4)
    queued = [pool.submit(gate, number) for number in range(6)]
    set_max(pool, 2)
    earlier.open()
    results(running)
    gate.await_arrivals(2)
    wait_until(lambda: pool.stats().pool_size == 2)
    assert [future.running() for future in queued] == [True] * 2 + [False] * 4
    gate.open()
    assert results(queued) == list(range(6))


def test_a_smaller_queue_keeps_its_tasks_and_refuses_until_they_fit(make_pool, gate):
    pool = make_pool(1, queue_size=4)
    _, queued = fill(pool, gate)
    pool.resize(queue_size=2)
    assert_stats(pool, queued=4, queue_size=2)
    for _ in range(3):
        refusal(pool)
        queued.pop().cancel()
    queued.append(pool.submit(echo, 1))
    gate.open()
    assert results(queued) == [0, 1]


def test_a_queue_can_change_between_all_three_kinds(make_pool, gate):
    pool = make_pool(1, queue_size=0)
    fill(pool, gate)
    pool.resize(queue_size=1)
    queued = [pool.submit(echo, 0)]
    refusal(pool)
    pool.resize(queue_size=None)
    queued += [pool.submit(echo, number) for number in range(1, 100)]
    pool.resize(queue_size=0)
    refusal(pool)
    gate.open()
    assert results(queued) == list(range(100))


def test_a_smaller_queue_makes_a_queue_first_pool_grow(make_pool, gate):
    pool = make_pool(3, core_workers=1, queue_size=5, growth="queue_first")
    for _ in range(3):
        pool.submit(gate)
    pool.resize(queue_size=0)
    gate.await_arrivals(3)
    assert_stats(pool, pool_size=3)


def test_a_lower_core_and_a_shorter_keep_alive_reach_sleeping_workers(make_pool):
    pool = make_pool(4, keep_alive=None)
    pool.prestart()
    pool.resize(core_workers=2)
    pool.resize(keep_alive=0.01)
    wait_until(lambda: pool.stats().pool_size == 2)
    pool.resize(core_workers=0)
    wait_until(lambda: pool.stats().pool_size == 0)


def test_sizes_that_are_not_given_stay(make_pool):
    pool = make_pool(4, core_workers=2, queue_size=7)
    pool.resize()
    pool.resize(max_workers=5)
    assert_stats(pool, max_workers=5, core_workers=2, queue_size=7)
    pool.resize(core_workers=None)
    assert_stats(pool, max_workers=5, core_workers=5, queue_size=7)


def test_sizes_given_together_are_checked_together(make_pool):
    pool = make_pool(8, core_workers=6)
    pool.resize(max_workers=2, core_workers=1)
    assert_stats(pool, max_workers=2, core_workers=1)


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"queue_size": 9, "max_workers": 0}, "max_workers"),
        ({"queue_size": 9, "max_workers": None}, "max_workers"),
        ({"queue_size": 9, "max_workers": 1}, "core_workers"),
        ({"max_workers": 9, "core_workers": 10}, "core_workers"),
        ({"max_workers": 9, "queue_size": -1}, "queue_size"),
        ({"max_workers": 9, "queue_size": None}, "queue_size"),
        ({"max_workers": 9, "keep_alive": float("nan")}, "keep_alive"),
        ({"max_workers": 9, "policy": "block"}, "policy"),
    ],
)
def test_a_refused_resize_changes_nothing(make_pool, gate, change, name):
    pool = make_pool(3, core_workers=2, queue_size=0, growth="queue_first")
    fill(pool, gate)
    with pytest.raises((TypeError, ValueError), match=name):
        pool.resize(**change)
    assert_stats(pool, max_workers=3, core_workers=2, queue_size=0)
    refusal(pool)


def test_racing_resizes_of_different_sizes_all_take_effect(make_pool):
    pool = make_pool(1, queue_size=0)

    def raise_step_by_step(name):
        for size in range(1, 500):
            pool.resize(**{name: size})
            assert getattr(pool.stats(), name) == size

    race(lambda: raise_step_by_step("max_workers"), lambda: raise_step_by_step("queue_size"))


def test_a_resize_does_not_reopen_a_pool(make_pool):
    pool = make_pool(1)
    pool.shutdown()
    pool.resize(max_workers=4)
    assert_stats(pool, state="terminated", pool_size=0)
