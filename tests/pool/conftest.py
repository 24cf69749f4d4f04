import queue

import pytest

from pyworkq._pool.pool import Pool

from ..support import PATIENCE, wait_until
from .helpers import in_thread


class Line:
    """Tells when a submitter is waiting for room, which no public name does."""

    def __init__(self):
        self.refused = queue.SimpleQueue()

    def await_arrival(self):
        task, pool = self.refused.get(timeout=PATIENCE)
        wait_until(lambda: pool.has_queued(task.future))

    def join(self, submit, *args):
        """Return a future of what `submit(*args)` returns, once that call is blocked."""
        outcome = in_thread(submit, *args)
        self.await_arrival()
        return outcome


@pytest.fixture
def line(monkeypatch):
    line, block = Line(), Pool.wait_for_room

    def observed_block(pool, task, timeout):
        line.refused.put((task, pool))
        return block(pool, task, timeout)

    monkeypatch.setattr(Pool, "wait_for_room", observed_block)
    return line


@pytest.fixture
def logged(caplog):
    """Returns the `pyworkq` logger's records so far, but for diagnoses, which come later."""
    return lambda: [
        record
        for record in caplog.records
        if record.name == "pyworkq" and record.module != "alerts"
    ]
