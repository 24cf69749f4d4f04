"""The workers of real servers share a folder of journals, and are killed or reloaded.

JOURNAL_KILLS=100 makes a long run of it.
"""

import http.client
import itertools
import json
import os
import random
import signal
import subprocess
import sys
import threading
from contextlib import closing, suppress

import pytest

from ..support import PATIENCE, wait_until
from .test_servers import GUNICORN, serving

KILLS = int(os.environ.get("JOURNAL_KILLS", 4))
COMMAND = f"{GUNICORN} --workers 4 -c python:journalled_app journalled_app:make()"


def tasks_in(folder):
    command = [sys.executable, "-P", "-m", "pyworkq", "journal", folder, "--json"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


@pytest.mark.parametrize("options", ["", "--preload --threads 2"])
def test_no_acknowledged_task_is_lost_and_none_is_run_by_two_live_workers(tmp_path, options):
    log, chance, enough = tmp_path / "events", random.Random(), threading.Event()
    acknowledged, killed = set(), set()
    log.touch()

    def events(kind=None):
        lines = [line.split() for line in log.read_text().split("\n")[:-1]]
        return lines if kind is None else [rest for first, *rest in lines if first == kind]

    def living(kind):
        return sorted({words[-1] for words in events(kind)} - killed)

    def client(name):
        for n in itertools.takewhile(lambda _: not enough.is_set(), itertools.count()):
            connection = http.client.HTTPConnection("127.0.0.1", server.port, PATIENCE)
            with closing(connection), suppress(OSError, http.client.HTTPException):
                connection.request("GET", f"/{name}.{n}")
                if connection.getresponse().status == 202:
                    acknowledged.add(f"/{name}.{n}")

    with serving(f"{COMMAND} {options}", "", 0, tmp_path) as server:
        clients = [threading.Thread(target=client, args=[name]) for name in "ab"]
        try:
            for each in clients:
                each.start()
            for _ in range(KILLS):
                goal = len(acknowledged) + chance.randrange(1, 60)
                wait_until(lambda goal=goal: len(acknowledged) >= goal and living("up"))
                killed.add(victim := chance.choice(living("up")))
                with log.open("a") as file:
                    file.write(f"killing {victim}\n")
                os.kill(int(victim), signal.SIGKILL)
        finally:
            enough.set()
            for each in clients:
                each.join()
        wait_until(lambda: len(living("recovered")) == 4)
        wait_until(lambda: acknowledged <= {key for key, _ in events("finished")})
        wait_until(lambda: tasks_in(tmp_path / "tasks") == [])
        assert len([*tmp_path.glob("tasks/*.db")]) <= 4 + ("--preload" in options)

    runner, doomed, again = {}, set(), 0
    for kind, *words in events():
        if kind == "killing":
            doomed.add(words[0])
        elif kind == "started":
            key, pid = words
            assert key not in runner or runner[key] in doomed - {pid}
            again += key in runner
            runner[key] = pid
    adopted = sum(int(count) for count, _ in events("recovered"))
    print(f"{KILLS} kills: {len(acknowledged)} acknowledged, {adopted} adopted, {again} run again")


RELOADED_APP = """
import os, pathlib, threading, pyworkq

is_old = not os.path.exists("reloading")
journal = pyworkq.Journal.in_folder("tasks", pyworkq.ThreadPoolExecutor(1))
journal.register("work", lambda key: threading.Event().wait() if is_old else open(key, "x").close())
pyworkq.drain_on_signal(1)  # so an old worker ends after its replacement has called recover()
journal.recover()
if is_old:
    for number in range(3):
        journal.submit("work", f"done-{os.getpid()}-{number}")
    pathlib.Path(f"old-{os.getpid()}").touch()


async def app(scope, receive, send):
    pass  # no request is made
"""


@pytest.mark.parametrize(
    "command",
    [f"{GUNICORN} reloaded:app", "uvicorn reloaded:app --lifespan off --fd {fd}"],
    ids=["gunicorn", "uvicorn"],
)
def test_new_workers_run_what_old_workers_leave_in_a_graceful_reload(tmp_path, command):
    (tmp_path / "reloaded.py").write_text(RELOADED_APP)
    with serving(f"{command} --workers 2", "", 0, tmp_path) as server:
        wait_until(lambda: len([*tmp_path.glob("old-*")]) == 2)
        (tmp_path / "reloading").touch()
        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: len([*tmp_path.glob("done-*")]) == 6)
