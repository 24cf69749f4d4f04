"""The crawler and the ETL job of docs/recipes.md. tests/ecosystem runs the others."""

import json
import os
import sqlite3
import subprocess
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from ..examples import RECIPES_PAGE, examples_in, recipe
from ..support import PATIENCE

pytestmark = pytest.mark.slow

SITE_PAGES = 40


def run(name: str, *arguments: str, folder: Path) -> subprocess.CompletedProcess[str]:
    (folder / name).write_text(recipe(name), encoding="utf-8")
    return subprocess.run(
        [sys.executable, name, *arguments],
        cwd=folder,
        env=os.environ | {"no_proxy": "*"},
        capture_output=True,
        text=True,
        timeout=PATIENCE * 2,
    )


def test_every_recipe_has_a_test() -> None:
    sources = {example.values[0] for example in examples_in([RECIPES_PAGE])}
    names = "service.py", "storefront.py", "albums.py", "crawl.py", "etl.py"
    assert sources == set(map(recipe, names))


class Site(ThreadingHTTPServer):
    """Pages that link to each other, to a missing one, and out of their folder."""

    request_queue_size = 64

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Page)
        self.url = f"http://127.0.0.1:{self.server_port}/site/"
        self.requests: list[str] = []
        self.failures: dict[str, int] = {}


class Page(BaseHTTPRequestHandler):
    server: Site

    def do_GET(self) -> None:
        name = self.path.removeprefix("/site/")
        self.server.requests.append(name)
        if self.server.requests.count(name) <= self.server.failures.get(name, 0):
            self.send_error(503)
        elif not (name or "0").isdigit():
            self.send_error(404)
        else:
            children = [(2 * int(name or 0) + step) % SITE_PAGES for step in (1, 2)]
            links = [*children, "#top", "missing", "/elsewhere"]
            self.send_response(200)
            self.end_headers()
            self.wfile.write("".join(f'<a href="{link}">more</a>' for link in links).encode())

    def log_message(self, *args: object) -> None:
        pass


@pytest.fixture
def site() -> Iterator[Site]:
    with Site() as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


def test_the_crawler_fetches_each_page_once_and_retries(site: Site, tmp_path: Path) -> None:
    site.failures["1"] = 1
    process = run("crawl.py", site.url, folder=tmp_path)
    assert (process.returncode, process.stderr) == (0, "")
    names = ["", "missing", *map(str, range(SITE_PAGES))]
    assert process.stdout.split() == sorted(site.url + name for name in names)
    assert Counter(site.requests) == Counter([*names, "1"])


def test_the_crawler_stops_at_a_page_that_keeps_failing(site: Site, tmp_path: Path) -> None:
    site.failures["1"] = 100
    process = run("crawl.py", site.url, folder=tmp_path)
    assert process.returncode == 1
    assert "ExceptionGroup" in process.stderr
    assert site.requests.count("1") == 4


def load(lines: list[bytes], folder: Path) -> tuple[int, list[str], list[tuple[int, int]]]:
    (folder / "orders.jsonl").write_bytes(b"\n".join(lines))
    process = run("etl.py", "orders.jsonl", "orders.db", folder=folder)
    with closing(sqlite3.connect(folder / "orders.db")) as database:
        rows = database.execute("SELECT * FROM orders ORDER BY id").fetchall()
    return process.returncode, process.stderr.splitlines(), rows


def orders(count: int) -> list[bytes]:
    return [json.dumps({"id": number, "price": number / 100}).encode() for number in range(count)]


def test_the_etl_job_loads_good_lines_and_names_bad_ones(tmp_path: Path) -> None:
    bad, superseded = [b"{", b'{"id": 1}', b"\xff"], b'{"id": 0, "price": 9}'
    status, errors, rows = load([*bad, superseded, *orders(5000)], tmp_path)
    assert (status, rows) == (0, [(number, number) for number in range(5000)])
    assert [line.split(":")[0] for line in errors] == [f"skipped line {n}" for n in (1, 2, 3)]


def test_the_etl_job_loads_nothing_after_an_unforeseen_error(tmp_path: Path) -> None:
    status, errors, rows = load([*orders(500), b'{"id": 1, "price": Infinity}'], tmp_path)
    assert (status, rows) == (1, [])
    assert errors[-1].startswith("OverflowError")
