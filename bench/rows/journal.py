"""The journal.

Beside Huey's SQLite storage. Both use a write-ahead log and `synchronous = FULL`, so each
acknowledgement follows an fsync. Point pytest's `--basetemp` at the disk that matters.
"""

import json
import tempfile
import threading
from concurrent import futures

import pyworkq
from pyworkq._command.workloads import nanoseconds_each

from ..sides import WORKERS, peer, row

TASKS = 2000
ADDRESS, BODY = "someone@example.org", "x" * 100

STORED = "acknowledged, none running"
# Huey's tasks are still only stored.
RUNNING = "acknowledged, while ours also run"
# Huey's consumers delete a task before they run it; we write both its start and its end.
FINISHED = "acknowledged and run"


def send(address, body):
    return len(body)


def repeat_in_threads(threads, action):
    with futures.ThreadPoolExecutor(threads) as clients:
        shares = clients.map(lambda n: [action() for _ in range(n)], [TASKS // threads] * threads)
        return [result for share in shares for result in share]


def ours(path, work, threads):
    release, tasks = threading.Event(), []

    def run():
        tasks.extend(repeat_in_threads(threads, lambda: journal.submit("send", ADDRESS, body=BODY)))
        if work == FINISHED:
            pyworkq.wait(tasks)

    with pyworkq.ThreadPoolExecutor(WORKERS) as pool, pyworkq.Journal(path, pool) as journal:
        journal.register("send", send)
        for _ in range(WORKERS if work == STORED else 0):
            pool.submit(release.wait)
        try:
            cost = nanoseconds_each(run, TASKS)
        finally:
            release.set()
    assert [task.result() for task in tasks] == [len(BODY)] * TASKS
    return cost


def hueys(storage, work, threads):
    def produce():
        storage.enqueue(json.dumps(["send", [ADDRESS], {"body": BODY}]).encode())

    def consume():
        _, args, kwargs = json.loads(bytes(storage.dequeue()))
        send(*args, **kwargs)

    def run():
        repeat_in_threads(threads, produce)
        if work == FINISHED:
            repeat_in_threads(WORKERS, consume)

    cost = nanoseconds_each(run, TASKS)
    assert storage.queue_size() == (0 if work == FINISHED else TASKS)
    storage.close()
    return cost


@row((STORED, 8), (RUNNING, 8), (FINISHED, 8), (STORED, 1))
def time_durable_tasks(compare, work, threads):
    def on_huey(huey):
        return hueys(huey.SqliteStorage(filename=path, fsync=True), work, threads)

    with tempfile.TemporaryDirectory(dir=".") as folder:
        path = f"{folder}/tasks.db"
        compare(
            f"{work}; submitting threads: {threads}",
            {"pyworkq": lambda: ours(path, work, threads), "Huey": peer("huey.storage", on_huey)},
            cold=True,
            targets=None if work == FINISHED else {"Huey": 2 if threads == 8 else 1.2},
        )
