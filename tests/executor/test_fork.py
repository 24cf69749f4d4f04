"""Pools across fork(). Each test is a program of its own."""

import pytest

import pyworkq

from ..support import FREE_THREADED, needs_fork, run_with

pytestmark = needs_fork

IN_CHILD = """
    import concurrent.futures, faulthandler, traceback, warnings
    warnings.simplefilter("ignore", DeprecationWarning)  # of forking with threads
    sys.stdout.reconfigure(line_buffering=True)

    def in_child(function):
        if pid := os.fork():
            assert os.waitpid(pid, 0)[1] == 0, "the child failed"
            return
        try:
            signal.alarm(PATIENCE)
            function()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def busy_pool():
        pool, started = futures.ThreadPoolExecutor(1), threading.Event()
        running = pool.submit(lambda: (started.set(), finish.wait(PATIENCE)))
        started.wait()
        return pool, running

    finish = threading.Event()
"""


def output_of(program):
    process = run_with(pyworkq, IN_CHILD, program)
    assert not process.stderr
    return process.stdout.splitlines()


def test_a_pool_with_idle_workers_works_in_children_and_grandchildren():
    assert (
        output_of("""
        pool = futures.ThreadPoolExecutor(3)

        def use():
            barrier = threading.Barrier(3)
            print(sum(pool.map(barrier.wait, [PATIENCE] * 3)), len(pool._threads))

        use()
        in_child(lambda: (use(), in_child(use), pool.shutdown()))
        use()
    """)
        == ["3 3"] * 4
    )


def test_unfinished_tasks_fail_in_the_child_and_run_once_in_the_parent():
    assert output_of("""
        pool, running = busy_pool()
        queued = pool.submit(print, "task")
        queued.add_done_callback(lambda _: print("callback"))

        @in_child
        def child():
            pool.submit(int).result()
            for future in running, queued:
                print(future.cancel(), type(future.exception()).__name__)
            pool.shutdown()

        finish.set()
    """) == ["False BrokenExecutor"] * 2 + ["task", "callback"]


@pytest.mark.parametrize(
    "read",
    [
        "future.done()",
        "future.add_done_callback(heard.append) or heard",
        "futures.wait([future]).done",
        "futures.wait([future], return_when='FIRST_EXCEPTION').done",
        "next(futures.as_completed([future]))",
        "concurrent.futures.wait([future]).done",
        "next(concurrent.futures.as_completed([future]))",
    ],
)
def test_the_first_look_at_an_inherited_future_finds_it_ended(read):
    assert output_of(f"""
        (pool, future), heard = busy_pool(), []
        in_child(lambda: print(bool({read})))
        finish.set()
    """) == ["True"]


@pytest.mark.parametrize(
    "begin",
    [
        "results = pool.map(abs, [1, 2])",
        "next(results := map(futures.Future.result, futures.as_completed([done, running])))",
    ],
    ids=["map", "as_completed"],
)
def test_an_iteration_under_way_fails_in_the_child_instead_of_hanging(begin):
    assert output_of(f"""
        (pool, running), done = busy_pool(), futures.Future()
        done.set_result(None)
        {begin}

        @in_child
        def child():
            try:
                next(results)
            except futures.BrokenExecutor:
                print("failed")

        finish.set()
    """) == ["failed"]


@pytest.mark.parametrize("state", ["running", "finished"])
def test_a_condition_that_another_thread_held_is_free_in_the_child(state):
    assert output_of(f"""
        pool, running = busy_pool()
        other = futures.ThreadPoolExecutor(1)
        (finished := other.submit(int)).result()
        other.submit({state}._condition.acquire).result()
        in_child(lambda: print(len(concurrent.futures.wait([{state}]).done)))
        finish.set()
    """) == ["1"]


def test_finished_and_hand_made_futures_and_a_shutdown_are_inherited_as_they_are():
    assert output_of("""
        with futures.ThreadPoolExecutor() as pool:
            finished = pool.submit(abs, -1)
        by_hand = futures.Future()

        @in_child
        def child():
            by_hand.set_result(2)
            print(finished.result(), by_hand.result())
            try:
                pool.submit(int)
            except RuntimeError as refusal:
                print(refusal)
    """) == ["1 2", "cannot schedule new futures after shutdown"]


def test_a_child_exits_by_draining_its_own_tasks_and_not_the_parents():
    assert output_of("""
        pool, running = busy_pool()
        pool.submit(print, "parent's")
        faulthandler.cancel_dump_traceback_later()  # the child would wait for its thread
        pid = os.fork()
        signal.alarm(PATIENCE)
        if pid:
            assert os.waitpid(pid, 0)[1] == 0
            finish.set()
        else:
            pool.submit(time.sleep, 0.01)
            pool.submit(print, "child's")
    """) == ["child's", "parent's"]


def test_a_task_can_fork_and_use_its_own_pool_in_the_child():
    assert output_of("""
        pool = futures.ThreadPoolExecutor(1)
        forking = pool.submit(
            lambda: finish.wait() and in_child(lambda: pool.submit(print, "child's").result())
        )
        pool.submit(print, "parent's")
        finish.set()
        forking.result()
    """) == ["child's", "parent's"]


def test_a_worker_that_returns_from_a_fork_runs_none_of_the_parents_queue():
    assert output_of("""
        def fork():
            finish.wait()
            if pid := os.fork():
                return os.waitpid(pid, 0)[1]
            signal.alarm(PATIENCE)

        def make_thread(target, name):
            return threading.Thread(target=lambda: (target(), os.getpid() == parent or os._exit(0)))

        parent = os.getpid()
        pool = futures.ThreadPoolExecutor(1, thread_factory=make_thread)
        forking = pool.submit(fork)
        pool.submit(print, "queued")
        finish.set()
        assert forking.result() == 0
    """) == ["queued"]


def test_multiprocessing_children_can_use_the_pool():
    assert output_of("""
        import multiprocessing
        pool, running = busy_pool()
        child = multiprocessing.get_context("fork").Process(target=pool.submit, args=(print, "ran"))
        child.start()
        child.join(PATIENCE)
        finish.set()
        print(child.exitcode)
    """) == ["ran", "0"]


@pytest.mark.needs_real_kernel  # a child of qemu-user can inherit one of qemu's own mutexes, held
def test_under_load_every_child_finds_a_working_pool_and_no_pending_future():
    assert output_of("""
        pool, parent = futures.ThreadPoolExecutor(4), os.getpid()
        # A list each: without a GIL, a child can inherit a contended list with its mutex held.
        latest = [], [], []

        def task(number):
            if os.getpid() != parent:
                os._exit(2)
            return number

        def load(module, recent):
            while not finish.is_set():
                recent[:] = tasks = [pool.submit(task, number) for number in range(50)]
                tasks[-1].cancel()
                tasks[-2].add_done_callback(id)
                assert len(list(module.as_completed(tasks))) == 50
                with futures.ThreadPoolExecutor(1) as short_lived:
                    short_lived.submit(int)

        def child():
            recent = [each for batch in latest for each in batch]
            assert list(pool.map(abs, range(100))) == list(range(100))
            assert all(each.done() for each in recent)
            assert not futures.wait(recent).not_done
            assert not concurrent.futures.wait(recent, PATIENCE).not_done
            pool.shutdown()

        sys.setswitchinterval(1e-4)
        with futures.ThreadPoolExecutor(3) as loaders:
            loads = [
                loaders.submit(load, *each)
                for each in zip((futures, futures, concurrent.futures), latest)
            ]
            try:
                for _ in range(40):
                    in_child(child)
            finally:
                finish.set()
        print([each.result() for each in loads])
    """) == ["[None, None, None]"]


@pytest.mark.skipif(not FREE_THREADED, reason="objects have a mutex only without a GIL")
def test_a_child_frees_the_mutexes_that_a_vanished_thread_was_handed():
    assert output_of("""
        import ctypes

        def set_mutex(owner, locked):
            ctypes.c_uint8.from_address(id(owner) + 10).value = locked  # PyObject.ob_mutex

        def child():
            print(type(queued.exception()).__name__, pool.submit(abs, -1).result())

        pool, running = busy_pool()
        queued = pool.submit(int)
        held = queued, pool._pyworkq_pool
        for each in held:
            set_mutex(each, True)
        try:
            in_child(child)
        finally:
            for each in held:
                set_mutex(each, False)
            finish.set()
    """) == ["BrokenExecutor 1"]


@pytest.mark.skipif(not FREE_THREADED, reason="objects have a mutex only without a GIL")
@pytest.mark.parametrize(
    ("made", "use"),
    [
        ("Future()", "owner.set_result(1) or owner.result()"),
        ("Queue(10**6)", "owner.put(1) or owner.get()"),
        ("HandoffQueue()", "threading.Thread(target=owner.put, args=[1]).start() or owner.get()"),
    ],
)
def test_so_it_does_for_hand_made_futures_and_queues(made, use):
    assert output_of(f"""
        import ctypes
        owner = futures.{made}
        mutex = ctypes.c_uint8.from_address(id(owner) + 10)
        mutex.value = True
        in_child(lambda: print({use}))
        mutex.value = False
    """) == ["1"]


def test_a_hand_made_future_whose_condition_another_thread_held_works_in_the_child():
    assert output_of("""
        future = futures.Future()
        future.add_done_callback(lambda _: print("callback"))
        futures.ThreadPoolExecutor(1).submit(future._condition.acquire).result()

        @in_child
        def child():
            print(len(concurrent.futures.wait([future], 0).done))
            future.set_result(None)
            print(len(concurrent.futures.wait([future]).done))
    """) == ["0", "callback", "1"]


STALL_AN_IMPORT = """
    from importlib.machinery import SourceFileLoader
    reached, go_on, execute = threading.Event(), threading.Event(), SourceFileLoader.exec_module

    def stall(loader, module):
        if module.__name__ == STALLED and not reached.is_set():
            reached.set()
            go_on.wait(PATIENCE)
        execute(loader, module)

    SourceFileLoader.exec_module = stall
    pool = futures.ThreadPoolExecutor(2)
"""


@pytest.mark.parametrize(
    ("use", "stalled"),
    [
        ("pool.group()", "pyworkq._group.group"),
        ("pool.stats()", "pyworkq._stats"),
        ("futures.Retry()", "random"),
        ("pool.run(int).close()", "asyncio.tasks"),
        ("__import__('tqdm').tqdm", "tqdm.std"),  # as `map(progress=True)` does
    ],
)
def test_a_fork_waits_for_another_threads_first_use_of_a_feature(use, stalled):
    program = f"""
    STALLED = {stalled!r}
    os.register_at_fork(before=go_on.set)  # it runs before the package's own hook
    first_use = pool.submit(lambda: {use})
    assert reached.wait(PATIENCE)
    in_child(lambda: ({use}, print("used")))
    first_use.result(PATIENCE)
    """
    assert output_of(STALL_AN_IMPORT + program) == ["used"]


@pytest.mark.parametrize("stalled", ["pyworkq._options.retry", "random"])
def test_a_child_repeats_an_import_that_the_fork_did_not_wait_for(stalled):
    program = f"""
    STALLED, futures._util.lazy_imports._LONGEST_WAIT = {stalled!r}, 0
    first_use = pool.submit(lambda: futures.Retry(2))
    assert reached.wait(PATIENCE)
    in_child(lambda: print(futures.Retry(3).attempts))
    go_on.set()
    print(first_use.result(PATIENCE).attempts)
    """
    assert output_of(STALL_AN_IMPORT + program) == ["3", "2"]
