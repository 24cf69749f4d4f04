"""What the tests of bounded and elastic pools share."""

import concurrent.futures
import threading

import pytest

from pyworkq import RejectedExecutionError

from ..support import PATIENCE


def echo(value=None):
    return value


def fail():
    raise KeyError("from the task")


def fill(pool, gate):
    """Take all of a bounded pool's room. Returns the running futures and the queued ones."""
    stats = pool.stats()
    running = gate.occupy(pool, stats.max_workers)
    return running, [pool.submit(echo, number) for number in range(stats.queue_size)]


def results(futures):
    return [future.result(PATIENCE) for future in futures]


def refusal(pool):
    """The error that the next submit raises."""
    with pytest.raises(RejectedExecutionError) as caught:
        pool.submit(echo)
    return caught.value


def drop_reason(future):
    error = future.exception(PATIENCE)
    assert isinstance(error, RejectedExecutionError), error
    return error.reason


def assert_stats(pool, **expected):
    stats = pool.stats()
    assert {name: getattr(stats, name) for name in expected} == expected


def assert_at_rest(pool):
    stats = pool.stats()
    assert (stats.active, stats.queued) == (0, 0)
    assert stats.accepted == stats.completed + stats.cancelled + stats.dropped


def in_thread(fn, *args):
    """Call `fn` on a thread of its own, and return a future that owes nothing to pyworkq."""
    future = concurrent.futures.Future()

    def run():
        try:
            future.set_result(fn(*args))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def race(*calls):
    """Start the calls together, each on its own thread, and return their results."""
    start = threading.Barrier(len(calls))

    def run(call):
        start.wait(PATIENCE)
        return call()

    return results([in_thread(run, call) for call in calls])
