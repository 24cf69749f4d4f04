"""Ctrl-C at each line in turn of the journal, of tickets and of what they share."""

import gc
import itertools
import shutil
import sys
from contextlib import suppress
from linecache import getline
from pathlib import Path
from queue import SimpleQueue

import pytest

import pyworkq
from pyworkq import Journal, ThreadPoolExecutor, Tickets

from ..durable_support import closed_gate, occupied
from ..support import PATIENCE, wait_until
from .test_journal import leave_backlog, left_in, open_journal

pytestmark = pytest.mark.slow

PACKAGE = str(Path(pyworkq.__file__).parent)


class Interrupter:
    """Calls a function, and raises KeyboardInterrupt at the given one of pyworkq's lines."""

    def __init__(self, line):
        self._lines_left = line
        self.struck = False

    def __call__(self, function, *args):
        before = sys.gettrace()
        gc.disable()  # or the finalizer of an earlier journal may be struck
        sys.settrace(self._trace)
        try:
            with suppress(KeyboardInterrupt):
                return function(*args)
        finally:
            sys.settrace(before)
            gc.enable()

    def _trace(self, frame, event, argument):
        code = frame.f_code
        if not code.co_filename.startswith(PACKAGE) or code.co_name == "start_thread":
            return None
        # A `try` is no instruction that a signal can strike, and 3.11 gives it no handler.
        if event == "line" and getline(code.co_filename, frame.f_lineno).strip() != "try:":
            self._lines_left -= 1
            if self._lines_left < 0:
                self.struck = True
                raise KeyboardInterrupt
        return self._trace


def at_each_line():
    for line in itertools.count():
        interrupt = Interrupter(line)
        yield interrupt
        if not interrupt.struck:
            assert line > 5
            return


@pytest.fixture
def backlogs(tmp_path):
    """New files with two waiting tasks."""
    leave_backlog(tmp_path / "model.db", 2)
    return (shutil.copy(tmp_path / "model.db", tmp_path / f"{n}.db") for n in itertools.count())


@pytest.fixture(params=[None, 4], ids=["unbounded", "bounded"])
def pool(request):
    with ThreadPoolExecutor(1, queue_size=request.param) as pool:
        pool.prestart()
        yield pool


def test_after_an_interrupted_recover_another_runs_each_task_once(backlogs, pool):
    for interrupt in at_each_line():
        path, ran = next(backlogs), []
        with Journal(path, pool) as journal:
            journal.register("echo", ran.append)
            interrupt(journal.recover)
            journal.recover()
        assert (sorted(ran), left_in(path)) == ([0, 1], [])


def test_after_an_interrupted_close_another_ends_each_future_and_frees_the_file(backlogs, pool):
    for interrupt in at_each_line():
        with occupied(pool):
            path = next(backlogs)
            journal = open_journal(path, pool)
            futures = journal.recover()
            interrupt(journal.close, 0)
            journal.close(0)
        assert all(future.cancelled() for future in futures)
        assert len(left_in(path)) == 2


def test_ctrl_c_in_the_block_waits_for_the_running_task_and_keeps_the_others(path, pool):
    with closed_gate() as gate:
        with pytest.raises(KeyboardInterrupt), open_journal(path, pool) as journal:
            journal.register("gate", gate)
            running, waiting = journal.submit("gate"), journal.submit("echo", 1)
            waiting.add_done_callback(lambda _: gate.open())
            gate.await_arrivals()
            raise KeyboardInterrupt
        assert (running.exception(0), waiting.cancelled()) == (None, True)
    assert left_in(path) == [("echo", (1,), 0)]


@pytest.mark.parametrize("name", ["echo", "broken"])
@pytest.mark.parametrize("policy", ["block", "caller_runs"])
def test_an_interrupted_submit_does_not_hold_up_close(backlogs, policy, name):
    queue_size = 0 if policy == "caller_runs" else 2
    with ThreadPoolExecutor(1, queue_size=queue_size, policy=policy) as pool:
        for interrupt in at_each_line():
            journal = open_journal(next(backlogs), pool, max_attempts=1)
            with occupied(pool):
                interrupt(journal.submit, name)
            assert not pyworkq.wait(journal._latest.runner._unsettled.copy(), PATIENCE).not_done
            journal.close()
            # Or the next gate would find no room, and run in this thread.
            wait_until(lambda: not pool.stats().active and not pool.stats().queued)


def test_a_task_still_runs_if_the_submit_that_evicts_it_is_interrupted(path):
    pool = ThreadPoolExecutor(1, queue_size=1, policy="discard_oldest")
    with pool, open_journal(path, pool) as journal:
        for interrupt in at_each_line():
            with occupied(pool):
                future = journal.submit("echo")
                interrupt(pool.submit, int)
            assert future.result(PATIENCE) == ((), {})
            wait_until(lambda: not pool.stats().active and not pool.stats().queued)


def test_after_an_interrupted_open_tickets_still_expire(pool):
    for interrupt in at_each_line():
        with Tickets(pool) as tickets:
            interrupt(tickets.open)
            assert type(tickets.open(0)[1].exception(PATIENCE)) is TimeoutError


def test_an_interrupted_reply_leaves_its_ticket_open_or_runs_its_callback_once(pool):
    calls = SimpleQueue()
    with Tickets(pool, PATIENCE) as tickets:
        for interrupt in at_each_line():
            number, future = tickets.open()
            future.add_done_callback(calls.put)
            interrupt(tickets.resolve, number, "reply")
            tickets.resolve(number, "reply")
            assert calls.get(timeout=PATIENCE) is future
    pool.shutdown()
    assert calls.empty()
