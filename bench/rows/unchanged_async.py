"""Async programs under `pyworkq run`.

The peer is the same program under `python`.
"""

import contextlib
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import urllib.request
from functools import partial
from pathlib import Path

from ..everyday import make_database
from ..sides import FREE_THREADED, LEVEL, row

HERE = Path(__file__).parents[1]
COMMANDS = {
    "pyworkq": [sys.executable, "-P", "-m", "pyworkq", "run"],
    "unchanged": [sys.executable, "-P"],
}
UNITS = {"ms": 1000, "s": 1e6, "us": 1}


def target(ratio):
    return None if FREE_THREADED or ratio is None else {"unchanged": ratio}


def run_program(command, *arguments):
    return float(subprocess.check_output([*command, HERE / "unchanged_async.py", *arguments]))


@row(
    ("`asyncio.to_thread` in a loop", "to_thread", "asyncio", 5),
    ("`asyncio.to_thread` in a loop, on uvloop", "to_thread", "uvloop", 3),
    ("`gather` of 100 `to_thread`", "to_thread_gathered", "asyncio", 3),
    ("aiofiles, line by line", "aiofiles_lines", "asyncio", 4),
    ("anyio's `run_sync` in a loop", "anyio_run_sync", "asyncio", 4),
    ("anyio's `run_sync`, 20 at a time", "anyio_twenty_at_a_time", "asyncio", 2.5),
    ("asgiref's `sync_to_async(thread_sensitive=False)`", "sync_to_async", "asyncio", 2),
)
def time_program(compare, title, program, loop, goal):
    sides = {name: partial(run_program, each, program, loop) for name, each in COMMANDS.items()}
    compare(title, sides, targets=target(goal), unit="µs a call", rounds=3)


@contextlib.contextmanager
def serving(command, framework, path):
    """Yields the URL of that path."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    url = f"http://127.0.0.1:{port}/{path}"
    options = f"--port {port} --loop uvloop --http httptools --no-access-log --lifespan off"
    uvicorn = ["-m", "uvicorn", "--app-dir", HERE, f"served_{framework}:app", *options.split()]
    with subprocess.Popen([*command, *uvicorn], stderr=subprocess.PIPE, text=True) as server:
        try:
            assert any("running on" in line for line in server.stderr)
            assert urllib.request.urlopen(url).read() == b'"ok"'
            yield url
        finally:
            server.kill()


def serve_under_load(command, framework, path):
    with serving(command, framework, path) as url:
        for seconds in 1, 2:  # the first warms up
            wrk = ["wrk", "-t1", "-c32", f"-d{seconds}s", "--latency", url]
            report = subprocess.check_output(wrk, text=True)
    assert "Non-2xx" not in report and "Socket errors" not in report, report
    slowest, unit = re.search(r"99%\s+([\d.]+)(\w+)", report).groups()
    return {
        "a request": 1e6 / float(re.search(r"Requests/sec:\s+([\d.]+)", report)[1]),
        "p99": float(slowest) * UNITS[unit],
    }


@row(
    ("FastAPI, an empty `def`", "fastapi", "empty", 1.6),
    ("FastAPI, one SQLite query", "fastapi", "query", 2),
    ("FastAPI, a `yield` dependency", "fastapi", "dependency", 2),
    ("FastAPI, a sleep of 10 ms", "fastapi", "sleep", LEVEL["stdlib"]),
    ("Django, an empty view", "django", "empty", None),
    ("Django, one SQLite query", "django", "query", None),
)
def time_server(compare, title, framework, path, goal):
    if not shutil.which("wrk"):
        return
    sides = {
        name: partial(serve_under_load, each, framework, path) for name, each in COMMANDS.items()
    }
    if (framework, path) == ("fastapi", "empty"):
        sides["no thread"] = partial(
            serve_under_load, COMMANDS["unchanged"], framework, "no-thread"
        )
    targets = {"a request": target(goal), "p99": target(goal and LEVEL["stdlib"])}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        make_database()
        compare(title, sides, targets=targets, unit="µs", rounds=3)
