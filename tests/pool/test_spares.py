"""Which waits get a spare thread, and what the task that it runs can see."""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import sys
import threading
import time

import pytest

import pyworkq

from ..options.helpers import HOUR, Flaky, pass_time
from ..soak.tally import natives
from ..support import PATIENCE, wait_until
from .helpers import assert_at_rest, assert_stats, echo, fail, race
from .waits import GROUP_WAYS, ON_FUTURES, WAYS, await_waiting, is_on_spare


@pytest.mark.parametrize("workers", [1, 2, 5])
@pytest.mark.parametrize("way", WAYS)
def test_recursion_ends_and_no_task_runs_inside_another(make_pool, way, workers):
    this_thread = threading.local()

    def fibonacci(n):
        assert not getattr(this_thread, "is_in_task", False)
        assert asyncio._get_running_loop() is None
        this_thread.is_in_task = True
        result = n if n < 2 else sum(WAYS[way](pool, fibonacci, [n - 1, n - 2]))
        this_thread.is_in_task = False
        return result

    pool = make_pool(workers)
    assert pool.submit(fibonacci, 9).result(PATIENCE) == 34
    assert_stats(pool, accepted=109, completed=109, caller_ran=0)
    assert_at_rest(pool)


@pytest.mark.parametrize("way", WAYS)
def test_no_more_than_max_workers_tasks_make_progress(make_pool, way):
    places = threading.Semaphore(3)

    def work():
        assert places.acquire(blocking=False)
        time.sleep(0.0002)  # so that any other task can overlap it
        places.release()

    def tree(depth):
        work()
        if depth:
            list(WAYS[way](pool, tree, [depth - 1] * 3))
            work()

    pool = make_pool(3)
    assert pool.submit(tree, 3).result(PATIENCE) is None


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("bound", [{}, {"queue_size": 8, "policy": "block"}], ids=["", "bounded"])
@pytest.mark.parametrize("way", ON_FUTURES)
def test_a_journals_task_can_wait_for_its_follow_up(make_pool, tmp_path, way, bound, workers):
    def depth(n):
        if n == 0:
            return 0
        ON_FUTURES[way]([future := journal.submit("depth", n - 1)])
        return 1 + future.result(0)

    journal = pyworkq.Journal(tmp_path / "tasks.db", make_pool(workers, **bound))
    journal.register("depth", depth)
    assert journal.submit("depth", 3).result(PATIENCE) == 3
    journal.close()


def test_a_wait_for_a_journals_future_lasts_through_its_retries(make_pool, tmp_path):
    pool = make_pool(1)
    journal = pyworkq.Journal(tmp_path / "tasks.db", pool, backoff=0)
    journal.register("flaky", Flaky(2))
    assert pool.submit(lambda: journal.submit("flaky").result()).result(PATIENCE) == 3
    journal.close()


@pytest.mark.parametrize("way", WAYS)
def test_a_delayed_task_gets_a_spare_once_it_is_due(make_pool, way):
    pool = make_pool(1)
    parent = pool.submit(lambda: list(WAYS[way](pool.options(delay=HOUR), echo, [5])))
    await_waiting(pool)
    assert not parent.done()
    pass_time(HOUR)
    assert parent.result(PATIENCE) == [5]


@pytest.mark.parametrize("way", WAYS)
def test_each_attempt_gets_a_spare(make_pool, way):
    pool, flaky = make_pool(1), Flaky(2)
    view = pool.options(retry=pyworkq.Retry(3, backoff=0))
    assert pool.submit(lambda: list(WAYS[way](view, lambda _: flaky(), [0]))).result(PATIENCE) == [
        3
    ]


@pytest.mark.parametrize("way", WAYS)
def test_the_tasks_ahead_at_the_awaited_tasks_key_run_first(make_pool, way):
    def parent():
        for number in range(2):
            view.submit(order.append, number)
        list(WAYS[way](view, order.append, [2]))

    pool, order = make_pool(1), []
    view = pool.options(key="k")
    pool.submit(parent).result(PATIENCE)
    assert order == [0, 1, 2]


@pytest.mark.parametrize("option", [{}, {"key": "k"}, {"delay": 0.0001}], ids=str)
@pytest.mark.parametrize("way", ON_FUTURES)
def test_a_task_that_still_waits_for_room_is_let_in(make_pool, way, option):
    pool, box = make_pool(1, queue_size=1, policy="block"), pyworkq.Queue()
    waiter = pool.submit(lambda: ON_FUTURES[way]([box.get()]))
    wait_until(waiter.running)
    filler = pool.options(delay=HOUR).submit(echo)

    async def submit_without_blocking():
        async with pool.options(**option).group() as group:
            box.put(awaited := group.submit(echo, 5))
        return awaited.result(0)

    assert asyncio.run(asyncio.wait_for(submit_without_blocking(), PATIENCE)) == 5
    waiter.result(PATIENCE)
    assert filler.cancel()


def test_a_wait_for_all_gets_a_spare_though_some_futures_are_not_the_pools(make_pool, futures):
    pool, promise = make_pool(1), pyworkq.Future()
    parent = pool.submit(lambda: futures.wait([promise, pool.submit(promise.set_result, 1)]))
    try:
        assert len(parent.result(PATIENCE).done) == 2
    finally:
        promise.cancel()


def test_a_wait_that_another_future_can_end_gets_no_spare(make_pool, futures):
    def parent():
        child = pool.submit(is_on_spare)
        futures.wait([promise, child], return_when="FIRST_COMPLETED")
        return child

    pool, promise = make_pool(1), pyworkq.Future()
    outer = pool.submit(parent)
    await_waiting(pool)
    promise.set_result(None)
    assert not outer.result(PATIENCE).result(PATIENCE)


@pytest.mark.parametrize("way", WAYS)
def test_a_pool_that_can_grow_needs_no_spare(make_pool, way):
    pool = make_pool(2)
    assert pool.submit(lambda: list(WAYS[way](pool, is_on_spare, [0]))).result(PATIENCE) == [False]


@pytest.mark.parametrize("way", GROUP_WAYS)
def test_a_group_gets_a_spare_while_the_other_workers_are_busy(make_pool, gate, way):
    pool = make_pool(2)
    gate.occupy(pool)
    assert pool.submit(WAYS[way], pool, is_on_spare, [0]).result(PATIENCE) == [True]


@pytest.mark.parametrize("way", GROUP_WAYS)
def test_a_group_leaves_its_task_to_an_idle_worker(make_pool, way):
    def parent():
        return WAYS[way](
            pool, lambda _: threading.current_thread(), [0]
        ), threading.current_thread()

    pool = make_pool(4, core_workers=4)
    pool.prestart()
    for _ in range(20):
        [childs], parents = pool.submit(parent).result(PATIENCE)
        assert childs is not parents and "spare" not in childs.name


@pytest.mark.parametrize("way", WAYS)
def test_a_task_does_not_share_its_waiters_reentrant_lock(make_pool, way):
    def parent():
        with lock:
            return list(WAYS[way](pool, lock.acquire, [False]))

    pool, lock = make_pool(1), threading.RLock()
    assert pool.submit(parent).result(PATIENCE) == [False]


def test_a_loop_that_has_ended_leaves_its_worker_waiting_for_nothing(make_pool, gate):
    async def fire_and_forget():
        calls.append(pool.options(delay=HOUR).run(echo))
        while not any(view.waiting_on for view in pool._pyworkq_pool.workers()):
            await asyncio.sleep(0)

    pool, calls = make_pool(2, queue_size=1, policy="block"), []
    pool.submit(lambda: (asyncio.run(fire_and_forget()), gate()))
    gate.await_arrivals()
    parent = pool.submit(lambda: pool.submit(is_on_spare).result())
    wait_until(lambda: pool._pyworkq_pool.blocked_workers or parent.done())
    assert not pyworkq.wait([parent], 0.03).done  # a false refusal gets its chance
    gate.open()
    assert not parent.result(PATIENCE)


@pytest.mark.parametrize("way", ON_FUTURES)
def test_a_spare_can_wait_after_its_lenders_wait_is_over(make_pool, gate, way):
    """The spare runs the task ahead at the key, and the awaited one is cancelled meanwhile."""

    def ahead():
        gate()
        return pool.submit(echo, 5).result()

    def parent():
        first = view.submit(ahead)
        box.put(second := view.submit(echo))
        with contextlib.suppress(pyworkq.CancelledError):
            ON_FUTURES[way]([second])
        return first.result()

    pool, box = make_pool(1), pyworkq.Queue()
    view = pool.options(key="k")
    outer = pool.submit(parent)
    gate.await_arrivals()
    assert box.get(timeout=PATIENCE).cancel()
    gate.open()
    assert outer.result(PATIENCE) == 5


def test_a_spare_can_wait_once_its_lender_needs_only_other_futures(make_pool, gate):
    def ahead():
        gate()
        promise.set_result(pool.submit(echo, 5).result())

    def parent():
        view.submit(ahead)
        box.put(second := view.submit(echo))
        concurrent.futures.wait([second, promise])

    pool, box, promise = make_pool(1), pyworkq.Queue(), concurrent.futures.Future()
    view = pool.options(key="k")
    outer = pool.submit(parent)
    gate.await_arrivals()
    assert box.get(timeout=PATIENCE).cancel()
    assert not pyworkq.wait([outer], 0.1).done  # the lender polls meanwhile
    gate.open()
    outer.result(PATIENCE)


def test_a_lender_need_not_wait_for_the_rate_once_its_wait_is_over(make_pool):
    pool, box = make_pool(1, rate=1 / HOUR), pyworkq.Queue()

    def parent():
        box.put(children := [pool.submit(echo), pool.submit(echo)])
        return pyworkq.wait(children, return_when="FIRST_COMPLETED").done

    outer = pool.submit(parent)
    _, second = box.get(timeout=PATIENCE)
    wait_until(lambda: len(pool._pyworkq_pool.workers()) == 2)
    assert second.cancel()
    assert outer.result(PATIENCE) == {second}


def test_a_timeout_ends_the_wait_while_the_task_runs_on(make_pool, gate):
    pool = make_pool(1)
    parent = pool.submit(lambda: pool.options(timeout=HOUR).submit(gate).exception())
    gate.await_arrivals()
    pass_time(HOUR)
    assert isinstance(parent.result(PATIENCE), TimeoutError)


def test_a_callback_on_a_spare_does_not_hold_up_the_waiter(make_pool, gate):
    def parent():
        child = pool.submit(echo, 5)
        child.add_done_callback(gate)
        return child.result()

    pool = make_pool(1)
    assert pool.submit(parent).result(PATIENCE) == 5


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
        return not pool.submit(is_on_spare).result()

    pool = make_pool(2)
    if other_waits_for == "an event":
        gate.occupy(pool)
    else:
        [foreign] = gate.occupy(make_pool(1))
        pool.submit(foreign.result, PATIENCE if other_waits_for == "a timeout" else None)
        await_waiting(pool)
    future = pool.submit(parent)
    await_waiting(pool, 1 if other_waits_for == "an event" else 2)
    gate.open()
    assert future.result(PATIENCE)


def test_the_last_to_wait_may_be_waiting_for_a_running_task(make_pool, gate):
    pool = make_pool(2)
    last = pool.submit(lambda: (gate(), inner.result())[1])
    gate.await_arrivals()
    inner = pool.submit(lambda: pool.submit(echo, 5).result())
    await_waiting(pool)
    gate.open()
    assert last.result(PATIENCE) == 5


def test_a_shrink_that_leaves_only_waiting_workers_is_resolved(make_pool, gate):
    pool = make_pool(2)
    gate.occupy(pool)
    parent = pool.submit(lambda: pool.submit(echo, 5).result())
    await_waiting(pool)
    pool.resize(max_workers=1)
    gate.open()
    assert parent.result(PATIENCE) == 5


def test_the_task_sees_the_initializers_context_and_nothing_of_its_waiter(make_pool):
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


def test_an_awaited_task_can_expire_while_its_spare_waits_for_the_rate(make_pool):
    pool = make_pool(1, rate=1 / HOUR, queue_timeout=HOUR)
    parent = pool.submit(lambda: pool.options(key="k").submit(echo).exception())
    wait_until(lambda: len(pool._pyworkq_pool.workers()) == 2)
    pass_time(HOUR)
    assert parent.result(PATIENCE).reason == "expired"


def test_a_native_loop_runs_each_range_once(make_pool):
    pool, tallies = make_pool(1), bytearray(5000)
    loop = natives().tally_range, len(tallies), tallies
    pool.submit(lambda: pool.parallel_for(*loop).result()).result(PATIENCE)
    pool.shutdown()
    assert set(tallies) == {1}


def test_a_drain_lists_the_spares_task_and_asks_it_to_stop(make_pool, gate):
    def child():
        gate()
        return pyworkq.stop_requested()

    pool = make_pool(1)
    parent = pool.submit(lambda: pool.submit(child).result())
    gate.await_arrivals()
    assert_stats(pool, active=1, queued=0)
    outer, inner = sorted(pool.drain(0).running, key=lambda task: task.fn is child)
    gate.open()
    assert (outer.future, inner.fn, parent.result(PATIENCE)) == (parent, child, True)


def test_an_awaited_task_is_run_or_cancelled_and_never_both(make_pool):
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
