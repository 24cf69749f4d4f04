"""Task options.

The stdlib has none, so its side is a plain burst. Pebble has timeouts only on processes.
"""

import threading
import tracemalloc
from functools import partial

import pyworkq
from pyworkq._command.workloads import burst, check_total, identity, nanoseconds_each

from ..sides import MODULES, WORKERS, goals, peer, row

TASKS = 40_000
FEWER = 2_000  # for the peers, some of which slow down as their tasks gather


def cost(make_pool, submit, count):
    def work():
        with make_pool() as pool:
            futures = [submit(pool, i) for i in range(count)]
            check_total(sum([future.result() for future in futures]), count)

    return nanoseconds_each(work, count)


def plainly(pool, number):
    return pool.submit(identity, number)


def ours(**options):
    def work():
        with pyworkq.ThreadPoolExecutor(WORKERS) as pool:
            burst(pool.options(**options), TASKS)

    return nanoseconds_each(work, TASKS)


def with_keys(count):
    submit = lambda pool, i: pool.options(key=i % count).submit(identity, i)  # noqa: E731
    return cost(partial(pyworkq.ThreadPoolExecutor, WORKERS), submit, TASKS)


def more_executors(wrap):
    def side(module):
        return cost(lambda: wrap(module.Executors.thread_pool(max_workers=WORKERS)), plainly, FEWER)

    return {"more-executors": peer("more_executors", side)}


def pebble_timeouts(pebble):
    submit = lambda pool, i: pool.schedule(identity, [i], timeout=5)  # noqa: E731
    return cost(partial(pebble.ProcessPool, WORKERS), submit, FEWER)


def pebble_keys(pebble):
    locked = [pebble.synchronized(threading.Lock())(identity) for _ in range(100)]
    submit = lambda pool, i: pool.submit(locked[i % 100], i)  # noqa: E731
    return cost(partial(pebble.ThreadPool, WORKERS), submit, TASKS)


def futurist_delays(futurist):
    class Delaying(futurist.DelayedExecutorMixin, futurist.ThreadPoolExecutor):
        pass

    submit = lambda pool, i: pool.submit_after(0.001, identity, i)  # noqa: E731
    return cost(partial(Delaying, WORKERS), submit, FEWER)


@row(
    ("a priority", partial(ours, priority="high"), 20, {}),
    (
        "a timeout",
        partial(ours, timeout=5),
        10,
        more_executors(lambda pool: pool.with_timeout(5))
        | {"Pebble": peer("pebble", pebble_timeouts)},
    ),
    ("100 keys", partial(with_keys, 100), 8, {"Pebble with locks": peer("pebble", pebble_keys)}),
    ("one key", partial(ours, key=1), None, more_executors(lambda pool: pool.with_throttle(1))),
    (
        "a retry that is not needed",
        partial(ours, retry=pyworkq.Retry()),
        None,
        more_executors(lambda pool: pool.with_retry()),
    ),
    (
        "a delay of 1 ms",
        partial(ours, delay=0.001),
        None,
        {"futurist": peer("futurist", futurist_delays)},
    ),
)
def option(compare, title, side, goal, others):
    plain = partial(cost, partial(MODULES["stdlib"].ThreadPoolExecutor, WORKERS), plainly, TASKS)
    targets = (goals({"stdlib": goal}) or {}) | dict.fromkeys(others, 10)
    compare(title, {"pyworkq": side, "stdlib": plain} | others, targets=targets, rounds=3)


def pending(count):
    with pyworkq.ThreadPoolExecutor(WORKERS) as pool:

        def work():
            futures = [pool.options(key=i, delay=1000).submit(identity, i) for i in range(count)]
            assert pool.stats().queued >= count and all(future.cancel() for future in futures)

        took = nanoseconds_each(work, count)
        tracemalloc.start()
        pool.options(key=-1, delay=1000).submit(identity, 0)
        work()
        left, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        pool.shutdown(cancel_futures=True)
    assert left < 200_000, f"{left} bytes outlast the tasks"
    return took


@row()
def a_million(compare):
    sides = {"pyworkq": partial(pending, 1_000_000), "10,000 of them": partial(pending, 10_000)}
    compare("a million delays with distinct keys, then cancelled", sides, rounds=1)
