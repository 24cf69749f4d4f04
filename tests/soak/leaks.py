"""Checks that reference counts and memory stay flat on each path. Linux only.

    python -m tests.soak.leaks --tasks 10000000 [PATH...]

A path is a generator: its first step sets up a pool, and each later one runs a batch. The pool is
still alive when memory is read, so whatever it hoards counts too.
"""

import argparse
import asyncio
import contextlib
import gc
import itertools
import logging
import mmap
import sys
import threading
import time
from pathlib import Path

import pyworkq
from pyworkq import RejectedExecutionError, ThreadPoolExecutor

from ..support import PATIENCE, wait_until
from .tally import natives

BATCH = 1000
WARM_UP_BATCHES = 5

# What caches and allocators may add, however many tasks run. A leak grows with the tasks.
SLACK = {"references": 0, "shared references": 200, "blocks": 500, "resident bytes": 8_000_000}


class Work:
    """A task. Unlike a function, an instance has an exact reference count on every build."""

    def __call__(self, argument, *more, keyword=None):
        if keyword is None:
            return argument
        raise KeyError(argument)


work, token, buffer = Work(), Work(), bytearray(8)


@contextlib.contextmanager
def stalled_pool(**options):
    started, release = threading.Event(), threading.Event()
    with ThreadPoolExecutor(1, **options) as pool:
        pool.execute(lambda: (started.set(), release.wait()))
        assert started.wait(PATIENCE)
        try:
            yield pool
        finally:
            release.set()


def result_path():
    def batch():
        futures = [pool.submit(work, token) for _ in range(BATCH // 4)]
        futures += [pool.submit(work, token, token, token, token) for _ in range(BATCH // 4)]
        for future in futures[::2]:
            future.add_done_callback(work)
        assert all(future.result() is token for future in pyworkq.as_completed(futures))
        assert all(each is token for each in pool.map(work, [token] * (BATCH // 2)))

    with ThreadPoolExecutor(2, copy_context=True) as pool:
        while True:
            yield
            batch()


def exception_path():
    def batch():
        for _ in range(BATCH // 2):
            pool.execute(work, token, keyword=token)
        for future in [pool.submit(work, token, keyword=token) for _ in range(BATCH // 2)]:
            with contextlib.suppress(KeyError):
                future.result()  # the traceback now holds this frame: a cycle
            assert future.exception().args == (token,)

    with ThreadPoolExecutor(2, on_error=work) as pool:
        for number in itertools.count(1):
            yield
            batch()
            if number % 20 == 0:
                gc.collect()  # a free-threaded collector lets megabytes of cycles gather first


def group_path():
    def in_a_task():
        with contextlib.suppress(ExceptionGroup), pool.group() as inner:
            inner.submit(work, token)
            inner.submit(work, token, keyword=token)
        return pool.submit(work, token).result()

    def batch():
        for _ in range(BATCH // 2):
            group.execute(work, token)
        assert sum(1 for _ in group.map(work, [token] * (BATCH // 2), ordered=False)) == BATCH // 2
        assert pool.submit(in_a_task).result() is token
        wait_until(lambda: bounded.stats().accepted == bounded.stats().completed)

    bounded = ThreadPoolExecutor(2, queue_size=64, policy="block")
    with ThreadPoolExecutor(1) as pool, bounded, bounded.group() as group:
        while True:
            yield
            batch()


def cancel_path():
    def batch():
        futures = [pool.submit(work, token) for _ in range(BATCH)]
        for future in futures[::2]:
            future.add_done_callback(work)
        assert all(future.cancel() for future in futures[1::2] + futures[::2])

    with stalled_pool() as pool:
        pool.submit(int)  # stays at the front, so that the others leave from the middle
        while True:
            yield
            batch()


def refusal_path():
    def batch():
        for pool in pools:
            for _ in range(BATCH // len(pools)):
                with contextlib.suppress(RejectedExecutionError):
                    future = pool.submit(work, token)
            assert pool.stats().rejected or future.cancel()

    policies = ["abort", "caller_runs", "discard", pyworkq.Block(0)]
    with contextlib.ExitStack() as stack:
        pools = [stack.enter_context(stalled_pool(queue_size=0, policy=each)) for each in policies]
        pools.append(stack.enter_context(stalled_pool(queue_size=1, policy="discard_oldest")))
        while True:
            yield
            batch()


def options_path():
    def batch():
        count = BATCH // 10
        keyed = [pool.options(key=(n, token), priority="low") for n in range(count)] * 4
        futures = [view.submit(work, argument=token) for view in keyed]
        futures += [timed.submit(work, token) for _ in range(4 * count)]
        futures += [pool.options(delay=1e-6).submit(work, token) for _ in range(count)]
        assert all(
            pool.options(delay=1000, key=1).submit(work, token).cancel() for _ in range(count)
        )
        assert all(future.result() is token for future in futures)
        assert all(isinstance(retried.submit({}.pop, 1).exception(), KeyError) for _ in range(20))

    with ThreadPoolExecutor(2) as pool:
        timed, retried = pool.options(timeout=1000), pool.options(retry=pyworkq.Retry(backoff=0))
        while True:
            yield
            batch()


def native_path():
    def batch():
        for _ in range(BATCH * 4 // 10):
            pool.execute(tally, buffer, 1)
        loops = [pool.parallel_for(tally_range, len(buffer), buffer) for _ in range(BATCH // 10)]
        futures = [pool.submit(tally, buffer, 1000) for _ in range(BATCH // 2)]
        for future in futures[::2]:
            future.add_done_callback(work)
        assert all(future.cancel() or future.result() == 1000 for future in futures[-10:])
        assert all(future.result() == 1000 for future in futures[:-10])
        assert all(loop.result() is None for loop in loops)

    tally, tally_range = natives().tally, natives().tally_range
    with ThreadPoolExecutor(2) as pool:
        while True:
            yield
            batch()


def asyncio_path():
    async def batch():
        calls = [pool.run(work, token, keyword=token) for _ in range(BATCH // 10)]
        calls += [pool.run(work, token) for _ in range(BATCH * 9 // 10)]
        for call in calls[::10]:
            call.cancel()
        assert (await asyncio.gather(*calls, return_exceptions=True))[-1] is token
        assert await pool.run(work, token) is token

    # With one worker, every call has been delivered once the last has.
    with ThreadPoolExecutor(1, queue_size=500, policy="block") as pool, asyncio.Runner() as runner:
        while True:
            yield
            runner.run(batch())


def queue_path():
    def produce():
        unbounded.put_many([token] * (BATCH // 2))
        for channel, count in counts:
            for _ in range(count):
                channel.put(token)

    def batch():
        producer = pool.submit(produce)
        for channel, count in counts:
            assert all(channel.get() is token for _ in range(count))
        assert unbounded.get_many(BATCH) == [token] * (BATCH // 2)
        producer.result()
        pyworkq.Queue().put(token)  # freed while it holds an item

    unbounded = pyworkq.Queue()
    counts = [(pyworkq.Queue(64), BATCH * 48 // 100), (pyworkq.HandoffQueue(), BATCH * 2 // 100)]
    with ThreadPoolExecutor(1) as pool:
        while True:
            yield
            batch()


PATHS = {
    "result": result_path,
    "exception": exception_path,
    "group": group_path,
    "cancel": cancel_path,
    "refusal": refusal_path,
    "options": options_path,
    "native": native_path,
    "asyncio": asyncio_path,
    "queue": queue_path,
}


def measure():
    # The interpreter's attribute cache keeps thousands of names alive as it fills.
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
    gc.collect()
    gc.collect()  # without the GIL, a type's count reflects only what earlier collections freed
    shared = None, True, False, pyworkq.Future, pyworkq.Task, RejectedExecutionError, KeyError
    return {
        "references": [sys.getrefcount(each) for each in (work, token, buffer)],
        "shared references": [sys.getrefcount(each) for each in shared],
        "blocks": [sys.getallocatedblocks()],
        "resident bytes": [int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE],
    }


def changes(before, after):
    """The largest change in each measure."""
    return {
        name: max((new - old for old, new in zip(before[name], after[name], strict=True)), key=abs)
        for name in before
    }


def is_flat(change):
    # Too few references is as much a defect as too many. Less memory is not.
    return all(
        (abs(change[name]) if "references" in name else change[name]) <= SLACK[name]
        for name in SLACK
    )


def measure_at_rest(references):
    """Workers let go of a task a little after its future is done, so give them time to."""
    deadline = time.monotonic() + PATIENCE / 3
    while (now := measure())["references"] != references and time.monotonic() < deadline:
        time.sleep(0.01)
    return now


def check(path, tasks):
    """Returns how much each measure changed over that many tasks."""
    with contextlib.closing(path()) as batches:
        next(batches)
        references = measure()["references"]
        for _ in range(WARM_UP_BATCHES):
            next(batches)
        before = measure_at_rest(references) | {"references": references}
        for _ in range(-(-tasks // BATCH)):
            next(batches)
        return changes(before, measure_at_rest(references))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tasks", type=int, default=10_000_000, help="on each path")
    parser.add_argument("paths", nargs="*", metavar="PATH", help=f"of {', '.join(PATHS)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.paths) - set(PATHS):
        parser.error(f"no such path: {', '.join(unknown)}")
    logging.disable(logging.WARNING)
    pyworkq.set_refusal_report_interval(None)  # one in progress would count in the first measure
    flat = []
    for name in arguments.paths or PATHS:
        change = check(PATHS[name], arguments.tasks)
        flat.append(is_flat(change))
        details = ", ".join(f"{amount:+,} {unit}" for unit, amount in change.items())
        verdict = "flat" if flat[-1] else "NOT FLAT"
        print(f"{name}: {verdict} over {arguments.tasks:,} tasks ({details})", flush=True)
    sys.exit(not all(flat))


if __name__ == "__main__":
    main()
