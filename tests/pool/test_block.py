"""Waiting for room: the order, what ends the wait, and deadlock."""

import threading
import time

import pytest

from pyworkq import Block, BrokenThreadPool, RejectedExecutionError

from ..support import PATIENCE, Gate, needs_posix_signals, run_python
from .helpers import assert_at_rest, assert_stats, echo, fill, refusal, results

bounded = pytest.mark.parametrize("queue_size", [0, 2])


@bounded
def test_blocked_submitters_get_in_first_come_first_served(make_pool, gate, line, queue_size):
    pool, order = make_pool(1, queue_size=queue_size, policy="block"), []
    fill(pool, gate)
    blocked = [line.join(pool.submit, order.append, number) for number in range(12)]
    gate.open()
    newcomer = pool.submit(order.append, 12)
    results([*results(blocked), newcomer])
    assert order == list(range(13))


@bounded
@pytest.mark.parametrize("timeout", [0, 0.03])
def test_block_raises_at_the_timeout_and_leaves_no_trace(make_pool, gate, queue_size, timeout):
    pool = make_pool(1, queue_size=queue_size, policy=Block(timeout))
    running, queued = fill(pool, gate)
    began = time.perf_counter()
    assert refusal(pool).reason == "timeout"
    assert time.perf_counter() - began >= timeout
    gate.open()
    results(running + queued)
    pool.submit(echo).result(PATIENCE)
    assert_stats(pool, accepted=2 + queue_size, completed=2 + queue_size, rejected=1)


def test_a_cancel_lets_one_blocked_submitter_in(make_pool, gate, line):
    pool = make_pool(1, queue_size=1, policy="block")
    _, [queued] = fill(pool, gate)
    first, second = (line.join(pool.submit, echo) for _ in range(2))
    queued.cancel()
    admitted = first.result(PATIENCE)
    assert_stats(pool, accepted=3, queued=1)
    assert admitted.cancel()
    second.result(PATIENCE)


@bounded
@pytest.mark.parametrize("timeout", [None, PATIENCE * 2])
@pytest.mark.parametrize("cancel_futures", [False, True])
def test_shutdown_wakes_every_blocked_submitter(
    make_pool, gate, line, queue_size, timeout, cancel_futures
):
    pool, ran = make_pool(1, queue_size=queue_size, policy=Block(timeout)), []
    fill(pool, gate)
    blocked = [line.join(pool.submit, ran.append, 1) for _ in range(3)]
    pool.shutdown(wait=False, cancel_futures=cancel_futures)
    for error in (each.exception(PATIENCE) for each in blocked):
        assert type(error) is RuntimeError
        assert "after shutdown" in str(error)
    gate.open()
    pool.shutdown()
    assert ran == []
    assert_at_rest(pool)


def test_a_pool_that_breaks_wakes_a_blocked_submitter(make_pool, gate, line):
    pool = make_pool(1, queue_size=0, policy="block", initializer=lambda: gate() + 1)
    pool.submit(echo)
    blocked = line.join(pool.submit, echo)
    gate.open()
    assert isinstance(blocked.exception(PATIENCE), BrokenThreadPool)


@pytest.mark.parametrize("change", [{"queue_size": 2}, {"queue_size": None}, {"max_workers": 3}])
def test_a_resize_wakes_blocked_submitters(make_pool, gate, line, change):
    pool = make_pool(1, queue_size=0, policy="block")
    fill(pool, gate)
    blocked = [line.join(pool.submit, gate) for _ in range(2)]
    pool.resize(**change)
    results(blocked)
    gate.await_arrivals(2 if "max_workers" in change else 0)
    assert_stats(pool, accepted=3)


@pytest.mark.parametrize(
    "send",
    [
        pytest.param(
            "pthread_kill(threading.main_thread().ident, SIGINT)", marks=needs_posix_signals
        ),
        "raise_signal(SIGINT)",
    ],
    ids=["to the main thread", "to another"],
)
def test_ctrl_c_wakes_a_blocked_submitter_and_withdraws_its_task(send):
    process = run_python(f"""
        import signal, threading, time, pyworkq
        from signal import SIGINT
        signal.signal(SIGINT, signal.default_int_handler)
        refused, release = [], threading.Event()

        class ObservedBlock(pyworkq.Block):
            def __call__(self, task, pool):
                refused.append(task.future)
                return super().__call__(task, pool)

        def interrupt():
            while not (refused and pool._pyworkq_pool.has_queued(refused[0])):
                time.sleep(0.001)
            signal.{send}
            release.wait()

        pool = pyworkq.ThreadPoolExecutor(1, queue_size=0, policy=ObservedBlock())
        pool.submit(interrupt)
        try:
            pool.submit(print, "withdrawn")
        except KeyboardInterrupt:
            print("interrupted")
        release.set()
        pool.submit(print, "whole").result()
    """)
    assert process.stdout.split() == ["interrupted", "whole"]


def submit_from_worker(pool, ready):
    ready()
    try:
        pool.submit(echo)
    except RejectedExecutionError as error:
        return error.reason
    return "admitted"


@bounded
@pytest.mark.parametrize("workers", [1, 2, 5])
def test_the_last_worker_to_block_on_its_own_pool_gets_deadlock(
    make_pool, gate, workers, queue_size
):
    pool = make_pool(workers, queue_size=queue_size, policy="block")
    outer = [pool.submit(submit_from_worker, pool, gate) for _ in range(workers)]
    gate.await_arrivals(workers)
    for _ in range(queue_size):
        pool.submit(echo)
    gate.open()
    assert sorted(results(outer)) == ["admitted"] * (workers - 1) + ["deadlock"]
    assert_stats(pool, rejected=1)


def test_a_worker_may_block_while_another_can_still_finish(make_pool, gate, line):
    pool = make_pool(2, queue_size=0, policy="block")
    gate.occupy(pool)
    outer = pool.submit(submit_from_worker, pool, echo)
    line.await_arrival()
    gate.open()
    assert outer.result(PATIENCE) == "admitted"


def test_a_worker_of_another_pool_is_an_ordinary_submitter(make_pool, gate, line):
    pool = make_pool(1, queue_size=0, policy="block")
    fill(pool, gate)
    outer = make_pool(1).submit(submit_from_worker, pool, echo)
    line.await_arrival()
    gate.open()
    assert outer.result(PATIENCE) == "admitted"


def test_a_shrink_that_leaves_only_blocked_workers_is_a_deadlock(make_pool, gate, line):
    pool = make_pool(2, queue_size=0, policy="block")
    gate.occupy(pool)
    outer = pool.submit(submit_from_worker, pool, echo)
    line.await_arrival()
    pool.resize(max_workers=1)
    gate.open()
    assert outer.result(PATIENCE) == "deadlock"


def test_a_done_callback_that_would_block_the_only_worker_gets_deadlock(make_pool, gate):
    pool, first = make_pool(1, queue_size=0, policy="block"), Gate()
    outcomes, answered = [], threading.Event()

    def callback(_):
        outcomes.append(submit_from_worker(pool, gate))
        answered.set()

    first.occupy(pool)[0].add_done_callback(callback)
    first.open()
    gate.await_arrivals()
    pool.submit(echo)
    gate.open()
    assert answered.wait(PATIENCE)
    assert outcomes == ["deadlock"]


def test_an_initializer_that_would_block_the_only_worker_gets_deadlock(make_pool):
    outcomes = []

    def initializer():
        outcomes.append(submit_from_worker(pool, echo))

    pool = make_pool(1, queue_size=0, policy=Block(PATIENCE / 10), initializer=initializer)
    pool.submit(echo).result(PATIENCE)
    assert outcomes == ["deadlock"]
