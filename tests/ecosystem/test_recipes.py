"""The examples of docs/ecosystem.md, and the service of docs/recipes.md under uvicorn."""

import http.client
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest

from ..examples import ECOSYSTEM_PAGE, examples_in, recipe, run_example
from ..support import PATIENCE, wait_until

# A call is held up until there is a file of its name.
SHOP = """
import os, time

def await_file(name):
    while not os.path.exists(name):
        time.sleep(0.005)

def look_up_price(item):
    await_file("prices")
    return len(item)

def send_receipt(order):
    await_file("mail")
    with open("sent", "a") as file:
        file.write(f"{order}\\n")
"""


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
        wait_until(lambda: set(samples) <= set(self.ask("GET", "/metrics")[1].splitlines()))

    def await_end(self) -> None:
        assert self.process.wait(PATIENCE) == -signal.SIGTERM


def answer_to(connection: http.client.HTTPConnection) -> tuple[int, str]:
    with closing(connection):
        response = connection.getresponse()
        return response.status, response.read().decode()


@contextmanager
def service_in(folder: Path, grace_seconds: float = PATIENCE) -> Iterator[Service]:
    (folder / "service.py").write_text(recipe("service.py"), encoding="utf-8")
    (folder / "shop.py").write_text(SHOP, encoding="utf-8")
    with ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        process = subprocess.Popen(
            [sys.executable, "-m", "uvicorn", "service:app", "--fd", str(listener.fileno())],
            cwd=folder,
            env=os.environ | {"GRACE_SECONDS": str(grace_seconds)},
            pass_fds=[listener.fileno()],
        )
        stack.enter_context(process)
        stack.callback(process.kill)
        yield Service(process, listener.getsockname()[1], stack)


def test_a_full_service_says_so_and_answers_the_rest_through_sigterm(tmp_path: Path) -> None:
    with service_in(tmp_path) as service:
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


def test_a_restart_sends_the_receipts_that_were_left_and_no_others(tmp_path: Path) -> None:
    mail = tmp_path / "mail"
    with service_in(tmp_path, grace_seconds=0.1) as service:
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
    with service_in(tmp_path) as service:
        service.await_metrics('pyworkq_tasks_completed_total{pool="mail"} 5.0')
        service.process.terminate()
        service.await_end()
    assert sorted((tmp_path / "sent").read_text().split()) == list("012345")
