import asyncio
import concurrent.futures
import contextvars
import ctypes
import functools
import gc
import inspect
import pickle
import threading
import time
import weakref
from unittest import mock

import pytest

import pyworkq
from pyworkq import Block, Overflow, RejectedExecutionError

from ..support import PATIENCE, run_python, wait_until

request_id = contextvars.ContextVar("request_id", default=None)


@pytest.fixture(params=["asyncio", "uvloop"])
def new_loop(request):
    return pytest.importorskip(request.param).new_event_loop


@pytest.fixture
def drive(new_loop, monkeypatch):
    """Decorates a coroutine function, and runs it. Whatever the loop would log fails the test."""
    # In debug mode the loop would stat ten source files for each handle, which is slow under Wine.
    monkeypatch.setattr("linecache.checkcache", lambda filename=None: None)

    def drive(main):
        problems = []
        with asyncio.Runner(loop_factory=new_loop, debug=True) as runner:
            runner.get_loop().set_exception_handler(lambda _, context: problems.append(context))
            runner.run(asyncio.wait_for(main(), PATIENCE))
        assert problems == []

    return drive


async def until(condition):
    while not condition():
        await asyncio.sleep(0.001)


def where_and_for_whom():
    return threading.current_thread(), request_id.get()


def throw(error):
    raise error


# Results.


def test_every_keyword_belongs_to_the_task(make_pool, drive):
    @drive
    async def _():
        given = {"fn": 1, "self": 2, "awaiter": 3, "loop": 4}
        assert await make_pool(1).run(dict, [("a", 0)], **given) == {"a": 0, **given}


@pytest.mark.parametrize("error", [ValueError("no"), TimeoutError(), GeneratorExit])
def test_the_tasks_exception_is_the_futures(make_pool, drive, error):
    @drive
    async def _():
        (raised,) = await asyncio.gather(make_pool(1).run(throw, error), return_exceptions=True)
        assert raised is error or type(raised) is error


def test_stop_iteration_becomes_a_runtime_error(make_pool, drive):
    @drive
    async def _():
        with pytest.raises(RuntimeError, match="StopIteration") as caught:
            await make_pool(1).run(next, iter(()))
        assert isinstance(caught.value.__cause__, StopIteration)


def test_the_task_runs_in_a_copy_of_the_callers_context(make_pool, drive):
    @drive
    async def _():
        pool = make_pool(1)
        pool.prestart()  # a free-threaded build starts each thread in a copy of the context
        request_id.set("mine")
        assert await pool.run(request_id.get) == "mine"
        await pool.run(request_id.set, "the task's")
        assert request_id.get() == "mine"
        assert pool.submit(request_id.get).result() is None


def test_a_native_function_runs_like_any_other(make_pool, drive):
    @drive
    async def _():
        pool = make_pool(2)
        double = pyworkq.native(ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(lambda n: 2 * n))
        assert [await pool.run(double, n) for n in range(50)] == list(range(0, 100, 2))
        assert await asyncio.gather(pool.run(double, 1), pool.run(double, 2)) == [2, 4]


def test_on_error_sees_the_callers_function(make_pool, drive):
    seen = []

    @drive
    async def _():
        with pytest.raises(ValueError):
            await make_pool(1, on_error=lambda task, _: seen.append(task.fn)).run(int, "x")
        await until(lambda: seen)

    assert seen == [int]


def test_it_works_with_gather_wait_for_and_task_groups(make_pool, drive):
    pool = make_pool(3)

    @drive
    async def _():
        assert await asyncio.gather(*[pool.run(abs, -i) for i in range(200)]) == list(range(200))
        assert await asyncio.wait_for(pool.run(tuple, "ab"), PATIENCE) == ("a", "b")
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(pool.run(tuple, [i])) for i in range(20)]
            assert "Call" in repr(tasks[0])
        assert [task.result() for task in tasks] == [(i,) for i in range(20)]
        with pytest.raises(ExceptionGroup) as caught:
            async with asyncio.TaskGroup() as group:
                group.create_task(pool.run(int, "x"))
        assert caught.group_contains(ValueError)


def test_outside_a_loop_it_submits_once_awaited(make_pool):
    pool = make_pool(1)
    awaitable = pool.run(abs, -1)
    assert pool.stats().accepted == 0
    assert asyncio.run(awaitable) == 1
    with pytest.raises(RuntimeError, match="asyncio event loop"):
        pool.run(abs, -1).send(None)


def test_a_batch_of_results_wakes_the_loop_once(make_pool):
    wakes = []

    class CountingLoop(asyncio.SelectorEventLoop):
        def call_soon_threadsafe(self, *args, **kwargs):
            wakes.append(args)
            return super().call_soon_threadsafe(*args, **kwargs)

    async def main():
        pool = make_pool(1)
        calls = [pool.run(int) for _ in range(100)]
        pool.shutdown()
        await asyncio.gather(*calls)
        assert len(wakes) == 1

    with asyncio.Runner(loop_factory=CountingLoop) as runner:
        runner.run(main())


def test_a_result_that_joins_a_batch_stays_behind_what_its_task_has_sent(make_pool, drive):
    @drive
    async def _():
        pool, loop, seen = make_pool(1), asyncio.get_running_loop(), []
        first = pool.run(int)
        second = pool.run(loop.call_soon_threadsafe, lambda: seen.append(second.done()))
        pool.shutdown()
        await asyncio.gather(first, second)
        assert seen == [False]


def test_frameworks_see_a_coroutine_function_that_returns_a_coroutine(make_pool, drive):
    @drive
    async def _():
        pool = make_pool(1)
        async with pool.group() as group:
            for owner in pool, pool.options(priority="low"), group:
                assert inspect.iscoroutinefunction(owner.run)
                assert inspect.iscoroutinefunction(functools.partial(owner.run, abs))
                call = owner.run(abs, -1)
                assert inspect.iscoroutine(call) and asyncio.isfuture(call)
                assert asyncio.ensure_future(call) is call and await call == 1
        double = mock.create_autospec(pyworkq.ThreadPoolExecutor, instance=True)
        await double.run(abs, -1)
        double.run.assert_awaited_once_with(abs, -1)


def test_every_await_gives_the_loop_a_turn(make_pool, drive):
    @drive
    async def _():
        pool, turns = make_pool(1), []
        for number in range(300):
            asyncio.get_running_loop().call_soon(turns.append, number)
            await pool.run(int)
            assert turns[-1] == number


def test_nothing_is_kept_after_the_await(drive):
    @drive
    async def _():
        pool, argument = pyworkq.ThreadPoolExecutor(1), threading.Event()
        call = pool.run(id, argument)
        await call
        references = [weakref.ref(pool), weakref.ref(argument)]
        del pool, argument
        await until(lambda: all(reference() is None for reference in references))


# Cancelling.


@pytest.mark.parametrize("how", ["itself", "unstarted task", "waiting task", "wait_for"])
@pytest.mark.parametrize("queue_size", [None, 0], ids=["queued", "in line"])
def test_cancelling_the_await_cancels_an_unstarted_task(make_pool, gate, drive, how, queue_size):
    pool, ran = make_pool(1, queue_size=queue_size, policy="block"), []
    gate.occupy(pool)

    @drive
    async def _():
        call = pool.run(ran.append, 1)
        if how == "wait_for":
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(call, 0.001)
            return
        if how != "itself":
            call = asyncio.create_task(call)
        if how == "waiting task":
            await asyncio.sleep(0)
        call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call

    gate.open()
    pool.submit(int).result()
    assert ran == []


def test_a_task_cancelled_as_its_result_arrives_holds_up_no_later_call(make_pool, drive):
    pool = make_pool(1)

    async def cancelled_while_awaiting():
        asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)
        await pool.run(int, "an error that nobody should hear of")

    @drive
    async def _():
        for _ in range(50):
            with pytest.raises(asyncio.CancelledError):
                await asyncio.create_task(cancelled_while_awaiting())
            assert await pool.run(abs, -1) == 1


def test_a_started_task_outlives_its_cancelled_await(make_pool, gate, drive):
    pool = make_pool(1)

    @drive
    async def _():
        call = pool.run(gate)
        gate.await_arrivals()
        assert call.cancel()
        gate.open()
        assert await pool.run(abs, -1) == 1

    assert pool.stats().completed == 2


def test_shutdown_ends_queued_and_waiting_calls(make_pool, gate, drive):
    pool = make_pool(1, queue_size=1, policy="block")
    gate.occupy(pool)

    @drive
    async def _():
        queued, waiting = pool.run(int), pool.run(int)
        pool.shutdown(wait=False, cancel_futures=True)
        with pytest.raises(asyncio.CancelledError):
            await queued
        for call in waiting, pool.run(int):
            with pytest.raises(RuntimeError, match="after shutdown"):
                await call


# A full pool.


@pytest.mark.parametrize("policy", ["block", "caller_runs", Block(PATIENCE)], ids=str)
def test_it_awaits_room_first_come_first_served(make_pool, gate, drive, policy):
    pool, ran = make_pool(1, queue_size=0, policy=policy), []
    gate.occupy(pool)

    @drive
    async def _():
        request_id.set("mine")
        calls = [pool.run(lambda i: ran.append((i, *where_and_for_whom())), i) for i in range(50)]
        await asyncio.sleep(0)
        assert ran == []
        gate.open()
        await asyncio.gather(*calls)

    assert ran == [(i, *pool._threads, "mine") for i in range(50)]
    assert (pool.stats().rejected, pool.stats().caller_ran) == (0, 0)


@pytest.mark.parametrize(
    ("policy", "reason"),
    [("abort", "full"), ("discard", "discarded"), (Block(0), "timeout"), (Block(0.01), "timeout")],
    ids=str,
)
def test_a_refusal_is_raised_by_the_await(make_pool, gate, drive, policy, reason):
    pool = make_pool(1, queue_size=0, policy=policy)
    gate.occupy(pool)

    @drive
    async def _():
        call = pool.run(int)
        with pytest.raises(RejectedExecutionError) as caught:
            await call
        assert caught.value.reason == reason

    assert (pool.stats().accepted, pool.stats().rejected) == (1, 1)


def test_discard_oldest_fails_the_earlier_await(make_pool, gate, drive):
    pool = make_pool(1, queue_size=1, policy="discard_oldest")
    gate.occupy(pool)

    @drive
    async def _():
        oldest, newest = pool.run(abs, -1), pool.run(abs, -2)
        with pytest.raises(RejectedExecutionError, match="discarded"):
            await oldest
        gate.open()
        assert await newest == 2


def test_an_expired_task_makes_room_while_the_workers_are_stuck(make_pool, gate, drive):
    pool = make_pool(1, queue_size=0, policy="block", queue_timeout=0.05, initializer=gate)

    @drive
    async def _():
        for call in pool.run(int), pool.run(int):
            with pytest.raises(RejectedExecutionError, match="expired"):
                await call

    assert pool.stats().accepted == 2


def test_a_call_that_waits_for_room_keeps_its_pool_alive(gate, drive):
    @drive
    async def _():
        pool = pyworkq.ThreadPoolExecutor(1, queue_size=0, policy="block")
        gate.occupy(pool)
        call = pool.run(abs, -1)
        del pool
        gc.collect()
        gate.open()
        assert await call == 1


@pytest.mark.parametrize("policy", ["block", "caller_runs"])
def test_overflow_awaits_room_in_a_full_target(make_pool, gate, drive, policy):
    target = make_pool(1, queue_size=0, policy=policy)
    pool = make_pool(1, queue_size=0, policy=Overflow(target))
    gate.occupy(pool), gate.occupy(target)

    @drive
    async def _():
        request_id.set("mine")
        call = pool.run(where_and_for_whom)
        gate.open()
        assert await call == (*target._threads, "mine")

    assert pool.stats().rejected == 1


def test_overflow_to_an_executor_that_blocks_and_runs_inline_spares_the_loop(
    make_pool, gate, drive
):
    class Inline(concurrent.futures.Executor):
        def submit(self, fn, /, *args):
            gate()
            future = concurrent.futures.Future()
            future.set_result(fn(*args))
            return future

    pool = make_pool(1, queue_size=0, policy=Overflow(Inline()))
    gate.occupy(pool)

    @drive
    async def _():
        request_id.set("mine")
        call = pool.run(where_and_for_whom)
        gate.open()
        thread, seen = await call
        assert thread is not threading.current_thread()
        assert seen == "mine"


def test_overflow_carries_the_context_to_a_thread_and_not_to_a_process(make_pool, gate, drive):
    class Pickling(concurrent.futures.ThreadPoolExecutor):
        def submit(self, fn, /):
            return super().submit(lambda: (fn()[1], pickle.loads(pickle.dumps(fn))()[1]))

    with Pickling(1) as target:
        pool = make_pool(1, queue_size=0, policy=Overflow(target))
        gate.occupy(pool)

        @drive
        async def _():
            # The target's thread starts here, lest it inherit the context.
            concurrent.futures.ThreadPoolExecutor.submit(target, int).result()
            request_id.set("mine")
            assert await pool.run(where_and_for_whom) == ("mine", None)


def test_a_users_policy_is_called_off_the_loop_and_in_order(make_pool, gate, drive):
    spare, asked = make_pool(1), []

    def policy(task, pool):
        gate()
        asked.append((task.args, threading.current_thread()))
        return spare.submit(task.fn, *task.args)

    pool = make_pool(1, queue_size=0, policy=policy)
    gate.occupy(pool)

    @drive
    async def _():
        request_id.set("mine")
        calls = [pool.run(lambda i: (i, request_id.get()), i) for i in range(5)]
        calls.pop().cancel()
        gate.open()
        assert await asyncio.gather(*calls) == [(i, "mine") for i in range(4)]

    stand_in = asked[0][1]
    stand_in.join(PATIENCE)
    assert asked == [((i,), stand_in) for i in range(4)]


@pytest.mark.parametrize(
    ("policy", "error"), [(lambda *_: 1 / 0, ZeroDivisionError), (lambda *_: None, TypeError)]
)
def test_the_failure_of_a_users_policy_is_raised_by_the_await(
    make_pool, gate, drive, policy, error
):
    pool = make_pool(1, queue_size=0, policy=policy)
    gate.occupy(pool)

    @drive
    async def _():
        with pytest.raises(error):
            await pool.run(int)


def test_cancelling_frees_a_users_policy_that_waits_for_room(make_pool, gate, drive):
    asked = []

    def policy(task, pool):
        asked.append((task.future, threading.current_thread()))
        return Block()(task, pool)

    pool = make_pool(1, queue_size=0, policy=policy)
    gate.occupy(pool)

    @drive
    async def _():
        call = pool.run(int)
        await until(lambda: asked and pool._pyworkq_pool.has_queued(asked[0][0]))
        call.cancel()
        await until(lambda: not asked[0][1].is_alive())

    assert asked[0][0].cancelled()


# Other people's submits.


def test_an_overridden_submit_sees_the_call_and_may_block(gate, drive):
    seen = []

    class Throttled(pyworkq.ThreadPoolExecutor):
        def submit(self, fn, /, *args, **kwargs):
            gate()
            seen.append((fn, request_id.get()))
            return super().submit(fn, *args, **kwargs)

    with Throttled(1) as pool:

        @drive
        async def _():
            request_id.set("mine")
            call = pool.run(where_and_for_whom)
            gate.open()
            assert await call == (*pool._threads, "mine")

    assert seen == [(where_and_for_whom, "mine")]


@pytest.fixture(params=["overridden", "wrapped"])
def make_traced_pool(request, monkeypatch, gate):
    """Makes a pool whose submit goes through other code, which notes each function in `.traced`."""
    pools = []
    stdlib_submit = concurrent.futures.ThreadPoolExecutor.submit

    def wrapper(self, fn, /, *args, **kwargs):
        future = stdlib_submit(self, fn, *args, **kwargs)
        self.traced.append(fn)
        return future

    class Overriding(pyworkq.ThreadPoolExecutor):
        def submit(self, fn, /, *args, **kwargs):
            future = super().submit(fn, *args, **kwargs)
            self.traced.append(fn)
            return future

    if request.param == "wrapped":
        monkeypatch.setattr(concurrent.futures.ThreadPoolExecutor, "submit", wrapper)

    def make(**options):
        kind = Overriding if request.param == "overridden" else pyworkq.ThreadPoolExecutor
        pools.append(kind(1, queue_size=0, **options))
        pools[-1].traced = []
        return pools[-1]

    yield make
    gate.open()
    for pool in pools:
        pool.shutdown()


@pytest.mark.parametrize("policy", ["block", "caller_runs"])
def test_through_a_traced_submit_it_still_awaits_room(make_traced_pool, gate, drive, policy):
    pool = make_traced_pool(policy=policy)
    gate.occupy(pool)

    @drive
    async def _():
        request_id.set("mine")
        cancelled, call = pool.run(int), pool.run(where_and_for_whom)
        await until(lambda: pool.traced == [gate, int, where_and_for_whom])
        cancelled.cancel()
        gate.open()
        assert await call == (*pool._threads, "mine")

    assert pool.stats().accepted == 2


def test_through_a_traced_submit_the_wait_for_room_times_out(make_traced_pool, gate, drive):
    pool = make_traced_pool(policy=Block(0.01))
    gate.occupy(pool)

    @drive
    async def _():
        with pytest.raises(RejectedExecutionError, match="timeout"):
            await pool.run(int)


# Loops.


def test_several_loops_share_one_bounded_pool(make_pool, new_loop):
    pool = make_pool(2, queue_size=2, policy="block")

    async def main(base):
        singly = [await pool.run(abs, base + i) for i in range(100)]
        return singly + await asyncio.gather(*[pool.run(abs, base + i) for i in range(100, 400)])

    def in_a_loop(base):
        with asyncio.Runner(loop_factory=new_loop) as runner:
            return runner.run(main(base))

    results = make_pool(4).map(in_a_loop, range(0, 1600, 400), timeout=PATIENCE)
    assert [number for part in results for number in part] == list(range(1600))


def test_a_loop_that_closes_first_harms_nothing_and_is_freed(make_pool, gate, new_loop, caplog):
    pool = make_pool(1, queue_size=1, policy="block")

    async def main():
        for _ in range(3):
            pool.run(gate)

    loop = new_loop()
    loop.run_until_complete(main())
    loop.close()
    reference = weakref.ref(loop)
    del loop
    gate.open()
    assert pool.submit(abs, -1).result(PATIENCE) == 1
    assert pool.stats().completed == 4
    wait_until(lambda: gc.collect() is None or reference() is None)
    assert caplog.records == []


def test_run_in_executor_takes_the_pool(make_pool, gate, drive):
    pool = make_pool(1)

    @drive
    async def _():
        loop = asyncio.get_running_loop()
        assert await loop.run_in_executor(pool, abs, -1) == 1
        with pytest.raises(ValueError):
            await loop.run_in_executor(pool, int, "x")
        gate.occupy(pool)
        loop.run_in_executor(pool, int).cancel()
        await until(lambda: pool.stats().cancelled == 1)


def test_the_pool_serves_as_the_default_executor(make_pool, drive):
    pool = make_pool(1, "default")

    @drive
    async def _():
        asyncio.get_running_loop().set_default_executor(pool)
        request_id.set("mine")
        thread, seen = await asyncio.to_thread(where_and_for_whom)
        assert (thread.name, seen) == ("default_0", "mine")

    assert pool.stats().state == "terminated"


def test_importing_the_package_does_not_import_asyncio():
    assert run_python("import sys, pyworkq; print('asyncio' in sys.modules)").stdout == "False\n"


def test_ctrl_c_as_the_loop_is_being_woken_loses_no_later_result(make_pool, gate):
    pool = make_pool(1)

    def interrupt(*_arguments):
        del asyncio.get_running_loop().call_soon_threadsafe
        raise KeyboardInterrupt

    async def main():
        _running, queued = pool.run(gate), pool.run(int)
        asyncio.get_running_loop().call_soon_threadsafe = interrupt
        with pytest.raises(KeyboardInterrupt):
            queued.cancel()
        gate.open()
        assert await asyncio.wait_for(pool.run(int), PATIENCE) == 0

    asyncio.run(main())


# What is particular to `run` stays with its own task.


def test_a_callback_that_run_sets_off_submits_as_a_thread_does(make_pool, gate, drive):
    pool, other = make_pool(1, queue_size=1, policy="discard_oldest"), make_pool(1)
    gate.occupy(pool)
    other.prestart()  # without a GIL, a thread begins with its starter's context
    follow_ups = []
    pool.submit(int).add_done_callback(lambda _: follow_ups.append(other.submit(request_id.get)))

    @drive
    async def _():
        request_id.set("for run alone")
        call = pool.run(request_id.get)
        gate.open()
        assert await call == "for run alone"

    assert [each.result(PATIENCE) for each in follow_ups] == [None]


def test_an_override_that_calls_the_stdlibs_submit_keeps_the_context(drive):
    class Direct(pyworkq.ThreadPoolExecutor):
        def submit(self, fn, /, *args, **kwargs):
            return concurrent.futures.thread.ThreadPoolExecutor.submit(self, fn, *args, **kwargs)

    @drive
    async def _():
        request_id.set("kept")
        with Direct(1) as pool:
            assert await pool.run(request_id.get) == "kept"


def test_calls_that_are_awaited_in_turn_need_one_worker(make_pool, new_loop):
    pool = make_pool(8)

    async def await_in_turn():
        for _ in range(300):
            await pool.run(time.sleep, 1e-4)  # too long to be polled for

    with asyncio.Runner(loop_factory=new_loop) as runner:
        runner.run(await_in_turn())
    assert pool.stats().largest == 1


def test_cancelling_an_await_calls_the_futures_own_cancel():
    asked, made = threading.Event(), threading.Event()

    class Stubborn(pyworkq.Future):
        def cancel(self):
            asked.set()
            return False

    class Executor(pyworkq.ThreadPoolExecutor):
        def submit(self, *call):
            made.set()
            return future

    async def cancel():
        call = Executor(1).run(int)
        assert made.wait(PATIENCE)
        call.cancel()

    future = Stubborn()
    asyncio.run(cancel())
    assert asked.wait(PATIENCE)
    assert not future.cancelled()
