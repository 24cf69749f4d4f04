"""Bounded pools; where there is no room, the stdlib only queues the task."""

import concurrent.futures
import logging
import threading
import time
from contextlib import contextmanager

import pyworkq
from pyworkq._command.workloads import burst, check_total, identity, nanoseconds_each

from ..sides import LEVEL, WORKERS, on_each, peer, row, timed

TASKS = 20_000
QUEUE = 64


logging.getLogger("pyworkq").setLevel(logging.ERROR)


class BehindSemaphore(concurrent.futures.ThreadPoolExecutor):
    """The usual way to bound the stdlib's pool."""

    def __init__(self):
        super().__init__(WORKERS)
        self._room = threading.Semaphore(WORKERS + QUEUE)

    def submit(self, fn, /, *args):
        self._room.acquire()
        future = super().submit(fn, *args)
        future.add_done_callback(lambda _: self._room.release())
        return future


def futurist_burst(futurist, pool, count):
    """futurist can only refuse, so its submitter yields and tries again."""
    futures = []
    while len(futures) < count:
        try:
            futures.append(pool.submit(identity, len(futures)))
        except futurist.RejectedSubmission:
            time.sleep(0)
    check_total(sum([future.result() for future in futures]), count)


@row()
def time_with_room(compare):
    with (
        pyworkq.ThreadPoolExecutor(WORKERS, queue_size=TASKS) as bounded,
        pyworkq.ThreadPoolExecutor(WORKERS) as unbounded,
    ):
        sides = on_each({"pyworkq": bounded, "unbounded": unbounded}, burst, TASKS)
        compare("a bounded pool with room", sides, targets={"unbounded": 0.87}, rounds=9)


@row()
def time_block(compare):
    def on_futurist(futurist):
        from futurist.rejection import reject_when_reached

        check = reject_when_reached(QUEUE)
        with futurist.ThreadPoolExecutor(WORKERS, check_and_reject=check) as pool:
            return timed(futurist_burst, TASKS, futurist, pool, TASKS)()

    with (
        pyworkq.ThreadPoolExecutor(WORKERS, queue_size=QUEUE, policy="block") as ours,
        BehindSemaphore() as stdlib,
    ):
        sides = on_each({"pyworkq": ours, "stdlib with a semaphore": stdlib}, burst, TASKS)
        sides["futurist"] = peer("futurist", on_futurist)
        targets = {"stdlib with a semaphore": 20, "futurist": 20}
        compare('`queue_size=64, policy="block"`', sides, targets=targets)


@contextmanager
def stalled(pool):
    gate = threading.Event()
    pool.submit(gate.wait)
    try:
        yield pool
    finally:
        gate.set()
        pool.shutdown(cancel_futures=True)


def submit_all(pool, count):
    refused = 0
    for i in range(count):
        try:
            pool.submit(identity, i)
        except pyworkq.RejectedExecutionError:
            refused += 1
    return refused


@row("abort", "caller_runs", "discard", "discard_oldest", "Overflow")
def time_overload(compare, name):
    def ours():
        with pyworkq.ThreadPoolExecutor(1) as spare:
            policy = pyworkq.Overflow(spare) if name == "Overflow" else name
            with stalled(pyworkq.ThreadPoolExecutor(1, queue_size=1, policy=policy)) as pool:
                while pool.stats().wait_time.max == 0:  # until the stalling task has started
                    time.sleep(0.001)
                pool.submit(identity, 0)
                cost = nanoseconds_each(lambda: submit_all(pool, TASKS), TASKS)
                assert pool.stats().rejected + pool.stats().dropped == TASKS
        return cost

    def stdlib():
        with stalled(concurrent.futures.ThreadPoolExecutor(1)) as pool:
            return nanoseconds_each(lambda: submit_all(pool, TASKS), TASKS)

    sides = {"pyworkq": ours, "stdlib": stdlib}
    title = f"no room, under `{name}`"
    compare(title, sides, targets=LEVEL, rounds=3)
