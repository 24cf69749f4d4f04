"""A plain `map`, whose items travel in batches."""

import os
import time
import tracemalloc
from concurrent.futures import CancelledError
from functools import partial

import pytest

from pyworkq._process.worker import _Parent

from ..support import PATIENCE, wait_until
from .support import (
    FORKS,
    await_starts,
    board,
    echo,
    held,
    held_from,
    mark,
    occupy,
    open_gate,
    until_stopped,
)

pytestmark = FORKS


def meet_at_500(place):
    mark(place)
    if 500 <= place < 503:
        await_starts(500, 501, 502)
    return place


def meet_neighbour(first, place):
    if mark(place) >= first:
        await_starts(place ^ 1)
    return place


def hold_500(place):
    return held(place) if place == 500 else mark(place)


def stop_from_500(place):
    return until_stopped(place) if place >= 500 else mark(place)


def count_started(_=None):
    return sum(board[:1000])


def counters(pool):
    pool.shutdown()
    stats = pool.stats()
    return stats.accepted, stats.completed, stats.failed, stats.cancelled, stats.queued


def test_items_that_wait_for_each_other_all_start(process_pool):
    assert list(process_pool(3).map(meet_at_500, range(1000))) == [*range(1000)]


@pytest.mark.parametrize("first", [0, 900])
def test_so_do_items_that_each_wait_for_a_neighbour_even_after_many_quick_ones(process_pool, first):
    places = range(first + 100)
    assert list(process_pool(2).map(partial(meet_neighbour, first), places)) == [*places]


def test_they_all_start_once_a_resize_has_made_room(process_pool):
    pool = process_pool(1)
    results = pool.map(meet_at_500, range(1000))
    await_starts(500)
    pool.resize(max_workers=3)
    assert list(results) == [*range(1000)]
    assert counters(pool) == (1000, 1000, 0, 0, 0)


def test_a_slow_item_keeps_none_from_an_idle_worker_or_from_the_reader(process_pool):
    results = process_pool(2).map(hold_500, range(1000))
    await_starts(*range(1000))
    assert [next(results) for _ in range(500)] == [*range(500)]
    open_gate()
    assert list(results) == [*range(500, 1000)] and board[:1000] == b"\1" * 1000


def test_batches_grow_even_if_a_round_trip_is_slow(process_pool, monkeypatch):
    trips, await_answer = [], _Parent.await_answer

    def await_late(channel):
        trips.append(time.sleep(0.003))
        await_answer(channel)

    monkeypatch.setattr(_Parent, "await_answer", await_late)
    assert list(process_pool(1).map(abs, range(2000))) == [*range(2000)]
    assert len(trips) < 500


def test_an_error_comes_in_its_place_and_each_item_is_counted(process_pool):
    pool = process_pool(2)
    results = pool.map(int, ["1"] * 99 + ["x"])
    assert [next(results) for _ in range(99)] == [1] * 99
    with pytest.raises(ValueError, match="'x'"):
        next(results)
    assert counters(pool) == (100, 100, 1, 0, 0)


def test_items_that_wait_are_counted_as_queued(process_pool):
    pool = process_pool(2)
    occupy(pool, 2)
    pool.map(mark, range(100))
    assert pool.stats().queued == 100


def test_closing_the_iterator_starts_no_more_items(process_pool):
    pool = process_pool(1)
    results = pool.map(hold_500, range(1000))
    next(results)
    await_starts(500)
    results.close()
    open_gate()
    assert counters(pool) == (1000, 501, 0, 499, 0) and count_started() == 501


def test_so_does_its_timeout(process_pool):
    pool = process_pool(1)
    results = pool.map(held, range(100), timeout=0.01)
    await_starts(0)
    with pytest.raises(TimeoutError):
        next(results)
    open_gate()
    assert counters(pool) == (100, 1, 0, 99, 0)


def test_so_does_a_shutdown_that_cancels(process_pool):
    pool = process_pool(1)
    results = pool.map(stop_from_500, range(1000))
    await_starts(500)
    pool.shutdown(cancel_futures=True)
    assert [next(results) for _ in range(501)] == [*range(500), "stopped"]
    with pytest.raises(CancelledError):
        next(results)


def test_a_drain_hands_over_each_item_that_has_not_ended(process_pool):
    pool = process_pool(2)
    pool.map(stop_from_500, range(1000))
    wait_until(lambda: sum(board[500:1000]) == 2)
    left = pool.drain(0)
    unstarted = [place for place in range(1000) if not board[place]]
    running = [place for place in range(500, 1000) if board[place]]
    assert sorted(task.args[0] for task in left.unstarted) == unstarted
    assert sorted(task.args[0] for task in left.running) == running
    assert [task.future.result(PATIENCE) for task in left.running] == ["stopped"] * 2
    assert {task.fn for task in left.unstarted + left.running} == {stop_from_500}


def test_only_a_task_of_high_priority_overtakes_a_map(process_pool):
    pool = process_pool(1)
    results = pool.map(hold_500, range(1000))
    assert [next(results) for _ in range(500)] == [*range(500)]
    await_starts(500)
    wait_until(lambda: pool.stats().queued == 499)
    later, urgent = pool.submit(count_started), pool.options(priority="high").submit(count_started)
    open_gate()
    assert (urgent.result(), later.result()) == (501, 1000)
    assert counters(pool) == (1002, 1002, 0, 0, 0)


def test_a_rate_that_is_set_in_mid_map_applies_to_its_items(process_pool):
    pool = process_pool(1)
    results = pool.map(hold_500, range(1000))
    await_starts(500)
    wait_until(lambda: pool.stats().queued == 499)
    pool.resize(rate=0.001)
    open_gate()
    wait_until(lambda: not pool.stats().active)
    assert count_started() <= 502
    pool.resize(rate=None)
    assert list(results) == [*range(1000)]
    assert counters(pool) == (1000, 1000, 0, 0, 0)


def test_a_map_goes_on_with_fewer_workers(process_pool):
    pool = process_pool(3)
    results = pool.map(partial(held_from, 500), range(1000))
    wait_until(lambda: sum(board[500:1000]) == 3)
    pool.resize(max_workers=1)
    open_gate()
    assert list(results) == [*range(1000)]
    wait_until(lambda: pool.stats().pool_size == 1)


@pytest.mark.parametrize("ordered", [True, False])
def test_chunks_give_one_outcome_for_each_item(process_pool, ordered):
    options = {"chunksize": 3, "ordered": ordered, "return_exceptions": True}
    results = list(process_pool(2).map(int, ["1"] * 49 + ["x"], **options))
    assert results.count(1) == 49 and len(results) == 50


def test_so_does_a_short_chunk_that_fails_whole_and_first(process_pool):
    options = {"chunksize": 3, "ordered": False, "return_exceptions": True}
    results = process_pool(2).map(held, [0, 1, 2, lambda: 0], **options)
    assert isinstance(next(results), Exception)
    open_gate()
    assert list(results) == [0, 1, 2]


@pytest.mark.measures_memory
def test_memory_stays_flat_over_an_unordered_map(process_pool):
    count, pool = int(os.environ.get("MAP_ITEMS", "1000")), process_pool(2)
    pool.submit(int).result()
    tracemalloc.start()
    try:
        items = (bytes(10_000) for _ in range(count))
        assert sum(1 for _ in pool.map(echo, items, ordered=False)) == count
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 3_000_000
