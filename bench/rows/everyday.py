"""Everyday tasks, on 32 workers."""

import os
from functools import partial

from ..sides import FREE_THREADED, LEVEL, peer, row, run_module

TITLES = {
    "stat": "`os.stat`",
    "parse_json": "a small JSON file",
    "read_and_hash": "read 4 kB and hash it",
    "query": "a small SQLite query",
    "json_or_sleep": "the JSON task, 1 in 50 sleeping 3 ms",
    "sleep_then_json": "sleep 0.2 ms, then the JSON task",
    "log": "a line to a log file",
    "walk": "list a folder and `stat` 200 files",
    "small_numpy": "NumPy on 2,000 numbers",
    "fetch": "an HTTP request on loopback",
    "changing": "`stat`, sleep and JSON by turns",
    "json_on_one_processor": "the JSON task on one processor",
    "stat_beside_busy": "`os.stat` beside a busy thread",
    "compress_little": "compress 1.5 kB",
    "compress": "compress 20 kB",
    "sleep": "sleep 2 ms",
    "chatter": "20 sleeps of 0.5 ms",
}
INTERFACES = {
    "submit": "`submit`",
    "execute": "`execute`",
    "run": "`run`",
    "stdlib_as_completed": "the stdlib's `as_completed`",
    "batches": "batches of 20",
    "two_pools": "two pools at once",
}
GOALS = {"stat": 8, "parse_json": 3, "read_and_hash": 3, "query": 6, "json_or_sleep": 2}
ROWS = [
    *((task, 32, "map") for task in TITLES),
    ("sleep", 200, "map"),
    *((task, 6, "map") for task in ("stat", "parse_json", "read_and_hash")),
    *((task, 32, interface) for task in ("stat", "parse_json") for interface in INTERFACES),
]


def in_fresh_process(*arguments):
    return float(run_module("bench.everyday", *arguments))


@row(*ROWS)
def time_everyday_task(compare, task, workers, interface):
    if task == "small_numpy" and not peer("numpy", id):
        return
    if task == "json_on_one_processor" and not hasattr(os, "sched_setaffinity"):
        return
    sides = {
        side: partial(in_fresh_process, task, side, workers, interface)
        for side in ("pyworkq", "stdlib", "loop")
    }
    targets = {"stdlib": GOALS.get(task, LEVEL["stdlib"]), "loop": 0.8}
    title = ", ".join(
        filter(
            None, [TITLES[task], workers != 32 and f"{workers} workers", INTERFACES.get(interface)]
        )
    )
    compare(
        title,
        sides,
        targets=None if FREE_THREADED else targets,
        unit="µs a task",
        rounds=3,
        cold=True,
    )
