import asyncio
import collections
import gc
import threading
import weakref

import pytest

import pyworkq

from ..support import PATIENCE, Gate, Payload, throw, wait_until, wait_until_freed
from .helpers import HOUR, await_held, pass_time, totals


@pytest.mark.parametrize("bound", [{}, {"queue_size": 3, "policy": "block"}])
@pytest.mark.parametrize("per_key", [1, 3])
def test_equal_keys_keep_their_order_and_their_limit(make_pool, per_key, bound):
    pool, lock = make_pool(8, per_key=per_key, **bound), threading.Lock()
    running, most, order = collections.Counter(), [0], collections.defaultdict(list)

    def task(key, number):
        with lock:
            running[key] += 1
            most[0] = max(most[0], running[key])
            order[key].append(number)
        pyworkq._engine.nap(0)
        with lock:
            running[key] -= 1

    for number in range(600):
        pool.options(key=("host", number % 3)).submit(task, number % 3, number)
    assert totals(pool) == (600, 0, 0, 0)
    assert most[0] <= per_key
    assert per_key > 1 or all(numbers == sorted(numbers) for numbers in order.values())


def test_a_task_that_waits_for_its_key_holds_no_worker(make_pool, gate):
    pool = make_pool(2)
    gate.occupy(pool.options(key="a"))
    waiting = [pool.options(key="a").submit(int) for _ in range(50)]
    assert pool.options(key="b").submit(abs, -1).result(PATIENCE) == 1
    assert (pool.stats().active, pool.stats().queued) == (1, 50)
    assert waiting[10].cancel()
    assert pool.stats().queued == 49
    gate.open()
    assert totals(pool) == (51, 0, 1, 0)


def test_a_busy_key_goes_to_the_back_of_the_queue(make_pool, gate):
    pool, order = make_pool(1), []
    gate.occupy(pool)
    for key in "aaabbb":
        pool.options(key=key).submit(order.append, key)
    gate.open()
    pool.shutdown()
    assert "".join(order) == "ababab"


@pytest.mark.parametrize("ending", ["fails", "is cancelled"])
def test_the_key_passes_on_however_its_holder_ends(make_pool, gate, ending):
    pool = make_pool(1)
    gate.occupy(pool)
    view = pool.options(key=0)
    first, second = view.submit(throw, OSError()), view.submit(abs, -2)
    assert ending == "fails" or first.cancel()
    gate.open()
    assert second.result(PATIENCE) == 2


def test_a_callback_does_not_keep_the_key(make_pool, gate):
    view, callback_gate = make_pool(2).options(key=1), Gate()
    (first,) = gate.occupy(view)
    first.add_done_callback(callback_gate)
    second = view.submit(abs, -2)
    gate.open()
    assert second.result(PATIENCE) == 2
    callback_gate.open()


def test_keys_with_equal_hashes_are_told_apart(make_pool, gate):
    pool = make_pool(3)
    assert hash(-1) == hash(-2)
    for key in -1, -2:
        gate.occupy(pool.options(key=key))
    waiting = [pool.options(key=key).submit(int) for key in (-1.0, -2.0)]
    assert pool._pyworkq_pool.deferred == 2
    gate.open()
    assert [future.result(PATIENCE) for future in waiting] == [0, 0]


def test_a_key_that_cannot_be_compared_fails_the_submit(make_pool, gate):
    class Awkward:
        def __hash__(self):
            return 1

        def __eq__(self, other):
            raise ArithmeticError

    pool = make_pool(2)
    gate.occupy(pool.options(key=Awkward()))
    with pytest.raises(ArithmeticError):
        pool.options(key=Awkward()).submit(int)
    assert pool.stats().accepted == 1


def test_an_idle_key_is_let_go_of(make_pool, gate):
    pool, keys = make_pool(1, queue_size=2), [Payload() for _ in range(4)]
    references = [weakref.ref(key) for key in keys]
    gate.occupy(pool.options(key=keys.pop()))
    kept = [pool.options(key=keys.pop()).submit(int) for _ in range(2)]
    with pytest.raises(pyworkq.RejectedExecutionError):
        pool.options(key=keys.pop()).submit(int)
    kept[0].cancel()
    gate.open()
    pyworkq.wait(kept)
    gc.collect()
    wait_until_freed(*references)


def test_resize_raises_and_lowers_the_limit(make_pool, gate):
    pool = make_pool(4)
    futures = [pool.options(key=1).submit(gate) for _ in range(4)]
    gate.await_arrivals(1)
    pool.resize(per_key=3)
    gate.await_arrivals(2)
    pool.resize(per_key=1)
    assert futures[0].running() and pool._pyworkq_pool.deferred == 1


def test_drain_hands_back_those_that_wait_in_their_order(make_pool, gate):
    pool = make_pool(4)
    for key in "ab":
        gate.occupy(pool.options(key=key))
    for number, key in enumerate("abba"):
        pool.options(key=key).submit(dict, number=number)
    drained = pool.drain(0)
    assert [task.kwargs["number"] for task in drained.unstarted] == [0, 1, 2, 3]
    assert all(task.future.cancelled() for task in drained.unstarted)


def test_discard_oldest_evicts_one_that_waits_for_its_key(make_pool, gate):
    pool = make_pool(1, queue_size=2, policy="discard_oldest")
    view = pool.options(key=1)
    gate.occupy(view)
    futures = [view.submit(abs, number) for number in range(5)]
    assert [future.done() for future in futures] == [True, True, True, False, False]
    gate.open()
    assert totals(pool) == (3, 0, 0, 3)


def test_the_wait_for_a_key_counts_towards_queue_timeout(make_pool, gate):
    pool = make_pool(2, queue_timeout=HOUR)
    gate.occupy(pool.options(key=1))
    future = pool.options(key=1).submit(int)
    pass_time(HOUR)
    assert future.exception(0).reason == "expired"
    gate.open()
    assert totals(pool) == (1, 0, 0, 1)


def test_a_task_that_waits_for_room_takes_no_turn_at_its_key(make_pool):
    pool, order = make_pool(1, queue_size=0, policy="block"), []

    async def main():
        delayed = pool.options(key=1, delay=HOUR).run(order.append, "has room")
        in_line = [pool.options(key=1).run(order.append, number) for number in range(20)]
        pass_time(HOUR)
        await asyncio.wait_for(asyncio.gather(delayed, *in_line), PATIENCE)

    asyncio.run(main())
    assert order == ["has room", *range(20)]


def test_a_worker_that_would_wait_for_room_behind_its_own_key_is_refused(make_pool):
    view = make_pool(2, queue_size=0, policy="block").options(key=1)
    error = view.submit(lambda: [view.submit(int), view.submit(int)]).exception(PATIENCE)
    assert error.reason == "deadlock"


def test_the_only_worker_runs_the_tasks_ahead_of_the_one_that_it_awaits(make_pool):
    pool, order = make_pool(1), []

    def outer():
        return [pool.options(key=1).submit(order.append, n) for n in range(3)][-1].result()

    pool.submit(outer).result(PATIENCE)
    assert order == [0, 1, 2]


def test_caller_runs_waits_for_room_rather_than_break_the_order(make_pool, gate):
    pool, threads = make_pool(1, queue_size=1, policy="caller_runs"), []
    view = pool.options(key=1)
    gate.occupy(view)
    view.submit(threads.append, None)
    await_held(pool, 1)
    task = lambda: threads.append(threading.current_thread())  # noqa: E731
    submitter = threading.Thread(target=view.submit, args=[task])
    submitter.start()
    gate.open()
    submitter.join(PATIENCE)
    pool.shutdown()
    assert threads[0] is None and threads[1] is not submitter


def test_a_priority_does_not_change_the_order_within_a_key(make_pool, gate):
    pool, order = make_pool(1, per_key=3), []
    gate.occupy(pool)
    for priority in "low", "high", "normal":
        pool.options(key=1, priority=priority).submit(order.append, priority)
    gate.open()
    pool.shutdown()
    assert order == ["low", "high", "normal"]


def test_a_blocked_holder_is_refused_although_another_worker_awaits_its_key(make_pool, gate):
    pool = make_pool(2, queue_size=1, policy="block")
    holder = pool.options(key=1).submit(lambda: (gate(), pool.submit(int)))
    behind = pool.options(key=1).submit(int)
    pool.submit(behind.result)
    gate.open()
    assert holder.exception(PATIENCE).reason == "deadlock"


def test_a_refusal_that_is_kept_does_not_keep_the_key(make_pool, gate):
    pool, key = make_pool(1, queue_size=0), Payload()
    gate.occupy(pool)
    reference = weakref.ref(key)
    try:
        pool.options(key=key).submit(int)
    except pyworkq.RejectedExecutionError as error:
        key.error = error
    del key
    gc.collect()
    assert reference() is None


def test_the_timer_runs_no_finalizer_of_an_expired_task(make_pool, gate):
    pool, threads = make_pool(1, queue_timeout=HOUR), pyworkq.Queue()

    class Watched:
        def __del__(self):
            threads.put(threading.current_thread().name)

    gate.occupy(pool)
    pool.options(key=Watched()).submit(id, Watched())
    pass_time(HOUR)
    wait_until(lambda: gc.collect() >= 0 and threads.qsize() == 2)
    assert "pyworkq-timer" not in threads.get_many(2)


def test_a_pool_that_queues_first_grows_when_held_tasks_have_filled_it(make_pool):
    pool = make_pool(2, core_workers=1, queue_size=2, growth="queue_first", policy="block")
    outer = pool.submit(lambda: [pool.options(key=1).submit(int) for _ in range(6)])
    assert len(outer.result(PATIENCE)) == 6
