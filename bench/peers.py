"""Other thread pools, each driven through its own fastest interface for the same work."""

import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

from pyworkq._command.workloads import check_total, identity, nanoseconds_each

from .sides import FREE_THREADED, WORKERS, peer


def on_multiprocessing(shape, count):
    def work(module):
        with module.ThreadPool(WORKERS) as pool:
            shape(pool, count)

    return peer("multiprocessing.pool", lambda m: nanoseconds_each(partial(work, m), count))


def multiprocessing_burst(pool, count):
    results = [pool.apply_async(identity, (i,)) for i in range(count)]
    check_total(sum([result.get() for result in results]), count)


def multiprocessing_round_trips(pool, count):
    check_total(sum([pool.apply(identity, (i,)) for i in range(count)]), count)


def multiprocessing_map(pool, count, chunksize):
    check_total(sum(pool.map(identity, range(count), chunksize)), count)


def fastthreadpool_burst(count):
    """It has no futures: results gather in a queue, and shutdown is the way to wait for all."""

    def work(module):
        pool = module.Pool(WORKERS)
        for i in range(count):
            pool.submit(identity, i)
        pool.shutdown()
        check_total(sum(pool.done), count)

    # Its import turns a free-threaded build's GIL on, and on 3.15 it aborts the process.
    if FREE_THREADED or sys.version_info >= (3, 15):
        return None
    return peer("fastthreadpool", lambda module: nanoseconds_each(partial(work, module), count))


def on_jdk(shape, count):
    """After ten runs, in which the JIT compiler finishes."""

    def side():
        command = ["java", Path(__file__).with_name("JdkPool.java"), str(WORKERS)]
        requests = f"{shape} {min(count, 2_000) if shape == 'round_trips' else count}\n" * 10
        costs = subprocess.check_output(command, input=f"{requests}{shape} {count}\n", text=True)
        return float(costs.split()[-1])

    return shutil.which("java") and side
