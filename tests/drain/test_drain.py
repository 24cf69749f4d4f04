import threading
from functools import partial

import freezegun
import pytest
import time_machine

from pyworkq import Retry, ThreadPoolExecutor, wait
from pyworkq._drain import drain_pools
from pyworkq._engine import cancel_or_stop

from ..durable_support import closed_gate, occupied
from ..support import PATIENCE, wait_until


def test_drain_finishes_what_fits_in_the_timeout():
    pool = ThreadPoolExecutor(2)
    futures = [pool.submit(abs, -n) for n in range(200)]
    left = pool.drain(PATIENCE)
    assert (left.unstarted, left.running) == ([], [])
    assert [future.result(0) for future in futures] == list(range(200))


def test_drain_of_an_unused_pool_leaves_nothing():
    left = ThreadPoolExecutor().drain(PATIENCE)
    assert (left.unstarted, left.running) == ([], [])


def test_drain_stops_intake():
    pool = ThreadPoolExecutor(1)
    pool.drain(0)
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(int)


def test_a_drain_lets_in_the_tasks_of_its_own_pool_and_no_others():
    def fan_out():
        wait_until(lambda: pool.stats().state != "running")
        refusal = other.submit(pool.submit, int).exception(PATIENCE)
        return type(refusal), sum(pool.map(abs, range(-3, 0)))

    with ThreadPoolExecutor(1) as pool, ThreadPoolExecutor(1) as other:
        future = pool.submit(fan_out)
        assert pool.drain(PATIENCE) == ([], [])
    assert future.result(0) == (RuntimeError, 6)


def test_a_drain_waits_only_for_delays_and_pauses_that_end_before_its_deadline():
    pool = ThreadPoolExecutor(1)
    soon = pool.options(delay=0.02).submit(int)
    late = [
        pool.options(delay=7200, key="a").submit(int),
        pool.options(retry=Retry(2, backoff=72_000, max_backoff=72_000)).submit(int, "no number"),
    ]
    left = pool.drain(3600)
    assert ([task.future for task in left.unstarted], left.running) == (late, [])
    assert soon.result(0) == 0


def test_a_drain_does_not_wait_for_a_task_that_awaits_a_late_one():
    with ThreadPoolExecutor(2) as pool:
        late = pool.options(delay=7200).submit(int)
        waiter = pool.submit(late.result)
        left = pool.drain(3600)
    assert [[task.future for task in tasks] for tasks in left] == [[late], [waiter]]


def test_unstarted_tasks_come_back_in_order_with_their_arguments():
    with ThreadPoolExecutor(1) as pool, occupied(pool):
        futures = [pool.submit(int, str(n), base=16) for n in range(5)]
        left = pool.drain(0.01)
    assert [(task.fn, task.args, task.kwargs) for task in left.unstarted] == [
        (int, (str(n),), {"base": 16}) for n in range(5)
    ]
    assert [task.future for task in left.unstarted] == futures
    assert all(future.cancelled() for future in futures)
    assert not wait(futures, timeout=0).not_done


def test_a_running_task_is_reported_and_goes_on():
    with ThreadPoolExecutor(1) as pool, closed_gate() as gate:
        future = pool.submit(gate, "reply")
        gate.await_arrivals()
        [task] = pool.drain(0.01).running
        assert (task.fn, task.args, task.kwargs, task.future) == (gate, ("reply",), {}, future)
    assert future.result(0) == "reply"


def test_tasks_without_a_future_come_back_too():
    with ThreadPoolExecutor(1) as pool, occupied(pool):
        pool.execute(print, "hello", end="")
        [task] = pool.drain(0).unstarted
    assert (task.fn, task.args, task.kwargs) == (print, ("hello",), {"end": ""})


def test_the_items_of_a_map_come_back_one_by_one():
    with ThreadPoolExecutor(1) as pool, occupied(pool):
        results = pool.map(pow, [2, 3], [4, 5])
        left = pool.drain(0)
    assert [(task.fn, task.args) for task in left.unstarted] == [(pow, (2, 4)), (pow, (3, 5))]
    del results


def test_a_task_that_its_owner_cancelled_does_not_come_back():
    with ThreadPoolExecutor(1) as pool, occupied(pool):
        assert pool.submit(abs, 1).cancel()
        pool.submit(abs, 2)
        assert [task.args for task in pool.drain(0).unstarted] == [(2,)]


def test_a_second_drain_hands_nothing_back_again():
    with ThreadPoolExecutor(1) as pool, occupied(pool) as gate:
        pool.submit(int)
        pool.shutdown(wait=False)
        assert len(pool.drain(0).unstarted) == 1
        again = pool.drain(0)
        assert again.unstarted == []
        assert [task.fn for task in again.running] == [gate]


def test_callbacks_of_unstarted_tasks_have_run_when_drain_returns():
    heard = []
    with ThreadPoolExecutor(1) as pool, occupied(pool):
        future = pool.submit(int)
        future.add_done_callback(heard.append)
        pool.drain(0)
        assert heard == [future]


@pytest.mark.parametrize(
    "freeze", [freezegun.freeze_time, partial(time_machine.travel, tick=False)]
)
def test_the_timeout_passes_under_a_frozen_clock(freeze):
    with ThreadPoolExecutor(1) as pool, occupied(pool), freeze("2020-01-01"):
        pool.submit(int)
        left = pool.drain(0.01)
    assert (len(left.unstarted), len(left.running)) == (1, 1)


def test_several_pools_are_drained_into_one_account():
    one, other = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
    with one, other, occupied(one), occupied(other):
        futures = [one.submit(int), other.submit(int)]
        left = drain_pools([one._pyworkq_pool, other._pyworkq_pool], 0)
    assert [task.future for task in left.unstarted] == futures
    assert len(left.running) == 2


@pytest.mark.parametrize(("timeout", "error"), [(float("nan"), ValueError), ("1", TypeError)])
def test_a_bad_timeout_is_refused_and_the_pool_stays_open(timeout, error):
    with ThreadPoolExecutor(1) as pool:
        with pytest.raises(error, match="timeout"):
            pool.drain(timeout)
        assert pool.submit(int).result(PATIENCE) == 0


@pytest.mark.parametrize("settings", [{}, {"queue_size": 4, "policy": "block"}])
def test_racing_drains_and_submits_run_or_return_each_task_once(settings):
    def race():
        pool = ThreadPoolExecutor(3, **settings)
        accepted, ran, returned = [], [], []
        busy = threading.Event()

        def submit(client):
            for n in range(2000):
                try:
                    pool.submit(ran.append, (client, n))
                except RuntimeError:
                    return
                accepted.append((client, n))
                if n == 50:
                    busy.set()

        def drain():
            assert busy.wait(PATIENCE)
            returned.extend([task.args[0] for task in pool.drain(0).unstarted])

        with ThreadPoolExecutor(5) as racers:
            runs = [racers.submit(drain) for _ in range(2)]
            runs += [racers.submit(submit, client) for client in range(3)]
        pool.shutdown()
        assert [run.exception() for run in runs] == [None] * 5
        assert sorted(ran + returned) == sorted(accepted)

    for _ in range(10):
        race()


def test_a_task_that_we_cancel_just_after_its_eviction_is_handed_over(make_pool, gate, monkeypatch):
    pool = make_pool(1)
    gate.occupy(pool)
    futures = [pool.submit(abs, number) for number in range(2)]
    note = pool._pyworkq_pool.note_unfinished

    def cancel_and_note(*arguments):
        if arguments[0].future is futures[0]:
            cancel_or_stop(futures[1])  # as another thread may, at this point
        note(*arguments)

    monkeypatch.setattr(pool._pyworkq_pool, "note_unfinished", cancel_and_note)
    assert {task.future for task in pool.drain(0).unstarted} == {*futures}


def test_no_task_starts_in_its_caller_after_a_drain_has_ended(make_pool, gate, monkeypatch):
    pool, ran, left = make_pool(1, queue_size=0, policy="caller_runs"), [], []
    gate.occupy(pool)
    # The policy logs just before it runs the task, and another thread may drain at that point.
    monkeypatch.setattr(pool._pyworkq_pool, "warn", lambda *_: left.append(pool.drain(0)))
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(ran.append, "late")
    assert not ran and not left[0].unstarted and len(left[0].running) == 1
