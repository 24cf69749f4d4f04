import logging
import threading

import pytest

from pyworkq._engine import advance_timer
from pyworkq._observe import long_runs

from ..support import PATIENCE, wait_until


def warnings_in(caplog):
    return [record.getMessage() for record in caplog.records if "has run for" in record.msg]


def fetch_order(gate, secret):
    gate()


@pytest.mark.parametrize("given_to", ["constructor", "resize"])
def test_a_long_task_is_logged_once_with_its_stack(make_pool, gate, caplog, monkeypatch, given_to):
    def once_in_the_task(pool, sample_workers=long_runs.sample_workers):
        assert in_task.wait(PATIENCE)
        return sample_workers(pool)

    in_task = threading.Event()
    monkeypatch.setattr(long_runs, "sample_workers", once_in_the_task)
    pool = make_pool(2, warn_after=0.02 if given_to == "constructor" else None)
    for number in 1, 2:
        in_task.clear()
        pool.submit(fetch_order, gate, "hunter2")
        pool.resize(warn_after=0.02)
        gate.await_arrivals()
        in_task.set()
        wait_until(lambda number=number: len(warnings_in(caplog)) == number)
    first, second = warnings_in(caplog)
    assert "'fetch_order'" in first and ", in fetch_order" in first and "hunter2" not in first
    assert "_0'" in first and "_1'" in second
    assert caplog.records[0].levelno == logging.WARNING


def test_many_are_logged_a_few_at_a_time(make_pool, gate, caplog):
    pool = make_pool(7, warn_after=0.01)
    gate.occupy(pool, 7)
    wait_until(lambda: len(warnings_in(caplog)) >= 5)
    assert len(warnings_in(caplog)) == 5
    advance_timer(10)
    wait_until(lambda: len(warnings_in(caplog)) == 7)


def test_a_pool_that_has_been_idle_is_watched_again(make_pool, gate, caplog):
    pool = make_pool(1, warn_after=0.01)
    pool.submit(int).result(PATIENCE)
    advance_timer(1)
    pool.submit(fetch_order, gate, None)
    wait_until(lambda: any("fetch_order" in line for line in warnings_in(caplog)))
