"""Futures that are made by hand, under gevent."""

import pytest

from ..support import run_python


@pytest.mark.parametrize("patch_first", [False, True])
def test_a_wait_on_a_hand_made_future_lets_other_greenlets_run(patch_first):
    steps = ["from gevent import monkey; monkey.patch_all()\n", "import pyworkq\n"]
    source = """
import concurrent.futures, gevent
for wait in [
    lambda future: future.result(),
    lambda future: future.exception(30),
    lambda future: pyworkq.wait([future]),
    lambda future: list(pyworkq.as_completed([future])),
    lambda future: concurrent.futures.wait([future]),
    lambda future: list(concurrent.futures.as_completed([future])),
]:
    future = pyworkq.Future()
    gevent.spawn_later(0.001, future.set_result, 7)
    wait(future)
    assert future.result(0) == 7
for end, error in [("cancel", pyworkq.CancelledError), ("done", TimeoutError)]:
    future = pyworkq.Future()
    other = gevent.spawn(getattr(future, end))
    try:
        future.result(None if end == "cancel" else 0.01)
    except error:
        assert other.ready()
    else:
        raise AssertionError(end)
"""
    run_python("".join(steps if patch_first else steps[::-1]) + source)
