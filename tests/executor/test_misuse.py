"""Careless or hostile use of the stdlib's private attributes, which pyworkq exposes too."""

import copy
import pickle

import pytest

import pyworkq

from ..support import PATIENCE, run_with

ABUSE = """
    import logging, operator, random
    logging.disable()
    STATES = ["PENDING", "RUNNING", "CANCELLED", "CANCELLED_AND_NOTIFIED", "FINISHED"]
    JUNK = [None, 0, -1, 2**70, "text", [], object(), ValueError, ValueError(), id, *STATES]
    NAMES = ["_state", "_result", "_exception", "_condition", "_waiters", "_done_callbacks"]

    def holding_condition(future, junk):
        with future._condition, future._condition:
            chance.choice(FUTURE_ABUSES[:-1])(future, junk)
            future._condition.wait(0)
            future._condition.notify_all()

    FUTURE_ABUSES = [
        lambda future, junk: setattr(future, "_state", chance.choice(STATES)),
        lambda future, junk: setattr(future, chance.choice(NAMES), junk),
        lambda future, junk: delattr(future, chance.choice(NAMES)),
        lambda future, junk: [getattr(future, name) for name in NAMES],
        lambda future, junk: future._waiters.append(junk),
        lambda future, junk: future._waiters.clear(),
        lambda future, junk: future._done_callbacks.insert(0, junk),
        lambda future, junk: future.add_done_callback(operator.methodcaller("_invoke_callbacks")),
        lambda future, junk: future.add_done_callback(lambda f: f._done_callbacks.clear()),
        lambda future, junk: future._invoke_callbacks(),
        lambda future, junk: future._get_snapshot(),
        lambda future, junk: future._condition.release(),
        lambda future, junk: future.__init__(),
        lambda future, junk: vars(future).update(dict.fromkeys(NAMES, junk)),
        lambda future, junk: future.set_result(junk),
        lambda future, junk: future.set_exception(junk),
        lambda future, junk: future.set_running_or_notify_cancel(),
        lambda future, junk: future.cancel(),
        lambda future, junk: (repr(future), future.exception(0), future.result(0)),
        lambda future, junk: futures.wait([future], 0, "FIRST_EXCEPTION"),
        lambda future, junk: list(futures.as_completed([future], 0)),
        holding_condition,
    ]

    def abuse(abuses, victim):
        try:
            chance.choice(abuses)(victim, chance.choice(JUNK))
        except Exception:
            pass

    def check(pool):
        barrier = threading.Barrier(2)
        print(sum(pool.map(barrier.wait, [PATIENCE] * 2)))
        pool.shutdown()
        stats = pool.stats()
        print(stats.accepted - stats.completed - stats.cancelled - stats.dropped)

    sys.setswitchinterval(1e-5)
"""


@pytest.mark.parametrize("seed", range(3))
def test_abusing_futures_from_several_threads_costs_the_pool_nothing(seed):
    program = f"""
        chance, pool, spoiled = random.Random({seed}), futures.ThreadPoolExecutor(2), []
        tasks = [futures.Future() for _ in range(8)]

        def task(argument):
            time.sleep(0)
            if argument != [1, 2, 3]:
                spoiled.append(argument)

        def attack(_):
            for _ in range(1500):
                tasks[chance.randrange(1, 8)] = pool.submit(task, [1, 2, 3])
                for _ in range(4):
                    abuse(FUTURE_ABUSES, chance.choice(tasks))

        with futures.ThreadPoolExecutor(3) as attackers:
            list(attackers.map(attack, range(3)))
        gc.collect()
        check(pool)
        print(spoiled)
    """
    assert run_with(pyworkq, ABUSE, program).stdout.split() == ["1", "0", "[]"]


def test_abusing_the_executor_loses_no_task():
    program = """
        chance, pool, tasks = random.Random(1), futures.ThreadPoolExecutor(2), []
        POOL_NAMES = ["_threads", "_work_queue", "_shutdown_lock", "_pyworkq_pool"]
        POOL_ABUSES = [
            lambda pool, junk: setattr(pool, chance.choice(POOL_NAMES), junk),
            lambda pool, junk: delattr(pool, chance.choice(POOL_NAMES)),
            lambda pool, junk: setattr(pool, "_max_workers", junk),
            lambda pool, junk: setattr(pool, "_thread_name_prefix", junk),
            lambda pool, junk: setattr(pool, "_shutdown", False),
            lambda pool, junk: pool._threads.clear(),
            lambda pool, junk: pool._shutdown_lock.acquire(False),
            lambda pool, junk: pool._work_queue.put(junk),
            lambda pool, junk: pool._work_queue.get_nowait().future.cancel(),
            lambda pool, junk: pool._adjust_thread_count(),
            lambda pool, junk: pool.__init__(junk),
        ]
        for _ in range(2000):
            tasks.append(pool.submit(time.sleep, 0))
            abuse(POOL_ABUSES, pool)
        pool._max_workers = 2
        check(pool)
        print(all(task.done() for task in tasks))
    """
    assert run_with(pyworkq, ABUSE, program).stdout.split() == ["1", "0", "True"]


def test_objects_made_without_their_constructor_raise_instead_of_crashing():
    program = """
        samples = [futures.ThreadPoolExecutor(), futures.Future()._condition]
        for kind in [*map(type, samples), futures.Task]:
            for name in dir(kind):
                for args in (), (int,), (int, [1]):
                    try:
                        getattr(kind.__new__(kind), name)(*args)
                    except Exception:
                        pass
        try:
            futures.ThreadPoolExecutor.__new__(futures.ThreadPoolExecutor).submit(int)
        except RuntimeError as error:
            print(error)
    """
    assert "__init__ has not been called" in run_with(pyworkq, program).stdout


def test_a_waiter_that_raises_hides_the_end_from_nobody(caplog):
    done, future, heard = pyworkq.Future(), pyworkq.Future(), []
    done.cancel()
    future._waiters.append(None)
    future.add_done_callback(heard.append)
    ended = pyworkq.as_completed([done, future], PATIENCE)
    next(ended)
    future.set_result(None)
    assert list(ended) == heard == [future]
    assert [logged.exc_info[0] for logged in caplog.records] == [AttributeError]


def test_a_condition_that_is_never_released_stops_no_worker(make_pool, gate):
    pool = make_pool(1)
    (future,) = gate.occupy(pool)
    future._waiters.append(None)
    future._condition.acquire()
    gate.open()
    assert pool.submit(int).result(PATIENCE) == 0
    assert future.done()


def test_a_running_future_cannot_be_made_pending_and_so_cancelled(make_pool, gate):
    (future,) = gate.occupy(make_pool(1))
    with pytest.raises(pyworkq.InvalidStateError, match="pending"):
        future._state = "PENDING"
    with pytest.raises(ValueError, match="'DONE' is not the state"):
        future._state = "DONE"
    assert not future.cancel()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickle.dumps])
def test_neither_a_pool_nor_a_future_can_be_duplicated(futures, duplicate):
    for original in futures.ThreadPoolExecutor(), futures.Future():
        with pytest.raises((TypeError, AttributeError, pickle.PicklingError)):
            duplicate(original)
