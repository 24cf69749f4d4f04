"""Live workers, asleep in each kind of wait. test_verdict.py has those that depend on pace."""

import concurrent.futures
import contextlib
import functools
import http.client
import logging
import pickle
import queue
import sqlite3
import subprocess
import sys
import threading

import pytest

import pyworkq
from pyworkq._observe import evidence
from pyworkq._observe.bytecode import Call
from pyworkq._observe.stacks import Frame
from pyworkq._observe.waits import kind_of

from ..diagnosing import (
    assert_more_would_not_help,
    assert_undecided,
    headline,
    once_asleep,
    silent_server,
)
from ..support import PATIENCE, wait_until


@pytest.fixture(params=["readings", "no readings"])
def any_system(request, monkeypatch):
    """Gives a function that diagnoses a pool at rest, as on Linux and as elsewhere."""

    def diagnose(pool, *interval):
        once_asleep(pool)
        if request.param == "no readings":
            monkeypatch.setattr(evidence, "read_threads", lambda native_ids, full: {})
        return pool.diagnose(*interval)

    return diagnose


def needs_kernel_functions(diagnosis):
    if not any(worker.kernel_function for worker in diagnosis.workers):
        pytest.skip("this system does not say where a thread sleeps")


def fill(pool, task, tasks=12):
    for _ in range(tasks):
        pool.submit(task)
    return pool


@contextlib.contextmanager
def crossed_locks(pool):
    """Two tasks each hold the lock that the other wants. Yields a task that wants one too."""
    first, second, both_hold = threading.Lock(), threading.Lock(), threading.Barrier(3)
    awake = threading.Semaphore(0)

    def debit():
        with first:
            both_hold.wait()
            awake.release()
            with second:
                pass

    def credit():
        second.acquire()
        both_hold.wait()
        awake.release()
        first.acquire(timeout=PATIENCE * 2)
        second.release()

    def audit():
        with second:
            pass

    pool.submit(debit)
    pool.submit(credit)
    both_hold.wait()
    try:
        for _ in range(2):  # without the kernel's readings, one still in the barrier looks asleep
            assert awake.acquire(timeout=PATIENCE)
        yield audit
    finally:
        first.release()


def test_two_of_eight_on_each_others_locks_are_blocked_with_both_stacks(make_pool, any_system):
    pool = make_pool(8)
    with crossed_locks(pool):
        diagnosis = any_system(pool)
    assert_more_would_not_help(diagnosis, "2 workers are stuck waiting for a lock")
    assert "1 worker in `debit`" in str(diagnosis)
    assert "1 worker in `credit`" in str(diagnosis)
    assert str(pickle.loads(pickle.dumps(diagnosis))) == str(diagnosis)


@pytest.mark.parametrize("queued", [0, 4])
def test_more_workers_would_not_help_when_all_are_in_that_deadlock(make_pool, queued):
    pool = make_pool(8, queue_size=4)
    with crossed_locks(pool) as audit:
        once_asleep(fill(pool, audit, 6 + queued))
        assert_more_would_not_help(pool.diagnose(), "8 workers are stuck waiting for a lock")


def test_stuck_workers_are_shown_however_many_other_places_there_are(make_pool, gate):
    def descend(depth):
        return descend(depth - 1) if depth else gate()

    pool = make_pool(30)
    for depth in [*range(12)] * 2:
        pool.submit(descend, depth)
    with crossed_locks(pool):
        text = str(once_asleep(pool))
    assert "`debit`" in text
    assert "`credit`" in text


@contextlib.contextmanager
def borrowed_from(connections):
    connection = connections.get()
    try:
        yield
    finally:
        connections.put(connection)


def pool_of_one(queue_class):
    connections = queue_class()
    connections.put("connection")
    return functools.partial(borrowed_from, connections)


def itself(guard):
    return lambda: guard


# What makes a context that one thread can be in, and what the others are said to wait for.
GUARDS = {
    "Lock": (lambda: itself(threading.Lock()), "a lock"),
    "RLock": (lambda: itself(threading.RLock()), "a lock"),
    "Condition": (lambda: itself(threading.Condition()), "a lock"),
    "Semaphore": (lambda: itself(threading.Semaphore(1)), "a semaphore"),
    "BoundedSemaphore": (lambda: itself(threading.BoundedSemaphore(1)), "a semaphore"),
    "Queue": (lambda: pool_of_one(queue.Queue), "an item from a queue"),
    "LifoQueue": (lambda: pool_of_one(queue.LifoQueue), "an item from a queue"),
}


def use(guard, gate):
    with guard():
        gate()


@pytest.mark.parametrize(("make_guard", "words"), GUARDS.values(), ids=GUARDS)
def test_more_workers_would_queue_for_the_same_thing(
    make_pool, gate, any_system, make_guard, words
):
    pool = fill(make_pool(8), functools.partial(use, make_guard(), gate))
    assert_more_would_not_help(any_system(pool, 0.02), words)


@pytest.mark.parametrize("queue_class", [queue.SimpleQueue, pyworkq.Queue])
def test_a_queue_that_is_written_in_c_is_a_queue(make_pool, gate, queue_class):
    pool = fill(make_pool(8), functools.partial(use, pool_of_one(queue_class), gate))
    needs_kernel_functions(diagnosis := once_asleep(pool))
    assert_more_would_not_help(diagnosis, "7 workers are waiting for an item from a queue")


def test_a_task_that_is_itself_a_c_function_is_named_by_it(make_pool):
    lock = threading.Lock()
    with lock:
        pool = fill(make_pool(1), lock.acquire, 1)
        diagnosis = once_asleep(pool)
    assert_more_would_not_help(diagnosis, "a lock")


def test_a_logging_handler_that_blocks_is_named(make_pool, gate):
    handler, logger = logging.Handler(), logging.Logger("slow")
    handler.emit = gate
    logger.addHandler(handler)
    pool = fill(make_pool(8), lambda: logger.error("served"))
    assert_more_would_not_help(once_asleep(pool), "7 workers are waiting for a logging handler")


def test_a_file_lock_is_named(make_pool, gate, tmp_path):
    fcntl = pytest.importorskip("fcntl")

    def write():
        with open(tmp_path / "lock", "w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            gate()

    assert_more_would_not_help(once_asleep(fill(make_pool(4), write)), "a file lock")


def test_a_locked_sqlite_file_is_named(make_pool, gate, tmp_path):
    def connect():
        connection = sqlite3.connect(tmp_path / "db", timeout=PATIENCE, isolation_level=None)
        return contextlib.closing(connection)

    def write():
        with connect() as connection:
            connection.execute("begin immediate")

    needs_kernel_functions(once_asleep(fill(make_pool(1), gate, 1)))
    with connect() as holder:
        holder.execute("begin immediate")
        pool = fill(make_pool(2), write, 2)
        # They wake to try again, so they are never at rest.
        wait_until(lambda: "waiting for a locked database" in headline(pool.diagnose(0.02)))


def test_an_event_that_is_never_set_leaves_it_undecided(make_pool, any_system):
    event = threading.Event()
    try:
        diagnosis = any_system(fill(make_pool(4), event.wait), 0.02)
    finally:
        event.set()
    assert_undecided(diagnosis, "4 workers are waiting for another thread's signal")


def test_a_full_queue_that_nobody_reads_leaves_it_undecided(make_pool):
    results = queue.Queue(1)
    try:
        diagnosis = once_asleep(fill(make_pool(4), lambda: results.put(1), 5))
    finally:
        for _ in range(5):
            results.get()
    assert_undecided(diagnosis, "4 workers are waiting for room in a queue")


def test_a_server_that_never_answers_leaves_it_undecided(make_pool, any_system):
    connected = threading.Semaphore(0)

    def fetch():
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, PATIENCE)) as client:
            client.request("GET", "/")
            connected.release()
            client.getresponse()

    with silent_server() as port:
        pool = fill(make_pool(4), fetch, 4)
        for _ in range(4):
            assert connected.acquire(timeout=PATIENCE)
        assert_undecided(any_system(pool, 0.02), "no task has ended")


def test_a_child_process_leaves_it_undecided(make_pool):
    with subprocess.Popen([sys.executable, "-Sc", "input()"], stdin=subprocess.PIPE) as child:
        try:
            diagnosis = once_asleep(fill(make_pool(1), child.wait, 1))
        finally:
            child.stdin.write(b"\n")
    assert_undecided(diagnosis, "1 worker is waiting for a child process")


def test_a_slow_chain_of_pools_names_the_one_that_is_full(make_pool, gate):
    database = make_pool(2, "data\nbase")
    pool = fill(make_pool(4), lambda: database.submit(gate).result(), 4)
    assert_more_would_not_help(once_asleep(pool), r"waiting for the pool 'data\nbase'")


def test_a_wait_for_a_pool_with_workers_to_spare_is_what_its_tasks_wait_for(make_pool):
    inner, semaphore = make_pool(8), threading.Semaphore(0)
    pool = fill(make_pool(2), lambda: inner.submit(semaphore.acquire).result(), 2)
    try:
        once_asleep(pool)
        once_asleep(inner)
        assert_more_would_not_help(pool.diagnose(0.02), "a semaphore")
    finally:
        semaphore.release(2)


def test_a_spare_is_listed_beside_the_worker_that_waits_for_its_task(make_pool):
    pool, semaphore = make_pool(1, "rpc"), threading.Semaphore(0)
    pool.submit(lambda: pool.submit(semaphore.acquire).result())
    try:
        wait_until(lambda: "2 for a semaphore" in str(pool.diagnose(0)))
        diagnosis = pool.diagnose(0)
    finally:
        semaphore.release()
    assert [worker.name for worker in diagnosis.workers] == ["rpc_0", "rpc_spare_1"]
    assert (diagnosis.cause, diagnosis.stats.pool_size) == ("blocked", 1)


def test_a_future_of_no_known_pool_leaves_it_undecided(make_pool):
    future = concurrent.futures.Future()
    try:
        assert_undecided(once_asleep(fill(make_pool(2), future.result)), "waiting for a future")
    finally:
        future.set_result(None)


@pytest.mark.parametrize(
    ("function", "callee", "kernel_function", "kind"),
    [
        ("fetch", "sleep", "hrtimer_nanosleep", "sleep"),
        ("BaseFileLock.acquire", "sleep", "hrtimer_nanosleep", "lock"),
        ("query", "execute", "poll_schedule_timeout", "other"),
        ("query", "execute", "futex_do_wait", "native"),
        ("cached", "get", "poll_schedule_timeout", "other"),
        ("cached", "get", None, "native"),
        ("report", "print", "anon_pipe_write", "process"),
    ],
)
def test_the_kernel_tells_calls_of_one_name_apart(function, callee, kernel_function, kind):
    assert kind_of((Frame(function, "app.py", 1),), Call(callee), kernel_function) == kind
