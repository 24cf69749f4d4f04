"""`stop_requested()` outside groups."""

import asyncio
import threading

from pyworkq import stop_requested

from ..support import PATIENCE
from .helpers import until_stopped


def start(pool):
    started = threading.Event()
    future = pool.submit(until_stopped, started)
    assert started.wait(PATIENCE)
    return future


def test_it_is_false_outside_a_task_and_after_a_plain_shutdown_or_cancel(make_pool, gate):
    pool = make_pool(1)
    future = pool.submit(lambda: (gate(), stop_requested())[1])
    gate.await_arrivals()
    pool.shutdown(wait=False)
    assert not future.cancel()
    gate.open()
    assert future.result() is stop_requested() is False


def test_cancel_futures_reaches_running_tasks_and_starts_no_other(make_pool):
    pool = make_pool(1)
    running, queued, in_callback = start(pool), pool.submit(int), []
    running.add_done_callback(lambda _: in_callback.append(stop_requested()))
    pool.shutdown(cancel_futures=True)
    assert (running.result(0), queued.cancelled(), in_callback) == ("stopped", True, [False])


def test_a_drain_lists_the_tasks_that_it_asks_to_stop(make_pool):
    pool = make_pool(1)
    running = start(pool)
    assert [task.future for task in pool.drain(0).running] == [running]
    assert running.result(PATIENCE) == "stopped"


def test_a_cancelled_await_reaches_its_task_alone(make_pool):
    async def main():
        call = pool.run(lambda: ended.append(until_stopped(started)))
        assert await asyncio.to_thread(started.wait, PATIENCE)
        call.cancel()
        return await pool.run(stop_requested)

    pool, started, ended = make_pool(1), threading.Event(), []
    assert (asyncio.run(main()), ended) == (False, ["stopped"])
