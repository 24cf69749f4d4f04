"""wait() and as_completed(): ours and the stdlib's (`futures`), on our futures and on a mix."""

import concurrent.futures
import itertools
import operator
import random
import threading
import weakref
from concurrent.futures import ALL_COMPLETED, FIRST_COMPLETED, FIRST_EXCEPTION

import pytest

import pyworkq

from ..support import PATIENCE, throw, wait_until

CONDITIONS = [ALL_COMPLETED, FIRST_COMPLETED, FIRST_EXCEPTION]


@pytest.fixture(params=["ours", "mixed"])
def pending(request):
    """Makes a list of pending futures."""
    kinds = [pyworkq.Future] + [concurrent.futures.Future] * (request.param == "mixed")
    return lambda count: [kind() for kind in itertools.islice(itertools.cycle(kinds), count)]


@pytest.fixture
def soon():
    """Makes a call on another thread, most likely once the test has begun to wait."""
    timers = []

    def call(function, *args):
        timers.append(threading.Timer(0.005, function, args))
        timers[-1].start()

    yield call
    for timer in timers:
        timer.join()


class TestWait:
    @pytest.mark.parametrize("condition", CONDITIONS)
    def test_with_no_futures_it_returns_at_once(self, futures, condition):
        assert futures.wait([], return_when=condition) == (set(), set())

    @pytest.mark.parametrize("timeout", [0, -1, 0.005])
    def test_a_timeout_returns_named_sets_of_what_there_is(self, futures, pending, timeout):
        done, *others = tasks = pending(3)
        done.set_result(None)
        outcome = futures.wait(iter(tasks * 2), timeout)
        assert (outcome.done, outcome.not_done) == ({done}, set(others))

    def test_all_completed_waits_past_a_failure(self, futures, pending, soon):
        last, failed = tasks = pending(2)
        failed.set_exception(ValueError())
        soon(last.set_result, None)
        assert futures.wait(tasks) == (set(tasks), set())

    def test_first_completed_returns_with_one(self, futures, pending, soon):
        first, *others = tasks = pending(3)
        soon(first.set_result, None)
        for _ in ("before it ends", "after"):
            assert futures.wait(tasks, return_when=FIRST_COMPLETED) == ({first}, set(others))

    def test_first_exception_waits_past_a_result(self, futures, pending, soon):
        fails, returns, never = tasks = pending(3)
        soon(lambda: (returns.set_result(None), fails.set_exception(ValueError())))
        for _ in ("before it fails", "after"):
            assert futures.wait(tasks, return_when=FIRST_EXCEPTION) == ({fails, returns}, {never})

    def test_first_exception_without_one_waits_for_all(self, futures, pending, soon):
        cancelled, returns = tasks = pending(2)
        soon(lambda: (cancelled.cancel(), returns.set_result(None)))
        assert futures.wait(tasks, return_when=FIRST_EXCEPTION) == (set(tasks), set())

    def test_an_unknown_condition_is_a_value_error(self, futures, pending):
        with pytest.raises(ValueError, match="Invalid return condition"):
            futures.wait(pending(2), return_when="SOME")

    @pytest.mark.parametrize("condition", CONDITIONS)
    def test_it_leaves_no_waiter_behind(self, futures, pending, condition):
        tasks = pending(2)
        futures.wait(tasks, 0.001, condition)
        assert [task._waiters for task in tasks] == [[], []]


class TestAsCompleted:
    def test_each_comes_once_in_the_order_of_ending(self, futures, pending):
        tasks = pending(6)
        tasks[3].set_result(None)
        ended = futures.as_completed(tasks * 2, PATIENCE)
        assert next(ended) is tasks[3]
        for index in 5, 0, 4, 1, 2:
            tasks[index].set_exception(ValueError())
        assert [tasks.index(task) for task in ended] == [5, 0, 4, 1, 2]

    @pytest.mark.parametrize("timeout", [0, -1, 0.005])
    def test_a_timeout_counts_the_unfinished(self, futures, pending, timeout):
        tasks = pending(3)
        tasks[0].set_result(None)
        ended = futures.as_completed(tasks * 2, timeout)
        assert next(ended) is tasks[0]
        with pytest.raises(TimeoutError, match=r"^2 \(of 3\) futures unfinished$"):
            next(ended)

    def test_a_yielded_future_is_not_kept(self, futures, pending):
        tasks = pending(4)
        ended = futures.as_completed(tasks.copy())
        while tasks:
            tasks.pop().set_result(None)
            reference = weakref.ref(next(ended))
            assert reference() is None

    def test_closing_it_leaves_no_waiter_and_cancels_nothing(self, futures, pending):
        tasks = pending(3)
        tasks[0].set_result(None)
        ended = futures.as_completed(tasks)
        next(ended)
        ended.close()
        assert [task._waiters for task in tasks] == [[], [], []]
        assert not any(task.cancelled() for task in tasks)


class TestCancelled:
    """In the stdlib, waiters hear of a cancellation only when a worker reaches the task."""

    @pytest.mark.parametrize("condition", CONDITIONS)
    @pytest.mark.parametrize("how", ["cancel", "shutdown"])
    def test_waiters_hear_at_once(self, futures, make_pool, gate, soon, condition, how):
        pool = make_pool(1)
        gate.occupy(pool)
        task = pool.submit(int)
        soon(task.cancel if how == "cancel" else lambda: pool.shutdown(False, cancel_futures=True))
        for _ in ("before it is cancelled", "after"):
            assert futures.wait([task], PATIENCE, condition).done == {task}
        assert list(futures.as_completed([task], 0)) == [task]

    def test_one_manual_notification_returns_false_and_tells_nobody_twice(self, futures):
        done, cancelled, last = tasks = [pyworkq.Future() for _ in range(3)]
        done.set_result(None)
        ended = futures.as_completed(tasks, PATIENCE)
        next(ended)
        cancelled.cancel()
        assert cancelled.set_running_or_notify_cancel() is False
        last.set_result(None)
        assert list(ended) == [cancelled, last]


class TestTheStdlibsProtocol:
    class Waiter(list):
        def add_result(self, future):
            self.append("result")

        def add_exception(self, future):
            self.append("exception")

        def add_cancelled(self, future):
            self.append("cancelled")

    def test_a_future_does_not_end_unseen_while_its_condition_is_held(self, new_pool):
        pool, finish, waiter = new_pool(1), threading.Event(), self.Waiter()
        future = pool.submit(finish.wait)
        with future._condition, future._condition:
            finish.set()
            # Ours can run another task meanwhile. The stdlib's worker waits for the condition.
            if isinstance(future, pyworkq.Future):
                pool.submit(int).result(PATIENCE)
            assert future._state in ("PENDING", "RUNNING")
            future._waiters.append(waiter)
        pool.shutdown()
        assert (future._state, waiter) == ("FINISHED", ["result"])

    def test_each_waiter_is_told_once_how_the_future_ended(self, futures):
        tasks, waiter = [futures.Future() for _ in range(3)], self.Waiter()
        for task in tasks:
            task._waiters.append(waiter)
        tasks[0].set_result(None)
        tasks[1].set_exception(ValueError())
        tasks[2].cancel()
        tasks[2].set_running_or_notify_cancel()
        futures.wait(tasks)
        assert waiter == ["result", "exception", "cancelled"]

    def test_the_condition_keeps_other_threads_out(self, futures, new_pool):
        future, pool = futures.Future(), new_pool(1)
        with future._condition:
            assert pool.submit(future._condition.acquire, False).result() is False
            assert pool.submit(future._condition.acquire, True, 0.005).result() is False
            assert type(pool.submit(future._condition.release).exception()) is RuntimeError

    def test_an_assigned_state_wakes_a_reader(self, futures, soon):
        future = futures.Future()

        def finish():
            with future._condition:
                future._state = "FINISHED"
                future._result = 42
                future._condition.notify_all()

        soon(finish)
        with future._condition:
            while future._state != "FINISHED":
                assert future._condition.wait(PATIENCE)
        assert future.result(0) == 42


def test_thousands_of_futures_of_two_pools_are_each_seen_once(futures, make_pool):
    with concurrent.futures.ThreadPoolExecutor(2) as theirs:
        pools = [make_pool(3), make_pool(1), theirs]
        tasks = [pools[number % 3].submit(abs, number) for number in range(3000)]
        results = [task.result(0) for task in futures.as_completed(tasks, PATIENCE)]
    assert sorted(results) == list(range(3000))


def test_waiters_of_every_kind_racing_on_the_same_futures_all_finish(make_pool):
    def by_as_completed(module, tasks):
        return list(module.as_completed(tasks, PATIENCE))

    def by_wait(module, tasks, condition):
        seen = []
        while tasks:
            done, tasks = module.wait(tasks, PATIENCE, condition)
            assert done
            seen += done
        return seen

    pool, watchers, chance = make_pool(3), make_pool(8), random.Random(1)
    for _ in range(40):
        start = threading.Event()
        for _ in range(3):
            pool.submit(start.wait)
        tasks = [pool.submit(chance.choice([id, throw]), ValueError()) for _ in range(20)]
        watching = []
        for module in pyworkq, concurrent.futures:
            watching.append(watchers.submit(by_as_completed, module, tasks))
            watching += [watchers.submit(by_wait, module, tasks, each) for each in CONDITIONS]
        wait_until(watching[-1].running)
        start.set()
        for task in chance.sample(tasks, 5):
            task.cancel()
        for watcher in watching:
            assert sorted(watcher.result(), key=id) == sorted(tasks, key=id)


@pytest.mark.parametrize("held", ["lock", "event._cond"])
@pytest.mark.parametrize("how", ["cancel", "shutdown", "evict"])
def test_a_future_ended_by_a_thread_that_holds_its_waiters_lock_is_still_heard_of(
    make_pool, gate, held, how
):
    """As when a signal handler or a finalizer interrupts the stdlib's as_completed."""
    pool, done = make_pool(1, queue_size=1, policy="discard_oldest"), pyworkq.Future()
    done.cancel()
    gate.occupy(pool)
    future = pool.submit(int)
    ended = concurrent.futures.as_completed([done, future], PATIENCE)
    next(ended)
    with operator.attrgetter(held)(future._waiters[0]):
        if how == "cancel":
            future.cancel()
        elif how == "shutdown":
            pool.shutdown(wait=False, cancel_futures=True)
        else:
            pool.submit(int)
        assert future.done()
    assert list(ended) == [future]
