"""Live pools, and only what holds under any load. test_verdict.py has the other verdicts."""

import concurrent.futures
import contextlib
import ctypes
import functools
import gc
import hashlib
import math
import os
import sys
import threading
import time
import weakref

import pytest

import pyworkq
from pyworkq._observe import evidence

from ..diagnosing import once_asleep
from ..support import FREE_THREADED, PATIENCE, needs_proc, run_python, wait_until

HAS_GIL = getattr(sys, "_is_gil_enabled", lambda: True)()
free_threaded_only = pytest.mark.skipif(not FREE_THREADED, reason="only there are threads paused")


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


def await_deadlock(pool):
    wait_until(lambda: pool.diagnose(0).cause == "deadlock")


def before_the_watch(monkeypatch, action):
    watch = evidence._Watch.run
    monkeypatch.setattr(evidence._Watch, "run", lambda *args: (action(), watch(*args)))


def stuck(stop):
    stop.wait()


def hashing(stop):
    data = bytes(8_000_000)
    while not stop.is_set():
        hashlib.sha256(data)  # Releases the GIL.


def test_a_pool_that_never_ran_a_task_is_healthy():
    with pyworkq.ThreadPoolExecutor(4) as pool:
        diagnosis = pool.diagnose(0)
    assert (diagnosis.cause, diagnosis.more_workers_help) == ("healthy", False)
    assert diagnosis.workers == []


def test_idle_workers_are_healthy_and_listed():
    with pyworkq.ThreadPoolExecutor(4) as pool:
        pool.submit(int).result()
        diagnosis = once_asleep(pool)
    assert diagnosis.cause == "healthy"
    assert [worker.task for worker in diagnosis.workers] == [None]
    assert "1 worker idle" in str(diagnosis)


def test_a_pool_with_workers_to_spare_is_healthy_though_its_tasks_block():
    with staged(stuck, stuck, max_workers=8) as pool:
        assert once_asleep(pool).cause == "healthy"


def test_waiting_workers_are_blocked():
    with staged(*[stuck] * 4) as pool:
        diagnosis = once_asleep(pool)
    assert diagnosis.cause == "blocked"
    assert diagnosis._evidence.busy == 4
    assert ("GIL        disabled" in str(diagnosis)) != HAS_GIL


@needs_proc
def test_workers_behind_one_lock_are_counted():
    lock = threading.Lock()

    def serialised(stop):
        with lock:
            stop.wait()

    with staged(*[serialised] * 4) as pool:
        diagnosis = once_asleep(pool)
    if not any(worker.kernel_function for worker in diagnosis.workers):
        pytest.skip("this kernel does not say where a thread sleeps")
    assert "3 for a lock" in str(diagnosis)
    assert diagnosis._evidence.sleeping == 4


@needs_proc
def test_a_computing_worker_is_seen_on_a_processor():
    with staged(hashing) as pool:
        wait_until(lambda: pool.diagnose(0.02).workers[0].cpu_share)


@pytest.mark.skipif(not HAS_GIL, reason="there is no GIL to wait for")
@pytest.mark.parametrize("workers", [1, 4])
def test_tasks_that_compute_in_python_are_bound_by_the_gil_though_they_take_turns(workers):
    # In a process of its own, since any test that sets the switch interval ends the turns.
    run_python(f"""
        import pyworkq
        stop = []

        def compute():
            while not stop:
                pass

        with pyworkq.ThreadPoolExecutor({workers}) as pool:
            for _ in range({workers}):
                pool.submit(compute)
            while (diagnosis := pool.diagnose(0.1)).cause != "gil":
                print(diagnosis, flush=True)
            stop.append(True)
        assert "pyworkq.ProcessPoolExecutor" in str(diagnosis) and not diagnosis.more_workers_help
    """)


def test_collections_during_the_watch_are_counted(monkeypatch, make_pool):
    callbacks = list(gc.callbacks)
    before_the_watch(monkeypatch, gc.collect)
    diagnosis = make_pool(1).diagnose(0)
    pauses = diagnosis._evidence.collections
    assert pauses.number >= 1
    assert 0 < pauses.longest <= pauses.seconds <= diagnosis._evidence.elapsed
    assert "% of the time, in " in str(diagnosis)
    assert gc.callbacks == callbacks


@pytest.mark.skipif(not HAS_GIL, reason="there is no GIL to wait for")
@pytest.mark.parametrize(("timer", "before_gil", "within_gil"), [(0.015, 0, 0), (0, 0.03, 0.02)])
def test_a_late_timer_or_processor_is_no_wait_for_the_gil(
    monkeypatch, make_pool, timer, before_gil, within_gil
):
    clocks = {"wall": 0.0, "cpu_wait": 0.0}

    def nap(seconds):
        clocks["cpu_wait"] += before_gil + within_gil
        clocks["wall"] += seconds + timer + before_gil + within_gil + 0.005
        return within_gil + 0.005

    monkeypatch.setattr(evidence, "nap_and_time_gil", nap)
    monkeypatch.setattr(evidence, "monotonic", lambda: clocks["wall"])
    monkeypatch.setattr(evidence, "cpu_wait_seconds", lambda native_id: clocks["cpu_wait"])
    assert "contended, 5.0ms to take it" in str(make_pool(1).diagnose())


@needs_proc
@pytest.mark.needs_real_kernel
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
            diagnosis = once_asleep(pool)
        finally:
            fifo.open("w").close()
    text = str(diagnosis)
    assert (diagnosis.cause, diagnosis.more_workers_help) == ("blocked", False)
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


# Without a timeout, each of these would get a spare.
WAYS_TO_WAIT = {
    "result": lambda future: future.result(PATIENCE),
    "exception": lambda future: future.exception(PATIENCE),
    "pyworkq.wait": lambda future: pyworkq.wait([future], PATIENCE),
    "pyworkq.wait for one": lambda future: pyworkq.wait([future], PATIENCE, "FIRST_COMPLETED"),
    "pyworkq.as_completed": lambda future: list(pyworkq.as_completed([future], PATIENCE)),
    "stdlib wait": lambda future: concurrent.futures.wait([future], PATIENCE),
    "stdlib as_completed": lambda future: list(concurrent.futures.as_completed([future], PATIENCE)),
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
            await_deadlock(pool)
        finally:
            pool.resize(max_workers=4)
        assert [future.result() for future in parents] == [None] * 3


def test_waiting_on_a_worker_that_is_itself_deadlocked_is_deadlock():
    both_running = threading.Barrier(3)

    def inner():
        both_running.wait()
        pool.submit(int).result(PATIENCE)

    def outer(future):
        both_running.wait()
        future.result()

    with pyworkq.ThreadPoolExecutor(2) as pool:
        last = pool.submit(outer, pool.submit(inner))
        both_running.wait()
        try:
            await_deadlock(pool)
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
        child.result(PATIENCE * 2)  # with no timeout, the pool would end the deadlock

    def waits_for_room():
        both_running.wait()
        queued.wait()
        pool.submit(int)

    futures = [pool.submit(waits_for_result), pool.submit(waits_for_room)]
    wait_until(lambda: pool._pyworkq_pool.blocked_workers)
    try:
        await_deadlock(pool)
    finally:
        pool.resize(max_workers=3)
    assert [future.result() for future in futures] == [None, None]


def test_waiting_on_another_pool_is_blocked_not_deadlock():
    release = threading.Event()
    with pyworkq.ThreadPoolExecutor(1) as other:
        other.submit(release.wait)
        with staged(lambda stop: other.submit(int).result()) as pool:
            try:
                assert once_asleep(pool).cause == "blocked"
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
        assert once_asleep(pool).cause == "blocked"


def test_without_thread_readings_the_workers_have_no_shares(monkeypatch):
    monkeypatch.setattr(evidence, "read_threads", lambda native_ids, full: {})
    with staged(*[stuck] * 4) as pool:
        diagnosis = pool.diagnose(0)
    assert {worker.cpu_share for worker in diagnosis.workers} == {None}


def test_each_worker_has_its_task_time_thread_id_and_stack():
    ids, started, stop = [], threading.Event(), threading.Event()

    def handle():
        ids.append(threading.get_native_id())
        started.set()
        stuck(stop)

    with pyworkq.ThreadPoolExecutor(1, "rpc") as pool:
        before = time.perf_counter()
        pool.submit(handle)
        started.wait()
        once_asleep(pool)
        diagnosis = pool.diagnose(0.1)
        elapsed = time.perf_counter() - before
        stop.set()
    [worker] = diagnosis.workers
    assert (worker.name, worker.task, [worker.native_id]) == ("rpc_0", handle.__qualname__, ids)
    assert 0.09 <= worker.running_for <= elapsed + 0.02  # a tick of the coarse clock
    assert [frame.function for frame in worker.stack[-2:]] == ["stuck", handle.__qualname__]
    assert str(worker.native_id) in str(diagnosis)


def test_equal_stacks_are_grouped_under_the_innermost_line_of_user_code():
    with staged(*[stuck] * 30, *[lambda stop: stop.wait()] * 2) as pool:
        text = str(once_asleep(pool))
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
    diagnosis = once_asleep(pool)
    assert diagnosis.cause == "blocked"
    assert "1 worker in `__call__` at support.py" in str(diagnosis)


def test_the_text_is_bounded_however_deep_and_varied_the_stacks():
    def descend(depth, stop):
        return descend(depth - 1, stop) if depth else stop.wait()

    with staged(*(functools.partial(descend, 100 + n) for n in range(25))) as pool:
        text = str(once_asleep(pool))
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
        text = str(once_asleep(pool))
        stop.set()
    assert "\nERROR" not in text


def test_a_diagnosis_keeps_neither_pool_nor_arguments_alive():
    stop = threading.Event()
    with pyworkq.ThreadPoolExecutor(1) as pool:
        pool.submit(stuck, stop)
        diagnosis = once_asleep(pool)
        stop.set()
    references = [weakref.ref(pool), weakref.ref(stop)]
    del pool, stop
    gc.collect()
    assert [reference() for reference in references] == [None, None]
    assert len(diagnosis.workers) == 1


def test_a_task_can_diagnose_its_own_pool():
    with pyworkq.ThreadPoolExecutor(1) as pool:
        [worker] = pool.submit(pool.diagnose, 0.02).result().workers
    assert worker.task == pyworkq.ThreadPoolExecutor.diagnose.__qualname__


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


# More names than the interpreter's cache of attributes holds, so each lookup takes the type lock.
TYPE_LOCK_CONTENDED = """
import sys, threading, pyworkq
from pyworkq._engine import thread_stacks

class Probe: ...

def look_up():
    while not done.is_set():
        for name in names:
            getattr(Probe, name, None)

names, done = [sys.intern(f"name{number}") for number in range(10_000)], threading.Event()
with pyworkq.ThreadPoolExecutor(4) as pool:
    for _ in range(4):
        pool.submit(look_up)
    for _ in range(200):
        stacks = thread_stacks([thread.ident for thread in pool._threads])
    done.set()
print(len(stacks))
"""


@free_threaded_only
def test_stacks_are_read_though_a_paused_worker_holds_the_lock_of_all_types():
    assert run_python(TYPE_LOCK_CONTENDED).stdout == "4\n"


AUDITED = """
import sys, threading, pyworkq

def hand_to_another_thread(event, args):
    if watching and threading.current_thread() is threading.main_thread():
        auditor.submit(int).result()

watching = False
sys.addaudithook(hand_to_another_thread)
with pyworkq.ThreadPoolExecutor(1) as auditor:
    auditor.submit(int).result()
    watching = True
    print(len(auditor.diagnose(0).workers))
    watching = False
"""


@free_threaded_only
def test_no_audit_hook_runs_while_the_other_threads_are_paused():
    assert run_python(AUDITED).stdout == "1\n"


# PyInstaller compiles each module under a relative name, and gives it an absolute `__file__`.
BUNDLED = """
import importlib.machinery, os

def get_code(loader, name):
    return compile(loader.get_data(loader.path), name.replace(".", os.sep) + ".py", "exec")

importlib.machinery.SourceFileLoader.get_code = get_code
import pyworkq

def task():
    return pool.diagnose(0).workers[0].stack[-1].function

with pyworkq.ThreadPoolExecutor(1) as pool:
    print(pool.submit(task).result())
"""


def test_a_bundled_program_has_stacks():
    assert run_python(BUNDLED).stdout == "task\n"
