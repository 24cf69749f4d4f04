"""Submit against cancel, resize, retirement and shutdown. Each task ends exactly once."""

import contextlib
import itertools
import random
import sys
import threading
import time
from collections import Counter
from functools import partial

import pytest

from pyworkq import Block, RejectedExecutionError

from ..support import PATIENCE
from .helpers import assert_at_rest, assert_stats, echo, race

POLICIES = ["abort", "caller_runs", "discard", "discard_oldest", "block", Block(0.0001)]

each_policy = pytest.mark.parametrize("policy", POLICIES, ids=str)
bounded = pytest.mark.parametrize("queue_size", [0, 3])


@pytest.fixture(autouse=True)
def frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


class Clients:
    """Submits numbered tasks from any thread, and accounts for each."""

    def __init__(self, pool):
        self.pool = pool
        self.futures, self.raised, self.runs, self.endings = {}, [], [], []

    def submit(self, client, count, cancels=False):
        for key in zip(itertools.repeat(client), range(count)):
            try:
                self.futures[key] = future = self.pool.submit(self.run, key)
            except RejectedExecutionError:
                self.raised.append(key)
                continue
            except RuntimeError as error:
                assert "after shutdown" in str(error)
                return
            future.add_done_callback(lambda _, key=key: self.endings.append(key))
            if cancels and key[1] % 2:
                future.cancel()

    def run(self, key):
        self.runs.append(key)

    def submitters(self, count, **options):
        return [partial(self.submit, client, count, **options) for client in range(3)]

    def audit(self):
        self.pool.shutdown()
        assert all(future.done() for future in self.futures.values())
        assert Counter(self.endings) == Counter(self.futures.keys())
        ended = {key: future for key, future in self.futures.items() if not future.cancelled()}
        ran = [key for key, future in ended.items() if future.exception() is None]
        assert Counter(self.runs) == Counter(ran)
        stats = self.pool.stats()
        assert stats.completed + stats.caller_ran == len(ran)
        # A cancel that overlaps a drop ends the future, but the task has counted as dropped.
        assert stats.cancelled <= len(self.futures) - len(ended) <= stats.cancelled + stats.dropped
        assert stats.accepted + stats.rejected == len(self.futures) + len(self.raised)
        assert_at_rest(self.pool)


@each_policy
@bounded
def test_submit_races_with_cancel(make_pool, policy, queue_size):
    clients = Clients(make_pool(2, queue_size=queue_size, policy=policy))
    race(*clients.submitters(300, cancels=True))
    clients.audit()


@each_policy
@pytest.mark.parametrize("growth", ["eager", "queue_first"])
def test_submit_races_with_resize(make_pool, policy, growth):
    pool = make_pool(2, core_workers=1, queue_size=1, policy=policy, growth=growth)
    clients, choose = Clients(pool), random.Random(3).randint

    def resize():
        for _ in range(60):
            pool.resize(
                max_workers=choose(1, 5),
                core_workers=choose(0, 1),
                queue_size=choose(0, 4),
                keep_alive=choose(0, 1),
            )
            time.sleep(0)

    race(resize, *clients.submitters(200, cancels=True))
    clients.audit()
    assert pool.stats().largest <= 5


@each_policy
def test_submit_races_with_expiry(make_pool, policy):
    clients = Clients(make_pool(1, queue_size=3, policy=policy, queue_timeout=0.0001))
    race(*clients.submitters(200, cancels=True))
    clients.audit()


@each_policy
@pytest.mark.parametrize("queue_size", [None, 0, 3])
def test_submit_races_with_shutdown(make_pool, policy, queue_size):
    def shut_down(clients, head_start):
        while len(clients.futures) + len(clients.raised) < head_start:
            time.sleep(0)
        clients.pool.shutdown(wait=head_start % 3 == 0, cancel_futures=head_start % 2 == 0)

    for head_start in range(0, 30, 5):
        clients = Clients(make_pool(2, queue_size=queue_size, policy=policy))
        race(partial(shut_down, clients, head_start), *clients.submitters(100))
        clients.audit()


@pytest.mark.parametrize("keep_alive", [0, 0.00005, 0.0002])
@pytest.mark.parametrize("queue_size", [None, 0])
def test_a_task_submitted_as_the_last_worker_retires_still_runs(make_pool, keep_alive, queue_size):
    pool = make_pool(1, core_workers=0, keep_alive=keep_alive, queue_size=queue_size)
    pause = random.Random(3).uniform
    for number in range(100):
        assert pool.submit(echo, number).result(PATIENCE) == number
        time.sleep(pause(0, keep_alive * 2))
    assert_stats(pool, largest=1)


def test_handoff_refuses_no_client_while_workers_come_and_go(make_pool):
    pool = make_pool(4, core_workers=0, keep_alive=0, queue_size=0)

    def client():
        return [pool.submit(echo, number).result(PATIENCE) for number in range(200)]

    assert race(*[client] * 4) == [list(range(200))] * 4


def test_no_task_starts_after_shutdown_with_cancel_futures_has_returned(make_pool):
    def submit_until_refused(pool, accepted, under_way):
        with contextlib.suppress(RuntimeError):
            while len(accepted) < 5000:
                accepted.append(pool.submit(int))
                under_way.set()

    clients = make_pool(3)
    for _ in range(150):
        pool, accepted, under_way = make_pool(2), [], threading.Event()
        runs = [clients.submit(submit_until_refused, pool, accepted, under_way) for _ in range(3)]
        assert under_way.wait(PATIENCE)
        pool.shutdown(wait=False, cancel_futures=True)
        stats = pool.stats()
        unstarted = [each for each in accepted[-20:] if not (each.running() or each.done())]
        assert [run.result(PATIENCE) for run in runs] == [None] * 3
        pool.shutdown()
        assert (unstarted, pool.stats().cancelled) == ([], stats.cancelled)
