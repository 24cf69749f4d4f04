"""Tasks that wait for their keys keep no other task from an idle worker."""

import asyncio
import threading

import pytest

from pyworkq import RejectedExecutionError, Retry

from ..support import PATIENCE, Gate, wait_until
from .helpers import HOUR, Flaky, await_held, pass_time


def flood(pool, gate):
    stats = pool.stats()
    for _ in range(stats.max_workers + stats.queue_size):
        pool.options(key="noisy").submit(gate)


def count_accepted(views, fn):
    accepted = 0
    for view in views:
        try:
            view.submit(fn)
            accepted += 1
        except RejectedExecutionError:
            pass
    return accepted


@pytest.mark.parametrize("key", ["quiet", None])
@pytest.mark.parametrize("policy", ["abort", "discard", "discard_oldest", "caller_runs", "block"])
def test_a_task_that_can_start_gets_in(make_pool, gate, policy, key):
    pool = make_pool(2, queue_size=3, policy=policy)
    flood(pool, gate)
    for _ in range(20):
        thread = pool.options(key=key).submit(threading.current_thread).result(PATIENCE)
        assert thread is not threading.current_thread()
    assert (pool.stats().rejected, pool.stats().dropped) == (0, 0)


def test_a_task_that_cannot_start_is_refused(make_pool, gate):
    pool = make_pool(2, queue_size=3, rate_per_key=1 / HOUR)
    pool.options(key="closed").submit(int).result(PATIENCE)
    flood(pool, gate)
    views = [pool.options(key="noisy"), pool.options(key="closed"), pool.options(delay=HOUR)]
    assert count_accepted(views, int) == 0


def test_racing_submits_get_exactly_the_idle_workers(make_pool, gate):
    pool, clients = make_pool(4, queue_size=3), make_pool(4)
    flood(pool, gate)
    views = [
        [pool.options(key=(client, each) if each % 2 else None) for each in range(50)]
        for client in range(4)
    ]
    assert sum(clients.map(count_accepted, views, [gate] * 4)) == 3


def test_tasks_that_come_back_to_their_keys_at_most_double_the_room(make_pool):
    pool, accepted = make_pool(1, queue_size=2, rate_per_key=1 / HOUR), 0
    for key in range(9):
        accepted += count_accepted([pool.options(key=key, retry=Retry(backoff=0))], Flaky(1))
        await_held(pool, accepted)
        pass_time(0)
    assert accepted == 6


@pytest.mark.parametrize("key", ["quiet", None])
def test_a_task_that_waits_for_room_gets_a_worker_that_comes_free(make_pool, gate, key):
    pool, other = make_pool(2, queue_size=1, policy="block"), Gate()
    flood(pool, gate)
    other.occupy(pool)

    async def main():
        noisy = pool.options(key="noisy").run(int)
        quiet = pool.options(key=key).run(int)
        other.open()
        assert await asyncio.wait_for(quiet, PATIENCE) == 0
        assert not noisy.done()
        gate.open()
        await noisy

    asyncio.run(main())


def test_tasks_of_one_key_keep_their_order_past_the_bound(make_pool, gate):
    pool, other, started = make_pool(2, queue_size=1, policy="block"), Gate(), []
    flood(pool, gate)
    other.occupy(pool)

    async def main():
        view = pool.options(key="quiet")
        calls = [view.run(started.append, number) for number in range(3)]
        other.open()
        wait_until(lambda: started)
        calls += [view.run(started.append, number) for number in range(3, 6)]
        await asyncio.wait_for(asyncio.gather(*calls), PATIENCE)

    asyncio.run(main())
    assert started == list(range(6))
