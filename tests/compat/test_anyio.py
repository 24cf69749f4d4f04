"""anyio's threads after `install()`. tests/ecosystem also runs anyio's own tests."""

import textwrap

import pytest

from ..support import PATIENCE, needs_fork, run_python

pytest.importorskip("anyio")

INSTALL = "import pyworkq; pyworkq.install()\n"
IMPORT = "import anyio, anyio.to_thread, anyio.from_thread, anyio._backends._asyncio as backend\n"
PRELUDE = f"""
import asyncio, contextvars, threading
PATIENCE, run_sync = {PATIENCE}, anyio.to_thread.run_sync
def thread_name():
    return threading.current_thread().name
"""
ON_ITS_OWN_THREAD = "assert anyio.run(run_sync, thread_name) == 'AnyIO worker thread'\n"


def with_anyio(source, first=INSTALL + IMPORT):
    return run_python(first + PRELUDE + textwrap.dedent(source))


@pytest.mark.parametrize("first", [INSTALL + IMPORT, IMPORT + INSTALL], ids=["after", "before"])
def test_its_calls_run_on_a_pool_named_anyio(first):
    source = """
        def describe_pools():
            from pyworkq._engine import live_pools
            return pyworkq.report(), [view.task.name for view in live_pools()[0].workers()]

        report, tasks = anyio.run(run_sync, describe_pools)
        assert report.splitlines()[1].startswith("anyio ") and tasks == ["describe_pools"]
    """
    assert with_anyio(source, first).stderr == ""


def test_install_imports_neither_it_nor_asyncio():
    run_python(INSTALL + "import sys; assert not {'anyio', 'asyncio', 'uvloop'} & {*sys.modules}")


@pytest.mark.parametrize("earlier", ["", INSTALL + IMPORT], ids=["at first", "later"])
def test_it_can_be_left_alone(earlier):
    with_anyio(ON_ITS_OWN_THREAD, earlier + INSTALL.replace("()", "(anyio=False)") + IMPORT)


def test_it_can_be_taken_on_later():
    first = INSTALL.replace("()", "(anyio=False)") + IMPORT + INSTALL
    with_anyio("assert anyio.run(run_sync, thread_name) == 'anyio_0'", first)


def test_a_version_that_differs_is_left_alone_with_one_warning():
    changed = textwrap.dedent("""
        known = backend.AsyncIOBackend.run_sync_in_worker_thread
        async def newer(cls, func, args, abandon_on_cancel=False, limiter=None):
            return await known(func, args, abandon_on_cancel, limiter)
        backend.AsyncIOBackend.run_sync_in_worker_thread = classmethod(newer)
    """)
    process = with_anyio(ON_ITS_OWN_THREAD, IMPORT + changed + INSTALL * 2)
    assert process.stderr.count("anyio keeps its own threads") == 1


def test_threads_do_not_run_out_below_a_raised_limit_or_beside_abandoned_calls():
    with_anyio("""
        async def main():
            anyio.to_thread.current_default_thread_limiter().total_tokens = 150
            barrier = threading.Barrier(150)

            async def abandon_one():
                def leave_then_wait():
                    anyio.from_thread.run_sync(scope.cancel)
                    barrier.wait(PATIENCE)

                with anyio.CancelScope() as scope:
                    await run_sync(leave_then_wait, abandon_on_cancel=True)

            for _ in range(50):
                await abandon_one()
            await asyncio.gather(*[run_sync(barrier.wait, PATIENCE) for _ in range(100)])

        asyncio.run(main())
    """)


def test_a_loop_that_outlives_the_main_thread_still_has_threads():
    process = with_anyio("""
        def serve():
            threading.main_thread().join()
            print(anyio.run(run_sync, abs, -1))

        anyio.run(run_sync, int)
        threading.Thread(target=serve).start()
    """)
    assert process.stdout == "1\n" or "at interpreter shutdown" in process.stderr  # as 3.12 does


@pytest.mark.parametrize("search", ["machinery.PathFinder.find_spec(name, path)", "ask_all(name)"])
def test_a_finder_that_is_added_later_does_not_hide_it(search):
    finder = textwrap.dedent(f"""
        import sys
        from importlib import machinery, util

        def ask_all(name, asking=set()):
            if name not in asking:
                asking.add(name)
                return util.find_spec(name)

        class Claims:
            def find_spec(self, name, path, target=None):
                return {search} if name.startswith("anyio") else None

        sys.meta_path.insert(0, Claims())
    """)
    source = "assert anyio.run(run_sync, thread_name) == 'anyio_0'"
    assert with_anyio(source, INSTALL + finder + IMPORT).stderr == ""


@needs_fork
def test_a_forked_child_has_the_pool_too():
    with_anyio("""
        import os, warnings
        warnings.simplefilter("ignore")
        anyio.run(run_sync, int)
        if (child := os.fork()) == 0:
            os._exit(not anyio.run(run_sync, thread_name).startswith("anyio_"))
        assert os.waitpid(child, 0)[1] == 0
    """)


def test_a_blocked_call_of_a_daemon_loop_does_not_hold_up_exit():
    process = with_anyio("""
        def block():
            started.set()
            threading.Event().wait()

        async def main():
            await run_sync(int)  # its thread is idle when the other loop needs one
            threading.Thread(target=anyio.run, args=[run_sync, block], daemon=True).start()
            print(started.wait(PATIENCE))

        started = threading.Event()
        anyio.run(main)
    """)
    assert process.stdout == "True\n"


def test_its_threads_are_daemons_exactly_when_anyios_own_are():
    source = """
        def is_daemon():
            print(anyio.run(run_sync, lambda: threading.current_thread().daemon))

        for daemon in False, True, False:
            thread = threading.Thread(target=is_daemon, daemon=daemon)
            thread.start()
            thread.join()
    """
    assert with_anyio(source).stdout == with_anyio(source, IMPORT).stdout != ""


def test_calls_go_on_after_a_drain():
    with_anyio("""
        async def main():
            limiter = anyio.to_thread.current_default_thread_limiter()
            await run_sync(int)
            pyworkq.drain_all(PATIENCE)
            assert [await run_sync(abs, -1), await run_sync(abs, -2)] == [1, 2]
            assert limiter.borrowed_tokens == 0

        anyio.run(main)
    """)


def test_start_soon_takes_run_and_cancels_it():
    with_anyio("""
        import time
        pool, seen = pyworkq.ThreadPoolExecutor(1), []

        def until_stopped(loop, scope):
            loop.call_soon_threadsafe(scope.cancel)
            while not pyworkq.stop_requested():
                time.sleep(0.001)

        async def main():
            async with pool.group() as group, anyio.create_task_group() as tasks:
                for number, owner in enumerate([pool, pool.options(key=1), group]):
                    tasks.start_soon(owner.run, seen.append, number)
                tasks.start_soon(lambda: pool.run(seen.append, 3))
            assert sorted(seen) == [0, 1, 2, 3]
            async with anyio.create_task_group() as tasks:
                loop = asyncio.get_running_loop()
                tasks.start_soon(pool.run, until_stopped, loop, tasks.cancel_scope)

        anyio.run(main)
    """)


HELD = """
        from dataclasses import asdict
        from pyworkq._engine import live_pools
        release = threading.Event()

        def set_tokens(number):
            anyio.to_thread.current_default_thread_limiter().total_tokens = number

        def hold(calls, **options):
            return [
                asyncio.create_task(run_sync(release.wait, PATIENCE, **options))
                for _ in range(calls)
            ]

        async def until(**expected):
            while True:
                pools = [each for each in live_pools() if each.name == "anyio"]
                if pools and expected.items() <= asdict(pools[0].stats()).items():
                    return pools[0]
                await asyncio.sleep(0.001)
"""


def test_the_default_limiter_is_its_limit_and_its_queue():
    source = """
        async def main():
            set_tokens(2)
            calls = hold(7)
            pool = await until(max_workers=2, active=2, queued=5)
            assert 0 < pool.oldest_wait < PATIENCE
            assert pool.executor().diagnose(0.02).cause != "healthy"
            calls.pop().cancel()
            await until(queued=4)
            set_tokens(3)
            await until(max_workers=3, active=3, queued=3)
            calls += hold(4, limiter=anyio.CapacityLimiter(2))
            await until(max_workers=5, active=5, queued=3)
            release.set()
            await asyncio.gather(*calls)
            await until(max_workers=3, active=0, queued=0, completed=10)
            assert pool.oldest_wait == 0

        asyncio.run(main())
    """
    with_anyio(HELD + source)


def test_a_wait_at_the_limiter_is_the_calls_one_recorded_wait():
    source = """
        from pyworkq._engine import timing_counts

        async def main():
            set_tokens(1)
            calls = hold(5)
            pool = await until(active=1, queued=4)
            while pool.oldest_wait < 0.1:
                await asyncio.sleep(0.01)
            release.set()
            await asyncio.gather(*calls)
            (waits, _), _ = timing_counts(pool)
            assert sum(waits.values()) == 5 and pool.stats().wait_time.p50 > 0.05

        asyncio.run(main())
    """
    with_anyio(HELD + source)


def test_the_limiters_of_live_loops_add_up():
    source = """
        async def other():
            set_tokens(1)
            await asyncio.gather(*hold(3))

        async def main():
            set_tokens(2)
            calls = hold(3)
            (thread := threading.Thread(target=asyncio.run, args=[other()])).start()
            await until(max_workers=3, active=3, queued=3)
            release.set()
            await asyncio.gather(*calls)
            thread.join()
            await until(max_workers=2, queued=0)

        asyncio.run(main())
    """
    with_anyio(HELD + source)


def test_requests_that_shed_load_holds_are_queued_and_its_refusals_are_rejected():
    source = """
        import pyworkq._install.gate, pyworkq.asgi
        clock = [0.0]
        pyworkq._install.gate.monotonic = lambda: clock[0]

        async def app(scope, receive, send):
            await run_sync(release.wait, PATIENCE)

        async def main():
            set_tokens(1)
            shed, sent = pyworkq.asgi.ShedLoad(app), asyncio.Queue()
            requests = asyncio.gather(*[shed({"type": "http"}, None, sent.put) for _ in range(4)])
            await until(active=1, queued=3, rejected=0)
            clock[0] = 5.0
            await until(active=1, queued=0, rejected=3)
            release.set()
            await requests
            assert (await sent.get())["status"] == 503

        asyncio.run(main())
    """
    with_anyio(HELD + source)
