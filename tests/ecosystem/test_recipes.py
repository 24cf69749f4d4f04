"""The examples of docs/ecosystem.md, and the service and the Celery worker of docs/recipes.md."""

import http.client
import os
import re
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import pytest

from ..examples import ECOSYSTEM_PAGE, examples_in, recipe, run_example
from ..support import PATIENCE, wait_until

# A call is held up until there is a file of its name.
SHOP = """
import os, time, pyworkq

canary = pyworkq.ThreadPoolExecutor(1)

def await_file(name):
    while not os.path.exists(name):
        if canary.stats().state != "running":
            write("draining", "")
        time.sleep(0.005)

def write(name, line):
    with open(name, "a") as file:
        file.write(f"{line}\\n")

class Database:
    is_open = True

    def look_up_price(self, item):
        await_file("prices")
        return len(item)

    def send_receipt(self, order):
        await_file("mail")
        assert self.is_open
        write("sent", order)

    def close(self):
        self.is_open = False
        write("mail", "")  # a receipt that is still running now fails
        time.sleep(0.05)

def upload(photo):
    write("begun", photo)
    await_file("uploads")
    write("uploaded", photo)
"""

CELERY_CONFIG = """
broker_url = "filesystem://"
broker_transport_options = {
    "data_folder_in": "broker", "data_folder_out": "broker", "polling_interval": 0.01
}
worker_enable_remote_control = False
"""

SERVERS = {"uvicorn": "--fd {fd}", "hypercorn": "--bind fd://{fd}"}


@pytest.mark.parametrize("source", examples_in([ECOSYSTEM_PAGE]))
def test_a_recipe_runs(source, tmp_path):
    run_example(source, tmp_path)


class Service:
    def __init__(self, process: subprocess.Popen[bytes], port: int, stack: ExitStack) -> None:
        self.process, self.port, self.stack = process, port, stack

    def send(self, method: str, path: str) -> http.client.HTTPConnection:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, PATIENCE)
        connection.request(method, path)
        self.stack.callback(connection.close)
        return connection

    def ask(self, method: str, path: str) -> tuple[int, str]:
        return answer_to(self.send(method, path))

    def await_metrics(self, *samples: str) -> None:
        def scrape() -> set[str]:
            return set(re.sub(r'pid="\d+",', "", self.ask("GET", "/metrics")[1]).splitlines())

        wait_until(lambda: set(samples) <= scrape())

    def await_end(self) -> None:
        assert self.process.wait(PATIENCE) == (
            -signal.SIGTERM if "uvicorn" in self.process.args else 0
        )


def answer_to(connection: http.client.HTTPConnection) -> tuple[int, str]:
    with closing(connection):
        response = connection.getresponse()
        return response.status, response.read().decode()


@contextmanager
def running(
    command: str, folder: Path, grace_seconds: float, *fds: int
) -> Iterator[subprocess.Popen[bytes]]:
    for name in "service.py", "albums.py":
        (folder / name).write_text(recipe(name), encoding="utf-8")
    (folder / "shop.py").write_text(SHOP, encoding="utf-8")
    with subprocess.Popen(
        [sys.executable, "-m", *command.split()],
        cwd=folder,
        env=os.environ | {"GRACE_SECONDS": str(grace_seconds)},
        pass_fds=fds,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def service_in(folder: Path, server: str, grace_seconds: float = PATIENCE) -> Iterator[Service]:
    with ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        command = f"{server} service:app {SERVERS[server].format(fd=listener.fileno())}"
        process = stack.enter_context(running(command, folder, grace_seconds, listener.fileno()))
        yield Service(process, listener.getsockname()[1], stack)


def lines_in(path: Path) -> list[int]:
    return sorted(map(int, path.read_text().split())) if path.exists() else []


def test_a_full_service_says_so_and_answers_the_rest_through_sigterm(tmp_path: Path) -> None:
    with service_in(tmp_path, "uvicorn") as service:
        accepted = [service.send("GET", "/prices/tea") for _ in range(12)]
        service.await_metrics(
            'pyworkq_active_tasks{pool="prices"} 4.0', 'pyworkq_queued_tasks{pool="prices"} 8.0'
        )
        assert service.ask("GET", "/prices/tea") == (503, "")
        service.await_metrics('pyworkq_tasks_rejected_total{pool="prices"} 1.0')
        assert service.ask("POST", "/receipts/1")[0] == 202
        service.process.terminate()
        (tmp_path / "prices").touch()
        assert list(map(answer_to, accepted)) == [(200, "3")] * 12
        (tmp_path / "mail").touch()
        service.await_end()
    assert (tmp_path / "sent").read_text() == "1\n"


@pytest.mark.parametrize("server", SERVERS)
def test_the_receipts_are_sent_before_the_database_closes(server: str, tmp_path: Path) -> None:
    with service_in(tmp_path, server) as service:
        for order in range(20):
            assert service.ask("POST", f"/receipts/{order}")[0] == 202
        service.process.terminate()
        wait_until((tmp_path / "draining").exists)
        (tmp_path / "mail").touch()
        service.await_end()
    assert lines_in(tmp_path / "sent") == list(range(20))


@pytest.mark.parametrize("server", SERVERS)
def test_a_restart_sends_the_receipts_that_were_left_and_no_others(
    server: str, tmp_path: Path
) -> None:
    mail = tmp_path / "mail"
    with service_in(tmp_path, server, grace_seconds=0.1) as service:
        mail.touch()
        assert service.ask("POST", "/receipts/0")[0] == 202
        service.await_metrics('pyworkq_tasks_completed_total{pool="mail"} 1.0')
        mail.unlink()
        for order in range(1, 6):
            assert service.ask("POST", f"/receipts/{order}")[0] == 202
        service.await_metrics('pyworkq_queued_tasks{pool="mail"} 3.0')
        assert "pyworkq_journal_waiting_tasks{" in service.ask("GET", "/metrics")[1]
        service.process.terminate()
        service.await_end()
    assert (tmp_path / "sent").read_text() == "0\n"

    mail.touch()
    with service_in(tmp_path, server) as service:
        service.await_metrics('pyworkq_tasks_completed_total{pool="mail"} 5.0')
        service.process.terminate()
        service.await_end()
    assert sorted((tmp_path / "sent").read_text().split()) == list("012345")


@pytest.mark.slow
def test_a_celery_child_finishes_its_uploads_or_returns_them_to_the_broker(tmp_path: Path) -> None:
    worker = "celery -A albums worker --concurrency 2 --without-heartbeat"
    (tmp_path / "celeryconfig.py").write_text(CELERY_CONFIG, encoding="utf-8")
    (tmp_path / "broker").mkdir()
    with running(worker, tmp_path, 0.05) as process:
        send = "import albums; albums.publish.delay([*range(10)])"
        subprocess.run([sys.executable, "-c", send], cwd=tmp_path, check=True, timeout=PATIENCE)
        wait_until(lambda: len(lines_in(tmp_path / "begun")) == 4)
        process.terminate()
        assert process.wait(PATIENCE) == 0
    assert lines_in(tmp_path / "uploaded") == []

    (tmp_path / "draining").unlink(missing_ok=True)
    with running(worker, tmp_path, PATIENCE) as process:
        wait_until(lambda: len(lines_in(tmp_path / "begun")) == 8)
        process.terminate()
        wait_until((tmp_path / "draining").exists)
        (tmp_path / "uploads").touch()
        assert process.wait(PATIENCE) == 0
    assert lines_in(tmp_path / "uploaded") == list(range(10))
    assert list((tmp_path / "broker").iterdir()) == []
