"""FastAPI behind `ShedLoad`.

The peer is the same service without it. Its 40 threads can serve 400 requests a second.
"""

import contextlib
import json
import os
import re
import shutil
import socket
import statistics
import subprocess
import tempfile
import urllib.request
from functools import partial
from pathlib import Path

from ..sides import row
from .unchanged_async import COMMANDS, HERE

CAPACITY, WARM_UP, SECONDS = 400, 2, 8
SIDES = {"pyworkq": "1", "without": ""}


@contextlib.contextmanager
def serving(app, shed):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    options = f"--port {port} --loop uvloop --http httptools --no-access-log --lifespan off"
    uvicorn = ["-m", "uvicorn", "--app-dir", HERE, f"served_overload:{app}", *options.split()]
    command, env = [*COMMANDS["pyworkq"], *uvicorn], os.environ | {"SHED": shed}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=env) as server:
        try:
            assert any("running on" in line for line in server.stderr)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def answers_under_load(shed, path, clients, pause):
    """Each client pauses for `pause` milliseconds, on average, between its requests."""
    with serving("timed", shed) as url, tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "pause.lua")
        script.write_text(f"function delay() return math.random({2 * pause}) end" if pause else "")
        wrk = ["wrk", "-t1", f"-c{clients}", f"-d{SECONDS}s", "--timeout=30s", "-s", script]
        subprocess.check_output([*wrk, f"{url}/{path}"])
        return json.load(urllib.request.urlopen(f"{url}/answers"))


def overload(shed, *load):
    answers = answers_under_load(shed, *load)
    start = min(began for _, began, _ in answers) + WARM_UP
    span = SECONDS - WARM_UP - 1
    served = [(began, ended) for status, began, ended in answers if status == 200]
    refusals = [ended - began for status, began, ended in answers if status == 503]
    used = sum(start <= ended < start + span for _, ended in served) / span / CAPACITY
    return {
        "capacity unused, %": max(100 * (1 - used), 0.1),
        "slowest 200, ms": 1000 * max(ended - began for began, ended in served),
        "median 503, ms": 1000 * statistics.median(refusals),
    }


# With 440 clients being served, 300 more that pause for 250 ms make 1,200 requests a second.
@row(
    ("Three times capacity", "sleep", 740, 250),
    ("Three times capacity, four calls a request", "dependencies", 740, 250),
    ("Three times capacity, an `await` before the call", "awaits", 760, 250),
    ("1,200 clients that never pause", "sleep", 1200, 0),
)
def time_overload(compare, title, *load):
    """The aims are at most 10% unused, and 2,100 ms for the slowest."""
    if shutil.which("wrk"):
        sides = {"pyworkq": partial(overload, SIDES["pyworkq"], *load)}
        compare(title, sides, unit="% or ms", rounds=1, cold=True)


def below_capacity(shed, path):
    with serving("app", shed) as url:
        for seconds in 1, 3:  # the first warms up
            wrk = ["wrk", "-t1", "-c32", f"-d{seconds}s", f"{url}/{path}"]
            report = subprocess.check_output(wrk, text=True)
    assert "Non-2xx" not in report and "Socket errors" not in report, report
    return 1e6 / float(re.search(r"Requests/sec:\s+([\d.]+)", report)[1])


@row(("Below capacity, an empty `def`", "empty"), ("Below capacity, a sleep of 100 ms", "sleep"))
def time_below_capacity(compare, title, path):
    if shutil.which("wrk"):
        sides = {name: partial(below_capacity, shed, path) for name, shed in SIDES.items()}
        compare(title, sides, targets={"without": 0.98}, unit="µs a request", cold=True)
