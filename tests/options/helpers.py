"""Times here are hours, which pass only when a test says so."""

import threading

from pyworkq._engine import DelayedCall, advance_timer

from ..support import PATIENCE, wait_until

HOUR = 3600


def pass_time(seconds):
    """Returns once the timer has rung every alarm that has come due."""
    caught_up = threading.Event()
    advance_timer(seconds)
    DelayedCall(0, caught_up.set)
    assert caught_up.wait(PATIENCE)


def await_held(pool, count):
    wait_until(lambda: pool._pyworkq_pool.deferred == count)


def flush(pool):
    """On one worker, everything that could start before this has ended."""
    pool.options(priority="low").submit(int).result(PATIENCE)


def totals(pool):
    pool.shutdown()
    stats = pool.stats()
    assert stats.accepted == stats.completed + stats.cancelled + stats.dropped
    assert (stats.active, stats.queued, stats.state) == (0, 0, "terminated")
    return stats.completed, stats.failed, stats.cancelled, stats.dropped


class Flaky:
    """Raises for its first few calls."""

    def __init__(self, failures, kind=OSError):
        self.failures, self.kind, self.calls = failures, kind, 0

    def __call__(self):
        self.calls += 1
        if self.calls <= self.failures:
            raise self.kind(self.calls)
        return self.calls
