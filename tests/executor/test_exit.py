"""What happens to pools as the interpreter exits. Each test is a program of its own."""

import pytest

import pyworkq

from ..support import run_with

# For a task that is still running when the exit begins.
EXIT_BEGINS = """
    def await_exit():
        probe = futures.ThreadPoolExecutor(1)
        while True:
            try:
                probe.submit(int).result()
            except RuntimeError as refusal:
                return refusal
            time.sleep(0.001)
"""

DAEMON_POOL = """
    import functools
    daemon_threads = functools.partial(threading.Thread, daemon=True)
    pool = futures.ThreadPoolExecutor(2, "daemons", thread_factory=daemon_threads)
"""


@pytest.mark.parametrize(
    "last_line", ["pass", "pool.shutdown(wait=False)", "del pool", "sys.exit(0)"]
)
def test_running_and_queued_tasks_and_their_callbacks_finish(futures, last_line):
    program = f"""
        pool = futures.ThreadPoolExecutor(1)
        pool.submit(await_exit)
        for number in range(3):
            pool.submit(print, number).add_done_callback(lambda _: print("callback"))
        {last_line}
    """
    process = run_with(futures, EXIT_BEGINS, program)
    assert process.stdout.split() == ["0", "callback", "1", "callback", "2", "callback"]
    assert not process.stderr


def test_an_uncaught_exception_still_lets_the_queue_run(futures):
    program = """
        pool = futures.ThreadPoolExecutor(1)
        pool.submit(await_exit)
        pool.submit(print, "ran")
        raise ValueError
    """
    assert run_with(futures, EXIT_BEGINS, program, returncode=1).stdout == "ran\n"


def test_pools_are_drained_before_other_threads_are_joined_and_with_no_new_thread(futures):
    program = """
        pool = futures.ThreadPoolExecutor(1)
        worker = pool.submit(threading.current_thread).result()
        threading.Thread(target=lambda: (worker.join(), print("joined"))).start()
        threading.Thread.start = lambda thread: print("started")
    """
    assert run_with(futures, program).stdout == "joined\n"


def test_refusals_name_the_exit_unless_the_pool_was_shut_down(futures):
    program = """
        import atexit
        early, closed = futures.ThreadPoolExecutor(), futures.ThreadPoolExecutor()
        closed.shutdown()

        @atexit.register
        def submit_late():
            for pool in early, futures.ThreadPoolExecutor(), closed:
                try:
                    pool.submit(int)
                except RuntimeError as refusal:
                    print(refusal)
    """
    assert run_with(futures, program).stdout.splitlines() == [
        "cannot schedule new futures after interpreter shutdown",
        "cannot schedule new futures after interpreter shutdown",
        "cannot schedule new futures after shutdown",
    ]


def test_a_task_that_resubmits_itself_does_not_hold_up_the_exit(futures):
    program = """
        def again():
            try:
                pool.submit(again)
            except RuntimeError:
                print("refused")

        pool = futures.ThreadPoolExecutor(3)
        pool.submit(again)
    """
    assert run_with(futures, program).stdout == "refused\n"


def test_a_pool_used_from_a_daemon_thread_is_still_drained(futures):
    program = """
        pool = futures.ThreadPoolExecutor(1)
        user = threading.Thread(target=pool.submit, args=[await_exit], daemon=True)
        user.start()
        user.join()
        pool.submit(print, "ran")
    """
    assert run_with(futures, EXIT_BEGINS, program).stdout == "ran\n"


def test_a_finalizer_can_use_the_pool_as_modules_are_torn_down(futures):
    program = """
        class Client:
            def __init__(self):
                self.pool = futures.ThreadPoolExecutor()
                self.future = self.pool.submit(int)

            def __del__(self, write=os.write):
                self.pool.shutdown()
                try:
                    self.pool.submit(int)
                except RuntimeError:
                    write(1, b"%d" % self.future.result())

        client = Client()
    """
    process = run_with(futures, program)
    assert (process.stdout, process.stderr) == ("0", "")


def test_a_pool_first_used_by_a_finalizer_in_a_cycle_is_drained(futures):
    program = """
        class Client:
            def __init__(self):
                self.pool, self.cycle = futures.ThreadPoolExecutor(1), self

            def flush(self):
                await_exit()
                print("flushed")

            def __del__(self):
                self.pool.submit(self.flush)

        Client()
        gc.collect()
    """
    assert run_with(futures, EXIT_BEGINS, program).stdout == "flushed\n"


def test_workers_prestarted_after_the_exit_began_do_not_hold_it_up():
    program = """
        def late():
            global pool
            threading.main_thread().join()
            pool = futures.ThreadPoolExecutor(2)
            try:
                pool.prestart()
            finally:
                print("returned")

        threading.Thread(target=late).start()
    """
    assert run_with(pyworkq, program).stdout == "returned\n"


def test_a_pool_of_daemon_workers_is_not_waited_for_and_logs_what_is_left():
    program = """
        for _ in range(5):
            pool.submit(threading.Event().wait)
        ordinary = futures.ThreadPoolExecutor(1, thread_factory=threading.Thread)
        ordinary.submit(await_exit)
        ordinary.submit(print, "ran")
    """
    process = run_with(pyworkq, EXIT_BEGINS, DAEMON_POOL, program)
    assert process.stdout == "ran\n"
    (warning,) = process.stderr.splitlines()
    assert all(part in warning for part in ("'daemons'", "active=2", "queued=3"))


def test_idle_daemon_workers_log_nothing():
    assert not run_with(pyworkq, DAEMON_POOL, "pool.submit(int).result()").stderr


def test_a_finalizer_that_shuts_down_busy_daemon_workers_does_not_hold_up_the_exit():
    program = """
        class Client:
            def __del__(self, pool=pool, write=os.write):
                write(1, b"closing")
                pool.shutdown()

        client = Client()
        pool.submit(threading.Event().wait)
    """
    assert run_with(pyworkq, DAEMON_POOL, program).stdout == "closing"


@pytest.mark.parametrize("delay", [0, 0.003, 0.02])
def test_daemon_threads_in_every_kind_of_call_do_not_crash_the_exit(delay):
    program = f"""
        import concurrent.futures, itertools
        never = futures.Future()
        ticking = [pool.submit(time.sleep, 0.0001) for _ in range(20_000)]
        for task in ticking[::3]:
            task.add_done_callback(repr)
        for wait in (
            never.result,
            pool.shutdown,
            lambda: futures.wait([never], return_when="FIRST_COMPLETED"),
            lambda: list(futures.as_completed(ticking)),
            lambda: list(concurrent.futures.as_completed(ticking[:1000])),
            lambda: [task.result() for task in ticking],
            lambda: any(futures.wait([never], 0.0001).done for _ in itertools.count()),
        ):
            daemon_threads(target=wait).start()
        time.sleep({delay})
    """
    assert "Fatal" not in run_with(pyworkq, DAEMON_POOL, program).stderr
