"""A worker that waits for room in its own pool: it is refused, let in, or held back."""

import itertools
import threading

import pytest

import pyworkq

from ..options.helpers import HOUR, Flaky, pass_time
from ..support import PATIENCE, wait_until
from .helpers import assert_at_rest, echo
from .waits import await_waiting, is_on_spare


@pytest.mark.parametrize("last", ["waits for room", "waits for a result"])
def test_a_worker_that_waits_for_room_counts_as_waiting(make_pool, last):
    pool, both_run = make_pool(2, queue_size=1, policy="block"), threading.Barrier(2)
    queue_is_full = threading.Event()

    def wait_for_result():
        both_run.wait(PATIENCE)
        inner = pool.submit(abs, -1)
        queue_is_full.set()
        if last == "waits for a result":
            wait_until(lambda: pool._pyworkq_pool.blocked_workers)
        return inner.result()

    def wait_for_room():
        both_run.wait(PATIENCE)
        queue_is_full.wait(PATIENCE)
        if last == "waits for room":
            wait_until(lambda: any(view.waiting_on for view in pool._pyworkq_pool.workers()))
        return pool.submit(abs, -2)

    first, second = pool.submit(wait_for_result), pool.submit(wait_for_room)
    assert (first.result(PATIENCE), second.result(PATIENCE).result(PATIENCE)) == (1, 2)


@pytest.mark.parametrize("delay", [0, HOUR])
def test_a_blocked_worker_is_refused_when_the_other_waits_for_its_task(make_pool, gate, delay):
    pool = make_pool(2, queue_size=1, policy="block")
    blocked = pool.submit(lambda: (gate(), pool.submit(int)))
    waiting = pool.submit(blocked.exception)
    filler = pool.options(delay=delay).submit(int)
    gate.open()
    assert waiting.result(PATIENCE).reason == "deadlock"
    filler.cancel()


def test_a_blocked_worker_is_refused_when_the_other_waits_for_its_key(make_pool, gate):
    pool = make_pool(2, queue_size=2, policy="block")
    blocked = pool.options(key="k").submit(lambda: (gate(), pool.submit(int)))
    pool.submit(pool.options(key="k").submit(int).result)
    unrelated = pool.options(delay=HOUR).submit(int)
    gate.open()
    assert blocked.exception(PATIENCE).reason == "deadlock"
    unrelated.cancel()


def lend_then_widen(pool, inner):
    """A worker and its spare fill a pool of two, whose other worker is idle."""

    def widen():
        pool.resize(max_workers=2, core_workers=2, queue_size=0)
        pool.prestart()
        return inner()

    return pool.submit(lambda: pool.submit(widen).result())


def test_a_blocked_worker_is_refused_when_it_and_its_lender_hold_all_the_room(make_pool):
    pool = make_pool(1, queue_size=1, policy="block")
    outer = lend_then_widen(pool, lambda: pool.submit(int))
    assert outer.exception(PATIENCE).reason == "deadlock"
    assert pool.stats().pool_size == 2


def test_a_blocked_worker_is_not_refused_while_a_spares_task_can_go_on(make_pool, gate):
    pool, is_wide = make_pool(1, queue_size=1, policy="block"), threading.Event()
    outer = lend_then_widen(pool, lambda: (is_wide.set(), gate()))
    assert is_wide.wait(PATIENCE)
    pool.resize(queue_size=1)
    blocked = pool.submit(lambda: pool.submit(abs, -1))
    wait_until(lambda: pool._pyworkq_pool.blocked_workers or blocked.done())
    assert not pyworkq.wait([blocked], timeout=0.05).done
    gate.open()
    outer.result(PATIENCE)
    assert blocked.result(PATIENCE).result(PATIENCE) == 1


def test_an_initializer_is_not_refused_while_a_spares_task_can_go_on(make_pool, gate):
    def initializer():
        if not is_on_spare() and next(numbers) == 1:
            submitted.set_result(pool.submit(abs, -1))

    numbers, submitted = itertools.count(), pyworkq.Future()
    pool = make_pool(1, queue_size=1, policy="block", initializer=initializer)
    outer = lend_then_widen(pool, gate)
    wait_until(lambda: pool._pyworkq_pool.blocked_workers or submitted.done())
    assert not pyworkq.wait([submitted], timeout=0.05).done
    gate.open()
    outer.result(PATIENCE)
    assert submitted.result(PATIENCE).result(PATIENCE) == 1


def test_a_blocked_worker_is_not_refused_when_the_other_waits_for_a_delay(make_pool, gate):
    pool = make_pool(2, queue_size=1, policy="block")
    blocked = pool.submit(lambda: (gate(), pool.submit(abs, -1))[1])
    delayed = pool.options(delay=HOUR).submit(abs, -2)
    waiting = pool.submit(delayed.result)
    gate.open()
    await_waiting(pool, 2)
    pass_time(HOUR)
    assert (blocked.result(PATIENCE).result(PATIENCE), waiting.result(PATIENCE)) == (1, 2)


def test_workers_do_not_wait_for_a_task_to_expire_and_make_room(make_pool):
    def in_a_group():
        with pool.group() as group:
            return [group.submit(echo) for _ in range(3)]

    pool = make_pool(1, queue_size=1, policy="block", queue_timeout=HOUR)
    assert len(pool.submit(in_a_group).result(PATIENCE)) == 3
    blocked = pool.submit(lambda: [pool.submit(echo), pool.submit(echo)])
    assert blocked.exception(PATIENCE).reason == "deadlock"


@pytest.mark.parametrize("other_task", ["gets a spare", "is retried"])
def test_no_submit_is_refused_while_room_is_about_to_come(make_pool, other_task):
    """The one worker waits for room again and again, just as the other's task changes hands."""

    def wait_for_child():
        child = pool.submit(echo)
        has_filled.set()
        child.result()

    def wait_for_room():
        assert has_filled.wait(PATIENCE)
        return pool.submit(echo)

    pool = make_pool(2, queue_size=1, policy="block")
    retried = pool.options(retry=pyworkq.Retry(5, backoff=0))
    for _ in range(200):
        has_filled = threading.Event()
        pool.resize(queue_size=1 if other_task == "gets a spare" else 0)
        blocked = pool.submit(wait_for_room)
        if other_task == "gets a spare":
            other = pool.submit(wait_for_child)
        else:
            other = retried.submit(Flaky(4))
            has_filled.set()
        blocked.result(PATIENCE).result(PATIENCE)
        other.result(PATIENCE)
    assert pool.stats().rejected == 0


@pytest.mark.parametrize("policy", ["block", pyworkq.Block(0), pyworkq.Block(HOUR)], ids=str)
@pytest.mark.parametrize("workers", [1, 3])
def test_a_groups_submit_is_never_refused_and_never_runs_the_task(make_pool, policy, workers):
    this_thread = threading.local()

    def crawl(depth):
        assert not getattr(this_thread, "is_in_task", False)
        this_thread.is_in_task = True
        for _ in range(3 * (depth > 0)):
            group.submit(crawl, depth - 1)
        this_thread.is_in_task = False

    pool = make_pool(workers, queue_size=0, policy=policy)
    with pool.group() as group:
        group.submit(crawl, 5)
    assert (pool.stats().completed, pool.stats().rejected) == (364, 0)
    assert_at_rest(pool)


def test_a_producer_and_its_consumer_survive_a_moment_without_room(make_pool, gate):
    def producer():
        items = pyworkq.Queue()
        with pool.group() as group:
            total = group.submit(lambda: sum(iter(items.get, None)))
            items.put_many([1, 2, None])
        return total.result()

    pool = make_pool(2, queue_size=0, policy="block")
    gate.occupy(pool)
    outer = pool.submit(producer)
    wait_until(lambda: pool._pyworkq_pool.blocked_workers)
    gate.open()
    assert outer.result(PATIENCE) == 3


@pytest.mark.parametrize("queue_size", [0, 2])
def test_a_crawl_under_a_tight_bound_keeps_all_workers_busy(make_pool, queue_size):
    """Each page of the last level needs three others to be running at the same time."""
    all_busy = threading.Barrier(4)

    def crawl(depth):
        if depth == 0:
            all_busy.wait(PATIENCE)
        for _ in range(4 * (depth > 0)):
            group.execute(crawl, depth - 1)

    pool = make_pool(4, queue_size=queue_size, policy="block")
    with pool.group() as group:
        group.execute(crawl, 3)
    assert pool.stats().completed == 85


@pytest.mark.parametrize("producer_is", ["the group's owner", "a task of the group"])
def test_an_endless_producer_is_held_back_while_another_worker_can_make_room(
    make_pool, producer_is
):
    def consume():
        assert turns.acquire(timeout=PATIENCE)

    def produce(group):
        while True:
            group.execute(consume)

    def owner():
        with pool.group() as group:
            groups.put(group)
            produce(group) if producer_is == "the group's owner" else group.execute(produce, group)

    pool = make_pool(3, queue_size=2, policy="block")
    turns, groups = threading.Semaphore(0), pyworkq.Queue()
    outer = pool.submit(owner)
    group = groups.get(timeout=PATIENCE)
    try:
        for completed in range(0, 200, 50):
            wait_until(lambda done=completed: pool.stats().completed == done)
            wait_until(lambda: pool._pyworkq_pool.blocked_workers)
            assert pool.stats().accepted == completed + 5
            turns.release(50)
    finally:
        group.cancel()
        turns.release(5)
    outer.result(PATIENCE)
