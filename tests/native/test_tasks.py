"""Native tasks in a pool."""

import asyncio
import concurrent.futures
import ctypes
import gc
import sys
import threading
import weakref
from array import array

import pytest

import pyworkq

from ..support import PATIENCE, run_python, wait_until


def counter():
    return array("i", [0])


def is_resizable(buffer):
    try:
        buffer.append(0)
    except BufferError:
        return False
    buffer.pop()
    return True


def test_queued_tasks_finish_while_another_thread_holds_the_gil(
    make_pool, native_gate, bump, kernels_path
):
    pool, count = make_pool(2), counter()
    native_gate.occupy(pool, 2)
    futures = [pool.submit(bump, count) for _ in range(50)]
    holding_the_gil = ctypes.PyDLL(kernels_path).open_and_await
    addresses = (ctypes.c_void_p(each.buffer_info()[0]) for each in (native_gate.counts, count))
    assert holding_the_gil(*addresses, 50)
    assert sorted(future.result() for future in futures) == list(range(50))


def test_a_direct_call_releases_the_gil(native_gate):
    opener = threading.Thread(target=lambda: (native_gate.await_arrivals(), native_gate.open()))
    opener.start()
    assert native_gate.task(native_gate.counts) == 1
    opener.join()


def test_python_and_native_tasks_start_in_order(make_pool, gate, bump):
    pool, count = make_pool(1), counter()
    gate.occupy(pool)
    in_python = lambda count: bump(count)  # noqa: E731
    futures = [pool.submit(bump if i % 5 < 3 else in_python, count) for i in range(200)]
    gate.open()
    assert [future.result() for future in futures] == list(range(200))


def test_many_submitters_each_get_their_own_results(make_pool, kernel):
    pool, same = make_pool(3), kernel("same_int64_t", "int64_t (int64_t)")
    numbers = list(range(3000))
    with concurrent.futures.ThreadPoolExecutor(4) as submitters:
        results = submitters.map(lambda fn: list(pool.map(fn, numbers)), [same, same, abs, same])
        assert list(results) == [numbers] * 4
    stats = pool.stats()
    assert stats.accepted == stats.completed == 12000


def test_a_buffer_is_held_exactly_until_its_task_ends(make_pool, native_gate, bump):
    pool, ran, cancelled = make_pool(1), counter(), counter()
    native_gate.occupy(pool)
    futures = pool.submit(bump, ran), pool.submit(bump, cancelled)
    assert not any(map(is_resizable, (native_gate.counts, ran, cancelled)))
    assert futures[1].cancel()
    assert is_resizable(cancelled)
    native_gate.open()
    futures[0].result()
    assert is_resizable(ran)
    assert (ran[0], cancelled[0]) == (1, 0)


def test_an_idle_pool_lets_go_of_arguments_unasked(make_pool, native_gate, bump):
    pool, count = make_pool(1), counter()
    native_gate.occupy(pool)
    alive = weakref.ref(count)
    pool.execute(bump, count)
    del count
    gc.collect()
    assert alive() is not None
    native_gate.open()
    wait_until(lambda: alive() is None)


def test_no_reference_is_left_behind(make_pool, bump):
    pool, count = make_pool(2), counter()
    before = sys.getrefcount(count), sys.getrefcount(bump)
    futures = [pool.submit(bump, count) for _ in range(500)]
    for future in futures[::2]:
        future.cancel()
    pool.shutdown()
    assert (sys.getrefcount(count), sys.getrefcount(bump)) == before


def test_a_running_task_cannot_be_cancelled(pool, native_gate):
    (future,) = native_gate.occupy(pool)
    assert future.running()
    assert not future.cancel()
    with pytest.raises(TimeoutError):
        future.result(0)


def test_a_callback_does_not_wait_behind_the_next_task(make_pool, gate, native_gate, bump):
    pool, results = make_pool(1), []
    gate.occupy(pool)
    pool.submit(bump, array("i", [7])).add_done_callback(lambda done: results.append(done.result()))
    pool.submit(native_gate.task, native_gate.counts)
    gate.open()
    native_gate.await_arrivals()
    assert results == [7]


def test_both_modules_can_wait_for_them(futures, pool, bump):
    count = counter()
    first = [pool.submit(bump, count) for _ in range(100)]
    assert not futures.wait(first, PATIENCE).not_done
    second = [pool.submit(bump, count) for _ in range(100)]
    results = [each.result() for each in futures.as_completed(second, PATIENCE)]
    assert sorted(results) == list(range(100, 200))


def test_asyncio_awaits_them(pool, bump):
    async def main():
        return await asyncio.get_running_loop().run_in_executor(pool, bump, array("i", [3]))

    assert asyncio.run(main()) == 3


def test_a_refused_task_is_counted_and_holds_nothing(make_pool, native_gate, bump):
    pool, count = make_pool(1, queue_size=0), counter()
    native_gate.occupy(pool)
    with pytest.raises(pyworkq.RejectedExecutionError):
        pool.submit(bump, count)
    gc.collect()
    assert is_resizable(count)
    assert (count[0], pool.stats().rejected) == (0, 1)


def test_a_policy_can_run_it_elsewhere(make_pool, gate, bump):
    with concurrent.futures.ThreadPoolExecutor(1) as stdlib:
        for policy in ("caller_runs", pyworkq.Overflow(stdlib), pyworkq.Overflow(make_pool(1))):
            pool, count = make_pool(1, queue_size=0, policy=policy), array("i", [5])
            gate.occupy(pool)
            assert pool.submit(bump, count).result() == 5
            assert count[0] == 6


def test_the_oldest_is_discarded_unrun(make_pool, native_gate, bump):
    pool, old, new = make_pool(1, queue_size=1, policy="discard_oldest"), counter(), counter()
    native_gate.occupy(pool)
    dropped, kept = pool.submit(bump, old), pool.submit(bump, new)
    assert dropped.exception().reason == "discarded"
    native_gate.open()
    kept.result()
    assert (old[0], new[0], is_resizable(old)) == (0, 1, True)


def test_blocked_submitters_get_in(make_pool, bump):
    pool, count = make_pool(2, queue_size=1, policy="block"), counter()
    for _ in range(500):
        pool.execute(bump, count)
    pool.shutdown()
    assert count[0] == 500


def test_drain_hands_back_a_call_that_can_be_made_again(make_pool, native_gate, bump):
    pool = make_pool(1)
    native_gate.occupy(pool)
    pool.submit(bump, array("i", [9]))
    drained = pool.drain(0)
    assert [task.name for task in drained.running] == ["pass_gate"]
    assert [task.fn(*task.args) for task in drained.unstarted] == [9]


def test_the_interpreter_runs_queued_tasks_before_it_exits(kernels_path):
    source = """
        import array, atexit, ctypes, sys, pyworkq
        bump = pyworkq.native(ctypes.CDLL(sys.argv[1]).bump, "int (int *)")
        count, pool = array.array("i", [0]), pyworkq.ThreadPoolExecutor(2)
        atexit.register(lambda: print(count[0]))
        for _ in range(5000):
            pool.submit(bump, count)
    """
    assert run_python(source, kernels_path).stdout == "5000\n"


def test_a_buffer_is_free_once_any_thread_has_the_result(pool, bump):
    count = counter()
    for i in range(3000):
        future = pool.submit(bump, count)
        future.add_done_callback(id)  # so that the worker races to let go as well
        assert future.result() == i
        assert is_resizable(count)


def test_run_awaits_one(pool, bump):
    async def main():
        return await asyncio.gather(*(pool.run(bump, array("i", [i])) for i in range(100)))

    assert asyncio.run(main()) == list(range(100))
