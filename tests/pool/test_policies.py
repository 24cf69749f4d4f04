"""What each policy does with each kind of queue: before, during and after shutdown."""

import concurrent.futures
import threading

import pytest

from pyworkq import Block, Overflow, RejectedExecutionError

from ..support import PATIENCE, run_python, wait_until
from .helpers import (
    assert_at_rest,
    assert_stats,
    drop_reason,
    echo,
    fail,
    fill,
    in_thread,
    refusal,
    results,
)

any_queue = pytest.mark.parametrize("queue_size", [None, 0, 2])
bounded = pytest.mark.parametrize("queue_size", [0, 2])


def finished(value):
    future = concurrent.futures.Future()
    future.set_result(value)
    return future


@pytest.fixture
def spare():
    with concurrent.futures.ThreadPoolExecutor(1, "spare") as executor:
        yield executor


@pytest.fixture(
    params=["abort", "caller_runs", "discard", "discard_oldest", "block", "timed", "spare", "own"]
)
def policy(request, spare):
    objects = {"timed": Block(PATIENCE), "spare": Overflow(spare), "own": lambda *_: finished(0)}
    return objects.get(request.param, request.param)


def thread_name():
    return threading.current_thread().name


def assert_refused_as_shut_down(pool):
    ran, before = [], pool.stats().rejected
    for way_in in (pool.submit, pool.execute, lambda fn, item: pool.map(fn, [item])):
        with pytest.raises(RuntimeError) as caught:
            way_in(ran.append, 1)
        assert type(caught.value) is RuntimeError
        assert str(caught.value) == "cannot schedule new futures after shutdown"
    assert ran == []
    assert_stats(pool, rejected=before)


@any_queue
def test_with_room_no_policy_acts(make_pool, policy, queue_size):
    pool = make_pool(1, "own", queue_size=queue_size, policy=policy)
    assert {pool.submit(thread_name).result(PATIENCE) for _ in range(20)} == {"own_0"}
    assert_stats(pool, accepted=20, completed=20, rejected=0)


def test_without_a_bound_no_policy_acts(make_pool, gate, policy):
    pool = make_pool(1, policy=policy)
    gate.occupy(pool)
    for _ in range(100):
        pool.submit(echo)
    assert_stats(pool, queued=100, rejected=0, dropped=0)


@any_queue
@pytest.mark.parametrize("cancel_futures", [False, True])
def test_during_shutdown_every_policy_raises(make_pool, gate, policy, queue_size, cancel_futures):
    pool = make_pool(1, queue_size=queue_size, policy=policy)
    running = gate.occupy(pool)
    queued = [pool.submit(echo) for _ in range(0 if queue_size == 0 else 2)]
    shutdown = in_thread(lambda: pool.shutdown(cancel_futures=cancel_futures))
    wait_until(lambda: pool.stats().state == "shutting_down")
    assert_refused_as_shut_down(pool)
    if cancel_futures:
        wait_until(lambda: all(future.done() for future in queued))
    gate.open()
    shutdown.result(PATIENCE)
    assert all(future.done() for future in running + queued)
    assert all(future.cancelled() == cancel_futures for future in queued)
    assert_stats(pool, dropped=0)
    assert_at_rest(pool)


@any_queue
def test_after_shutdown_every_policy_raises(make_pool, policy, queue_size):
    pool = make_pool(1, queue_size=queue_size, policy=policy)
    pool.submit(echo)
    pool.shutdown()
    assert_refused_as_shut_down(pool)
    assert_stats(pool, state="terminated", accepted=1)


@bounded
@pytest.mark.parametrize("options", [{}, {"policy": "abort"}])
def test_abort_raises_and_never_runs_the_task(make_pool, gate, queue_size, options):
    pool, ran = make_pool(1, queue_size=queue_size, **options), []
    fill(pool, gate)
    for way_in in (pool.submit, pool.execute):
        with pytest.raises(RejectedExecutionError, match=r"\(full\)"):
            way_in(ran.append, 1)
    gate.open()
    pool.shutdown()
    assert ran == []
    assert_stats(pool, rejected=2, completed=1 + queue_size)


@bounded
def test_caller_runs_returns_a_future_that_this_thread_finished(make_pool, gate, queue_size):
    pool = make_pool(1, queue_size=queue_size, policy="caller_runs")
    fill(pool, gate)
    assert pool.submit(thread_name).result(0) == thread_name()
    assert pool.submit(dict, policy=1).result(0) == {"policy": 1}
    assert isinstance(pool.submit(fail).exception(0), KeyError)
    assert_stats(pool, accepted=1 + queue_size, rejected=3, caller_ran=3, completed=0, failed=0)


def test_caller_runs_passes_ctrl_c_on_to_the_caller(make_pool, gate):
    def interrupted():
        raise KeyboardInterrupt

    pool = make_pool(1, queue_size=0, policy="caller_runs")
    fill(pool, gate)
    with pytest.raises(KeyboardInterrupt):
        pool.submit(interrupted)


@bounded
def test_discard_returns_a_failed_future(make_pool, gate, queue_size):
    pool = make_pool(1, queue_size=queue_size, policy="discard")
    _, queued = fill(pool, gate)
    future = pool.submit(echo)
    assert future.done()
    assert drop_reason(future) == "discarded"
    gate.open()
    assert results(queued) == list(range(queue_size))
    assert_stats(pool, accepted=1 + queue_size, rejected=1, dropped=0)


def test_discard_oldest_fails_the_oldest_and_admits_the_new(make_pool, gate):
    pool = make_pool(1, queue_size=2, policy="discard_oldest")
    _, queued = fill(pool, gate)
    called_back = []
    queued[0].add_done_callback(called_back.append)
    queued += [pool.submit(echo, number) for number in (2, 3, 4)]
    assert [drop_reason(future) for future in queued[:3]] == ["discarded"] * 3
    assert called_back == queued[:1]
    assert_stats(pool, queued=2, accepted=6, dropped=3, rejected=0)
    gate.open()
    assert results(queued[3:]) == [3, 4]


def test_discard_oldest_passes_over_a_cancelled_task(make_pool, gate):
    pool = make_pool(1, queue_size=2, policy="discard_oldest")
    _, (cancelled, oldest) = fill(pool, gate)
    cancelled.cancel()
    pool.submit(echo)
    assert not oldest.done()
    pool.submit(echo)
    assert drop_reason(oldest) == "discarded"
    assert cancelled.cancelled()


def test_discard_oldest_with_handoff_discards_the_new_task(make_pool, gate):
    pool = make_pool(1, queue_size=0, policy="discard_oldest", initializer=gate)
    not_yet_started = pool.submit(echo, "kept")
    assert drop_reason(pool.submit(echo)) == "discarded"
    gate.open()
    assert not_yet_started.result(PATIENCE) == "kept"
    assert_stats(pool, rejected=1, dropped=0)


@bounded
@pytest.mark.parametrize("policy", ["block", Block(), Block(PATIENCE)], ids=str)
def test_block_returns_once_there_is_room(make_pool, gate, line, queue_size, policy):
    pool = make_pool(1, queue_size=queue_size, policy=policy)
    fill(pool, gate)
    blocked = line.join(pool.submit, echo, "late")
    assert_stats(pool, accepted=1 + queue_size, queued=queue_size)
    assert not blocked.done()
    gate.open()
    assert blocked.result(PATIENCE).result(PATIENCE) == "late"
    assert_stats(pool, rejected=0)


@bounded
def test_overflow_returns_the_other_executors_future(make_pool, gate, spare, queue_size):
    pool = make_pool(1, queue_size=queue_size, policy=Overflow(spare))
    fill(pool, gate)
    future = pool.submit(lambda a, *, b: (a, b, thread_name()), 1, b=2)
    assert type(future) is concurrent.futures.Future
    assert future.result(PATIENCE) == (1, 2, "spare_0")
    assert_stats(pool, accepted=1 + queue_size, rejected=1, caller_ran=0)


def test_overflow_raises_what_the_other_executor_raises(make_pool, gate):
    second = make_pool(1, "second", queue_size=0)
    first = make_pool(1, queue_size=0, policy=Overflow(second))
    gate.occupy(first, 2)
    assert refusal(first).stats.name == "second"
    second.shutdown(wait=False)
    with pytest.raises(RuntimeError, match="after shutdown"):
        first.submit(echo)


@bounded
def test_a_callable_gets_the_task_and_the_pool_and_supplies_the_future(make_pool, gate, queue_size):
    seen, substitute = [], finished("cached")

    def policy(task, pool):
        seen.append((task, pool))
        return substitute

    pool = make_pool(1, queue_size=queue_size, policy=policy)
    fill(pool, gate)
    assert pool.submit(print, 1, 2, 3, 4, sep="") is substitute
    [(task, given_pool)] = seen
    assert (task.fn, task.args, task.kwargs, given_pool) == (print, (1, 2, 3, 4), {"sep": ""}, pool)
    assert task.future.cancelled()
    assert_stats(pool, rejected=1, cancelled=0)


def test_a_callable_may_finish_the_tasks_own_future(make_pool, gate):
    def fall_back(task, pool):
        task.future.set_result("fallback")
        return task.future

    pool = make_pool(1, queue_size=0, policy=fall_back)
    fill(pool, gate)
    assert pool.submit(echo).result(0) == "fallback"


def test_a_callable_may_grow_the_pool_and_submit_again(make_pool, gate):
    def grow(task, pool):
        pool.resize(max_workers=2)
        return pool.submit(task.fn, *task.args, **task.kwargs)

    pool = make_pool(1, queue_size=0, policy=grow)
    fill(pool, gate)
    assert pool.submit(echo, 1).result(PATIENCE) == 1


def test_a_callable_that_calls_another_policy_counts_one_rejection(make_pool, gate):
    pool = make_pool(1, queue_size=0, policy=lambda task, pool: Block(0)(task, pool))
    fill(pool, gate)
    assert refusal(pool).reason == "timeout"
    assert_stats(pool, rejected=1)


@bounded
@pytest.mark.parametrize("error", [OSError, SystemExit, KeyboardInterrupt])
def test_a_callable_that_raises_leaves_the_pool_whole(make_pool, gate, queue_size, error):
    kept = []

    def policy(task, pool):
        kept.append(task.future)
        raise error

    pool = make_pool(1, queue_size=queue_size, policy=policy)
    running, queued = fill(pool, gate)
    with pytest.raises(error):
        pool.submit(echo)
    assert kept[0].done()
    gate.open()
    results(running + queued)
    assert pool.submit(echo, 1).result(PATIENCE) == 1
    assert_at_rest(pool)


def test_a_callable_that_returns_no_future_is_a_type_error(make_pool, gate):
    pool = make_pool(1, queue_size=0, policy=lambda task, pool: None)
    fill(pool, gate)
    with pytest.raises(TypeError, match="policy must return a Future, not NoneType"):
        pool.submit(echo)


def test_a_handlers_exit_during_a_task_in_the_caller_ends_the_program():
    program = """
        import signal, sys, threading, pyworkq
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(print("stopped")))
        pool = pyworkq.ThreadPoolExecutor(1, queue_size=0, policy="caller_runs")
        release = threading.Event()
        pool.submit(release.wait)
        try:
            pool.submit(signal.raise_signal, signal.SIGTERM)
            print("went on")
        finally:
            release.set()
    """
    assert run_python(program).stdout.split() == ["stopped"]
