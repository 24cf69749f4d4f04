"""A thread that waits for a loop runs ranges of it."""

import _thread
import ctypes
import signal
import threading

import pytest

import pyworkq

from ..support import PATIENCE, wait_until

Body = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int64, ctypes.c_int64)


class Interrupt(Exception):
    pass


@pytest.fixture
def loop_of(kernel):
    """Each of the `n` ranges calls `action`, from C. The result is their number."""
    call_back, bodies = kernel("call_back", "int (int64_t, int64_t, void *)"), []

    def start(pool, n, action):
        bodies.append(Body(lambda start, stop: (action(), 1)[1]))
        address = ctypes.cast(bodies[-1], ctypes.c_void_p).value
        return pool.parallel_for(call_back, n, address, chunk=1, reduce="sum")

    return start


def is_main():
    return threading.current_thread() is threading.main_thread()


@pytest.fixture
def one_free(make_pool, gate):
    """A pool of two with one worker busy, so that a loop's second slot stays free."""

    def make(**options):
        pool = make_pool(2, **options)
        gate.occupy(pool, 1)
        return pool

    return make


@pytest.fixture
def interrupt():
    """Has the main thread raise Interrupt when it next looks for signals."""

    def handler(*_):
        raise Interrupt

    previous = signal.signal(signal.SIGINT, handler)
    yield _thread.interrupt_main
    signal.signal(signal.SIGINT, previous)


@pytest.fixture
def threads_that_run(loop_of):
    def run(pool, wait=lambda future: future.result()):
        threads = set()

        def note():
            threads.add(threading.current_thread())
            threading.Event().wait(0.0005)  # only so that a participant would have its chance

        wait(loop_of(pool, 40, note))
        return threads

    return run


@pytest.mark.parametrize(
    "wait", [pyworkq.Future.result, pyworkq.Future.exception, lambda future: pyworkq.wait([future])]
)
def test_the_waiting_thread_takes_a_free_slot(loop_of, one_free, wait):
    both = threading.Barrier(2, timeout=PATIENCE)
    future = loop_of(one_free(), 6, both.wait)
    wait(future)
    assert future.result(0) == 6


def test_not_with_a_timeout(threads_that_run, one_free):
    threads = threads_that_run(one_free(), lambda future: future.result(PATIENCE))
    assert threading.current_thread() not in threads


@pytest.mark.parametrize("options", [{"initializer": int}, {"thread_factory": threading.Thread}])
def test_not_if_the_pool_sets_its_threads_up(threads_that_run, one_free, options):
    assert threading.current_thread() not in threads_that_run(one_free(**options))


@pytest.mark.parametrize("workers", [1, 2, 3])
def test_no_more_threads_take_part_than_the_pool_has_workers(threads_that_run, make_pool, workers):
    pool = make_pool(workers)
    for _ in range(3):
        assert len(threads_that_run(pool)) <= workers


def test_a_loop_that_overflows_to_one_worker_stays_on_it(threads_that_run, make_pool, gate):
    pool = make_pool(2, queue_size=0, policy=pyworkq.Overflow(make_pool(1)))
    gate.occupy(pool, 2)
    assert len(threads_that_run(pool)) == 1


def test_not_once_the_pool_has_shrunk_to_one_worker(threads_that_run, make_pool, gate):
    pool = make_pool(2)
    gate.occupy(pool, 2)
    shrinker = threading.Timer(0.02, lambda: (pool.resize(max_workers=1), gate.open()))
    threads = threads_that_run(pool, lambda future: (shrinker.start(), future.result()))
    shrinker.join()
    assert threading.current_thread() not in threads


def test_an_exception_on_the_waiting_thread_fails_the_loop(loop_of, one_free):
    future = loop_of(one_free(), 2**62, lambda: 1 / (not is_main()))
    assert type(future.exception()) is ZeroDivisionError


def test_ctrl_c_inside_a_python_body_is_not_swallowed(loop_of, one_free):
    def interrupt_main():
        if is_main():
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        loop_of(one_free(), 2**62, interrupt_main).exception()


def test_a_queued_loop_is_not_started_and_can_be_cancelled(loop_of, make_pool, gate):
    pool, ran = make_pool(2), []
    gate.occupy(pool, 2)
    future = loop_of(pool, 10, lambda: ran.append(1))
    canceller = threading.Timer(0.02, future.cancel)
    canceller.start()
    with pytest.raises(pyworkq.CancelledError):
        future.result()
    canceller.join()
    assert not ran


def test_a_signal_gets_through_and_a_worker_takes_the_slot(one_free, gate, kernel, interrupt):
    """The ranges are C, so only the wait can run the handler."""
    counts = (ctypes.c_int * 3)()
    tick = kernel("tick_until_told", "void (int64_t, int64_t, int *)")
    future = one_free().parallel_for(tick, 100_000, counts, chunk=1)

    def interrupt_a_participant():
        wait_until(lambda: counts[1] >= 2)
        interrupt()

    interrupter = threading.Thread(target=interrupt_a_participant)
    interrupter.start()
    try:
        with pytest.raises(Interrupt):
            future.result()
        assert not future.done()
        gate.open()
        wait_until(lambda: counts[1] == 3)
    finally:
        counts[0] = 1
        interrupter.join()
    future.result()
    assert counts[2] == 100_000


def test_the_main_thread_runs_no_python_function_in_which_a_handler_could_wait(one_free):
    body = Body(lambda start, stop: threading.Event().wait(0.0005) or is_main())
    assert one_free().parallel_for(pyworkq.native(body), 40, chunk=1, reduce="sum").result() == 0


def test_an_exception_is_kept_after_a_range_has_run_a_nested_native_task(loop_of, make_pool):
    pool, calls = make_pool(1), []
    inner = pyworkq.native(Body(lambda start, stop: 0))

    def action():
        calls.append(pool.submit(inner, 0, 0).result() if not calls else 1 / 0)

    assert type(loop_of(pool, 3, action).exception(PATIENCE)) is ZeroDivisionError
