"""There is room while running + queued < max_workers + queue_size."""

import threading
from functools import partial

import pytest

from pyworkq import RejectedExecutionError

from ..support import PATIENCE, Gate
from .helpers import assert_at_rest, assert_stats, echo, fail, fill, race, refusal, results


def test_the_queue_is_unbounded_by_default(make_pool, gate):
    pool = make_pool(1)
    gate.occupy(pool)
    futures = [pool.submit(echo, number) for number in range(20_000)]
    assert_stats(pool, queue_size=None, queued=20_000, rejected=0)
    gate.open()
    assert results(futures) == list(range(20_000))


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("queue_size", [0, 1, 2, 31, 32, 33, 1000, 1025])
def test_a_pool_holds_exactly_its_workers_and_its_queue(make_pool, gate, workers, queue_size):
    pool = make_pool(workers, queue_size=queue_size)
    _, queued = fill(pool, gate)
    assert refusal(pool).reason == "full"
    assert_stats(pool, active=workers, queued=queue_size, accepted=workers + queue_size)
    gate.open()
    assert results(queued) == list(range(queue_size))


def test_handoff_accepts_while_a_worker_could_be_started(make_pool, gate):
    pool = make_pool(20, queue_size=0)
    for _ in range(20):
        pool.submit(gate)
    refusal(pool)
    gate.await_arrivals(20)


def test_300_clients_on_300_workers_with_handoff_are_never_refused(make_pool):
    pool = make_pool(300, queue_size=0)

    def client():
        return [pool.submit(echo, number).result(PATIENCE) for number in range(20)]

    assert race(*[client] * 300) == [list(range(20))] * 300
    assert_stats(pool, completed=6000, rejected=0)


def test_with_12_busy_and_200_queued_every_submit_is_refused(make_pool, gate):
    pool = make_pool(12, queue_size=200)
    fill(pool, gate)
    race(*[lambda: [refusal(pool) for _ in range(200)]] * 8)
    assert_stats(pool, active=12, queued=200, accepted=212, rejected=1600)


def test_racing_submitters_get_exactly_the_room_there_is(make_pool, gate):
    pool = make_pool(12, queue_size=200)

    def submit_until_refused():
        for accepted in range(1000):
            try:
                pool.submit(gate)
            except RejectedExecutionError:
                return accepted

    assert sum(race(*[submit_until_refused] * 8)) == 212


@pytest.mark.parametrize("task", [echo, fail, int])
def test_room_is_back_before_the_future_is_seen_done(make_pool, task):
    pool = make_pool(1, queue_size=0)
    for _ in range(1000):
        pool.submit(task).exception(PATIENCE)
    assert_stats(pool, completed=1000, rejected=0)


def test_room_is_back_before_a_done_callback_runs(make_pool, gate):
    pool = make_pool(1, queue_size=0)
    followers, submitted = [], threading.Event()

    def follow(_):
        followers.append(pool.submit(echo, "next"))
        submitted.set()

    gate.occupy(pool)[0].add_done_callback(follow)
    gate.open()
    assert submitted.wait(PATIENCE)
    assert results(followers) == ["next"]


def test_a_worker_that_is_busy_in_a_callback_is_not_counted_on(make_pool, gate):
    pool, first = make_pool(2, queue_size=0), Gate()
    first.occupy(pool)[0].add_done_callback(gate)
    first.open()
    gate.await_arrivals()
    assert pool.submit(echo, 1).result(PATIENCE) == 1


@pytest.mark.parametrize("position", [0, 1, 2])
def test_a_cancelled_task_gives_its_room_back_at_once(make_pool, gate, position):
    pool = make_pool(1, queue_size=3)
    _, queued = fill(pool, gate)
    assert queued[position].cancel()
    assert queued.pop(position).cancel()
    queued.append(pool.submit(echo, 3))
    refusal(pool)
    gate.open()
    assert results(queued) == [number for number in range(4) if number != position]
    assert_stats(pool, cancelled=1)


def test_a_running_task_keeps_its_room_when_cancel_is_refused(make_pool, gate):
    pool = make_pool(1, queue_size=0)
    assert not gate.occupy(pool)[0].cancel()
    refusal(pool)


def test_racing_cancels_of_one_task_free_one_place(make_pool, gate):
    pool = make_pool(1, queue_size=300)
    _, queued = fill(pool, gate)

    def cancel_all():
        return all(future.cancel() for future in queued)

    assert race(*[cancel_all] * 4) == [True] * 4
    assert_stats(pool, cancelled=300, queued=0)


def test_clients_that_cancel_what_they_submit_are_never_refused(make_pool, gate):
    pool = make_pool(1, queue_size=4)
    running = gate.occupy(pool)

    def client(rounds):
        return all(pool.submit(echo).cancel() for _ in range(rounds))

    assert race(*[partial(client, 3000)] * 4) == [True] * 4
    gate.open()
    results(running)
    assert_at_rest(pool)
