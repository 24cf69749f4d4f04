"""Whole programs: start methods, signals, exit and fork."""

import os
import signal
import sys

import pytest

from ..support import needs_fork, needs_posix_signals, needs_proc, wait_until
from .support import METHODS, finish, has_ended, program, run_program

NOT_FORK = [method for method in METHODS if method != "fork"]
FORKING = [method for method in METHODS if method != "spawn"]


def read_pids(process, count):
    return [int(process.stdout.readline()) for _ in range(count)]


@pytest.mark.parametrize("method", NOT_FORK)
def test_a_worker_is_replaced_after_its_last_task_or_its_death(tmp_path, method):
    main = """
        with make_pool(1, max_tasks_per_child=4) as pool:
            pids = [pool.submit(pid).result(), *pool.map(pid, range(6))]
            assert pids == pids[:1] * 4 + pids[-1:] * 3 and pids[0] != pids[-1], pids
            assert pool.submit(os._exit, 3).exception().exitcode == 3
            assert pool.submit(len, bytes(100_000)).result() == 100_000
    """
    run_program(tmp_path, main, "def pid(*_): return os.getpid()", method)


@pytest.mark.parametrize("method", NOT_FORK)
def test_a_script_without_a_main_guard_gets_the_usual_error_once(tmp_path, method):
    unguarded = "say('imported')\nmake_pool(1).submit(int).result()"
    with program(tmp_path, "pass", unguarded, method) as process:
        output, errors = finish(process, 1)
    assert "bootstrapping phase" in errors
    assert output.count("imported") <= 3  # a fork server may import it too


@needs_proc
@pytest.mark.parametrize("method", METHODS)
def test_killing_the_parent_ends_a_worker_that_keeps_the_gil(tmp_path, method):
    definitions = """
        def keep_the_gil():
            import ctypes
            say(os.getpid())
            ctypes.PyDLL(None).sleep(1000)
    """
    main = """
        pool = make_pool(2)
        if sys.argv[1] == "fork":
            pool.submit(os._exit, 1).exception()
        pyworkq.wait([pool.submit(keep_the_gil) for _ in range(2)])
    """
    with program(tmp_path, main, definitions, method) as process:
        pids = read_pids(process, 2)
        process.kill()
        finish(process, -signal.SIGKILL)
        wait_until(lambda: all(map(has_ended, pids)))


INTERRUPTED = {
    "with": "with make_pool(2) as pool: pyworkq.wait([pool.submit(busy) for _ in range(9)])",
    "end of with": "with make_pool(2) as pool: [pool.submit(busy) for _ in range(9)]; ready()",
    "no with": "pool = make_pool(2); list(pool.map(busy, range(99)))",
    "idle": "pool = make_pool(4); list(pool.map(meet, range(4))); list(pool.map(busy, 'ab'))",
    "asyncio": "asyncio.run(gather(make_pool(2)))",
    "exit": "pool = make_pool(2); [pool.submit(busy) for _ in range(9)]; ready()",
}
FOR_INTERRUPTED = """
    import threading
    meet_all = multiprocessing.Barrier(4).wait

    def meet(_):
        meet_all()

    def ready():
        def tell():
            while pool.stats().state == "running":
                time.sleep(0.001)
            say(0)
        threading.Thread(target=tell, daemon=True).start()

    async def gather(pool):
        with pool:
            loop = asyncio.get_running_loop()
            futures = [loop.run_in_executor(pool, busy) for _ in range(9)]
            say(0)
            await asyncio.sleep(1000)
"""


@needs_posix_signals
@needs_fork
@pytest.mark.parametrize("case", INTERRUPTED)
def test_one_ctrl_c_ends_the_program_with_no_traceback_from_a_worker(tmp_path, case):
    main = f"signal.signal(signal.SIGINT, signal.default_int_handler)\n{INTERRUPTED[case]}"
    with program(tmp_path, main, FOR_INTERRUPTED) as process:
        read_pids(process, 3 if case in ("end of with", "asyncio", "exit") else 2)
        os.killpg(process.pid, signal.SIGINT)
        _, errors = finish(process, 0 if case == "exit" else -signal.SIGINT)
    assert "KeyboardInterrupt" in errors and "Process ForkProcess" not in errors


@needs_posix_signals
@pytest.mark.parametrize("method", FORKING)
def test_sigterm_to_the_whole_group_drains_the_pool(tmp_path, method):
    definitions = """
        def until_stopped():
            say(os.getpid())
            while not pyworkq.stop_requested():
                time.sleep(0.001)
            time.sleep(1000)
    """
    main = """
        pyworkq.drain_on_signal(0.2, lambda left: say(*map(len, left)))
        pool = make_pool(1)
        futures = [pool.submit(until_stopped) for _ in range(3)]
        say(0)
        pyworkq.wait(futures)
    """
    with program(tmp_path, main, definitions, method) as process:
        read_pids(process, 2)
        os.killpg(process.pid, signal.SIGTERM)
        output, errors = finish(process, -signal.SIGTERM)
    assert output == "2 1\n", errors


@needs_fork
def test_drain_all_waits_for_the_tasks_of_processes(tmp_path):
    main = """
        pool = make_pool(2)
        results = pool.map(abs, range(1000))
        assert pyworkq.drain_all(None) == ([], [])
        assert list(results) == [*range(1000)] and not multiprocessing.active_children()
    """
    run_program(tmp_path, main)


@needs_fork
def test_tasks_may_start_processes_and_pools_and_leave_them_open(tmp_path):
    definitions = """
        import concurrent.futures, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        kept = []

        def start_process():
            (process := multiprocessing.Process(target=say, args=["process"])).start()
            process.join()

        def use_pool(is_closed):
            kept.append(pool := make_pool(1))
            pool.submit(say, "pool").result()
            if is_closed:
                pool.shutdown()

        def fork_and_return():
            if pid := os.fork():
                os.waitpid(pid, 0)
            return bool(pid)
    """
    main = """
        multiprocessing.set_start_method("fork")
        with make_pool(1) as pool:
            for call in [start_process], [use_pool, True], [use_pool, False]:
                pool.submit(*call).result()
            assert pool.submit(fork_and_return).result()
    """
    assert run_program(tmp_path, main, definitions).split() == ["process", "pool", "pool"]


@needs_fork
def test_a_forked_child_gets_workers_of_its_own_and_leaves_the_parents_alone(tmp_path):
    main = """
        import concurrent.futures, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        reader, writer = os.pipe()
        with make_pool(1) as pool:
            worker = pool.submit(os.getpid).result()
            results = pool.map(os.read, [reader] * 9, [1] * 9)
            if not (child := os.fork()):
                try:
                    next(results)
                except concurrent.futures.BrokenExecutor:
                    say(pool.submit(os.getppid).result() == os.getpid())
                sys.exit()
            os.waitpid(child, 0)
            os.write(writer, bytes(9))
            assert len(list(results)) == 9 and pool.submit(os.getpid).result() == worker
    """
    assert run_program(tmp_path, main) == "True\n"


@needs_fork
@pytest.mark.skipif(sys.version_info < (3, 12), reason="a fork beside threads warns from 3.12")
@pytest.mark.parametrize("first", ["pool.submit(int)", "pool.options(delay=0.001).every(9, int)"])
def test_no_fork_is_made_beside_the_pools_threads(tmp_path, first):
    main = f"""
        import warnings
        warnings.simplefilter("always")
        with make_pool(2, core_workers=1) as pool:
            {first}
            while not pool.stats().completed:
                time.sleep(0.001)
            pool.submit(os._exit, 1).exception()
            assert list(pool.map(abs, range(99))) == [*range(99)]
    """
    run_program(tmp_path, main)
