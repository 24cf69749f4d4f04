"""A group's first failure against everything else. They bite hardest without a GIL."""

import contextlib
import threading

import pytest

from pyworkq import CancelledError, ThreadPoolExecutor
from pyworkq._pool.pool import Pool

from ..pool.helpers import assert_at_rest, in_thread, race
from ..support import FREE_THREADED, PATIENCE

RIVALS = {
    "submit": lambda pool, group, futures: None,
    "cancel a future": lambda pool, group, futures: [each.cancel() for each in futures[::-1]],
    "cancel the group": lambda pool, group, futures: group.cancel(),
    "shutdown": lambda pool, group, futures: pool.shutdown(False, cancel_futures=True),
    "drain": lambda pool, group, futures: pool.drain(0),
}


def one_race(rival, options):
    def task(number):
        ran.append(number)
        if number == 0:
            assert go.wait(PATIENCE)
        if number % 10 == 0:
            raise KeyError(number)

    def produce(first):
        with contextlib.suppress(CancelledError, RuntimeError):
            for number in range(first, first + 30):
                futures[number] = group.submit(task, number)

    ran, futures, go, raised = [], {}, threading.Event(), ()
    with ThreadPoolExecutor(3, **options) as pool:
        try:
            with pool.group() as group:
                futures[0] = group.submit(task, 0)
                race(
                    go.set,
                    lambda: produce(101),
                    lambda: produce(201),
                    lambda: rival(pool, group, list(futures.copy().values())),
                )
        except ExceptionGroup as together:
            raised = together.exceptions
        assert all(future.done() for future in futures.values())
        ran_in_block = sorted(ran)
    completed = [
        number
        for number, future in futures.items()
        if not future.cancelled() and not isinstance(future.exception(), RuntimeError)
    ]
    assert ran_in_block == sorted(ran) == sorted(completed)
    reported = [error.args[0] for error in raised if isinstance(error, KeyError)]
    assert sorted(reported) == [number for number in sorted(ran) if number % 10 == 0]
    assert_at_rest(pool)


@pytest.mark.parametrize("policy", [None, "block", "caller_runs"])
@pytest.mark.parametrize("rival", RIVALS)
def test_each_task_ends_once_and_each_failure_is_raised_once(rival, policy):
    for _ in range(200 if FREE_THREADED else 30):
        one_race(RIVALS[rival], {"queue_size": 2, "policy": policy} if policy else {})


def test_a_stop_that_races_with_joining_the_line_frees_the_producer(make_pool, gate, monkeypatch):
    def meet_and_wait(*args):
        meeting.wait(PATIENCE)
        return wait_for_room(*args)

    def produce():
        with contextlib.suppress(CancelledError):
            group.submit(int)

    wait_for_room, meeting = Pool.wait_for_room, threading.Barrier(2)
    monkeypatch.setattr(Pool, "wait_for_room", meet_and_wait)
    pool = make_pool(1, queue_size=0, policy="block")
    gate.occupy(pool)
    for _ in range(1000 if FREE_THREADED else 30):
        with pool.group() as group:
            producer = in_thread(produce)
            meeting.wait(PATIENCE)
            group.cancel()
            producer.result(PATIENCE)
    assert pool.stats().accepted == 1
