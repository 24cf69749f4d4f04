"""SIGTERM to real servers on loopback, while a request is under way."""

import http.client
import os
import signal
import socket
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest

from ..drain.random_stop import check_account, seeds, terminate_at_random, write_program
from ..support import PATIENCE

UVICORN = "uvicorn served_app:asgi --factory --no-access-log --fd {fd}"
GUNICORN = "gunicorn --bind fd://{fd}"
SYNC = f"{GUNICORN} served_app:wsgi"
GTHREAD = f"{SYNC} --threads 2"
ASGI_WORKER = f"{GUNICORN} served_app:asgi() -k uvicorn_worker.UvicornWorker"
HOOKS = "-c python:served_app"


class Server:
    def __init__(self, process, port, folder):
        self.process, self.port, self.folder = process, port, folder
        self.events = []

    def await_events(self, *events):
        while not set(events) <= set(self.events):
            line = self.process.stdout.readline()
            assert line, f"the server ended after {self.events}"
            self.events.append(line.strip())

    @contextmanager
    def request(self, path):
        """Keeps a request under way during the block, and checks that it is answered after it."""
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, PATIENCE)) as connection:
            connection.request("GET", path)
            self.await_events("serving")
            yield
            response = connection.getresponse()
            assert (response.status, response.read()) == (200, b"3")

    def terminate(self, kill):
        kill(self.process.pid, signal.SIGTERM)
        (self.folder / "signalled").touch()

    def await_end(self):
        self.process.wait(PATIENCE)
        self.events += self.process.stdout.read().splitlines()


@contextmanager
def serving(command, place, timeout, folder):
    environment = os.environ | {
        "PLACE": place,
        "TIMEOUT": str(timeout),
        "PYTHONPATH": str(Path(__file__).parent),
        "HOME": str(folder),  # for gunicorn's control socket
        "XDG_RUNTIME_DIR": str(folder),
    }
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        subprocess.Popen(
            [sys.executable, "-m", *command.format(fd=listener.fileno()).split()],
            cwd=folder,
            env=environment,
            pass_fds=[listener.fileno()],
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as process,
    ):
        try:
            yield Server(process, listener.getsockname()[1], folder)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.parametrize(
    ("command", "place", "kill"),
    [
        (UVICORN, "import", os.kill),
        (f"{UVICORN} --loop asyncio", "lifespan", os.kill),
        (f"{UVICORN} --workers 2", "lifespan", os.killpg),
        (SYNC, "import", os.killpg),
        (f"{SYNC} --preload", "import", os.kill),
        (f"{SYNC} {HOOKS}", "post_fork", os.kill),
        (f"{SYNC} {HOOKS}", "when_ready", os.killpg),
        (GTHREAD, "import", os.kill),
        (f"{GTHREAD} --preload", "import", os.killpg),
        (f"{GTHREAD} {HOOKS}", "post_worker_init", os.killpg),
        (ASGI_WORKER, "lifespan", os.kill),
        (f"{ASGI_WORKER} --preload", "import", os.killpg),
    ],
)
def test_the_request_is_answered_and_its_tasks_run(command, place, kill, tmp_path):
    with serving(command, place, 1000, tmp_path) as server:
        with server.request("/order"):
            server.terminate(kill)
        server.await_end()
    assert server.events.count("sent") == (2 if "asgi" in command else 1)
    assert ("lifespan ended with 3" in server.events) == ("asgi" in command)


@pytest.mark.parametrize(
    ("command", "place", "kill"),
    [
        (UVICORN, "import", os.kill),
        (f"{UVICORN} --workers 2", "import", os.kill),
        (f"{SYNC} --preload", "import", os.killpg),
        (f"{GTHREAD} --preload", "import", os.kill),
        (ASGI_WORKER, "import", os.killpg),
        (f"{ASGI_WORKER} {HOOKS}", "post_fork", os.kill),
    ],
)
def test_a_stuck_task_is_handed_over_while_a_slow_request_goes_on(command, place, kill, tmp_path):
    with serving(command, place, 0.05, tmp_path) as server:
        with server.request("/stuck"):
            server.await_events("stuck")
            server.terminate(kill)
            server.await_events("left stuck", "left send")
            (tmp_path / "handed-over").touch()
        server.await_end()
    assert server.events.count("left stuck") == 1
    assert server.events.count("left send") == (3 if "asgi" in command else 2)


def test_the_deadline_comes_while_a_sync_worker_is_in_recv(tmp_path):
    with (
        socket.create_server(("127.0.0.1", 0)) as upstream,
        serving(f"{GUNICORN} served_app:receiving", "import", 0.05, tmp_path) as server,
        server.request(f"/{upstream.getsockname()[1]}"),
        upstream.accept()[0] as connection,
    ):
        server.await_events("stuck")
        server.terminate(os.kill)
        server.await_events("left stuck", "left send")
        connection.sendall(b"3")


def test_a_gevent_worker_answers_its_request_and_ends(tmp_path):
    with serving(f"{GUNICORN} served_app:green -k gevent", "import", 1000, tmp_path) as server:
        with server.request("/"):
            server.terminate(os.kill)
        server.await_end()
    assert server.process.returncode == 0


RANDOMLY_STOPPED = {
    "uvicorn": "uvicorn stopped:asgi --interface asgi3 --lifespan off --no-access-log --fd {fd}",
    "gunicorn": f"{GUNICORN} stopped:wsgi",
}


@pytest.mark.parametrize("seed", seeds(in_ci=3))
@pytest.mark.parametrize("host", RANDOMLY_STOPPED)
def test_at_a_random_moment_every_task_runs_or_is_handed_over_once(host, seed, tmp_path):
    write_program(tmp_path, seed)
    with (
        serving(RANDOMLY_STOPPED[host], "nowhere", 0, tmp_path) as server,
        closing(http.client.HTTPConnection("127.0.0.1", server.port, PATIENCE)) as connection,
    ):
        connection.request("GET", "/", headers={"Connection": "close"})
        terminate_at_random(server.process, seed)
        assert connection.getresponse().status == 200
        server.await_end()
    check_account(tmp_path)
