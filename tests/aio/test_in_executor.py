"""`run_in_executor` after `install()`, which cannot be undone: each test is a process."""

import textwrap

import pytest

from ..support import PATIENCE, run_python

PRELUDE = f"""
import asyncio, concurrent.futures, contextvars, gc, threading, pytest, pyworkq
from pyworkq import Block, Overflow, RejectedExecutionError, ThreadPoolExecutor

PATIENCE, gate, user = {PATIENCE}, threading.Event(), contextvars.ContextVar("user", default=None)

def full_pool(policy, **options):
    pool = ThreadPoolExecutor(1, queue_size=0, policy=policy, **options)
    pool.submit(gate.wait, PATIENCE)
    return pool

def throw(error):
    raise error

async def main():
    loop = asyncio.get_running_loop()
    loop.set_exception_handler(lambda _, context: problems.append(context))
"""


@pytest.fixture(params=["asyncio", "uvloop", "uvloop imported first"])
def check(request):
    """Runs the body of a coroutine. Whatever the loop would log fails the test."""
    name = pytest.importorskip(request.param.split()[0]).__name__
    steps = ["import pyworkq; pyworkq.install()", f"import {name} as kind"]

    def check(body):
        run_python(
            "\n".join(steps[::-1] if "first" in request.param else steps)
            + PRELUDE
            + textwrap.indent(textwrap.dedent(body), "    ")
            + "\nproblems = []\n"
            + "try: asyncio.Runner(loop_factory=kind.new_event_loop).run(main())\n"
            + "finally: gate.set()\n"
            + "assert problems == [], problems"
        )

    return check


def test_it_gives_a_plain_pending_future_and_copies_no_context(check):
    check("""
        pool = ThreadPoolExecutor(1)
        pool.prestart()  # without a GIL, a thread begins with its starter's context
        loop.set_default_executor(pool)
        user.set("ann")
        for executor in None, pool:
            for _ in range(100):
                future = loop.run_in_executor(executor, user.get)
                assert type(future) is asyncio.Future and not future.done()
                assert await future is None
        assert await asyncio.to_thread(user.get) == "ann"
        assert await loop.run_in_executor(ThreadPoolExecutor(copy_context=True), user.get) == "ann"
    """)


def test_a_batch_of_results_wakes_the_loop_once(check):
    check("""
        pool, wake_ups, wake = ThreadPoolExecutor(1), [], loop.call_soon_threadsafe
        loop.call_soon_threadsafe = lambda *args: wake_ups.append(wake(*args))
        futures = [loop.run_in_executor(pool, abs, -number) for number in range(100)]
        pool.shutdown()
        assert await asyncio.gather(*futures) == list(range(100))
        assert len(wake_ups) <= 1
    """)


def test_errors_are_raised_at_the_call(check):
    check("""
        def refuse(task, pool):
            raise LookupError

        closed = ThreadPoolExecutor()
        closed.shutdown()
        for pool, error in [
            (closed, RuntimeError),
            (full_pool("abort"), RejectedExecutionError),
            (full_pool(Block(0)), RejectedExecutionError),
            (full_pool(Overflow(closed)), RuntimeError),
            (full_pool(refuse), LookupError),
        ]:
            with pytest.raises(error):
                loop.run_in_executor(pool, int)
        loop.set_debug(True)
        with pytest.raises(TypeError):
            loop.run_in_executor(None, main)
    """)


def test_a_tasks_exception_arrives_as_asyncio_gives_it(check):
    check("""
        for raised, seen in [
            (KeyError(), KeyError),
            (concurrent.futures.InvalidStateError(), asyncio.InvalidStateError),
            (StopIteration(), RuntimeError),
        ]:
            with pytest.raises(seen):
                await loop.run_in_executor(None, throw, raised)
    """)


def test_a_full_pool_neither_stalls_the_loop_nor_runs_the_task_on_it(check):
    check("""
        policies = ["block", "caller_runs", Block(PATIENCE), Overflow(full_pool("block"))]
        futures = [loop.run_in_executor(full_pool(each), threading.get_ident) for each in policies]
        gc.collect()  # nothing else keeps those pools
        with pytest.raises(RejectedExecutionError, match="timeout"):
            await loop.run_in_executor(full_pool(Block(0.001)), int)
        assert not any(future.done() for future in futures)
        gate.set()
        assert threading.get_ident() not in await asyncio.gather(*futures)
    """)


def test_cancelling_goes_both_ways(check):
    check("""
        pool = ThreadPoolExecutor(1)
        pool.submit(gate.wait, PATIENCE)
        first, second = [loop.run_in_executor(pool, throw, KeyError()) for _ in range(2)]
        first.cancel()
        await asyncio.sleep(0)
        assert pool.stats().cancelled == 1
        pool.shutdown(wait=False, cancel_futures=True)
        with pytest.raises(asyncio.CancelledError):
            await second
    """)


def test_other_executors_and_an_overridden_submit_work_as_before(check):
    check("""
        class Counting(ThreadPoolExecutor):
            def submit(self, fn, /, *args):
                seen.append((threading.get_ident(), super().submit(fn, *args)))
                return seen[-1][1]

        class Inline(concurrent.futures.Executor):
            def submit(self, fn, /, *args):
                future = concurrent.futures.Future()
                future.set_result(fn(*args))
                return future

        seen = []
        for executor in Counting(1), Inline():
            assert await loop.run_in_executor(executor, abs, -1) == 1
        [(who, what)] = seen
        assert (who, type(what)) == (threading.get_ident(), pyworkq.Future)
    """)


def test_a_loop_that_is_not_running_yet_can_be_given_a_call(check):
    check("""
        def on_another_loop():
            other = kind.new_event_loop()
            try:
                return other.run_until_complete(other.run_in_executor(None, abs, -1))
            finally:
                other.close()

        assert await asyncio.to_thread(on_another_loop) == 1
    """)


@pytest.mark.parametrize(
    "call",
    [
        "asyncio.to_thread(until_stopped)",
        "run_sync(until_stopped, abandon_on_cancel=True)",
        "Overriding().run(until_stopped)",
    ],
)
def test_a_cancelled_await_asks_its_task_to_stop(check, call):
    check(f"""
        import time
        from anyio.to_thread import run_sync

        class Overriding(ThreadPoolExecutor):
            def submit(self, fn):
                return super().submit(fn)

        def until_stopped():
            loop.call_soon_threadsafe(lambda: awaiting.cancel())
            while not (pyworkq.stop_requested() or gate.is_set()):
                time.sleep(0.001)
            loop.call_soon_threadsafe(stopped.set)

        stopped, awaiting = asyncio.Event(), asyncio.ensure_future({call})
        await asyncio.wait_for(stopped.wait(), PATIENCE)
        assert awaiting.cancelled()
    """)


def test_a_finalizer_on_a_worker_that_wakes_the_loop_strands_no_task(check):
    check("""
        def wake_after_a_finalizer(callback):
            finished.append(bool(pyworkq.wait([pool.submit(int)], PATIENCE / 2).done))
            wake(callback)

        pool, meeting, finished = ThreadPoolExecutor(2), threading.Barrier(2), []
        pyworkq.wait([pool.submit(meeting.wait, PATIENCE) for _ in range(2)])
        wake, loop.call_soon_threadsafe = loop.call_soon_threadsafe, wake_after_a_finalizer
        for _ in range(20):  # so that the other worker is parked in some round
            gate.clear()
            loop.call_soon(gate.set)
            await loop.run_in_executor(pool, threading.Event.wait, gate)
            if not all(finished):
                break
        del loop.call_soon_threadsafe
        assert finished and all(finished)
    """)
