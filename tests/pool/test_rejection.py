"""RejectedExecutionError, and the log lines for tasks that turn synchronous or are dropped."""

import copy
import logging
import pickle
import time

import pytest

from pyworkq import RejectedExecutionError
from pyworkq._util import log

from ..support import PATIENCE
from .helpers import assert_stats, drop_reason, echo, fill, refusal, results


@pytest.fixture
def full_pool(make_pool, gate):
    pool = make_pool(3, "search", queue_size=5, core_workers=2)
    for _ in range(7):
        pool.submit(echo).result(PATIENCE)
    fill(pool, gate)
    return pool


def test_the_message_alone_describes_the_pool(full_pool):
    error = refusal(full_pool)
    assert isinstance(error, RuntimeError)
    facts = "'search' running (full) pool_size=3 core_workers=2 max_workers=3 queue_size=5"
    for fact in [*facts.split(), "active=3", "queued=5", "completed=7", "rejected=1"]:
        assert fact in str(error)
        assert fact in repr(error)


def test_the_stats_are_those_at_the_refusal(full_pool, gate):
    error = refusal(full_pool)
    full_pool.resize(max_workers=9)
    gate.open()
    full_pool.shutdown()
    assert (error.stats.state, error.stats.max_workers, error.stats.queued) == ("running", 3, 5)


@pytest.mark.parametrize("clone", [copy.copy, lambda error: pickle.loads(pickle.dumps(error))])
def test_the_error_survives_pickling(full_pool, clone):
    error = refusal(full_pool)
    error.add_note("a note")
    twin = clone(error)
    assert type(twin) is RejectedExecutionError
    assert (twin.reason, twin.stats, str(twin)) == ("full", error.stats, str(error))
    assert twin.__notes__ == ["a note"]


def test_an_unknown_reason_is_refused(full_pool):
    with pytest.raises(ValueError, match="reason must be one of"):
        RejectedExecutionError("too busy", full_pool.stats())


def test_a_pools_name_cannot_forge_a_line(make_pool, gate):
    pool = make_pool(1, "a\nb %s", queue_size=0)
    fill(pool, gate)
    assert repr("a\nb %s") in str(refusal(pool))


@pytest.mark.parametrize(
    ("policy", "counter", "words"),
    [
        ("caller_runs", "caller_ran", "running in the caller"),
        ("discard", "rejected", "dropped (discarded)"),
        ("discard_oldest", "dropped", "dropped (discarded)"),
    ],
)
def test_a_flood_is_counted_in_full_and_logged_once(
    make_pool, gate, logged, monkeypatch, policy, counter, words
):
    monkeypatch.setattr(log, "SECONDS_BETWEEN_WARNINGS", 1000)
    pool = make_pool(1, "mail", queue_size=1, policy=policy)
    fill(pool, gate)
    for _ in range(500):
        pool.submit(echo, "a secret")
    assert_stats(pool, **{counter: 500})
    [record] = logged()
    assert record.levelno == logging.WARNING
    assert all(part in record.getMessage() for part in (words, "'mail'", "'echo'"))
    assert "a secret" not in record.getMessage()


def test_the_log_speaks_again_after_the_interval(make_pool, gate, logged, monkeypatch):
    monkeypatch.setattr(log, "SECONDS_BETWEEN_WARNINGS", 0.01)
    pool = make_pool(1, queue_size=0, policy="discard")
    fill(pool, gate)
    pool.submit(echo)
    time.sleep(0.02)
    pool.submit(echo)
    assert "rejected=2" in logged()[1].getMessage()


def test_one_pools_flood_does_not_silence_another(make_pool, gate, logged):
    for name in ("first", "second"):
        pool = make_pool(1, name, queue_size=0, policy="discard")
        fill(pool, gate)
        assert drop_reason(pool.submit(echo)) == "discarded"
        assert repr(name) in logged()[-1].getMessage()


def test_a_pool_with_room_logs_nothing(make_pool, logged):
    pool = make_pool(2, queue_size=100, policy="caller_runs")
    results([pool.submit(echo) for _ in range(100)])
    assert logged() == []
