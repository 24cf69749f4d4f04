"""The API client of docs/options.md, against three hosts of a real nginx with `limit_req`."""

import logging
import os
import shutil
import socket
import subprocess
import threading
import time
from contextlib import ExitStack
from types import SimpleNamespace
from urllib.error import HTTPError
from urllib.parse import urlsplit

import pytest

from ..examples import ROOT, examples_in
from ..support import PATIENCE, wait_until

NGINX = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
pytestmark = pytest.mark.skipif(NGINX is None or os.name != "posix", reason="needs nginx")

AT_ONCE, ALLOWED, RETRY_AFTER = 4, 20, 1

# On a busy machine, the requests that are under way can arrive together. So the burst allows them.
CONFIGURATION = """
daemon off; pid nginx.pid; error_log error.log;
events {{}}
http {{
    access_log off;
    client_body_temp_path temp; proxy_temp_path temp;
    fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
    limit_req_zone $server_port zone=usual:1m rate={allowed}r/s;
    limit_req_zone $server_port zone=strict:1m rate=1r/s;
    limit_req_status 429;
    add_header Retry-After {retry_after} always;
    server {{
        {listen}
        location /usual {{ limit_req zone=usual burst={burst} nodelay; empty_gif; }}
        location /strict {{ limit_req zone=strict burst={burst} nodelay; empty_gif; }}
        location /slow {{ limit_req zone=usual burst={burst} nodelay; proxy_pass {backend}; }}
    }}
}}
"""


@pytest.fixture
def hosts(tmp_path, store, monkeypatch):
    """The URLs of the three hosts. nginx inherits their sockets, so no port can be taken first."""
    monkeypatch.setenv("no_proxy", "*")
    with ExitStack() as cleanup:
        sockets = [cleanup.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
        addresses = [f"127.0.0.1:{each.getsockname()[1]}" for each in sockets]
        for each in sockets:
            each.setblocking(False)
        configuration = CONFIGURATION.format(
            allowed=ALLOWED,
            retry_after=RETRY_AFTER,
            burst=AT_ONCE + 1,
            backend=store.url,
            listen=" ".join(f"listen {address};" for address in addresses),
        )
        (tmp_path / "nginx.conf").write_text(configuration)
        nginx = subprocess.Popen(
            [NGINX, "-p", tmp_path, "-c", "nginx.conf", "-e", "error.log"],
            env={"NGINX": "".join(f"{each.fileno()};" for each in sockets)},
            pass_fds=[each.fileno() for each in sockets],
        )
        cleanup.callback(nginx.wait, PATIENCE)
        cleanup.callback(nginx.terminate)
        for each in sockets:
            each.close()  # so that requests fail at once if nginx does
        yield [f"http://{address}" for address in addresses]


@pytest.fixture
def client(caplog):
    """The manual's `fetch_all`, with a record of each request that it makes."""
    program = {"__name__": "client"}
    exec(examples_in([ROOT / "docs/options.md"])[0].values[0], program)
    fetch, requests, this_thread = program["fetch"], [], threading.local()

    def recorded_fetch(url):
        request = SimpleNamespace(host=urlsplit(url).netloc, start=time.monotonic(), status=None)
        requests.append(request)
        this_thread.request = request
        try:
            page = fetch(url)
        except HTTPError as error:
            error.close()
            request.status, request.end = error.code, time.monotonic()
            raise
        request.status = 200
        return page

    def note_retry(record):
        this_thread.request.heeded_at = time.monotonic()  # the pool has closed the key by now

    program["fetch"] = recorded_fetch
    caplog.set_level(logging.INFO, "pyworkq")
    logging.getLogger("pyworkq").addFilter(note_retry)
    yield SimpleNamespace(fetch_all=program["fetch_all"], requests=requests)
    logging.getLogger("pyworkq").removeFilter(note_retry)


def test_below_the_rate_nothing_is_refused_and_a_slow_host_delays_no_other(hosts, client, store):
    slow, *others = hosts
    urls = [f"{slow}/slow"] * 20 + [f"{host}/usual" for host in others] * 20

    class AnswersLast(dict):
        def get(self, path, default):
            wait_until(lambda: sum(each.status == 200 for each in client.requests) >= 40)
            return default

    store.objects = AnswersLast()
    assert all(client.fetch_all(urls, AT_ONCE, 0.9 * ALLOWED))
    assert [each.status for each in client.requests] == [200] * 60


@pytest.mark.parametrize("at_once", [1, AT_ONCE])
def test_above_the_rate_no_request_starts_inside_a_window(hosts, client, at_once):
    refusals = []
    while not refusals:  # a very busy machine may stay below even this rate for a while
        assert all(client.fetch_all([f"{host}/strict" for host in hosts] * 8, at_once, 100))
        refusals = [each for each in client.requests if each.status == 429]
    for refusal in refusals:
        starts = [each.start for each in client.requests if each.host == refusal.host]
        inside = [each for each in starts if refusal.heeded_at < each < refusal.end + RETRY_AFTER]
        # Each other worker may have begun a task, and lost its processor before the first line.
        assert len(inside) <= at_once - 1
