"""A diagnosis knows these clients' waits for a connection by the names of private functions."""

import httpx
import sqlalchemy
import urllib3

from ..diagnosing import assert_more_would_not_help, once_asleep, silent_server
from ..support import PATIENCE


def assert_three_wait_for_a_connection(pool, task):
    for _ in range(4):
        pool.submit(task)
    assert_more_would_not_help(once_asleep(pool), "waiting for a connection from a pool")


def test_urllib3(make_pool):
    with silent_server() as port:
        client = urllib3.HTTPConnectionPool(
            "127.0.0.1", port, timeout=PATIENCE, maxsize=1, block=True, retries=False
        )
        assert_three_wait_for_a_connection(make_pool(4), lambda: client.request("GET", "/"))


def test_httpx(make_pool):
    limits = httpx.Limits(max_connections=1)
    client = httpx.Client(limits=limits, timeout=PATIENCE, trust_env=False)
    with silent_server() as port:
        url = f"http://127.0.0.1:{port}/"
        assert_three_wait_for_a_connection(make_pool(4), lambda: client.get(url))


def test_sqlalchemy(make_pool, gate, tmp_path):
    engine = sqlalchemy.create_engine(f"sqlite:///{tmp_path}/db", pool_size=1, max_overflow=0)

    def query():
        with engine.connect():
            gate()

    assert_three_wait_for_a_connection(make_pool(4), query)
