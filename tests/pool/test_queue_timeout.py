"""A task that has waited too long is failed instead of started."""

import asyncio
import queue
import threading
import time

import pytest

from ..support import PATIENCE, Gate, wait_until
from .helpers import assert_at_rest, assert_stats, drop_reason, echo, in_thread, refusal, results

TIMEOUT = 0.02


def stall(pool, gate):
    """Occupy a worker. On a loaded machine, the task that is to do so may itself expire."""
    started = queue.SimpleQueue()
    while True:
        future = pool.submit(lambda: started.put(True) or gate())
        future.add_done_callback(lambda _: started.put(False))
        if started.get(timeout=PATIENCE):
            return future


def test_an_expired_task_fails_without_running(make_pool, gate, logged):
    pool, ran, called_back = make_pool(1, queue_timeout=TIMEOUT), [], []
    stall(pool, gate)
    dropped_before = pool.stats().dropped
    late = pool.submit(ran.append, 1)
    late.add_done_callback(called_back.append)
    pool.execute(ran.append, 2)
    wait_until(lambda: pool.stats().queued == 0)
    gate.open()
    pool.shutdown()
    assert drop_reason(late) == "expired"
    assert (ran, called_back) == ([], [late])
    assert_stats(pool, dropped=dropped_before + 2, completed=1, failed=0, rejected=0)
    assert_at_rest(pool)
    assert "dropped (expired)" in logged()[0].getMessage()


def test_a_running_task_is_never_interrupted(make_pool, gate):
    running = stall(make_pool(1, queue_timeout=TIMEOUT), gate)
    time.sleep(TIMEOUT * 2)
    gate.open()
    assert running.exception(PATIENCE) is None


def test_tasks_within_the_timeout_run_and_keep_their_room(make_pool, gate):
    pool = make_pool(1, queue_size=2, queue_timeout=PATIENCE * 2)
    gate.occupy(pool)
    queued = [pool.submit(echo, number) for number in range(2)]
    assert refusal(pool).reason == "full"
    gate.open()
    assert results(queued) == [0, 1]


@pytest.mark.parametrize("policy", ["abort", "caller_runs", "discard", "discard_oldest", "block"])
def test_an_expired_task_causes_no_refusal(make_pool, gate, policy):
    pool = make_pool(1, queue_size=1, queue_timeout=TIMEOUT, policy=policy)
    stall(pool, gate)
    stale = pool.submit(echo)
    time.sleep(TIMEOUT * 2)
    pool.submit(echo)
    assert stale.exception(PATIENCE).reason == "expired"
    assert_stats(pool, rejected=0)


def test_a_blocked_submitter_gets_the_room_of_a_task_that_expires(make_pool, gate):
    pool = make_pool(1, queue_size=1, queue_timeout=TIMEOUT, policy="block")
    stall(pool, gate)
    stale = pool.submit(echo)
    pool.submit(echo)
    assert stale.exception(PATIENCE).reason == "expired"


@pytest.mark.parametrize("queue_size", [None, 10])
def test_on_a_stalled_pool_it_fails_although_a_callback_blocks(make_pool, gate, queue_size):
    pool = make_pool(1, queue_size=queue_size, queue_timeout=TIMEOUT)
    stall(pool, gate)
    this_thread = threading.current_thread()
    pool.submit(echo).add_done_callback(
        lambda _: threading.current_thread() is this_thread or gate()
    )
    for _ in range(3):  # the alarm is set anew each time
        assert pool.submit(echo).exception(PATIENCE).reason == "expired"
    assert_stats(pool, queued=0, rejected=0)


def test_a_callback_that_waits_for_room_does_not_stop_expiry(make_pool, gate):
    pool = make_pool(1, queue_size=1, policy="block", queue_timeout=TIMEOUT)
    stall(pool, gate)
    pool.submit(echo).add_done_callback(lambda _: pool.submit(echo))
    submitted = in_thread(lambda: [pool.submit(echo) for _ in range(3)]).result(PATIENCE)
    assert submitted[0].exception(PATIENCE).reason == "expired"


def test_shutdown_waits_for_the_callbacks_of_a_task_that_expired_for_an_await(make_pool):
    def outlast_the_workers(_):
        gate.open()
        if threading.current_thread() is threading.main_thread():
            too_late.append(True)  # on a loaded machine, it expired before the await began
            return
        wait_until(lambda: pool.stats().state == "terminated")
        time.sleep(TIMEOUT)  # the chance for a shutdown to return too soon
        ended.append(True)

    async def await_room():
        pool.submit(echo).add_done_callback(outlast_the_workers)
        await asyncio.gather(pool.run(echo), return_exceptions=True)

    too_late = [True]
    while too_late:
        pool = make_pool(1, queue_size=1, policy="block", queue_timeout=TIMEOUT)
        gate, too_late, ended = Gate(), [], []
        stall(pool, gate)
        asyncio.run(await_room())
        pool.shutdown()
    assert ended
