"""`async with` on a group."""

import asyncio
import gc
import threading

import pytest

import pyworkq
from pyworkq import CancelledError, Overflow, RejectedExecutionError

from ..pool.helpers import echo, fail
from ..support import PATIENCE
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
