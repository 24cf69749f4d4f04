"""Code that runs on a worker between tasks, and may block, keeps no task from an idle worker."""

import threading
import weakref

import pytest

import pyworkq

from ..support import FREE_THREADED, PATIENCE, Payload, run_python


@pytest.fixture
def pool(make_pool):
    """Has two idle workers."""
    pool, both = make_pool(2), threading.Barrier(2)
    for future in [pool.submit(both.wait, PATIENCE) for _ in range(2)]:
        future.result()
    return pool


@pytest.fixture
def finish():
    return threading.Event()


def wait_for(event, *_arguments):
    event.wait(PATIENCE)


def assert_other_worker_serves(pool, gate, finish):
    finish.set()
    gate.await_arrivals()
    # Several, because the other worker may not have parked before the first.
    for _ in range(20):
        assert pool.submit(int).result(PATIENCE) == 0


def test_the_finalizer_of_an_argument_passed_twice(pool, gate, finish):
    argument = Payload()
    weakref.finalize(argument, gate)
    _future = pool.submit(wait_for, finish, argument, argument)
    del argument
    assert_other_worker_serves(pool, gate, finish)


@pytest.mark.skipif(FREE_THREADED, reason="there the collector frees code objects")
def test_the_finalizer_of_an_argument_that_the_collector_does_not_track(pool, gate, finish):
    argument = compile("0", "like a NumPy array", "eval")
    weakref.finalize(argument, gate)
    _future = pool.submit(wait_for, finish, argument)
    del argument
    assert_other_worker_serves(pool, gate, finish)


def test_the_finalizer_of_a_future_that_nobody_kept(pool, gate, finish):
    weakref.finalize(pool.submit(wait_for, finish), gate)
    assert_other_worker_serves(pool, gate, finish)


def test_a_collection_that_a_builtin_task_has_made_due():
    run_python(f"""
        import gc, threading, pyworkq

        pool, both = pyworkq.ThreadPoolExecutor(2), threading.Barrier(2)
        for future in [pool.submit(both.wait) for _ in range(2)]:
            future.result()
        collecting, served = threading.Event(), threading.Event()

        def block_a_worker(phase, details):
            if threading.current_thread() is not threading.main_thread():
                collecting.set()
                served.wait()

        gc.callbacks.append(block_a_worker)
        many_lists = map(list, [()] * 200_000)
        _future = pool.submit(list, many_lists)
        try:
            assert collecting.wait({PATIENCE})
            for _ in range(20):
                pool.submit(int).result({PATIENCE})
        finally:
            served.set()
    """)


@pytest.mark.parametrize("of", ["argument", "future"])
def test_a_finalizer_whose_object_the_submitter_lets_go_of_as_the_task_ends(pool, of):
    """Either thread may drop the last reference, so a look at the count would not tell."""
    me, served = threading.get_ident(), []

    def serve_meanwhile():
        if threading.get_ident() != me and turn.acquire(blocking=False):
            served.append(not pyworkq.wait([pool.submit(int)], PATIENCE).not_done)
            turn.release()

    turn = threading.Lock()
    for delay in list(range(40)) * 50:
        argument = Payload()
        future = pool.submit(id, argument)
        weakref.finalize(argument if of == "argument" else future, serve_meanwhile)
        sum(range(delay))
        del argument, future
        assert pool.submit(int).result(PATIENCE) == 0
    with turn:
        assert all(served)
