"""Signals: waits yield to them, and handlers may use the pool. Each test is a program."""

import pytest

import pyworkq

from ..support import CTRL_C, OWN_CONSOLE, needs_posix_signals, run_with

BUSY_POOL = """
    pool, finish = futures.ThreadPoolExecutor(1), threading.Event()
    future = pool.submit(finish.wait, PATIENCE)
"""

# Each wait runs until a handler raises. The signal repeats, so it cannot come too early.
INTERRUPT_EACH_WAIT = """
    import _thread, concurrent.futures
    main, armed = threading.get_ident(), False

    def interrupt(number, frame):
        global armed
        if armed and next(armed, None) is None:
            armed = False
            raise KeyboardInterrupt

    def pester():
        while not finish.wait(0.003):
            send()

    def interrupt_each():
        global armed
        signal.signal(signal.SIGINT, interrupt)
        threading.Thread(target=pester).start()
        for name, wait in waits.items():
            try:
                armed = iter([1])  # the first may have been sent before the wait began
                wait()
                print(name, "returned")
            except KeyboardInterrupt:
                assert not future.done(), name
        finish.set()
        print(future.result(), flush=True)

    waits = {
        "result": future.result,
        "result with a timeout": lambda: future.result(PATIENCE),
        "exception": future.exception,
        "map": lambda: next(pool.map(abs, [1])),
        "wait": lambda: futures.wait([future]),
        "wait for the first": lambda: futures.wait([future], return_when="FIRST_COMPLETED"),
        "as_completed": lambda: next(futures.as_completed([future])),
        "shutdown": pool.shutdown,
    }
"""


@needs_posix_signals
def test_every_wait_yields_to_ctrl_c(futures):
    program = """
        send = lambda: signal.pthread_kill(main, signal.SIGINT)
        waits["the stdlib's wait"] = lambda: concurrent.futures.wait([future])
        interrupt_each()
    """
    assert run_with(futures, BUSY_POOL, INTERRUPT_EACH_WAIT, program).stdout == "True\n"


@pytest.mark.parametrize("send", ["press_ctrl_c()", "signal.raise_signal(signal.SIGINT)"])
def test_every_wait_yields_to_a_signal_that_another_thread_may_receive(send):
    program = f"""
        send = lambda: {send}
        import pyworkq._drain  # now: CPython ignores a Ctrl-C in the callback of an import's lock
        waits["drain"] = lambda: pool.drain(PATIENCE)
        interrupt_each()
        os._exit(0)  # on Windows a last Ctrl-C may still be on its way
    """
    process = run_with(pyworkq, CTRL_C, BUSY_POOL, INTERRUPT_EACH_WAIT, program, **OWN_CONSOLE)
    assert process.stdout == "True\n", process.stderr


@needs_posix_signals
def test_a_map_of_c_functions_over_endless_items_yields_to_ctrl_c(futures):
    program = """
        import itertools
        pool = futures.ThreadPoolExecutor(1)
        pool.submit(int).result()
        signal.signal(signal.SIGALRM, lambda *_: (os.write(1, b"heard"), os._exit(0)))
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        pool.map(abs, itertools.repeat(1))
    """
    assert run_with(futures, program).stdout == "heard"


@needs_posix_signals
def test_a_handler_that_returns_neither_ends_nor_extends_a_wait(futures):
    program = """
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
        began = time.monotonic()
        try:
            future.result(0.05)
        except TimeoutError:
            print(time.monotonic() - began >= 0.05)
        signal.setitimer(signal.ITIMER_REAL, 0)
        finish.set()
    """
    assert run_with(futures, BUSY_POOL, program).stdout == "True\n"


@needs_posix_signals
def test_a_handler_can_cancel_what_the_main_thread_waits_for():
    program = """
        queued = pool.submit(int)
        signal.signal(signal.SIGALRM, lambda *_: pool.shutdown(wait=False, cancel_futures=True))
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        print(next(futures.as_completed([queued])).cancelled())
        finish.set()
    """
    assert run_with(pyworkq, BUSY_POOL, program).stdout == "True\n"


@needs_posix_signals
def test_a_handler_can_submit_in_the_middle_of_any_call():
    program = """
        pool, from_handler, ran = futures.ThreadPoolExecutor(4), [], []

        def handle(*_):
            from_handler.append(pool.submit(ran.append, None))
            if len(from_handler) < 500:
                signal.setitimer(signal.ITIMER_REAL, 0.0001)

        pool.prestart()  # Thread.start() is not re-entrant
        signal.signal(signal.SIGALRM, handle)
        handle()
        while len(from_handler) < 500:
            tasks = [pool.submit(abs, number) for number in range(20)]
            assert len(list(futures.as_completed(tasks))) == 20
            assert list(pool.map(abs, range(20))) == list(range(20))
        pool.shutdown()
        print(len(ran))
    """
    assert run_with(pyworkq, program).stdout == "500\n"


# Raises SIGINT inside the next Thread.start(), before or after the thread exists.
SIGNAL_IN_START = """
    def signal_in_next_start(when):
        start = threading.Thread.start

        def signalled_start(thread):
            threading.Thread.start = start
            steps = [lambda: signal.raise_signal(signal.SIGINT), lambda: start(thread)]
            for step in steps if when == "before" else reversed(steps):
                step()

        threading.Thread.start = signalled_start
"""


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_handler_can_shut_down_the_pool_while_submit_starts_its_worker(when):
    program = f"""
        pool = futures.ThreadPoolExecutor(1)
        signal.signal(signal.SIGINT, lambda *_: (pool.shutdown(), print("shut down")))
        signal_in_next_start({when!r})
        pool.submit(print, "ran").result()
    """
    assert run_with(pyworkq, SIGNAL_IN_START, program).stdout == "ran\nshut down\n"


@pytest.mark.parametrize("kind", ["KeyboardInterrupt", "TimeoutError"])
@pytest.mark.parametrize("when", ["before", "after"])
def test_a_handlers_exception_comes_out_of_a_submit_that_starts_a_worker(futures, when, kind):
    program = f"""
        def handle(*_):
            raise {kind}

        pool, finish = futures.ThreadPoolExecutor(2), threading.Event()
        pool.submit(finish.wait, PATIENCE)
        signal.signal(signal.SIGINT, handle)
        signal_in_next_start({when!r})
        try:
            pool.submit(int)
        except {kind}:
            print("raised")
        finish.set()
        print(pool.submit(int).result())
        pool.shutdown()
    """
    assert run_with(futures, SIGNAL_IN_START, program).stdout == "raised\n0\n"
