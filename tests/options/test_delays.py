import os
import threading

import pytest

import pyworkq

from ..support import PATIENCE, run_with, throw, wait_until
from .helpers import HOUR, await_held, flush, pass_time, totals


def test_tasks_are_queued_in_order_of_their_time_and_no_sooner(make_pool):
    pool, order = make_pool(1), []
    for name, hours in ("c", 2), ("a", 1), ("d", 2), ("b", 1):
        pool.options(delay=hours * HOUR).submit(order.append, name)
    for expected in "", "ab", "abcd":
        flush(pool)
        assert "".join(order) == expected
        pass_time(HOUR)


def test_it_holds_room_and_no_worker_until_it_is_cancelled(make_pool):
    pool = make_pool(2, queue_size=0)
    futures = [pool.options(delay=HOUR).submit(int) for _ in range(2)]
    assert (pool.stats().active, pool.stats().queued) == (0, 2)
    with pytest.raises(pyworkq.RejectedExecutionError):
        pool.submit(int)
    assert futures[0].cancel()
    assert pool.submit(abs, -1).result(PATIENCE) == 1


def test_shutdown_waits_and_the_tasks_still_get_their_threads(make_pool):
    pool, barrier = make_pool(4), threading.Barrier(4)
    task = lambda: (barrier.wait(PATIENCE), threading.current_thread().daemon)[1]  # noqa: E731
    futures = [pool.options(delay=HOUR).submit(task) for _ in range(4)]
    pool.shutdown(wait=False)
    assert pool.stats().state == "shutting_down"
    pass_time(HOUR)
    assert totals(pool) == (4, 0, 0, 0)
    assert [future.result(0) for future in futures] == [False] * 4


@pytest.mark.parametrize("how", ["cancel", "cancel_futures", "drain"])
def test_a_closed_pool_ends_once_it_is_rid_of_the_task(make_pool, how):
    pool = make_pool(1)
    future = pool.options(delay=HOUR).submit(int)
    pool.shutdown(wait=False, cancel_futures=how == "cancel_futures")
    if how == "drain":
        assert [task.future for task in pool.drain(0).unstarted] == [future]
    assert future.cancel()
    assert totals(pool) == (0, 0, 1, 0)


def test_the_last_worker_retires_once_the_task_is_cancelled(make_pool):
    pool = make_pool(2, core_workers=0, keep_alive=0)
    assert pool.options(delay=HOUR).submit(int).cancel()
    wait_until(lambda: pool.stats().pool_size == 0)


def test_queue_timeout_counts_from_the_end_of_the_delay(make_pool, gate):
    pool = make_pool(1, queue_timeout=HOUR)
    gate.occupy(pool)
    future = pool.options(delay=2 * HOUR).submit(int)
    pass_time(2 * HOUR)
    assert not future.done()
    pass_time(HOUR)
    assert future.exception(0).reason == "expired"


def test_a_pool_that_breaks_fails_it_at_once(make_pool):
    future = make_pool(1, initializer=throw, initargs=[OSError()]).options(delay=HOUR).submit(int)
    assert isinstance(future.exception(PATIENCE), pyworkq.BrokenThreadPool)


def test_the_only_worker_runs_a_delayed_task_of_its_group(make_pool):
    pool = make_pool(1)

    def outer():
        with pool.options(delay=0.001).group() as group:
            inner = group.submit(abs, -1)
        return inner.result(0)

    assert pool.submit(outer).result(PATIENCE) == 1


def test_the_interpreter_waits_for_delays_retries_and_timeouts():
    process = run_with(
        pyworkq,
        """
        pool, calls = futures.ThreadPoolExecutor(1), []

        def task():
            calls.append(1)
            while len(calls) == 1 and not futures.stop_requested():
                time.sleep(0.001)
            print(len(calls))

        retry = futures.Retry(2, backoff=0.01)
        pool.options(delay=0.1, timeout=0.05, retry=retry).submit(task)
        pool.every(1000, int)
        """,
    )
    assert (process.stdout.split(), process.stderr) == (["1", "2"], "")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_has_its_own_timer_and_keys():
    run_with(
        pyworkq,
        """
        import warnings
        warnings.simplefilter("ignore")
        pool, release = futures.ThreadPoolExecutor(2), threading.Event()
        pool.options(key=1).submit(release.wait)
        inherited = [pool.options(key=1).submit(int), pool.options(delay=1000).submit(int)]
        inherited.append(pool.every(1000, int))
        if (child := os.fork()) == 0:
            assert all(future.exception(0) for future in inherited)
            assert pool.options(key=1, delay=0.001).submit(abs, -1).result(PATIENCE) == 1
            pool.shutdown()
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        release.set()
        pool.shutdown(cancel_futures=True)
        """,
    )


def test_a_worker_may_wait_for_the_room_of_delayed_tasks(make_pool):
    pool = make_pool(3, queue_size=0, policy="block")
    outer = pool.submit(lambda: [pool.options(delay=0.01).submit(int) for _ in range(6)])
    assert [future.result(PATIENCE) for future in outer.result(PATIENCE)] == [0] * 6


@pytest.mark.parametrize("delay", [-1, -0.001, float("-inf")])
def test_a_negative_delay_means_now(make_pool, delay):
    view = make_pool(1).options(delay=HOUR).options(delay=delay)
    assert view.submit(abs, -1).result(PATIENCE) == 1


def test_a_spare_waits_for_the_delay(make_pool):
    pool = make_pool(1)
    outer = pool.submit(lambda: pool.options(delay=HOUR).submit(abs, -1).result())
    await_held(pool, 1)
    pass_time(0.9 * HOUR)
    assert not outer.done()
    pass_time(0.1 * HOUR)
    assert outer.result(PATIENCE) == 1
