"""Workers that die, are killed, or cannot start."""

import os
import random
import signal
import time
from concurrent.futures.process import BrokenProcessPool

import pytest

import pyworkq
from pyworkq import Retry, WorkerDied

from ..soak.processes import play
from ..support import PATIENCE, needs_proc, throw, wait_until
from .support import (
    FORKS,
    await_starts,
    board,
    children,
    die,
    has_ended,
    held,
    mark,
    occupy,
    open_gate,
    resources,
)

pytestmark = FORKS


def die_the_first_time(place):
    if board[mark(place)] == 1:
        die()
    return place


def hang_the_first_time(place):
    if board[mark(place)] == 1:
        time.sleep(PATIENCE * 2)
    return place


def die_at_multiples_of_1000(place):
    return mark(place) if place % 1000 else die(mark(place))


class DiesOnceRead:
    """A large result, whose first part kills the process that is still sending the rest."""

    def __reduce__(self):
        return os.kill, (os.getpid(), signal.SIGKILL)


def die_while_answering():
    return [DiesOnceRead(), bytes(100_000), bytes(5_000_000)]


def test_only_the_running_task_fails_and_the_worker_is_replaced(process_pool):
    pool = process_pool(2)
    [other] = occupy(pool)
    pid = pool.submit(os.getpid).result()
    killed, exited, after = pool.submit(die), pool.submit(os._exit, 7), pool.submit(mark, 1)
    error = killed.exception()
    assert isinstance(error, WorkerDied) and isinstance(error, BrokenProcessPool)
    assert (error.pid, error.exitcode) == (pid, -signal.SIGKILL) and "SIGKILL" in str(error)
    assert exited.exception().exitcode == 7 and after.result() == 1
    open_gate()
    assert other.exception() is None


@needs_proc
def test_the_death_of_an_idle_worker_fails_no_task(process_pool):
    pool = process_pool(1)
    os.kill(pid := pool.submit(os.getpid).result(), signal.SIGKILL)
    wait_until(lambda: has_ended(pid))
    assert pool.submit(len, bytes(1_000_000)).result() == 1_000_000


def test_a_death_in_the_middle_of_a_large_result_fails_that_task(process_pool):
    pool = process_pool(1)
    assert isinstance(pool.submit(die_while_answering).exception(), WorkerDied)
    assert pool.submit(mark, 1).result() == 1


def test_a_death_in_a_batch_fails_one_item_and_repeats_none(process_pool):
    results = process_pool(2).map(die_at_multiples_of_1000, range(5000), return_exceptions=True)
    expected = [each if each % 1000 else "died" for each in range(5000)]
    assert ["died" if type(each) is WorkerDied else each for each in results] == expected
    assert board[:5000] == b"\1" * 5000


def test_retry_runs_a_task_again_after_a_death(process_pool):
    view = process_pool(1).options(retry=Retry(2, on=WorkerDied, backoff=0))
    assert view.submit(die_the_first_time, 5).result() == 5


@needs_proc
def test_a_timeout_kills_and_replaces_the_worker(process_pool):
    pool = process_pool(1)
    pid = pool.submit(os.getpid).result()
    late = pool.options(timeout=0.01).submit(time.sleep, PATIENCE * 2)
    assert isinstance(late.exception(PATIENCE), TimeoutError)
    assert pool.submit(os.getpid).result(PATIENCE) != pid and has_ended(pid)


def test_retry_runs_a_task_again_after_a_timeout(process_pool):
    view = process_pool(1).options(timeout=0.2, retry=Retry(100, backoff=0))
    assert view.submit(hang_the_first_time, 5).result(PATIENCE) == 5


@pytest.mark.parametrize("initializer", [(throw, ValueError()), (die,)], ids=["raises", "dies"])
def test_an_initializer_that_always_fails_breaks_the_pool(process_pool, initializer):
    pool = process_pool(1, initializer=initializer[0], initargs=initializer[1:])
    assert type(pool.submit(int).exception()) is BrokenProcessPool
    with pytest.raises(BrokenProcessPool):
        pool.submit(int)


def test_a_broken_pool_ends_a_map(process_pool):
    pool = process_pool(2, initializer=os._exit, initargs=(1,))
    with pytest.raises(BrokenProcessPool):
        list(pool.map(mark, range(100)))


def test_a_worker_that_is_killed_as_it_starts_is_replaced(process_pool):
    pool = process_pool(1, initializer=die_the_first_time, initargs=(0,))
    assert pool.submit(mark, 1).result() == 1


@needs_proc
def test_the_pool_outlives_the_process_that_forks_its_workers(process_pool):
    before, pool = children(), process_pool(1)
    pool.submit(die).exception()
    running = pool.submit(held, 0)
    await_starts(0)
    [template] = children() - before
    os.kill(template, signal.SIGKILL)
    wait_until(lambda: has_ended(template))
    open_gate()
    assert running.result() == 0
    assert isinstance(pool.submit(die).exception(), WorkerDied)
    assert pool.submit(mark, 1).result() == 1


@pytest.mark.parametrize(("method", "number"), [("terminate_workers", 15), ("kill_workers", 9)])
def test_workers_can_be_ended_at_once(process_pool, method, number):
    pool = process_pool(2)
    running, queued = occupy(pool, 2), pool.submit(int)
    getattr(pool, method)()
    assert [each.exception().exitcode for each in running] == [-number] * 2
    assert queued.cancelled()


@needs_proc
@pytest.mark.parametrize("seed", range(6))
def test_random_kills_lose_no_task_and_leave_nothing_behind(seed):
    assert play(random.Random(seed))["tasks"]


@needs_proc
@pytest.mark.parametrize("core_workers", [None, 0])
def test_a_dropped_executor_finishes_its_tasks_and_leaves_nothing_behind(
    process_pool, core_workers
):
    before = resources()
    context = process_pool(1)._mp_context
    pool = pyworkq.ProcessPoolExecutor(2, context, core_workers=core_workers, keep_alive=0.001)
    results = pool.map(mark, range(100))
    if core_workers == 0:
        wait_until(lambda pool=pool: not pool.stats().pool_size)
    del pool
    assert list(results) == [*range(100)]

    def is_clean():
        processes, descriptors, mappings = resources()
        return processes <= before[0] and descriptors <= before[1] and mappings <= before[2]

    wait_until(is_clean)
