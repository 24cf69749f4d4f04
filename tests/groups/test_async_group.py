"""`async with` on a group."""

import asyncio
import gc
import threading
from functools import partial

import pytest

import pyworkq
from pyworkq import CancelledError, Overflow, RejectedExecutionError

from ..pool.helpers import echo, fail
from ..support import PATIENCE, throw
from .helpers import failures, until_stopped


class Overriding(pyworkq.ThreadPoolExecutor):
    def submit(self, fn, /, *args):
        return super().submit(fn, *args)


def test_neither_a_full_pool_nor_leaving_blocks_the_loop(make_pool, gate):
    async def main():
        async with make_pool(1, queue_size=0, policy="block").group() as group:
            assert await group.run(echo, 1) == 1
            futures = [group.submit(gate), group.submit(echo, 2), group.run(echo, 3)]
            asyncio.get_running_loop().call_soon(gate.open)
        return futures[1].result(0), await futures[2]

    assert asyncio.run(main()) == (2, 3)


def test_a_failure_is_raised_once_and_never_logged(make_pool, gate, caplog):
    async def main():
        async with make_pool(1).group() as group:
            group.run(lambda: (gate(), fail()))
            queued = group.run(echo)
            gate.open()
            await queued

    with failures(KeyError):
        asyncio.run(main())
    gc.collect()
    assert caplog.records == []


def test_cancel_ends_the_block_without_an_error(make_pool, gate):
    async def main():
        async with pool.group() as group:
            queued = group.run(echo)
            group.cancel()
            with pytest.raises(CancelledError):
                group.run(echo)
            await queued
        return "went on"

    gate.occupy(pool := make_pool(1))
    assert asyncio.run(main()) == "went on"


@pytest.mark.parametrize("executor", [pyworkq.ThreadPoolExecutor, Overriding])
@pytest.mark.parametrize("in_block", [False, True])
def test_a_cancellation_stops_the_group_and_waits_for_it(executor, in_block):
    async def work():
        async with pool.group() as group:
            call = group.run(lambda: ended.append(until_stopped(started)))
            if in_block:
                await call

    async def main():
        task = asyncio.create_task(work())
        assert await asyncio.to_thread(started.wait, PATIENCE)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert ended == ["stopped"]

    started, ended = threading.Event(), []
    with executor(1) as pool:
        asyncio.run(main())


def test_a_refusal_is_raised_at_once(make_pool, gate):
    async def main():
        async with pool.group() as group:
            group.run(echo)

    gate.occupy(pool := make_pool(1, queue_size=0))
    with failures(RejectedExecutionError):
        asyncio.run(main())


@pytest.mark.parametrize("through_user", [False, True])
def test_a_task_that_is_passed_on_belongs_to_the_group(make_pool, new_pool, gate, through_user):
    async def main():
        async with pool.group() as group:
            group.run(fail)

    spare = new_pool(1)
    policy = (lambda task, _: spare.submit(task.fn)) if through_user else Overflow(spare)
    gate.occupy(pool := make_pool(1, queue_size=0, policy=policy))
    with failures(KeyError):
        asyncio.run(main())


def fail_once_stopped(loop, cancel):
    loop.call_soon_threadsafe(cancel)
    until_stopped()
    fail()


@pytest.mark.parametrize("in_block", [False, True])
def test_an_anyio_scope_waits_for_the_tasks_and_leaves_the_loop_idle(make_pool, in_block):
    anyio = pytest.importorskip("anyio")

    def task(loop, scope):
        loop.call_soon_threadsafe(scope.cancel)
        until_stopped()
        asyncio.run_coroutine_threadsafe(await_an_idle_loop(loop), loop).result(PATIENCE)

    async def await_an_idle_loop(loop):
        for _ in range(100):
            await asyncio.sleep(0)
        seen.append(len(loop._ready))

    async def main():
        with anyio.CancelScope() as scope:
            async with make_pool(1).group() as group:
                call = group.run(task, asyncio.get_running_loop(), scope)
                if in_block:
                    await call
        assert scope.cancelled_caught and seen == [0]

    seen = []
    asyncio.run(main())


def test_a_second_cancellation_stops_the_waiting(make_pool, gate):
    def task(loop, cancel):
        loop.call_soon_threadsafe(cancel)
        until_stopped()
        loop.call_soon_threadsafe(loop.call_later, 0, cancel)
        gate()

    async def main():
        with pytest.raises(asyncio.CancelledError):
            async with make_pool(1).group() as group:
                cancel = asyncio.current_task().cancel
                future = group.submit(task, asyncio.get_running_loop(), cancel)
        assert future.running()

    asyncio.run(main())


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_cancellation_that_meets_a_failure_comes_at_the_next_await(make_pool, is_nested):
    async def block():
        async with pool.group() as group:
            cancel = partial(asyncio.current_task().cancel, "why")
            group.execute(fail_once_stopped, asyncio.get_running_loop(), cancel)

    async def outer_block():
        async with pool.group():
            await block()

    async def main():
        with pytest.raises(ExceptionGroup) as caught:
            await (outer_block() if is_nested else block())
        assert caught.group_contains(KeyError)
        with pytest.raises(asyncio.CancelledError, match="why"):
            await asyncio.sleep(0)
        assert asyncio.current_task().cancelling() == 1

    pool = make_pool(1)
    asyncio.run(main())


def test_a_timeout_that_meets_a_failure_cancels_nothing_after_its_block(make_pool):
    async def main():
        with failures(KeyError):
            async with asyncio.timeout(None) as timeout, make_pool(1).group() as group:
                expire = partial(timeout.reschedule, 0)
                group.execute(fail_once_stopped, asyncio.get_running_loop(), expire)
        return await asyncio.sleep(0, "went on")

    assert asyncio.run(main()) == "went on"


def test_an_anyio_cancellation_that_meets_a_failure_respects_a_later_shield(make_pool):
    anyio = pytest.importorskip("anyio")

    async def main():
        with anyio.CancelScope() as scope:
            with failures(KeyError):
                async with make_pool(1).group() as group:
                    group.execute(fail_once_stopped, asyncio.get_running_loop(), scope.cancel)
            with anyio.CancelScope(shield=True):
                steps.append(await asyncio.sleep(0, "cleaned up"))
            steps.append(await asyncio.sleep(PATIENCE, "went on"))

    steps = []
    asyncio.run(main())
    assert steps == ["cleaned up"]


@pytest.mark.parametrize("how", ["await", "coroutine", "generator", "map"])
def test_stop_iteration_is_one_failure(make_pool, how):
    async def read(future):
        return future.result()

    async def main():
        async with make_pool(1).group() as group:
            if how == "await":
                await group.run(throw, StopIteration())
            elif how == "coroutine":
                await read(group.submit(throw, StopIteration()))
            elif how == "generator":
                next(future.result() for future in [group.submit(throw, StopIteration())])
            else:
                list(group.map(throw, [StopIteration()]))

    with failures(StopIteration):
        asyncio.run(main())


@pytest.mark.parametrize("in_group", [False, True])
def test_a_loop_on_the_only_worker_gets_a_spare(make_pool, in_group):
    async def main():
        async with pool.group() as group:
            call = (group if in_group else pool).run(threading.get_ident)
            if not in_group:
                await call
        return threading.get_ident(), call.result()

    pool = make_pool(1)
    loops_thread, tasks_thread = pool.submit(asyncio.run, main()).result(PATIENCE)
    assert loops_thread != tasks_thread
