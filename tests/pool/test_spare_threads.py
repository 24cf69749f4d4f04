"""The life of a spare thread, and what spares cost."""

import itertools
import threading
import time
import weakref
from concurrent.futures.thread import BrokenThreadPool

import pytest

import pyworkq

from ..options.helpers import HOUR
from ..support import PATIENCE, Payload, run_python, wait_until, wait_until_freed
from .helpers import assert_at_rest, assert_stats, echo
from .waits import GROUP_WAYS, ON_FUTURES, WAYS, await_waiting, is_on_spare


def spares_thread(pool):
    return pool.submit(lambda: pool.submit(threading.current_thread).result()).result(PATIENCE)


def first_error(error):
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    return error


def test_a_spare_comes_from_the_factory_and_has_had_the_initializer(make_pool):
    class Ours(threading.Thread):
        pass

    initialized = []
    pool = make_pool(
        1, "db", lambda: initialized.append(threading.current_thread()), thread_factory=Ours
    )
    spare = spares_thread(pool)
    assert (type(spare), spare.name, initialized[1:]) == (Ours, "db_spare_1", [spare])
    assert_stats(pool, pool_size=1, largest=1)


def test_a_spares_initializer_that_fails_breaks_the_pool(make_pool):
    pool = make_pool(1, initializer=lambda: 1 / (not is_on_spare()))
    parent = pool.submit(lambda: pool.submit(echo).exception())
    assert isinstance(parent.result(PATIENCE), BrokenThreadPool)


@pytest.mark.parametrize("way", WAYS)
def test_a_spare_is_reused(make_pool, way):
    def parent():
        threads = set()
        for _ in range(20):
            threads.update(WAYS[way](pool, lambda _: threading.current_thread(), [0]))
        return threads

    pool = make_pool(1)
    assert len(pool.submit(parent).result(PATIENCE)) < 10


def test_threads_grow_with_the_depth_of_a_recursion_and_not_with_its_size(make_pool):
    def tree(depth):
        threads.add(threading.current_thread())
        list(pool.map(tree, [depth - 1] * 5 * (depth > 0)))

    pool, threads = make_pool(1), set()
    pool.submit(tree, 4).result(PATIENCE)
    assert pool.stats().completed == 781 and 5 <= len(threads) < 50


@pytest.mark.slow
def test_an_idle_spare_ends_by_itself_and_another_can_start(make_pool):
    pool = make_pool(1)
    first = spares_thread(pool)
    first.join(PATIENCE)
    assert not first.is_alive()
    assert spares_thread(pool) is not first


def test_shutdown_ends_an_idle_spare(make_pool):
    pool = make_pool(1)
    spare = spares_thread(pool)
    pool.shutdown()
    assert not spare.is_alive()


def test_an_idle_spare_keeps_no_task_and_no_executor():
    pool, argument = pyworkq.ThreadPoolExecutor(1), Payload()
    pool.submit(lambda p, a: p.submit(echo, a).result(), pool, argument).result(PATIENCE)
    references = weakref.ref(pool), weakref.ref(argument)
    del pool, argument
    wait_until_freed(*references)


def test_a_diagnosis_shows_the_spare_and_its_task(make_pool, gate):
    def child():
        gate()

    pool = make_pool(1, "db")
    pool.submit(lambda: pool.submit(child).result())
    gate.await_arrivals()
    diagnosis = pool.diagnose(0)
    assert diagnosis.cause != "deadlock"
    assert "db_spare_1" in str(diagnosis) and "child" in str(diagnosis)


@pytest.mark.parametrize("way", ["result", "stdlib wait", "with"])
def test_a_chain_may_be_200_deep(make_pool, way):
    def chain(length):
        return length and 1 + sum(WAYS[way](pool, chain, [length - 1]))

    pool = make_pool(1)
    assert pool.submit(chain, 200).result(PATIENCE) == 200
    error = first_error(pool.submit(chain, 201).exception(PATIENCE))
    assert isinstance(error, RecursionError) and "a chain 200 deep" in str(error)
    pool.shutdown()
    assert_at_rest(pool)


def test_a_chain_needs_no_large_stack():
    process = run_python("""
        import threading, pyworkq
        threading.stack_size(256 * 1024)
        pool = pyworkq.ThreadPoolExecutor(1)
        def endless(_):
            return sum(pool.map(endless, [0], ordered=False))
        print(pool.submit(endless, 0).exception())
    """)
    assert "a chain 200 deep" in process.stdout


class CannotStart(threading.Thread):
    def start(self):
        raise RuntimeError("can't start new thread")


class EndsEarly(threading.Thread):
    def run(self):
        pass


@pytest.mark.parametrize("failing", [CannotStart, EndsEarly])
@pytest.mark.parametrize("way", WAYS)
def test_the_wait_raises_if_no_spare_can_start_and_the_pool_goes_on(make_pool, way, failing):
    kinds = [threading.Thread]
    pool = make_pool(1, thread_factory=lambda **keywords: kinds[-1](**keywords))
    pool.prestart()
    kinds.append(failing)
    error = first_error(pool.submit(lambda: list(WAYS[way](pool, echo, [1]))).exception(PATIENCE))
    assert isinstance(error, RecursionError) and isinstance(error.__cause__, RuntimeError)
    kinds.pop()
    assert pool.submit(lambda: list(WAYS[way](pool, echo, [2]))).result(PATIENCE) == [2]
    pool.shutdown()
    assert_at_rest(pool)


@pytest.mark.parametrize("way", GROUP_WAYS)
def test_a_group_that_gets_no_spare_still_outlasts_its_running_tasks(make_pool, gate, way):
    kinds = [threading.Thread]
    pool = make_pool(2, thread_factory=lambda **keywords: kinds[-1](**keywords))
    pool.prestart()
    kinds.append(CannotStart)

    def items():
        yield "runs"
        gate.await_arrivals()
        yield "is cancelled"

    parent = pool.submit(WAYS[way], pool, gate, items())
    wait_until(lambda: pool.stats().cancelled)
    assert not pyworkq.wait([parent], 0.02).done
    gate.open()
    assert isinstance(first_error(parent.exception(PATIENCE)), RecursionError)


class Counted(pyworkq.Future):
    """Stands for a task, as a journal's future does, and counts how often the pool asks for it."""

    def __init__(self, task, counter):
        self.task, self.counter = task, counter
        task.add_done_callback(lambda _: self.set_result(None))

    def _task_in(self, pool):
        next(self.counter)
        return self.task


def test_each_waiting_worker_adds_the_same_work(make_pool):
    workers, counter, began = 200, itertools.count(), time.monotonic()
    pool = make_pool(workers)
    late = Counted(pool.options(delay=HOUR).submit(echo), counter)
    waiters = [pool.submit(late.result) for _ in range(workers)]
    await_waiting(pool, workers)
    questions, polls = next(counter), 6 + 4 * (time.monotonic() - began)
    late.task.cancel()
    assert not pyworkq.wait(waiters, PATIENCE).not_done
    assert workers <= questions < 4 * workers * polls


@pytest.mark.parametrize("way", ["wait", "as_completed", "stdlib wait", "stdlib as_completed"])
def test_each_awaited_task_adds_the_same_work_beside_an_unrelated_delay(make_pool, way):
    def parent():
        ON_FUTURES[way]([Counted(pool.submit(echo), counter) for _ in range(500)])

    pool, counter = make_pool(1), itertools.count()
    pool.options(delay=HOUR).submit(echo)
    pool.submit(parent).result(PATIENCE)
    assert 500 <= next(counter) < 20 * 500
