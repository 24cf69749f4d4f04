"""`install()` cannot be undone, so each test has a process of its own."""

from ..support import run_python


def test_the_stdlibs_name_and_asyncios_default_executor_become_ours():
    run_python("""
        import asyncio, concurrent.futures, pyworkq
        pyworkq.install()
        pyworkq.install()
        assert concurrent.futures.ThreadPoolExecutor is pyworkq.ThreadPoolExecutor

        async def main():
            assert await asyncio.to_thread(abs, -1) == 1
            assert asyncio.get_running_loop()._default_executor.stats().accepted == 1

        asyncio.run(main())
    """)


def test_a_name_imported_earlier_makes_our_pool():
    run_python("""
        from concurrent.futures import ThreadPoolExecutor
        import pyworkq
        existing = ThreadPoolExecutor()
        pyworkq.install()
        pool = ThreadPoolExecutor(3, thread_name_prefix="early")
        assert type(pool) is pyworkq.ThreadPoolExecutor
        assert (pool.stats().max_workers, pool.stats().name) == (3, "early")
        assert existing.submit(abs, -1).result() == 1
    """)


def test_a_subclass_of_the_stdlibs_class_keeps_its_ways_and_suits_asyncio():
    run_python("""
        import asyncio, queue, pyworkq
        from concurrent.futures.thread import ThreadPoolExecutor

        class Bounded(ThreadPoolExecutor):
            def __init__(self, bound):
                super().__init__(1)
                self._work_queue = queue.Queue(bound)

        async def main():
            pool = Bounded(5)
            assert isinstance(pool, Bounded) and pool._work_queue.maxsize == 5
            asyncio.get_running_loop().set_default_executor(pool)
            assert await asyncio.to_thread(abs, -1) == 1

        pyworkq.install()
        asyncio.run(main())
    """)


def test_patches_from_before_and_after_each_apply_once_to_every_kind_of_pool():
    run_python("""
        import concurrent.futures as futures, pyworkq

        def patch(tag):
            submit = futures.ThreadPoolExecutor.submit
            futures.ThreadPoolExecutor.submit = (
                lambda pool, fn, *args: submit(pool, lambda: fn(*args) + tag)
            )

        class Early(futures.ThreadPoolExecutor): pass
        patch(" before")
        pyworkq.install()
        patch(" after")
        class Late(futures.ThreadPoolExecutor): pass

        for cls in futures.ThreadPoolExecutor, futures.thread.ThreadPoolExecutor, Early, Late:
            assert cls().submit(str, 1).result() == "1 after before", cls
            assert list(cls().map(str, [1])) == ["1 after before"], cls
    """)


def test_the_other_kinds_of_executor_still_work():
    run_python("""
        import concurrent.futures as futures, pyworkq
        pyworkq.install()
        for name in "ProcessPoolExecutor", "InterpreterPoolExecutor":
            if hasattr(futures, name):
                with getattr(futures, name)(1) as pool:
                    assert pool.submit(abs, -1).result() == 1
    """)


def test_what_stays_on_the_stdlibs_code_is_logged_once():
    process = run_python("""
        import concurrent.futures as futures, pyworkq
        class Early(futures.ThreadPoolExecutor): pass
        pools = [cls(1, name) for cls, name in [
            (Early, "made early"), (Early, "closed"), (pyworkq.ThreadPoolExecutor, "ours")
        ]]
        pools[1].shutdown()
        pyworkq.install()
        pyworkq.install()
        class Late(futures.ThreadPoolExecutor): pass
        Early(), Early(), Late()
    """)
    pools, subclass = process.stderr.splitlines()
    assert pools.endswith("stay the stdlib's: ['made early']")
    assert subclass.startswith("'__main__.Early' runs the stdlib's pool")


def test_a_module_that_is_adapted_keeps_its_own_loader():
    run_python("""
        import importlib.machinery, pyworkq
        pyworkq.install()
        import asyncio
        assert type(asyncio.__loader__) is importlib.machinery.SourceFileLoader
        assert asyncio.__spec__.loader is asyncio.__loader__
    """)
