"""`asubmit`."""

import asyncio
import contextvars
import threading

import pytest

from pyworkq import Block, Journal, JournalError, RejectedExecutionError, ThreadPoolExecutor

from ..durable_support import closed_gate, occupied
from ..support import PATIENCE, wait_until
from .test_journal import left_in, open_journal


def test_it_gives_the_future_once_the_task_is_on_disk(path, pool):
    with open_journal(path, pool) as journal, occupied(pool):
        future = asyncio.run(journal.asubmit("echo", 1, name="n"))
        assert [task.id for task in journal.pending()] == [future.task_id]
    assert future.result(0) == ((1,), {"name": "n"})


def test_many_at_once_each_run_once(path, pool):
    async def main():
        futures = await asyncio.gather(*(journal.asubmit("echo", n) for n in range(100)))
        return await asyncio.gather(*map(asyncio.wrap_future, futures))

    with open_journal(path, pool) as journal:
        assert asyncio.run(main()) == [((n,), {}) for n in range(100)]
    wait_until(lambda: "pyworkq-journal-submit" not in [t.name for t in threading.enumerate()])


def test_the_loop_goes_on_while_the_disk_is_stuck(path, pool):
    async def main():
        items = [1]
        submitting = asyncio.create_task(journal.asubmit("echo", items))
        await asyncio.sleep(0)
        items.append(2)
        assert not submitting.done()
        gate.open()
        return await submitting

    with open_journal(path, pool) as journal, closed_gate() as gate:
        pool.submit(journal._latest.writer.call, gate)
        gate.await_arrivals()
        assert asyncio.run(main()).result(PATIENCE) == (([1],), {})


@pytest.mark.parametrize("cancel", [False, True])
def test_it_waits_for_room_and_cancelling_that_wait_withdraws_nothing(path, make_pool, cancel):
    async def main():
        with occupied(pool):
            submitting = asyncio.create_task(journal.asubmit("note", 1))
            await asyncio.to_thread(wait_until, journal.pending)
            assert not submitting.done()
            if cancel:
                submitting.cancel()
            await asyncio.sleep(0)
        await asyncio.wait([submitting])

    pool, ran = make_pool(1, queue_size=0, policy="block"), []
    with Journal(path, pool) as journal:
        journal.register("note", ran.append)
        asyncio.run(main())
    assert (ran, left_in(path)) == ([1], [])


@pytest.mark.parametrize("policy", ["abort", Block(0.001)], ids=str)
def test_a_refusal_is_raised_and_the_task_is_not_kept(path, make_pool, policy):
    pool = make_pool(1, queue_size=0, policy=policy)
    with open_journal(path, pool) as journal, occupied(pool):
        with pytest.raises(RejectedExecutionError):
            asyncio.run(journal.asubmit("echo"))
        assert journal.pending() == []


def test_caller_runs_keeps_the_task_off_the_loop(path, make_pool):
    pool = make_pool(1, queue_size=0, policy="caller_runs")
    with open_journal(path, pool) as journal, occupied(pool):
        assert asyncio.run(journal.asubmit("thread")).result(0) == "pyworkq-journal-submit"


def test_a_pool_that_copies_context_gets_the_callers(path):
    async def main():
        variable.set("request")
        return await journal.asubmit("get")

    variable = contextvars.ContextVar("variable")
    with ThreadPoolExecutor(1, copy_context=True) as pool, Journal(path, pool) as journal:
        journal.register("get", variable.get)
        assert asyncio.run(main()).result(PATIENCE) == "request"


def test_it_refuses_what_submit_refuses(path, pool):
    with open_journal(path, pool) as journal:
        with pytest.raises(ValueError, match="no task is registered"):
            asyncio.run(journal.asubmit("other"))
        with pytest.raises(TypeError, match="argument 0"):
            asyncio.run(journal.asubmit("echo", b""))
    with pytest.raises(JournalError, match="closed"):
        asyncio.run(journal.asubmit("echo"))


def test_a_task_may_use_it_while_close_waits(path, pool):
    def first():
        wait_until(lambda: journal._latest.runner.closing)
        return asyncio.run(journal.asubmit("echo"))

    with open_journal(path, pool) as journal:
        journal.register("first", first)
        future = journal.submit("first")
    assert future.result(0).result(0) == ((), {})
