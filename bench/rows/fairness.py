"""Light work beside tasks that compute.

A heavy task is 20 ms of pure Python unless the row says otherwise, and one is always waiting.
"""

import asyncio
import contextlib
import importlib.util
import random
import re
import shutil
import subprocess
import sys
import time
from functools import partial
from statistics import quantiles

from pyworkq._command.workloads import (
    always_waiting,
    parse_json,
    pure_python,
    read_in_turn,
    small_files,
)

from ..heavy import KINDS, lasting
from ..sides import FREE_THREADED, LEVEL, MODULES, row
from .unchanged_async import COMMANDS, serving

SECONDS = 2
ECHO_CLIENT = """
import socket, sys, time
with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as server:
    count, began = 0, time.perf_counter()
    while time.perf_counter() < began + float(sys.argv[2]):
        server.sendall(b"ping\\n")
        assert server.recv(64) == b"ping\\n"
        count += 1
print((time.perf_counter() - began) / count * 1e6)
"""


def beside(module, heavy_tasks, work, light):
    """Microseconds for a heavy task, with whatever `light(pool)` measures."""
    work()  # warms its caches
    with module.ThreadPoolExecutor(8) as pool, always_waiting(pool, heavy_tasks, work) as ends:
        time.sleep(0.1)
        began = time.perf_counter()
        costs = light(pool)
        ended = time.perf_counter()
    done = sum(began < each <= ended for each in ends)
    return costs | {"a heavy task": (ended - began) / max(done, 1) * 1e6}


def compare_beside(compare, title, heavy_tasks, light, goals, work=pure_python):
    sides = {
        name: partial(beside, each, heavy_tasks, work, light) for name, each in MODULES.items()
    }
    targets = {part: None if FREE_THREADED else {"stdlib": goal} for part, goal in goals.items()}
    compare(f"{title}, beside {heavy_tasks}", sides, targets=targets, unit="µs", rounds=3)


def read_files(pool):
    with small_files(20) as paths:
        count, began = 0, time.perf_counter()
        while time.perf_counter() < began + SECONDS:
            read_in_turn(pool, count, paths)
            count += 1
        return {"light": (time.perf_counter() - began) / count * 1e6}


def echo(_pool):
    async def answer(reader, writer):
        while line := await reader.readline():
            writer.write(line)
        writer.close()

    async def serve():
        async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
            port = server.sockets[0].getsockname()[1]
            command = [sys.executable, "-c", ECHO_CLIENT, str(port), str(SECONDS)]
            client = await asyncio.create_subprocess_exec(*command, stdout=subprocess.PIPE)
            return {"light": float((await client.communicate())[0])}

    return asyncio.run(serve())


def open_loop(pool, rate=100):
    """Reads arrive at random times, whether or not the earlier ones have ended."""

    def read(path, due):
        return parse_json(path), time.perf_counter() - due

    generator, futures = random.Random(1), []
    with small_files(1) as paths:
        due = time.perf_counter()
        for _ in range(rate * SECONDS):
            due += generator.expovariate(rate)
            if (pause := due - time.perf_counter()) > 0:
                time.sleep(pause)
            futures.append(pool.submit(read, paths[0], due))
        assert all(each.result()[0] == 0 for each in futures)
    cuts = quantiles([each.result()[1] * 1e6 for each in futures], n=100)
    return {"p50": cuts[49], "p99": cuts[98]}


def timer(_pool):
    async def tick():
        count, began = 0, time.perf_counter()
        while time.perf_counter() < began + SECONDS:
            await asyncio.sleep(0.001)
            count += 1
        return {"light": (time.perf_counter() - began) / count * 1e6}

    return asyncio.run(tick())


def nothing(_pool):
    time.sleep(SECONDS)
    return {}


@row((1, 15), (4, 50))
def time_files(compare, heavy_tasks, goal):
    goals = {"light": goal, "a heavy task": 1 / 3}
    compare_beside(compare, "Reading small files in the same pool", heavy_tasks, read_files, goals)


@row((1, 20), (4, 50))
def time_echo(compare, heavy_tasks, goal):
    goals = {"light": goal, "a heavy task": 1 / 3}
    compare_beside(compare, "An asyncio echo server", heavy_tasks, echo, goals)


@row(1, 4)
def time_open_loop(compare, heavy_tasks):
    goals = {"p50": 1, "p99": 1, "a heavy task": 0.9}
    compare_beside(compare, "100 reads a second, open loop", heavy_tasks, open_loop, goals)


@row(1, 4, 8)
def time_no_light_work(compare, heavy_tasks):
    compare_beside(compare, "No light work", heavy_tasks, nothing, {"a heavy task": 0.95})


@row(0.05, 1, 500)
def time_other_lengths(compare, milliseconds):
    title = f"A timer of 1 ms, with computations of {milliseconds:g} ms"
    goals = {"light": 1, "a heavy task": 1 / 3}
    compare_beside(compare, title, 16, timer, goals, lasting(milliseconds))


@row(("difflib", "difflib"), ("Jinja", "jinja2"), ("pydantic", "pydantic"), ("json.dumps", "json"))
def time_real_work(compare, kind, module):
    if importlib.util.find_spec(module):
        goals = {"light": LEVEL["stdlib"], "a heavy task": 1 / 3}
        compare_beside(compare, f"Reading files, with {kind}", 4, read_files, goals, KINDS[kind])


def load_while_computing(module):
    """The main thread computes, and four workers each read one file after another."""
    loaded, stop = [], []

    def load(paths):
        while not stop:
            loaded.append(parse_json(paths[0]))

    with small_files(1) as paths, module.ThreadPoolExecutor(4) as pool:
        loaders = [pool.submit(load, paths) for _ in range(4)]
        began, before = time.perf_counter(), len(loaded)
        for _ in range(60):
            pure_python()
        took, count = time.perf_counter() - began, len(loaded) - before
        stop.append(True)
        assert not any(each.result() for each in loaders) and not any(loaded)
    return {"light": took / max(count, 1) * 1e6, "a heavy task": took / 60 * 1e6}


@row()
def time_data_loader(compare):
    sides = {name: partial(load_while_computing, each) for name, each in MODULES.items()}
    targets = {"light": {"stdlib": 1}, "a heavy task": {"stdlib": 1 / 3}}
    title = "Workers read files while the main thread computes"
    compare(title, sides, targets=None if FREE_THREADED else targets, unit="µs", rounds=3)


def compute_on_both(module):
    with module.ThreadPoolExecutor(1) as pool:
        began, future = time.perf_counter(), pool.submit(pure_python, 500)
        pure_python(500)
        future.result()
        return (time.perf_counter() - began) * 1e6


@row()
def time_two_computations(compare):
    sides = {name: partial(compute_on_both, each) for name, each in MODULES.items()}
    compare("The main thread and a worker both compute", sides, targets=LEVEL, unit="µs")


def fastapi_beside(command, heavy_requests):
    def start_wrk(connections, url):
        wrk = ["wrk", "-t1", f"-c{connections}", f"-d{SECONDS + 1}s", "--timeout=9s", url]
        return stack.enter_context(subprocess.Popen(wrk, stdout=subprocess.PIPE, text=True))

    def cost(client):
        report = client.communicate()[0]
        assert "Non-2xx" not in report and "Socket errors" not in report, report
        return 1e6 / float(re.search(r"Requests/sec:\s+([\d.]+)", report)[1])

    with serving(command, "fastapi", "empty") as url, contextlib.ExitStack() as stack:
        heavy = start_wrk(heavy_requests, url.replace("empty", "heavy"))
        return {"light": cost(start_wrk(4, url)), "a heavy task": cost(heavy)}


@row((1, 5), (4, 15))
def time_fastapi(compare, heavy_requests, goal):
    if shutil.which("wrk"):
        sides = {n: partial(fastapi_beside, each, heavy_requests) for n, each in COMMANDS.items()}
        targets = {"light": {"unchanged": goal}, "a heavy task": {"unchanged": 1 / 3}}
        title = f"FastAPI, an empty `def`, beside {heavy_requests}"
        compare(title, sides, targets=None if FREE_THREADED else targets, unit="µs", rounds=3)
