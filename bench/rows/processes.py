"""The process pool, with two warm workers."""

import concurrent.futures
import multiprocessing
import time
from functools import partial

import pyworkq
from pyworkq._command.workloads import burst, identity, mapped, nanoseconds_each, round_trips

from ..heavy import pure_python
from ..sides import LEVEL, optional, peer, row

WORKERS = 2
BEAT_THE_REST = {"loky": 1, "Pebble": 1, "mpire": 1}


class Adapter:
    """A peer's pool, with the executor's `submit` and `map`."""

    def __init__(self, submit, map, stop):
        self.submit, self.map, self.shutdown = submit, map, stop


class Pending:
    def __init__(self, result):
        self.result = result.get


def multiprocessing_pool():
    pool = multiprocessing.Pool(WORKERS)
    submit = lambda fn, *args: Pending(pool.apply_async(fn, args))  # noqa: E731
    return Adapter(submit, pool.imap, lambda: (pool.close(), pool.join()))


def pebble_pool(pebble):
    pool = pebble.ProcessPool(WORKERS)
    mapping = lambda fn, items: pool.map(fn, items).result()  # noqa: E731
    return Adapter(
        lambda fn, *a: pool.schedule(fn, a), mapping, lambda: (pool.close(), pool.join())
    )


def mpire_pool(mpire):
    pool = mpire.WorkerPool(WORKERS, keep_alive=True)
    submit = lambda fn, *args: Pending(pool.apply_async(fn, args))  # noqa: E731
    return Adapter(submit, pool.map, lambda: pool.stop_and_join(keep_alive=False))


def sides_for(measure):
    """`measure(make_pool)` returns a cost."""
    return {
        "pyworkq": partial(measure, lambda: pyworkq.ProcessPoolExecutor(WORKERS)),
        "stdlib": partial(measure, lambda: concurrent.futures.ProcessPoolExecutor(WORKERS)),
        "multiprocessing.Pool": partial(measure, multiprocessing_pool),
        "loky": peer("loky", lambda loky: measure(lambda: loky.ProcessPoolExecutor(WORKERS))),
        "Pebble": peer("pebble", lambda pebble: measure(partial(pebble_pool, pebble))),
        "mpire": peer("mpire", lambda mpire: measure(partial(mpire_pool, mpire))),
    }


def warm_up(pool):
    for future in [pool.submit(time.sleep, 0.1) for _ in range(2 * WORKERS)]:
        future.result()
    for future in [pool.submit(pure_python, 1) for _ in range(4 * WORKERS)]:  # imports this folder
        future.result()


def when_warm(work, count, make_pool):
    pool = make_pool()
    try:
        warm_up(pool)
        return nanoseconds_each(partial(work, pool, count), count)
    finally:
        pool.shutdown()


@row(
    ("A burst of empty tasks", burst, 20_000, {"stdlib": 10, "multiprocessing.Pool": 4}),
    ("One task at a time", round_trips, 3_000, {"stdlib": 15}),
    ("`map` of empty tasks", mapped, 30_000, {"stdlib": 100}),
)
def time_empty_tasks(compare, title, work, count, targets):
    sides = sides_for(partial(when_warm, work, count))
    compare(title, sides, targets=targets | BEAT_THE_REST, rounds=3, cold=True)


@row(
    ("`map` of 100 µs tasks", [0.1] * 10_000, 1.7),
    ("`map` of 5,000 tiny items and then 8 of 50 ms", [0.001] * 5_000 + [50] * 8, 1.6),
)
def time_computing(compare, title, lengths, goal):
    def work(pool, count):
        assert list(pool.map(pure_python, lengths)) == [None] * count

    loop = partial(work, Adapter(None, map, None), len(lengths))
    sides = sides_for(partial(when_warm, work, len(lengths)))
    sides["a loop"] = partial(nanoseconds_each, loop, len(lengths))
    compare(title, sides, targets={"a loop": goal} | BEAT_THE_REST, rounds=3, cold=True)


@row("bytes", "a NumPy array")
def time_large_values(compare, kind):
    numpy = optional("numpy")
    if kind != "bytes" and numpy is None:
        return
    value = bytes(range(256)) * 65_536 if kind == "bytes" else numpy.arange(2_097_152.0)

    def work(pool, count):
        for _ in range(count):
            back = pool.submit(identity, value).result()
            assert len(back) == len(value) and back[-1] == value[-1]

    sides = sides_for(partial(when_warm, work, 10))
    targets = {"stdlib": 3} | BEAT_THE_REST
    compare(f"16 MB there and back: {kind}", sides, targets=targets, rounds=3, cold=True)


@row()
def time_start_and_stop(compare):
    def start_use_and_stop(make_pool, count):
        for _ in range(count):
            pool = make_pool()
            burst(pool, WORKERS)
            pool.shutdown()

    def measure(make_pool):
        start_use_and_stop(make_pool, 1)
        return nanoseconds_each(partial(start_use_and_stop, make_pool, 10), 10)

    title = "Starting a pool, running two tasks, and stopping it"
    targets = LEVEL | BEAT_THE_REST
    compare(title, sides_for(measure), targets=targets, unit="ns a pool", rounds=3, cold=True)


@row()
def time_idling(compare):
    psutil = optional("psutil")

    def measure(make_pool):
        def switches():
            family = [psutil.Process(), *psutil.Process().children(recursive=True)]
            threads = [psutil.Process(thread.id) for each in family for thread in each.threads()]
            return sum(each.num_ctx_switches().voluntary for each in threads)

        pool = make_pool()
        warm_up(pool)
        time.sleep(1.5)
        before = switches()
        time.sleep(1)
        woken = switches() - before  # this thread's own sleep is one
        pool.shutdown()
        return woken

    if psutil and psutil.LINUX:
        targets = LEVEL | BEAT_THE_REST
        compare(
            "An idle pool", sides_for(measure), targets=targets, unit="wake-ups a second", rounds=1
        )
