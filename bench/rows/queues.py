"""Queues."""

import queue
import threading
import time
from functools import partial

import pyworkq
from pyworkq._command.workloads import check_total

from ..sides import goals, peer, row, timed

CAPACITY = 1024
# These get fewer items, so that every side runs for about as long.
SLOWNESS = {"stdlib": 10, "ft-utils": 10, "aiologic": 100}


def ends_of(make):
    made = make()
    return made.put, made.get


def aiologic_ends(module):
    made = module.Queue(CAPACITY)
    return made.green_put, made.green_get


def ft_utils_ends(module):
    """Its fastest queue has no bound."""
    made = module.ConcurrentQueue()
    return made.push, made.pop


def nblf_ends(module):
    """It never waits, so each side yields and tries again."""
    made = module.Queue(CAPACITY)
    push, pop = made.push, made.pop

    def put(item):
        while push(item) is not None:
            time.sleep(0)

    def get():
        while (item := pop()) is None:
            time.sleep(0)
        return item

    return put, get


def pass_items(put, get, pairs, count):
    totals = []

    # Locals, because without a GIL the threads would contend for a closure's cells.
    def produce(first, put=put):
        for item in range(first, count, pairs):
            put(item)

    def consume(get=get):
        total = 0
        for _ in range(count // pairs):
            total += get()
        totals.append(total)

    threads = [threading.Thread(target=consume) for _ in range(pairs)]
    threads += [threading.Thread(target=produce, args=(first,)) for first in range(pairs)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    check_total(sum(totals), count)


def passing(queues, pairs, count):
    def side(make_ends, count):
        return timed(pass_items, count, *make_ends(), pairs, count)()

    return {
        name: make_ends and partial(side, make_ends, count // SLOWNESS.get(name, 1))
        for name, make_ends in queues.items()
    }


@row(1, 4)
def time_bounded(compare, pairs):
    queues = {
        "pyworkq": partial(ends_of, partial(pyworkq.Queue, CAPACITY)),
        "stdlib": partial(ends_of, partial(queue.Queue, CAPACITY)),
        "aiologic": peer("aiologic", aiologic_ends),
        "ft-utils": peer("ft_utils.concurrency", ft_utils_ends),
        "nblf-queue": peer("nblf_queue", nblf_ends),
    }
    compare(
        f"`Queue({CAPACITY})`, {pairs} to {pairs} threads",
        passing(queues, pairs, 400_000),
        targets=(goals({"stdlib": 12}) or {}) | {"aiologic": 1, "ft-utils": 1, "nblf-queue": 1},
        unit="ns an item",
    )


@row(1, 4)
def time_unbounded(compare, pairs):
    queues = {
        "pyworkq": partial(ends_of, pyworkq.Queue),
        "SimpleQueue": partial(ends_of, queue.SimpleQueue),
    }
    compare(
        f"`Queue()`, {pairs} to {pairs} threads",
        passing(queues, pairs, 400_000),
        targets=goals({"SimpleQueue": 0.95}, {"SimpleQueue": 2 if pairs == 4 else 0.95}),
        unit="ns an item",
    )


@row()
def time_handoff(compare):
    queues = {
        "pyworkq": partial(ends_of, pyworkq.HandoffQueue),
        "queue.Queue(1)": partial(ends_of, partial(queue.Queue, 1)),
    }
    compare(
        "`HandoffQueue`, 1 to 1 threads",
        passing(queues, 1, 10_000),
        targets={"queue.Queue(1)": 5},
        unit="ns an item",
    )
