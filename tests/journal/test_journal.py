"""Submitting, retrying and stopping, within one process."""

import asyncio
import collections
import enum
import itertools
import sys
import threading
import time
from concurrent.futures import Future
from queue import SimpleQueue

import freezegun
import pytest
import time_machine
from hypothesis import given, settings
from hypothesis import strategies as st

import pyworkq
from pyworkq import Journal, JournalError, RejectedExecutionError, ThreadPoolExecutor
from pyworkq._journal.store import Store
from pyworkq._journal.task import decode_arguments, encode_arguments

from ..durable_support import closed_gate, occupied
from ..support import PATIENCE, throw, wait_until
from .files import waiting, write_journal


@pytest.fixture
def journal(path, pool):
    with open_journal(path, pool) as journal:
        yield journal


def echo(*args, **kwargs):
    return args, kwargs


def broken(message="broken"):
    raise OSError(message)


def open_journal(path, pool, **options):
    journal = Journal(path, pool, **{"backoff": 0.001, **options})
    journal.register("echo", echo)
    journal.register("broken", broken)
    journal.register("thread", lambda: threading.current_thread().name)
    return journal


def left_in(path):
    with Journal(path, ThreadPoolExecutor(1)) as journal:
        return [(task.name, task.args, task.attempts) for task in journal.pending()]


def leave_backlog(path, count):
    with ThreadPoolExecutor(1) as pool, open_journal(path, pool) as journal, occupied(pool):
        for n in range(count):
            journal.submit("echo", n)
        pool.drain(0)


def test_a_task_runs_on_the_pool_and_then_leaves_the_file(journal):
    assert journal.submit("thread").result(PATIENCE) == "worker_0"
    assert journal.pending() == journal.dead() == []


def test_every_keyword_belongs_to_the_task(journal):
    future = journal.submit("echo", 1, name="n", self=[2.5])
    assert future.result(PATIENCE) == ((1,), {"name": "n", "self": [2.5]})


def test_a_task_gets_its_arguments_as_they_were_at_submit(pool, journal):
    with occupied(pool):
        items = [1]
        future = journal.submit("echo", items)
        items.append(2)
        [task] = journal.pending()
    assert (task.name, task.args, task.kwargs, task.attempts) == ("echo", ([1],), {}, 0)
    assert future.result(PATIENCE) == (([1],), {})


json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(json_values)
def test_accepted_arguments_come_back_unchanged(value):
    text = encode_arguments((value,), {"key": value})
    assert repr(decode_arguments(text)) == repr(([value], {"key": value}))


def test_awkward_text_survives_the_file(journal):
    text = "nul \0 quote ' lone surrogate \udc80 emoji \U0001f600"
    assert journal.submit("echo", text).result(PATIENCE) == ((text,), {})
    journal.submit("broken", text).exception(PATIENCE)
    assert journal.dead()[0].args == (text,)


def holding_itself():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("value", "error", "cause"),
    [
        ((1, 2), TypeError, "tuple"),
        ([{"a": {1}}], TypeError, "set"),
        (b"", TypeError, "bytes"),
        ({1: "a"}, TypeError, "key of type int"),
        (enum.IntEnum("Level", "LOW").LOW, TypeError, "Level"),
        (collections.OrderedDict(), TypeError, "OrderedDict"),
        (float("nan"), ValueError, "nan"),
        ([float("inf")], ValueError, "inf"),
        (chr(0xD83D) + chr(0xDE00), ValueError, "surrogate pair"),
        (holding_itself(), ValueError, "holds itself"),
    ],
    ids=itertools.count(),
)
def test_arguments_that_json_would_change_are_refused(journal, value, error, cause):
    with pytest.raises(error, match=f"argument 'body' .*{cause}"):
        journal.submit("echo", body=value)
    assert journal.pending() == []


def doubled(depth):
    value = []
    for _ in range(depth):
        value = [value, value]
    return value


@pytest.mark.parametrize(
    "make",
    [
        lambda: [doubled(60)],
        lambda: [{"key": ["é" * 2**20] * 2**20}],
        lambda: ["x" * 2**23] * 2,
        lambda: ["\0" * 2**22],  # each takes six characters
    ],
    ids=["shared lists", "a shared string", "two arguments", "escapes"],
)
def test_arguments_past_the_size_limit_are_refused(journal, make):
    with pytest.raises(ValueError, match="at most 16 MiB"):
        journal.submit("echo", *make())
    assert journal.pending() == []


def test_the_size_limit_is_exact_and_admits_shared_lists():
    shared = [doubled(10), [*range(1000)], {"": [0.0, True, None, "", {}]}]
    room = 2**24 - len(encode_arguments((shared, ""), {}))
    assert len(encode_arguments((shared, "x" * room), {})) == 2**24
    with pytest.raises(ValueError, match="at most 16 MiB"):
        encode_arguments((shared, "x" * (room + 1)), {})


@pytest.mark.parametrize("option", [{"timeout": 1}, {"retry": pyworkq.Retry(2)}], ids=str)
def test_a_view_that_the_journal_cannot_obey_is_refused_by_name(path, pool, option):
    with pytest.raises(TypeError, match=f"a view with {next(iter(option))}:"):
        Journal(path, pool.options(key="a", **option))
    assert not path.exists()


def test_a_views_priority_applies_to_new_and_recovered_tasks(path, pool):
    order = []
    write_journal(path, waiting(["recovered"]))
    with Journal(path, pool.options(priority="high")) as journal, occupied(pool):
        journal.register("note", order.append)
        plain = pool.submit(order.append, "plain")
        journal.recover()
        journal.submit("note", "new")
    plain.result(PATIENCE)
    assert order == ["recovered", "new", "plain"]


@pytest.mark.parametrize("option", [{"key": "taken"}, {"delay": 3600}], ids=str)
def test_a_views_key_and_delay_hold_back_new_and_recovered_tasks(path, option):
    write_journal(path, waiting([1]))
    with ThreadPoolExecutor(2) as pool, occupied(pool.options(key="taken")):
        journal = Journal(path, pool.options(**option))
        journal.register("note", abs)
        futures = [*journal.recover(), journal.submit("note", 2)]
        pool.submit(int).result(PATIENCE)
        journal.close(0)
    assert [future.cancelled() for future in futures] == [True, True]


def test_the_log_has_the_traceback_of_a_dead_tasks_last_attempt(journal, caplog):
    error = journal.submit("broken").exception(PATIENCE)
    [record] = [each for each in caplog.records if "is dead" in each.message]
    assert record.exc_info[1] is error
    assert "in broken\n    raise OSError(message)" in caplog.text


def test_a_traceback_that_utf_8_cannot_encode_is_logged_with_escapes(journal, caplog):
    journal.submit("broken", "\udc80").exception(PATIENCE)
    assert b"raise OSError(message)\nOSError: \\udc80" in caplog.text.encode()


def test_bad_registrations_and_unknown_names_are_refused(journal):
    async def coroutine():
        pass

    journal.register("echo", echo)
    with pytest.raises(ValueError, match="already registered"):
        journal.register("echo", broken)
    with pytest.raises(TypeError, match="name"):
        journal.register(echo, "echo")
    with pytest.raises(ValueError, match="printable"):
        journal.register("", echo)
    with pytest.raises(TypeError, match="callable"):
        journal.register("other", None)
    with pytest.raises(TypeError, match="would not run its body"):
        journal.register("other", coroutine)
    with pytest.raises(ValueError, match="no task is registered as 'other'"):
        journal.submit("other")


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"max_attempts": 0}, ValueError),
        ({"max_attempts": 2.5}, TypeError),
        ({"backoff": -1}, ValueError),
        ({"max_backoff": float("nan")}, ValueError),
        ({"pool": None}, TypeError),
    ],
)
def test_bad_settings_are_refused_before_a_file_is_made(path, pool, options, error):
    with pytest.raises(error, match=next(iter(options))):
        Journal(path, **{"pool": pool, **options})
    assert list(path.parent.iterdir()) == []


def test_a_failing_task_is_retried_with_growing_pauses(path, pool):
    starts = []

    def flaky(items):
        starts.append(time.monotonic())
        items.append("changed")
        return items if len(starts) == 3 else broken()

    with Journal(path, pool, backoff=0.02) as journal:
        journal.register("flaky", flaky)
        assert journal.submit("flaky", []).result(PATIENCE) == ["changed"]
        assert journal.pending() == journal.dead() == []
    assert starts[1] - starts[0] >= 0.02
    assert starts[2] - starts[1] >= 0.04


def test_max_backoff_caps_the_pause(path, pool):
    with open_journal(path, pool, backoff=1000, max_backoff=0) as journal:
        assert isinstance(journal.submit("broken").exception(PATIENCE), OSError)


def test_a_pause_holds_no_worker(path, pool):
    journal = open_journal(path, pool, backoff=1000)
    journal.submit("broken")
    assert journal.submit("thread").result(PATIENCE) == "worker_0"
    journal.close(0)


def test_a_task_that_keeps_failing_is_kept_as_dead(path, pool, caplog):
    with open_journal(path, pool) as journal, pytest.raises(OSError, match="no route"):
        journal.submit("broken", "no route").result(PATIENCE)
    assert "'broken'" in caplog.text
    with open_journal(path, pool) as journal:
        assert journal.recover() == journal.pending() == []
        assert journal.dead() == [
            pyworkq.JournalTask(1, "broken", ("no route",), {}, 3, "OSError: no route")
        ]


def test_the_pools_on_error_hears_of_every_failed_attempt(path):
    heard = []
    pool = ThreadPoolExecutor(1, on_error=lambda task, error: heard.append(task.fn.__name__))
    with pool, open_journal(path, pool) as journal:
        journal.submit("broken")
    assert heard == ["broken"] * 3


def test_a_task_that_raises_a_rejection_of_its_own_has_failed(path):
    pool = ThreadPoolExecutor(1, queue_size=0)
    with pool, Journal(path, pool, max_attempts=2, backoff=0) as journal:
        journal.register("nested", lambda: pool.submit(int))
        assert isinstance(journal.submit("nested").exception(PATIENCE), RejectedExecutionError)
        assert journal.dead()[0].attempts == 2


def test_a_requeued_task_gets_new_attempts(journal):
    calls = itertools.count(1)
    journal.register("late", lambda: "done" if next(calls) == 6 else broken())
    journal.submit("late").exception(PATIENCE)
    [task] = journal.dead()
    assert journal.requeue(task.id).result(PATIENCE) == "done"
    assert journal.dead() == []
    with pytest.raises(KeyError, match="no dead task"):
        journal.requeue(task.id)


def test_a_dead_task_with_an_unknown_name_can_be_discarded_but_not_requeued(path, pool):
    with open_journal(path, pool) as journal:
        journal.submit("broken")
    with Journal(path, pool) as journal:
        [task] = journal.dead()
        with pytest.raises(ValueError, match="no task is registered"):
            journal.requeue(task.id)
        with pytest.raises(TypeError, match="task_id"):
            journal.discard(task)
        journal.discard(task.id)
        assert journal.dead() == journal.pending() == []


def test_a_waiting_task_cannot_be_requeued(pool, journal):
    with occupied(pool), pytest.raises(KeyError, match="no dead task"):
        journal.requeue(journal.submit("echo").task_id)


def test_a_task_with_an_unregistered_name_is_kept_until_it_is_registered(path, pool, caplog):
    leave_backlog(path, 1)
    with Journal(path, pool) as journal:
        assert journal.recover() == []
    assert "not registered: {'echo': 1}" in caplog.text
    with Journal(path, pool) as journal:
        assert journal.recover() == []
        journal.register("echo", echo)
        assert [future.result(PATIENCE) for future in journal.recover()] == [((0,), {})]


def test_recover_starts_no_task_twice(path, pool):
    leave_backlog(path, 2)
    with open_journal(path, pool) as journal, occupied(pool):
        journal.submit("echo", "new")
        assert len(journal.recover()) == 2
        assert journal.recover() == []
        assert len(journal.pending()) == 3


@pytest.mark.parametrize("queue_size", [0, 3])
@pytest.mark.parametrize("policy", ["abort", "caller_runs", "discard", "discard_oldest", "block"])
def test_a_backlog_larger_than_the_pools_room_recovers_whole_and_in_order(path, policy, queue_size):
    leave_backlog(path, 40)
    ran = []
    pool = ThreadPoolExecutor(1, "worker", queue_size=queue_size, policy=policy)
    with pool, Journal(path, pool) as journal:
        journal.register("echo", lambda n: ran.append((n, threading.current_thread().name)))
        with occupied(pool):
            assert len(journal.recover()) == 40
    assert ran == [(n, "worker_0") for n in range(40)]
    assert left_in(path) == []


@pytest.mark.parametrize("queue_size", [2, None])
def test_a_backlog_that_outlasts_queue_timeout_recovers_whole(path, make_pool, queue_size):
    leave_backlog(path, 20)
    pool = make_pool(1, queue_size=queue_size, queue_timeout=0.005)
    with Journal(path, pool, max_attempts=1) as journal:
        journal.register("echo", lambda n: time.sleep(0.006) or n)
        assert [future.result(PATIENCE) for future in journal.recover()] == list(range(20))


def test_a_task_expires_about_once_however_long_the_backlog(path, make_pool):
    leave_backlog(path, 200)
    pool = make_pool(1, queue_timeout=0.005)
    with Journal(path, pool) as journal:
        journal.register("echo", lambda n: time.sleep(0.001) or n)
        assert [future.result(PATIENCE) for future in journal.recover()] == list(range(200))
    assert 0 < pool.stats().dropped < 600


def test_a_pool_in_which_everything_expires_is_not_kept_spinning(path, make_pool, monkeypatch):
    monkeypatch.setattr("pyworkq._pool.resubmit._PAUSE", 0.5)
    pool = make_pool(1, queue_timeout=1e-9, initializer=lambda: time.sleep(0.02))
    journal = open_journal(path, pool)
    future = journal.submit("echo")
    pyworkq.wait([future], timeout=0.1)
    journal.close(0)
    assert pool.stats().dropped < 20


@pytest.mark.parametrize(("workers", "queue_size"), [(1, 1), (2, 0), (2, 10)])
def test_a_backlog_leaves_a_bounded_pool_room_for_new_work(
    path, make_pool, gate, workers, queue_size
):
    leave_backlog(path, 30)
    pool = make_pool(workers, queue_size=queue_size)
    with Journal(path, pool) as journal:
        journal.register("echo", gate)
        recovered = journal.recover()
        gate.await_arrivals()
        try:
            new = journal.submit("echo", "new")
        finally:
            gate.open()
    assert [future.result(0) for future in (*recovered, new)] == [*range(30), "new"]


def test_a_task_that_the_pool_drops_before_submit_returns_is_kept(path):
    class Evicting(ThreadPoolExecutor):
        def submit(self, fn):
            queued = super().submit(fn)
            super().submit(int)
            return queued

    pool = Evicting(1, queue_size=1, policy="discard_oldest")
    with pool, open_journal(path, pool) as journal, closed_gate() as gate:
        ThreadPoolExecutor.submit(pool, gate)
        gate.await_arrivals()
        future = journal.submit("echo", 1)
        assert [task.id for task in journal.pending()] == [future.task_id]
    assert future.result(0) == ((1,), {})


def test_a_task_that_the_pool_fails_before_submit_returns_is_kept(path):
    class Breaking(ThreadPoolExecutor):
        def submit(self, fn):
            queued = super().submit(fn)
            queued.exception(PATIENCE)
            return queued

    with open_journal(path, Breaking(1, initializer=broken)) as journal:
        assert journal.submit("echo").cancelled()
    assert left_in(path) == [("echo", (), 0)]


def test_a_pool_that_runs_the_stdlibs_code_is_refused(path):
    class OwnWorkers(ThreadPoolExecutor):
        def _adjust_thread_count(self):
            super()._adjust_thread_count()

    with pytest.raises(TypeError, match="runs the stdlib's code"):
        Journal(path, OwnWorkers(1))
    assert not path.exists()


def test_a_task_that_a_broken_pool_cannot_run_is_kept(path, make_pool, gate):
    with open_journal(path, make_pool(1, initializer=lambda: gate() or broken())) as journal:
        future = journal.submit("echo")
        gate.open()
    assert future.cancelled()
    assert left_in(path) == [("echo", (), 0)]


def test_a_task_that_the_pool_refuses_is_not_kept(path):
    with ThreadPoolExecutor(1, queue_size=0) as pool, open_journal(path, pool) as journal:
        with occupied(pool), pytest.raises(RejectedExecutionError):
            journal.submit("echo")
        pool.shutdown()
        with pytest.raises(RuntimeError, match="after shutdown"):
            journal.submit("echo")
    assert left_in(path) == []


def test_a_task_that_the_pool_discards_is_not_kept(path):
    pool = ThreadPoolExecutor(1, queue_size=0, policy="discard")
    with pool, open_journal(path, pool) as journal, occupied(pool):
        assert isinstance(journal.submit("echo").exception(0), RejectedExecutionError)
        assert journal.pending() == []


def test_submit_follows_a_policy_that_runs_the_task_elsewhere(path):
    overflow = pyworkq.Overflow(ThreadPoolExecutor(1, "spare"))
    for policy, thread in ("caller_runs", threading.current_thread().name), (overflow, "spare_0"):
        pool = ThreadPoolExecutor(1, queue_size=0, policy=policy)
        with pool, open_journal(path, pool) as journal, occupied(pool):
            assert journal.submit("thread").result(PATIENCE) == thread
            assert journal.pending() == []


def test_an_acknowledged_task_that_the_pool_evicts_still_runs(path):
    pool = ThreadPoolExecutor(1, queue_size=1, policy="discard_oldest")
    with pool, open_journal(path, pool, max_attempts=1) as journal:
        with occupied(pool):
            future = journal.submit("echo", 1)
            pool.submit(int)
        assert future.result(PATIENCE) == ((1,), {})


def test_a_task_that_a_drain_cancels_is_kept_with_all_its_attempts(path, pool, journal):
    with occupied(pool):
        future = journal.submit("echo", 1)
        [task] = pool.drain(0).unstarted
    assert future.cancelled()
    assert repr(task.fn) == "<journal task 1 'echo'>"
    journal.close()
    assert left_in(path) == [("echo", (1,), 0)]


def test_a_backlog_that_a_drain_overtakes_is_kept(path):
    leave_backlog(path, 10)
    pool = ThreadPoolExecutor(1, queue_size=2)
    with pool, open_journal(path, pool) as journal, occupied(pool):
        futures = journal.recover()
        pool.drain(0)
    assert all(future.cancelled() for future in futures)
    assert len(left_in(path)) == 10


def test_cancelling_a_future_or_its_await_changes_nothing(pool, journal):
    async def give_up(future):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(asyncio.wrap_future(future), 0.001)

    with occupied(pool):
        future = journal.submit("echo", 1)
        asyncio.run(give_up(future))
        assert not future.cancel()
        assert [task.id for task in journal.pending()] == [future.task_id]
    assert future.result(PATIENCE) == ((1,), {})


def test_shutdown_with_cancel_futures_cancels_the_future_and_keeps_the_task(path, pool, journal):
    with occupied(pool):
        future = journal.submit("echo")
        pool.shutdown(wait=False, cancel_futures=True)
    assert future.cancelled()
    assert [task.id for task in journal.pending()] == [future.task_id]
    journal.discard(future.task_id)
    assert journal.pending() == []


def test_discard_removes_a_queued_task_and_frees_its_room(path):
    pool = ThreadPoolExecutor(1, queue_size=1)
    with pool, open_journal(path, pool) as journal, occupied(pool):
        for _ in range(3):
            future = journal.submit("echo")
            journal.discard(future.task_id)
            assert future.cancelled()
        assert journal.pending() == []
        with pytest.raises(KeyError, match="no dead or waiting task"):
            journal.discard(future.task_id)


def test_discard_removes_a_task_that_waits_for_its_retry(path, pool):
    with open_journal(path, pool, backoff=1000) as journal:
        future = journal.submit("broken")
        pool.submit(int).result(PATIENCE)
        journal.discard(future.task_id)
    assert future.cancelled()
    assert left_in(path) == []


def test_discard_removes_a_task_before_or_after_it_is_recovered(path):
    leave_backlog(path, 4)
    with ThreadPoolExecutor(1, queue_size=1) as pool, open_journal(path, pool) as journal:
        journal.discard(journal.pending()[0].id)
        with occupied(pool):
            in_window, in_backlog, last = journal.recover()
            wait_until(lambda: pool.stats().queued)
            journal.discard(in_backlog.task_id)
            journal.discard(in_window.task_id)
    assert (in_window.cancelled(), in_backlog.cancelled()) == (True, True)
    assert last.result(0) == ((3,), {})
    assert left_in(path) == []


def test_a_running_task_cannot_be_discarded(journal):
    with closed_gate() as gate:
        journal.register("gate", gate)
        future = journal.submit("gate", "done")
        gate.await_arrivals()
        assert future.running()
        with pytest.raises(KeyError):
            journal.discard(future.task_id)
    assert future.result(PATIENCE) == "done"


def test_an_id_never_names_another_task(path, pool):
    ids = []
    for _ in range(3):
        with open_journal(path, pool) as journal:
            ids += [journal.submit("echo").task_id for _ in range(2)]
    assert ids == sorted(set(ids))


def test_under_racing_discards_each_task_is_either_run_once_or_cancelled(path):
    def submit_and_discard(n):
        future = journal.submit("note", n)
        try:
            journal.discard(future.task_id)
        except KeyError:
            return False
        return future.cancelled()

    ran = []
    with ThreadPoolExecutor(2) as pool, Journal(path, pool) as journal:
        journal.register("note", ran.append)
        with ThreadPoolExecutor(4) as clients:
            cancelled = list(clients.map(submit_and_discard, range(400)))
    assert sorted(ran) == [n for n in range(400) if not cancelled[n]]
    assert left_in(path) == []


def test_close_waits_for_tasks_their_retries_and_their_follow_ups(path, pool):
    calls = itertools.count()
    with open_journal(path, pool, backoff=0.02) as journal:
        journal.register("first", lambda: journal.submit("echo") if next(calls) else broken())
        future = journal.submit("first")
    assert future.result(0).result(0) == ((), {})
    with pytest.raises(JournalError, match="closed"):
        journal.submit("echo")
    with pytest.raises(JournalError, match="closed"):
        journal.dead()


def test_close_with_a_timeout_keeps_what_is_unfinished(path, pool):
    journal = open_journal(path, pool, backoff=1000)
    with closed_gate() as gate:
        journal.register("gate", gate)
        retried, running, queued = (journal.submit(name) for name in ("broken", "gate", "echo"))
        gate.await_arrivals()
        journal.close(0.01)
        assert left_in(path) == [("broken", (), 1), ("gate", (), 1), ("echo", (), 0)]
    assert isinstance(retried.exception(0), JournalError)
    assert isinstance(retried.exception(0).__cause__, OSError)
    assert running.result(PATIENCE) is None
    assert queued.cancelled()


def test_close_does_not_wait_for_a_retry_that_a_stopped_pool_cannot_run(path, pool):
    with open_journal(path, pool, backoff=1000, max_backoff=1000) as journal:
        future = journal.submit("broken")
        pool.shutdown()
    assert isinstance(future.exception(0), JournalError)
    assert left_in(path) == [("broken", (), 1)]


def test_submits_that_race_with_close_are_run_or_refused(path):
    ran, accepted, busy = [], [], threading.Event()

    def client(numbers):
        with pytest.raises(JournalError, match="closed"):
            for n in numbers:
                accepted.append((n, journal.submit("note", n)))
                busy.set()

    with ThreadPoolExecutor(2) as pool, ThreadPoolExecutor(4) as clients:
        with Journal(path, pool) as journal:
            journal.register("note", ran.append)
            runs = [clients.submit(client, itertools.count(start, 4)) for start in range(4)]
            assert busy.wait(PATIENCE)
        assert [run.exception(PATIENCE) for run in runs] == [None] * 4
    assert sorted(ran) == sorted(n for n, future in accepted if future.result(0) is None)
    assert left_in(path) == []


def test_a_task_cannot_close_its_own_journal(journal):
    journal.register("close", journal.close)
    with pytest.raises(RuntimeError, match="own tasks"):
        journal.submit("close").result(PATIENCE)


def test_a_dropped_journal_releases_its_file(path, pool):
    leave_backlog(path, 1)
    Journal(path, pool)
    assert left_in(path) == [("echo", (0,), 0)]


def test_concurrent_submitters_share_a_synced_commit(pool, journal, monkeypatch):
    commits, apply = SimpleQueue(), Store.apply

    def slow_apply(store, changes, *, sync):
        deadline = time.monotonic() + PATIENCE
        writer = journal._latest.writer
        # While a client commits for itself, the writer's thread holds the next request.
        seen = len(changes) + (threading.current_thread() is not writer._thread)
        while commits.empty() and seen + writer._requests.qsize() < 8:
            assert time.monotonic() < deadline
            time.sleep(0.001)
        commits.put((len(changes), sync))
        apply(store, changes, sync=sync)

    with occupied(pool), monkeypatch.context() as patch, ThreadPoolExecutor(8) as clients:
        patch.setattr(Store, "apply", slow_apply)
        list(clients.map(journal.submit, ["echo"] * 8))
        sizes, synced = zip(*(commits.get() for _ in range(commits.qsize())), strict=True)
    assert sum(sizes) == 8
    assert len(sizes) <= 2
    assert all(synced)


def test_a_lone_submitter_commits_for_itself_unless_signals_reach_it(pool, journal, monkeypatch):
    def spy(store, changes, *, sync):
        commits.append((threading.current_thread().name, sync))
        apply(store, changes, sync=sync)

    commits, apply = [], Store.apply
    with occupied(pool), monkeypatch.context() as patch, ThreadPoolExecutor(1, "client") as client:
        patch.setattr(Store, "apply", spy)
        journal.submit("echo")
        client.submit(journal.submit, "echo").result(PATIENCE)
    assert commits == [("pyworkq-journal", True), ("client_0", True)]


async def coroutine_function():
    pass


def generator_function():
    yield


async def async_generator_function():
    yield


class Awaitable:
    def __await__(self):
        yield


@pytest.mark.parametrize(
    "lazy", [coroutine_function, generator_function, async_generator_function, Awaitable]
)
def test_a_wrapped_function_whose_body_has_not_run_is_not_taken_for_done(path, pool, lazy):
    with Journal(path, pool, max_attempts=1) as journal:
        journal.register("send", lambda: lazy())
        with pytest.raises(TypeError, match=r"'send' returned a .* nothing would await"):
            journal.submit("send").result(PATIENCE)
        assert [task.name for task in journal.dead()] == ["send"]


@pytest.mark.parametrize("result", [iter([1]), Future()], ids=["iterator", "future"])
def test_an_iterator_or_a_future_is_a_result(journal, result):
    journal.register("give", lambda: result)
    assert journal.submit("give").result(PATIENCE) is result


class LooksEverythingUp(Exception):
    def __getattr__(self, name):
        raise KeyError(name)


class Unprintable(LooksEverythingUp):
    def __str__(self):
        raise SystemExit


class Falsy(Exception):
    def __bool__(self):
        return False


@pytest.mark.parametrize(
    "kind", [LooksEverythingUp, Unprintable, Falsy, SystemExit, KeyboardInterrupt, StopIteration]
)
def test_an_odd_exception_is_a_failure_like_any_other(journal, kind):
    journal.register("odd", lambda: throw(kind()))
    assert type(journal.submit("odd").exception(PATIENCE)) is kind
    [task] = journal.dead()
    assert task.attempts == 3
    assert kind.__name__ in task.error


@pytest.fixture
def limit_digits():
    before = sys.get_int_max_str_digits()
    yield sys.set_int_max_str_digits
    sys.set_int_max_str_digits(before)


def test_an_integer_too_long_to_write_is_refused(journal, limit_digits):
    limit_digits(640)
    with pytest.raises(ValueError, match=r"argument 'n' .*digits"):
        journal.submit("echo", n=[10**640])
    assert journal.pending() == []


def test_a_long_integer_comes_back_whatever_the_readers_limit(path, pool, limit_digits):
    number = -(7**6000)
    limit_digits(0)
    with occupied(pool):
        journal = open_journal(path, pool)
        journal.submit("echo", number, 1.5, 2)
        journal.close(0)
    limit_digits(640)
    with open_journal(path, pool) as journal:
        assert journal.recover()[0].result(PATIENCE) == ((number, 1.5, 2), {})


@pytest.mark.parametrize(
    "freeze", [freezegun.freeze_time, lambda when: time_machine.travel(when, tick=False)]
)
def test_retries_and_close_keep_time_under_a_frozen_clock(path, pool, freeze):
    with freeze("2020-01-01"), closed_gate() as gate:
        journal = open_journal(path, pool, backoff=0.01)
        assert isinstance(journal.submit("broken").exception(PATIENCE), OSError)
        gate.occupy(pool)
        queued = journal.submit("echo")
        journal.close(0.01)
    assert queued.cancelled()


@pytest.mark.parametrize(("task_id", "error"), [(True, TypeError), (2**63, KeyError)])
def test_what_cannot_be_an_id_discards_nothing(path, pool, task_id, error):
    with Journal(path, pool, max_attempts=1) as journal:
        journal.register("broken", broken)
        journal.submit("broken").exception(PATIENCE)
        with pytest.raises(error):
            journal.discard(task_id)
        assert [task.id for task in journal.dead()] == [1]


def test_a_backoff_of_none_is_refused(path, pool):
    with pytest.raises(TypeError, match="backoff"):
        Journal(path, pool, backoff=None)
