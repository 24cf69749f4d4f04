"""Tasks of the kind that programs really submit, and one timed run of one in a fresh process.

    python -m bench.everyday TASK SIDE WORKERS INTERFACE

SIDE is pyworkq, stdlib or loop. Prints the microseconds that a task took.
"""

import asyncio
import concurrent.futures
import contextlib
import hashlib
import http.client
import logging
import os
import random
import socket
import sqlite3
import statistics
import subprocess
import sys
import threading
import time
import zlib
from functools import partial
from pathlib import Path

import pyworkq
from pyworkq._command import workloads

from .sides import busy_neighbour, optional

FILES = 200
ROUNDS = 3
SECONDS_A_ROUND = 0.05

local = threading.local()


@contextlib.contextmanager
def in_folder_of_inputs():
    with workloads.small_files(FILES) as paths, contextlib.chdir(Path(paths[0]).parent):
        for number in range(FILES):
            Path(f"{number}.bin").write_bytes(random.Random(number).randbytes(4096))
        make_database()
        yield


def make_database():
    with contextlib.closing(sqlite3.connect("rows.db")) as db, db:
        db.execute("CREATE TABLE rows (id INTEGER PRIMARY KEY, name TEXT)")
        db.executemany("INSERT INTO rows VALUES (?, ?)", [(i, f"row {i}") for i in range(1000)])


# Each task takes a number, and returns something that depends only on `number % FILES`.


def stat(number):
    return workloads.size_of(f"{number % FILES}.json")


def parse_json(number):
    return workloads.parse_json(f"{number % FILES}.json")


def read_and_hash(number):
    with open(f"{number % FILES}.bin", "rb") as file:
        return hashlib.sha256(file.read()).digest()


def query(number):
    if not hasattr(local, "db"):
        local.db = sqlite3.connect("rows.db")
    return local.db.execute("SELECT * FROM rows WHERE id >= ? LIMIT 5", [number % FILES]).fetchall()


def json_or_sleep(number):
    if number % 50 == 0:
        time.sleep(0.003)
    return parse_json(number)


def sleep_then_json(number):
    time.sleep(0.0002)
    return parse_json(number)


def changing(number):
    """A new kind of work every 200 tasks, in a cycle of three."""
    (stat, sleep, parse_json)[number // 200 % 3](number)


TEXT = " ".join(map(str, random.Random(2).choices(range(5000), k=4200))).encode()


def compress(number, size=20_000):
    return len(zlib.compress(TEXT[:size]))


def sleep(number):
    time.sleep(0.002)


def chatter(number):
    for _ in range(20):
        time.sleep(0.0005)


def log(number):
    logging.getLogger("bench").warning("item %d is done", number)


def walk(number):
    with os.scandir() as entries:
        return sum(entry.stat().st_size for entry in entries if entry.name.endswith(".json"))


def small_numpy(number):
    numpy = optional("numpy")
    return float(numpy.sqrt(numpy.arange(2000.0) + number % FILES).sum())


def fetch(number):
    if not hasattr(local, "client"):
        local.client = http.client.HTTPConnection("127.0.0.1", local_port[0])
    local.client.request("GET", "/")
    return local.client.getresponse().read()


local_port = []
SERVER = """
import asyncio, socket, sys
class Answer(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport = transport
    def data_received(self, data):
        self.transport.write(b"HTTP/1.1 200 OK\\r\\nContent-Length: 2\\r\\n\\r\\nok")
async def serve():
    loop = asyncio.get_running_loop()
    await loop.create_server(Answer, sock=socket.socket(fileno=int(sys.argv[1])), backlog=512)
    await asyncio.to_thread(sys.stdin.read)
asyncio.run(serve())
"""


@contextlib.contextmanager
def http_server():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        local_port.append(listener.getsockname()[1])
        command = [sys.executable, "-c", SERVER, str(listener.fileno())]
        with subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()]):
            yield


def log_file():
    logging.basicConfig(filename="bench.log")
    return contextlib.nullcontext()


def one_processor():
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    return contextlib.nullcontext()


TASKS = {
    each.__name__: (each, contextlib.nullcontext)
    for each in (
        *(stat, parse_json, read_and_hash, query, json_or_sleep, sleep_then_json, changing),
        *(compress, sleep, chatter, walk, small_numpy),
    )
} | {
    "compress_little": (partial(compress, size=1500), contextlib.nullcontext),
    "log": (log, log_file),
    "fetch": (fetch, http_server),
    "stat_beside_busy": (stat, busy_neighbour),
    "json_on_one_processor": (parse_json, one_processor),
}


# Each interface returns the results in order.


def by_submit(module, pools, task, count):
    futures = [pools[0].submit(task, number) for number in range(count)]
    return [future.result() for future in futures]


def by_map(module, pools, task, count):
    return list(pools[0].map(task, range(count)))


def by_as_completed(module, pools, task, count):
    futures = [pools[0].submit(task, number) for number in range(count)]
    results = {future: future.result() for future in module.as_completed(futures)}
    return [results[future] for future in futures]


def by_stdlib_as_completed(module, *rest):
    return by_as_completed(concurrent.futures, *rest)


def by_execute(module, pools, task, count):
    results, all_done = {}, threading.Event()

    def keep(number):
        results[number] = task(number)
        if len(results) == count:
            all_done.set()

    execute = getattr(pools[0], "execute", pools[0].submit)
    for number in range(count):
        execute(keep, number)
    all_done.wait()
    return [results[number] for number in range(count)]


def by_run(module, pools, task, count):
    async def gather():
        in_executor = partial(asyncio.get_running_loop().run_in_executor, pools[0])
        run = getattr(pools[0], "run", in_executor)
        results.extend(await asyncio.gather(*[run(task, number) for number in range(count)]))

    results = []
    asyncio.run(gather())
    return results


def by_batches(module, pools, task, count):
    batches = [range(start, min(start + 20, count)) for start in range(0, count, 20)]
    return [result for batch in batches for result in pools[0].map(task, batch)]


def by_two_pools(module, pools, task, count):
    futures = [pools[number % 2].submit(task, number) for number in range(count)]
    return [future.result() for future in futures]


def in_a_loop(task, count):
    return [task(number) for number in range(count)]


def measure(name, side, workers, interface):
    task, setting = TASKS[name]
    module = concurrent.futures if side == "stdlib" else pyworkq
    with (
        module.ThreadPoolExecutor(workers) as first,
        module.ThreadPoolExecutor(workers) as second,
        contextlib.ExitStack() as stack,
    ):
        expected = None
        if name not in ("sleep", "chatter", "changing", "log", "fetch"):
            expected = in_a_loop(task, FILES if name != "walk" else 1)
        stack.enter_context(setting())
        through = partial(globals()[f"by_{interface}"], module, (first, second))
        work = partial(in_a_loop if side == "loop" else through, task)
        count, costs = {"changing": 600}.get(name, 4 if side == "loop" else workers), []
        while len(costs) < ROUNDS:
            start = time.perf_counter()
            results = work(count)
            seconds = time.perf_counter() - start
            wanted = expected or [b"ok" if name == "fetch" else None]
            assert results == [wanted[number % len(wanted)] for number in range(count)]
            if costs or (seconds > SECONDS_A_ROUND and (side == "loop" or count >= 8 * workers)):
                costs.append(seconds / count * 1e6)
            else:
                count *= 2
    return statistics.median(costs)


if __name__ == "__main__":
    name, side, workers, interface = sys.argv[1:]
    with in_folder_of_inputs():
        print(measure(name, side, int(workers), interface))
