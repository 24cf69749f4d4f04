"""A certain deadlock resolves itself, and nothing else changes."""

import contextvars
import itertools
import sys
import threading

import pytest

import pyworkq
from pyworkq import RejectedExecutionError

from ..soak.tally import natives
from ..support import PATIENCE, run_python, wait_until
from .helpers import assert_at_rest, assert_stats, echo, fail, race


def first_completed(pool, fn, items):
    pending = {pool.submit(fn, item) for item in items}
    while pending:
        done, pending = pyworkq.wait(pending, return_when=pyworkq.FIRST_COMPLETED)
        yield from (future.result(0) for future in done)


def after(wait):
    def results(pool, fn, items):
        futures = [pool.submit(fn, item) for item in items]
        wait(futures)
        return [future.result(0) for future in futures]

    return results


WAYS = {
    "result": after(lambda futures: [each.result() for each in futures]),
    "exception": after(lambda futures: [each.exception() for each in futures]),
    "wait": after(pyworkq.wait),
    "first exception": after(lambda futures: pyworkq.wait(futures, None, "FIRST_EXCEPTION")),
    "first completed": first_completed,
    "as_completed": after(lambda futures: list(pyworkq.as_completed(futures))),
    "map": lambda pool, fn, items: pool.map(fn, items),
    "unordered map": lambda pool, fn, items: pool.map(fn, items, ordered=False),
}


def await_stall(pool, workers=1):
    wait_until(lambda: sum(bool(v.waiting_on) for v in pool._pyworkq_pool.workers()) == workers)


@pytest.mark.parametrize("workers", [1, 2, 5])
@pytest.mark.parametrize("way", WAYS)
def test_recursion_ends(make_pool, way, workers):
    def fibonacci(n):
        return n if n < 2 else sum(WAYS[way](pool, fibonacci, [n - 1, n - 2]))

    pool = make_pool(workers)
    assert pool.submit(fibonacci, 13).result(PATIENCE) == 233
    assert_stats(pool, accepted=753, completed=753, caller_ran=0)
    assert_at_rest(pool)


def test_only_the_awaited_task_is_run(make_pool):
    def parent():
        other, awaited = pool.submit(echo), pool.submit(fail)
        return type(awaited.exception()), other.done()

    pool = make_pool(1)
    assert pool.submit(parent).result(PATIENCE) == (KeyError, False)
    assert_stats(pool, failed=1)


def test_a_wait_with_a_timeout_runs_nothing(make_pool):
    pool = make_pool(1)
    parent = pool.submit(lambda: pool.submit(echo).result(0.01))
    assert isinstance(parent.exception(PATIENCE), TimeoutError)


@pytest.mark.parametrize("other_waits_for", ["an event", "another pool", "a timeout"])
def test_nothing_is_run_while_another_worker_can_go_on(make_pool, gate, other_waits_for):
    def parent():
        return pool.submit(threading.get_ident).result() != threading.get_ident()

    pool = make_pool(2)
    if other_waits_for == "an event":
        gate.occupy(pool)
    else:
        [foreign] = gate.occupy(make_pool(1))
        pool.submit(foreign.result, PATIENCE if other_waits_for == "a timeout" else None)
        await_stall(pool)
    future = pool.submit(parent)
    await_stall(pool, 1 if other_waits_for == "an event" else 2)
    gate.open()
    assert future.result(PATIENCE)


def test_nothing_is_run_while_a_group_waits_for_a_task_in_its_caller(make_pool, gate, monkeypatch):
    def owner():
        with pool.group() as group:
            groups.put(group)
            assert may_leave.wait(PATIENCE)

    def parent():
        gate()
        return pool.submit(threading.get_ident).result() != threading.get_ident()

    def run_once_awaited(*args):
        may_leave.set()
        await_stall(pool)
        return run_task(*args)

    def in_caller():
        filler.cancel()
        gate.open()
        wait_until(lambda: future.done() or all(v.waiting_on for v in pool._pyworkq_pool.workers()))

    run_task, groups, may_leave = Caller.run_task, pyworkq.Queue(), threading.Event()
    monkeypatch.setattr(Caller, "run_task", run_once_awaited)
    pool = make_pool(2, queue_size=1, policy="caller_runs")
    opener, future = pool.submit(owner), pool.submit(parent)
    group = groups.get(timeout=PATIENCE)
    gate.await_arrivals()
    filler = pool.submit(echo)
    group.submit(in_caller)
    assert (opener.result(PATIENCE), future.result(PATIENCE)) == (None, True)


def test_the_last_to_wait_may_be_waiting_for_a_running_task(make_pool, gate):
    pool = make_pool(2)
    last = pool.submit(lambda: (gate(), inner.result())[1])
    gate.await_arrivals()
    inner = pool.submit(lambda: pool.submit(echo, 5).result())
    await_stall(pool)
    gate.open()
    assert last.result(PATIENCE) == 5


def test_a_shrink_that_leaves_only_waiting_workers_is_resolved(make_pool, gate):
    pool = make_pool(2)
    gate.occupy(pool)
    parent = pool.submit(lambda: pool.submit(echo, 5).result())
    await_stall(pool)
    pool.resize(max_workers=1)
    gate.open()
    assert parent.result(PATIENCE) == 5


def test_the_task_sees_its_worker_and_nothing_of_the_task_around_it(make_pool):
    variable = contextvars.ContextVar("variable")

    def child():
        seen = variable.get(), sys.exception()
        variable.set("child")
        return seen

    def parent():
        variable.set("parent")
        try:
            fail()
        except KeyError as error:
            return pool.submit(child).result(), variable.get(), sys.exception() is error

    pool = make_pool(1, initializer=variable.set, initargs=("worker",))
    assert pool.submit(parent).result(PATIENCE) == (("worker", None), "parent", True)


def test_too_deep_a_chain_is_a_clear_error(make_pool):
    def chain(length):
        return length and 1 + pool.submit(chain, length - 1).result()

    pool = make_pool(1)
    assert pool.submit(chain, 200).result(PATIENCE) == 200
    with pytest.raises(RecursionError, match="nested 200 deep"):
        pool.submit(chain, 201).result(PATIENCE)


@pytest.mark.parametrize(
    "shrink",
    [
        pytest.param("threading.stack_size(256 * 1024)", id="by the program"),
        pytest.param(
            "libc, attributes = ctypes.CDLL(None), (ctypes.c_void_p * 32)(); "
            "libc.pthread_attr_init(attributes); "
            "libc.pthread_attr_setstacksize(attributes, ctypes.c_size_t(256 * 1024)); "
            "libc.pthread_setattr_default_np(attributes)",
            id="by default",
            marks=pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's default size"),
        ),
    ],
)
def test_a_small_stack_does_not_overflow(shrink):
    process = run_python(f"""
        import ctypes, threading, pyworkq
        {shrink}
        pool = pyworkq.ThreadPoolExecutor(1)
        def endless(_):
            return sum(pool.map(endless, [0], ordered=False))
        print(pool.submit(endless, 0).exception())
    """)
    assert "deep on one worker" in process.stdout


def test_an_expired_task_is_dropped_and_not_run(make_pool):
    def parent():
        child = pool.submit(echo)
        pyworkq.wait([child], 0.3)
        return child.exception()

    pool = make_pool(1, queue_timeout=0.25)
    while isinstance((outer := pool.submit(parent)).exception(PATIENCE), RejectedExecutionError):
        pass  # the parent has expired itself
    assert outer.result().reason == "expired"


def test_a_native_loop_runs_each_range_once(make_pool):
    pool, tallies = make_pool(1), bytearray(5000)
    loop = natives().tally_range, len(tallies), tallies
    pool.submit(lambda: pool.parallel_for(*loop).result()).result(PATIENCE)
    pool.shutdown()
    assert set(tallies) == {1}


def test_a_drain_lists_the_nested_task_and_asks_it_to_stop(make_pool, gate):
    def child():
        gate()
        return pyworkq.stop_requested()

    pool = make_pool(1)
    parent = pool.submit(lambda: pool.submit(child).result())
    gate.await_arrivals()
    assert_stats(pool, active=1, queued=0)
    outer, inner = pool.drain(0).running
    gate.open()
    assert (outer.future, inner.fn, parent.result(PATIENCE)) == (parent, child, True)


def test_a_nested_task_is_run_or_cancelled_and_never_both(make_pool):
    pool = make_pool(1)
    for _ in range(300):
        ran, children, go = [], pyworkq.Queue(), threading.Event()

        def parent(ran=ran, children=children, go=go):
            children.put(child := pool.submit(ran.append, 1))
            assert go.wait(PATIENCE)
            pyworkq.wait([child])

        outer = pool.submit(parent)
        _, cancelled = race(go.set, children.get(timeout=PATIENCE).cancel)
        outer.result(PATIENCE)
        assert len(ran) == (not cancelled)
    assert_at_rest(pool)


@pytest.mark.parametrize("last", ["waits for room", "waits for a result"])
def test_a_worker_that_waits_for_room_counts_as_waiting(make_pool, last):
    pool, both_run = make_pool(2, queue_size=1, policy="block"), threading.Barrier(2)
    queue_is_full = threading.Event()

    def wait_for_result():
        both_run.wait(PATIENCE)
        inner = pool.submit(abs, -1)
        queue_is_full.set()
        if last == "waits for a result":
            wait_until(lambda: pool._pyworkq_pool.blocked_workers)
        return inner.result()

    def wait_for_room():
        both_run.wait(PATIENCE)
        queue_is_full.wait(PATIENCE)
        if last == "waits for room":
            wait_until(lambda: any(view.waiting_on for view in pool._pyworkq_pool.workers()))
        return pool.submit(abs, -2)

    first, second = pool.submit(wait_for_result), pool.submit(wait_for_room)
    assert (first.result(PATIENCE), second.result(PATIENCE).result(PATIENCE)) == (1, 2)


@pytest.mark.parametrize("delay", [0, 3600])
def test_a_blocked_worker_is_refused_when_the_other_waits_for_its_task(make_pool, gate, delay):
    pool = make_pool(2, queue_size=1, policy="block")
    blocked = pool.submit(lambda: (gate(), pool.submit(int)))
    waiting = pool.submit(blocked.exception)
    filler = pool.options(delay=delay).submit(int)
    gate.open()
    assert waiting.result(PATIENCE).reason == "deadlock"
    filler.cancel()


def test_a_blocked_worker_is_refused_when_the_other_waits_for_its_key(make_pool, gate):
    pool = make_pool(2, queue_size=2, policy="block")
    blocked = pool.options(key="k").submit(lambda: (gate(), pool.submit(int)))
    pool.submit(pool.options(key="k").submit(int).result)
    unrelated = pool.options(delay=3600).submit(int)
    gate.open()
    assert blocked.exception(PATIENCE).reason == "deadlock"
    unrelated.cancel()


def nest_then_widen(pool, inner):
    """Two tasks on one worker fill a pool of two, whose other worker is idle."""

    def widen():
        pool.resize(max_workers=2, core_workers=2, queue_size=0)
        pool.prestart()
        return inner()

    return pool.submit(lambda: pool.submit(widen).result())


def test_a_blocked_worker_is_refused_when_its_nested_tasks_hold_all_the_room(make_pool):
    pool = make_pool(1, queue_size=1, policy="block")
    outer = nest_then_widen(pool, lambda: pool.submit(int))
    assert outer.exception(PATIENCE).reason == "deadlock"
    assert pool.stats().pool_size == 2


def test_a_blocked_worker_is_not_refused_while_a_nested_task_can_go_on(make_pool, gate):
    pool, is_wide = make_pool(1, queue_size=1, policy="block"), threading.Event()
    outer = nest_then_widen(pool, lambda: (is_wide.set(), gate()))
    assert is_wide.wait(PATIENCE)
    pool.resize(queue_size=1)
    blocked = pool.submit(lambda: pool.submit(abs, -1))
    assert not pyworkq.wait([blocked], timeout=0.3).done
    gate.open()
    outer.result(PATIENCE)
    assert blocked.result(PATIENCE).result(PATIENCE) == 1


def test_an_initializer_is_not_refused_while_a_nested_task_can_go_on(make_pool, gate):
    def initializer():
        if next(numbers) == 1:
            submitted.set_result(pool.submit(abs, -1))

    numbers, submitted = itertools.count(), pyworkq.Future()
    pool = make_pool(1, queue_size=1, policy="block", initializer=initializer)
    outer = nest_then_widen(pool, gate)
    wait_until(lambda: pool.stats().pool_size == 2)
    assert not pyworkq.wait([submitted], timeout=0.3).done
    gate.open()
    outer.result(PATIENCE)
    assert submitted.result(PATIENCE).result(PATIENCE) == 1


def test_a_blocked_worker_is_not_refused_when_the_other_waits_for_a_delay(make_pool, gate):
    pool = make_pool(2, queue_size=1, policy="block")
    blocked = pool.submit(lambda: (gate(), pool.submit(abs, -1))[1])
    delayed = pool.options(delay=0.3).submit(abs, -2)
    waiting = pool.submit(delayed.result)
    gate.open()
    assert (blocked.result(PATIENCE).result(PATIENCE), waiting.result(PATIENCE)) == (1, 2)
