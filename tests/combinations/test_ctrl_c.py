"""Ctrl-C at the entry of one of the library's own callbacks loses none of its bookkeeping.

A signal handler can run at the entry of any Python function. So the main thread ends a queued task,
and is interrupted at the first such entry in the package, then at the second, and so on until there
is none left.
"""

import asyncio
import concurrent.futures
import contextlib
import itertools
import os
import sys
import threading

import pytest

import pyworkq

from ..options.helpers import pass_time
from ..pool.helpers import in_thread
from ..support import PATIENCE, Gate, wait_until
from .catalogue import ENTRIES, FOR_EVER, Job

PACKAGE = os.path.dirname(pyworkq.__file__)

WAYS_TO_END = {
    "eviction": lambda pool: pool.submit(int),
    "shutdown": lambda pool: pool.shutdown(wait=False, cancel_futures=True),
}


def interrupt_call_number(number, call, *args):
    """Returns whether the call made so many calls of the package's Python functions."""
    entries = itertools.count()

    def profile(frame, event, _):
        if event == "call" and frame.f_code.co_filename.startswith(PACKAGE):  # noqa: SIM102
            if next(entries) == number:
                raise KeyboardInterrupt  # which also removes this hook

    with contextlib.suppress(KeyboardInterrupt):
        sys.setprofile(profile)
        try:
            call(*args)
        finally:
            sys.setprofile(None)
    return next(entries) > number


@pytest.fixture(autouse=True)
def no_reports():
    pyworkq.set_refusal_report_interval(None)
    yield
    pyworkq.set_refusal_report_interval(600)


@pytest.mark.parametrize("end", WAYS_TO_END)
@pytest.mark.parametrize(
    ("entry", "form"),
    [
        (name, form)
        for name, entry in ENTRIES.items()
        for form in ("on_thread", "on_loop")
        # The stdlib's own callback links a future of ours with one of asyncio's.
        if entry.waits and getattr(entry, form) and (form == "on_thread" or entry.await_lends_place)
    ],
)
def test_the_wait_for_the_task_still_ends(make_pool, tmp_path, entry, form, end):
    def call():
        outcome = getattr(ENTRIES[entry], form)(job)
        return asyncio.run(outcome) if form == "on_loop" else outcome

    for number in itertools.count():
        gate, runs = Gate(), []
        pool = make_pool(1, queue_size=1, policy="discard_oldest")
        gate.occupy(pool)
        with contextlib.ExitStack() as cleanup:
            job = Job(pool, runs.append, None, tmp_path, cleanup)
            called = in_thread(call)
            wait_until(lambda pool=pool: pool.stats().queued)
            was_interrupted = interrupt_call_number(number, WAYS_TO_END[end], pool)
            gate.open()
            assert concurrent.futures.wait([called], PATIENCE).done, f"lost at call {number}"
        pool.shutdown()
        assert len(runs) <= 1
        if not was_interrupted:
            break
    assert number > 0


def test_every_goes_on_after_its_run_is_evicted(make_pool):
    for number in itertools.count():
        gate, has_run = Gate(), threading.Event()
        pool = make_pool(1, queue_size=1, policy="discard_oldest", on_error=lambda *_: None)
        gate.occupy(pool)
        pool.every(FOR_EVER, has_run.set)
        was_interrupted = interrupt_call_number(number, pool.submit, int)
        gate.open()
        pass_time(FOR_EVER)
        assert has_run.wait(PATIENCE), f"lost at call {number}"
        pool.shutdown()
        if not was_interrupted:
            break
    assert number > 0
