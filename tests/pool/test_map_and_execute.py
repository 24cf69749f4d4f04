"""How the policies act on `map` and `execute`."""

import itertools
import threading

import pytest

import pyworkq
from pyworkq import Block, Overflow, RejectedExecutionError

from ..support import PATIENCE, wait_until
from .helpers import assert_stats, drop_reason, echo, fail, fill


@pytest.mark.parametrize("policy", ["abort", Block(0.01)], ids=str)
def test_a_refused_map_raises_and_cancels_its_earlier_items(make_pool, gate, policy):
    pool = make_pool(1, queue_size=3, policy=policy)
    gate.occupy(pool)
    with pytest.raises(RejectedExecutionError):
        pool.map(echo, range(10))
    assert_stats(pool, queued=0, cancelled=3, rejected=1)


@pytest.mark.parametrize("queue_size", [0, 3])
def test_a_map_whose_buffer_fits_the_room_is_never_refused(make_pool, queue_size):
    pool = make_pool(2, queue_size=queue_size)
    mapped = pool.map(echo, itertools.count(), buffersize=2 + queue_size)
    assert list(itertools.islice(mapped, 1000)) == list(range(1000))


def test_map_with_caller_runs_keeps_the_order(make_pool, gate):
    pool = make_pool(1, queue_size=2, policy="caller_runs")
    gate.occupy(pool)
    mapped = pool.map(echo, range(10))
    gate.open()
    assert list(mapped) == list(range(10))
    assert_stats(pool, caller_ran=8)


def test_map_with_overflow_keeps_the_order(make_pool, gate):
    spare = make_pool(1)
    pool = make_pool(1, queue_size=2, policy=Overflow(spare))
    gate.occupy(pool)
    mapped = pool.map(echo, range(10))
    gate.open()
    assert list(mapped) == list(range(10))
    assert_stats(spare, completed=8)


@pytest.mark.parametrize(("policy", "delivered"), [("discard", [0, 1]), ("discard_oldest", [])])
def test_map_raises_on_reaching_a_discarded_item(make_pool, gate, policy, delivered):
    pool = make_pool(1, queue_size=2, policy=policy)
    gate.occupy(pool)
    mapped, seen = pool.map(echo, range(4)), []
    gate.open()
    with pytest.raises(RejectedExecutionError, match=r"\(discarded\)"):
        seen.extend(mapped)
    assert seen == delivered


def test_map_with_block_gets_through_a_million_items(make_pool):
    pool = make_pool(2, queue_size=1000, policy="block")
    assert list(pool.map(abs, range(1_000_000))) == list(range(1_000_000))
    assert_stats(pool, completed=1_000_000, rejected=0)


def test_map_with_block_and_handoff_gets_through(make_pool):
    pool = make_pool(2, queue_size=0, policy="block")
    assert list(pool.map(echo, range(2000))) == list(range(2000))


def test_execute_runs_the_task_and_returns_nothing(make_pool):
    pool, seen = make_pool(1), {}
    assert pool.execute(seen.update, {"a": 1}, fn=2) is None
    pool.shutdown()
    assert seen == {"a": 1, "fn": 2}


def test_execute_with_caller_runs_runs_here_and_logs_a_failure(make_pool, gate, logged):
    pool, threads = make_pool(1, queue_size=0, policy="caller_runs"), []
    fill(pool, gate)
    pool.execute(lambda: threads.append(threading.current_thread()))
    pool.execute(fail)
    assert threads == [threading.current_thread()]
    assert [record.exc_info[0] for record in logged() if record.exc_info] == [KeyError]


def test_execute_with_discard_leaves_a_count_and_a_log_line(make_pool, gate, logged):
    errors = []
    pool = make_pool(1, queue_size=0, policy="discard", on_error=lambda *call: errors.append(call))
    fill(pool, gate)
    pool.execute(fail)
    assert_stats(pool, rejected=1)
    [record] = logged()
    assert "'fail' was dropped (discarded)" in record.getMessage()
    assert errors == []


def test_execute_with_discard_oldest_evicts(make_pool, gate):
    pool, ran = make_pool(1, queue_size=1, policy="discard_oldest"), threading.Event()
    _, [oldest] = fill(pool, gate)
    pool.execute(ran.set)
    assert drop_reason(oldest) == "discarded"
    gate.open()
    assert ran.wait(PATIENCE)


def test_execute_with_block_waits_for_room(make_pool, gate, line):
    pool, ran = make_pool(1, queue_size=0, policy="block"), threading.Event()
    fill(pool, gate)
    blocked = line.join(pool.execute, ran.set)
    gate.open()
    assert blocked.result(PATIENCE) is None
    assert ran.wait(PATIENCE)


def test_execute_reports_a_failure_on_the_overflow_executor(make_pool, gate):
    errors = []
    pool = make_pool(
        1,
        queue_size=0,
        policy=Overflow(make_pool(1)),
        on_error=lambda task, error: errors.append((task.fn, type(error))),
    )
    fill(pool, gate)
    pool.execute(fail)
    wait_until(lambda: errors)
    assert errors == [(fail, KeyError)]


class Overriding(pyworkq.ThreadPoolExecutor):
    def submit(self, fn, /, *args, **kwargs):
        future = super().submit(fn, *args, **kwargs)
        if self.waits:
            pyworkq.wait([future])
        return future


@pytest.mark.parametrize("waits", [False, True], ids=["returns at once", "returns late"])
@pytest.mark.parametrize("policy", ["has room", "overflow", "caller_runs"])
def test_execute_through_an_overridden_submit_reports_each_error_once(gate, policy, waits):
    heard, spare = [], pyworkq.ThreadPoolExecutor(1)
    pool = Overriding(
        2 if policy == "has room" else 1,
        queue_size=None if policy == "has room" else 0,
        policy=pyworkq.Overflow(spare) if policy == "overflow" else "caller_runs",
        on_error=lambda task, error: heard.append(task.args),
    )
    with pool, spare:
        pool.waits = False
        gate.occupy(pool)
        pool.waits = waits
        for number in range(100):
            pool.execute(divmod, number, 0)
        gate.open()
    assert sorted(heard) == [(number, 0) for number in range(100)]
