"""Other thread pools, each driven through its own fastest interface for the same work."""

import multiprocessing.pool
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pyworkq._command.workloads import check_total, identity

from .sides import FREE_THREADED, WORKERS, optional


@contextmanager
def executor_peers():
    """The peers that have the `Executor` interface; None for one that is missing."""
    with ExitStack() as stack:
        yield {
            name: (module := optional(name))
            and stack.enter_context(module.ThreadPoolExecutor(WORKERS))
            for name in ("futurist", "threadlet")
        }


def multiprocessing_pool():
    return multiprocessing.pool.ThreadPool(WORKERS)


def multiprocessing_burst(pool, count):
    results = [pool.apply_async(identity, (i,)) for i in range(count)]
    check_total(sum([result.get() for result in results]), count)


def multiprocessing_round_trips(pool, count):
    check_total(sum([pool.apply(identity, (i,)) for i in range(count)]), count)


def multiprocessing_map(pool, count, chunksize):
    check_total(sum(pool.map(identity, range(count), chunksize)), count)


def fastthreadpool():
    """Its import turns a free-threaded build's GIL on, and on 3.15 it aborts the process."""
    return None if FREE_THREADED or sys.version_info >= (3, 15) else optional("fastthreadpool")


def fastthreadpool_burst(module, count):
    """It has no futures: results gather in a queue, and shutdown is the way to wait for all."""
    pool = module.Pool(WORKERS)
    for i in range(count):
        pool.submit(identity, i)
    pool.shutdown()
    check_total(sum(pool.done), count)


@contextmanager
def jdk_pool():
    """Yields `measure(work, count)`, in nanoseconds a task, or None without Java."""
    if not shutil.which("java"):
        yield None
        return
    command = ["java", str(Path(__file__).with_name("JdkPool.java")), str(WORKERS)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as java:

        def measure(work, count):
            print(work, count, file=java.stdin, flush=True)
            return float(java.stdout.readline())

        for _ in range(10):  # until the JIT compiler has finished
            measure("burst", 40_000)
            measure("round_trips", 2_000)
        yield measure
