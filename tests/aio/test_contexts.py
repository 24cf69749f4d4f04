"""Without a GIL a thread inherits its starter's context. Our own must not keep a request alive."""

import pytest

from ..support import PATIENCE, run_python

PROGRAM = f"""
import asyncio, contextvars, threading, anyio.to_thread, pyworkq
pyworkq.install()

class Request:
    pass

class Overriding(pyworkq.ThreadPoolExecutor):
    def submit(self, fn):
        return super().submit(fn)

def note_inheritance(thread, start=threading.Thread.start):
    run = thread.run
    thread.run = lambda: (inherited.update({{thread.name: current.get(None)}}), run())
    start(thread)

current, inherited = contextvars.ContextVar("current"), {{}}
pool, overriding = pyworkq.ThreadPoolExecutor(1, "pool"), Overriding(1, "overriding")
pool.prestart(), overriding.prestart()  # a worker inherits it, as the stdlib's does
threading.Thread.start = note_inheritance

def wait_on_a_spare():
    return pool.submit(int).result()

async def handle():
    current.set(Request())
    await anyio.to_thread.run_sync(int)
    await overriding.run(int)
    await pool.run(wait_on_a_spare)
    release = threading.Event()
    hung = pool.options(timeout=0.001).submit(release.wait)
    hung.add_done_callback(lambda _: release.set())
    assert release.wait({PATIENCE})

asyncio.run(handle())
assert not any(inherited.values()), inherited
print(*inherited)
"""


def test_threads_that_a_request_starts_have_none_of_its_variables():
    pytest.importorskip("anyio")
    threads = run_python(PROGRAM).stdout
    for name in "anyio", "overriding-submit", "spare", "timer":
        assert name in threads
