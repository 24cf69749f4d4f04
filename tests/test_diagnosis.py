"""Each cause is staged for real. None of them needs the machine to be otherwise idle."""

import concurrent.futures
import contextlib
import ctypes
import functools
import gc
import hashlib
import math
import os
import queue
import sys
import threading
import time
import weakref

import pytest

import pyworkq
from pyworkq._observe import evidence
from pyworkq._processors import processor_count

from .support import PATIENCE, run_python, wait_until

HAS_GIL = getattr(sys, "_is_gil_enabled", lambda: True)()
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's thread readings")
needs_gil = pytest.mark.skipif(not HAS_GIL, reason="there is no GIL to contend for")


@contextlib.contextmanager
def staged(*tasks, max_workers=None):
    """Yield a pool in which every task is running. Each gets an event that tells it to stop."""
    stop, started = threading.Event(), threading.Semaphore(0)
    # Not a barrier: its threads leave one by one, slowly once the first of them compute.
    gates = [threading.Event() for _ in tasks]

    def begin(task, gate):
        started.release()
        gate.wait()
        started.release()
        task(stop)

    with pyworkq.ThreadPoolExecutor(max_workers or len(tasks), "staged") as pool:
        futures = [pool.submit(begin, *pair) for pair in zip(tasks, gates, strict=True)]
        try:
            for _ in tasks:
                started.acquire()
            for gate in gates:
                gate.set()
            for _ in tasks:
                started.acquire()
            yield pool
        finally:
            stop.set()
    for future in futures:
        future.result()


@contextlib.contextmanager
def outside_the_pool(task):
    stop = threading.Event()
    thread = threading.Thread(target=task, args=(stop,))
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def assert_cause(pool, cause, *, more_workers_help):
    diagnosis = pool.diagnose()
    assert (diagnosis.cause, diagnosis.more_workers_help) == (cause, more_workers_help), str(
        diagnosis
    )
    assert f"More workers would {'' if more_workers_help else 'not '}help" in str(diagnosis)
    return diagnosis


def stuck(stop):
    stop.wait()


def slow_calls(stop):
    while not stop.is_set():
        time.sleep(0.05)


def quick_calls(stop):
    while not stop.is_set():
        time.sleep(0.0005)


def python_loop(stop):
    while not stop.is_set():
        sum(n * n for n in range(1000))


def hashing(stop):
    data = bytes(8_000_000)
    while not stop.is_set():
        hashlib.sha256(data)  # Releases the GIL.


def allocating(stop):
    while not stop.is_set():
        batch = [[] for _ in range(1000)]
        del batch
        gc.collect()
        time.sleep(0.001)


@pytest.fixture
def large_heap():
    # Hypothesis leaves a callback written in Python. A thread that loses the GIL in it is still
    # collecting, so the others' collections are skipped and they only contend for the GIL.
    callbacks, gc.callbacks[:] = gc.callbacks[:], []
    heap = [[] for _ in range(300_000)]
    yield
    gc.callbacks[:0] = callbacks
    heap.clear()


def test_a_pool_that_never_ran_a_task_is_healthy():
    with pyworkq.ThreadPoolExecutor(4) as pool:
        assert assert_cause(pool, "healthy", more_workers_help=False).workers == []


def test_idle_workers_are_healthy_and_listed():
    with pyworkq.ThreadPoolExecutor(4) as pool:
        pool.submit(int).result()
        diagnosis = assert_cause(pool, "healthy", more_workers_help=False)
    assert [worker.task for worker in diagnosis.workers] == [None]
    assert "1 worker idle" in str(diagnosis)


def test_a_pool_with_workers_to_spare_is_healthy_though_its_tasks_block():
    with staged(slow_calls, slow_calls, max_workers=8) as pool:
        assert_cause(pool, "healthy", more_workers_help=False)


@pytest.mark.parametrize("task", [stuck, slow_calls])
def test_waiting_workers_are_blocked(task):
    with staged(*[task] * 4) as pool:
        assert_cause(pool, "blocked", more_workers_help=True)


@linux_only
def test_more_workers_would_not_help_behind_one_lock():
    lock = threading.Lock()

    def serialised(stop):
        with lock:
            stop.wait()

    with staged(*[serialised] * 4) as pool:
        workers = pool.diagnose(0.05).workers
        if not any(worker.kernel_function for worker in workers):
            pytest.skip("this kernel does not say where a thread sleeps")
        assert "on a lock" in str(assert_cause(pool, "blocked", more_workers_help=False))


@linux_only
def test_native_computing_on_every_processor_is_cpu():
    with staged(*[hashing] * (2 * processor_count())) as pool:
        diagnosis = assert_cause(pool, "cpu", more_workers_help=False)
    assert 0 < sum(worker.cpu_share for worker in diagnosis.workers) < 1.2 * os.cpu_count()


@linux_only
def test_python_computing_is_gil_where_there_is_one_and_otherwise_cpu():
    with staged(*[python_loop] * (4 if HAS_GIL else 2 * processor_count())) as pool:
        assert_cause(pool, "gil" if HAS_GIL else "cpu", more_workers_help=False)


@linux_only
@needs_gil
def test_a_lone_worker_that_holds_the_gil_is_not_told_to_add_workers():
    with staged(python_loop) as pool:
        assert_cause(pool, "gil", more_workers_help=False)


@linux_only
@needs_gil
def test_io_workers_starved_by_threads_outside_the_pool_are_gil():
    # Two of them, since one that waits for a processor may leave the GIL free meanwhile.
    first, second = outside_the_pool(python_loop), outside_the_pool(python_loop)
    with staged(*[quick_calls] * 4) as pool, first, second:
        assert_cause(pool, "gil", more_workers_help=False)


@linux_only
@pytest.mark.parametrize("distraction", [python_loop, allocating])
def test_a_busy_thread_elsewhere_is_not_blamed_for_stuck_workers(distraction, large_heap):
    with staged(*[stuck] * 4) as pool:
        wait_until(
            lambda: not any(w.cpu_share or w.cpu_wait_share for w in pool.diagnose(0).workers)
        )
        with outside_the_pool(distraction):
            diagnosis = pool.diagnose()
    assert diagnosis.cause == "blocked", str(diagnosis)


def test_collector_pauses_are_gc(large_heap):
    callbacks = list(gc.callbacks)
    with staged(*[allocating] * 4) as pool:
        diagnosis = assert_cause(pool, "gc", more_workers_help=False)
    assert "% of the time, in " in str(diagnosis)
    assert gc.callbacks == callbacks


@linux_only
def test_one_worker_in_uninterruptible_sleep_is_shown_first(tmp_path):
    # No test can make a disk slow. A thread is in the same kernel state until the child that it
    # spawned has called exec, and this child must first open a FIFO.
    fifo = tmp_path / "fifo"
    os.mkfifo(fifo)
    lock = threading.Lock()
    holding = threading.Event()

    def holder(stop):
        with lock:
            holding.set()
            os.waitpid(spawn_without_gil(fifo), 0)

    def waiter(stop):
        holding.wait()
        with lock:
            pass

    with staged(holder, *[waiter] * 5) as pool:
        try:
            wait_until(lambda: any(w.disk_wait_share == 1 for w in pool.diagnose(0.01).workers))
            diagnosis = assert_cause(pool, "blocked", more_workers_help=False)
        finally:
            fifo.open("w").close()
    text = str(diagnosis)
    assert "disk" in text.splitlines()[0]
    assert text.index(", waiting on disk") < text.index("5 workers in `waiter`")


def spawn_without_gil(stdin):
    """Run `true`. Unlike os.posix_spawn, ctypes lets go of the GIL meanwhile."""
    libc, pid = ctypes.CDLL(None), ctypes.c_int()
    actions = ctypes.create_string_buffer(1024)
    libc.posix_spawn_file_actions_init(actions)
    libc.posix_spawn_file_actions_addopen(actions, 0, os.fsencode(stdin), os.O_RDONLY, 0)
    argv, environment = (ctypes.c_char_p * 2)(b"true"), (ctypes.c_char_p * 1)()
    assert libc.posix_spawnp(ctypes.byref(pid), b"true", actions, None, argv, environment) == 0
    libc.posix_spawn_file_actions_destroy(actions)
    return pid.value


WAYS_TO_WAIT = {
    "result": lambda future: future.result(),
    "exception": lambda future: future.exception(),
    "pyworkq.wait": lambda future: pyworkq.wait([future]),
    "pyworkq.wait for the first": lambda future: pyworkq.wait([future], None, "FIRST_COMPLETED"),
    "pyworkq.as_completed": lambda future: list(pyworkq.as_completed([future])),
    "stdlib wait": lambda future: concurrent.futures.wait([future]),
    "stdlib as_completed": lambda future: list(concurrent.futures.as_completed([future])),
}


@pytest.mark.parametrize("wait_for", WAYS_TO_WAIT.values(), ids=WAYS_TO_WAIT)
def test_workers_that_all_wait_on_their_own_queue_are_deadlock(wait_for):
    submitted = threading.Barrier(4)

    def parent():
        submitted.wait()
        child = pool.submit(int)
        submitted.wait()
        wait_for(child)

    with pyworkq.ThreadPoolExecutor(3) as pool:
        parents = [pool.submit(parent) for _ in range(3)]
        submitted.wait()
        submitted.wait()
        try:
            assert_cause(pool, "deadlock", more_workers_help=False)
        finally:
            pool.resize(max_workers=4)
        assert [future.result() for future in parents] == [None] * 3


def test_waiting_on_a_worker_that_is_itself_deadlocked_is_deadlock():
    both_running = threading.Barrier(3)

    def inner():
        both_running.wait()
        pool.submit(int).result()

    def outer(future):
        both_running.wait()
        future.result()

    with pyworkq.ThreadPoolExecutor(2) as pool:
        last = pool.submit(outer, pool.submit(inner))
        both_running.wait()
        try:
            assert_cause(pool, "deadlock", more_workers_help=False)
        finally:
            pool.resize(max_workers=3)
            last.result()


def test_a_worker_blocked_submitting_to_its_own_pool_counts_towards_deadlock(make_pool):
    pool = make_pool(2, queue_size=1, policy="block")
    both_running, queued = threading.Barrier(2), threading.Event()

    def waits_for_result():
        both_running.wait()
        child = pool.submit(int)
        queued.set()
        child.result()

    def waits_for_room():
        both_running.wait()
        queued.wait()
        pool.submit(int)

    futures = [pool.submit(waits_for_result), pool.submit(waits_for_room)]
    wait_until(lambda: pool._core.blocked_workers)
    try:
        assert_cause(pool, "deadlock", more_workers_help=False)
    finally:
        pool.resize(max_workers=3)
    assert [future.result() for future in futures] == [None, None]


def test_waiting_on_another_pool_is_blocked_not_deadlock():
    release = threading.Event()
    with pyworkq.ThreadPoolExecutor(1) as other:
        other.submit(release.wait)
        with staged(lambda stop: other.submit(int).result()) as pool:
            try:
                assert_cause(pool, "blocked", more_workers_help=True)
            finally:
                release.set()


def test_one_worker_that_can_finish_means_no_deadlock():
    ready = threading.Event()

    def parent(stop):
        ready.wait()
        child = pool.submit(int)
        submitted.set()
        child.result()

    submitted = threading.Event()
    with staged(parent, stuck) as pool:
        ready.set()
        submitted.wait()
        assert pool.diagnose().cause == "blocked"


@pytest.mark.parametrize(
    ("task", "cause"), [(stuck, "blocked"), pytest.param(python_loop, "gil", marks=needs_gil)]
)
def test_without_thread_readings_the_process_as_a_whole_is_judged(monkeypatch, task, cause):
    monkeypatch.setattr(evidence, "read_threads", lambda wants_full: {})
    with staged(*[task] * 4) as pool:
        diagnosis = pool.diagnose()
    assert diagnosis.cause == cause, str(diagnosis)
    assert {worker.cpu_share for worker in diagnosis.workers} == {None}


def test_each_worker_has_its_task_time_thread_id_and_stack():
    ids, started, stop = [], threading.Event(), threading.Event()

    def handle():
        ids.append(threading.get_native_id())
        started.set()
        stuck(stop)

    with pyworkq.ThreadPoolExecutor(1, "rpc") as pool:
        before = time.monotonic()
        pool.submit(handle)
        started.wait()
        diagnosis = pool.diagnose(0.1)
        elapsed = time.monotonic() - before
        stop.set()
    [worker] = diagnosis.workers
    assert (worker.name, worker.task, [worker.native_id]) == ("rpc_0", handle.__qualname__, ids)
    assert 0.09 <= worker.running_for <= elapsed + 0.01
    assert [frame.function for frame in worker.stack[-2:]] == ["stuck", handle.__qualname__]
    assert str(worker.native_id) in str(diagnosis)


def test_equal_stacks_are_grouped_under_the_innermost_line_of_user_code():
    with staged(*[stuck] * 30, *[lambda stop: stop.wait()] * 2) as pool:
        text = str(pool.diagnose())
    line = stuck.__code__.co_firstlineno + 1
    assert f"30 workers in `stuck` at test_diagnosis.py:{line}\n" in text
    assert "... and 26 more" in text
    assert "2 workers in `<lambda>`" in text


def test_a_worker_stuck_in_a_callback_is_not_called_idle(make_pool, gate):
    pool, go = make_pool(1), threading.Event()
    pool.submit(go.wait).add_done_callback(gate)
    pool.submit(int)
    go.set()
    gate.await_arrivals()
    text = str(assert_cause(pool, "blocked", more_workers_help=True))
    assert "1 worker in `__call__` at support.py" in text


def test_a_burst_that_ends_during_the_watch_is_still_shown(make_pool, monkeypatch):
    arrived, released = queue.SimpleQueue(), queue.SimpleQueue()

    def hold():
        return arrived.put(None), released.get(timeout=PATIENCE)  # one line, so one position

    pool = make_pool(2)
    futures = [pool.submit(hold) for _ in range(2)]
    for _ in futures:
        arrived.get()
    watch = evidence._Watch.run

    def end_the_burst_and_watch(self, interval):
        for _ in futures:
            released.put(None)
        pyworkq.wait(futures)
        watch(self, interval)

    monkeypatch.setattr(evidence._Watch, "run", end_the_burst_and_watch)
    text = str(assert_cause(pool, "healthy", more_workers_help=False))
    assert "When the watching began:\n\n2 workers in `hold` at test_diagnosis.py" in text


def test_the_text_is_bounded_however_deep_and_varied_the_stacks():
    def descend(depth, stop):
        return descend(depth - 1, stop) if depth else stop.wait()

    with staged(*(functools.partial(descend, 100 + n) for n in range(25))) as pool:
        text = str(pool.diagnose())
    assert "15 more workers in other places" in text
    assert len(text.splitlines()) < 200


def test_argument_values_are_never_shown():
    secret = "hunter" + str(2)
    stop, started = threading.Event(), threading.Barrier(4)

    def login(password):
        started.wait()
        stop.wait()

    class Client:
        def __call__(self, password):
            login(password)

        def __repr__(self):
            return secret

        def __getattr__(self, name):
            raise KeyError(secret)

    with pyworkq.ThreadPoolExecutor(3) as pool:
        pool.submit(login, secret)
        pool.submit(functools.partial(login, password=secret))
        pool.submit(Client(), secret)
        started.wait()
        diagnosis = pool.diagnose(0.02)
        stop.set()
    assert sorted(w.task.rpartition(".")[2] for w in diagnosis.workers) == ["Client"] + 2 * [
        "login"
    ]
    assert secret not in f"{diagnosis} {diagnosis!r} {diagnosis.workers}"


def test_a_name_cannot_forge_a_line_of_the_text():
    stop = threading.Event()
    with pyworkq.ThreadPoolExecutor(1, "a\nERROR forged") as pool:
        pool.submit(stop.wait)
        text = str(pool.diagnose(0.02))
        stop.set()
    assert "\nERROR" not in text


def test_a_diagnosis_keeps_neither_pool_nor_arguments_alive():
    stop = threading.Event()
    with pyworkq.ThreadPoolExecutor(1) as pool:
        pool.submit(stuck, stop)
        diagnosis = pool.diagnose(0.02)
        stop.set()
    references = [weakref.ref(pool), weakref.ref(stop)]
    del pool, stop
    gc.collect()
    assert [reference() for reference in references] == [None, None]
    assert len(diagnosis.workers) == 1


def test_a_task_can_diagnose_its_own_pool():
    with pyworkq.ThreadPoolExecutor(1) as pool:
        [worker] = pool.submit(pool.diagnose, 0.02).result().workers
    assert worker.task == "ThreadPoolExecutor.diagnose"


@pytest.mark.parametrize(
    ("interval", "error"),
    [(-1, ValueError), (math.nan, ValueError), (math.inf, ValueError), ("1", TypeError)],
)
def test_a_bad_interval_is_named(interval, error):
    with pyworkq.ThreadPoolExecutor(1) as pool, pytest.raises(error, match="interval"):
        pool.diagnose(interval)


CHURN = """
import sys, threading, time, pyworkq

def nested(depth):
    if depth:
        yield from nested(depth - 1)
    yield sys._getframe(1)

def churn():
    for _ in range(200):
        list(nested(2))

def feed():
    while time.monotonic() < deadline:
        pyworkq.wait([pool.submit(churn) for _ in range(3)])
        time.sleep(0.001)

deadline = time.monotonic() + 1
with pyworkq.ThreadPoolExecutor(3, core_workers=0, keep_alive=0.0005) as pool:
    feeder = threading.Thread(target=feed)
    feeder.start()
    while feeder.is_alive():
        str(pool.diagnose(0))
"""


def test_workers_may_start_run_and_retire_while_they_are_watched():
    assert run_python(CHURN).stderr == ""
