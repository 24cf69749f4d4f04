"""thread_factory, copy_context and on_error."""

import contextvars
import gc
import logging
import threading
import weakref
from functools import partial

import pytest

import pyworkq
from pyworkq import Overflow, Tickets

from ..support import PATIENCE, wait_until
from .helpers import assert_at_rest, assert_stats, echo, fail, fill, results

request_id = contextvars.ContextVar("request_id", default=None)


class Factory:
    """Makes threads while `supply` lasts."""

    def __init__(self, supply):
        self.supply = supply

    def __call__(self, **options):
        if self.supply == 0:
            raise OSError("no more threads")
        self.supply -= 1
        return threading.Thread(**options)


def test_the_factory_makes_every_thread(make_pool, gate):
    made = []

    def factory(*, target, name):
        made.append(threading.Thread(target=target, name=name, daemon=True))
        return made[-1]

    pool = make_pool(2, "io", thread_factory=factory)
    futures = [pool.submit(lambda: gate(threading.current_thread())) for _ in range(2)]
    gate.await_arrivals(2)
    gate.open()
    assert set(results(futures)) == set(made)
    assert [thread.name for thread in made] == ["io_0", "io_1"]
    pool.shutdown()
    assert not any(thread.is_alive() for thread in made)


@pytest.mark.parametrize("queue_size", [None, 0])
def test_with_no_worker_a_failing_factory_fails_the_submit_only(make_pool, queue_size):
    factory, ran = Factory(0), []
    pool = make_pool(1, queue_size=queue_size, thread_factory=factory)
    for call in (partial(pool.submit, ran.append, "refused"), pool.prestart):
        with pytest.raises(OSError, match="no more threads"):
            call()
    assert_stats(pool, state="running", pool_size=0)
    factory.supply = 1
    pool.submit(ran.append, "accepted").result(PATIENCE)
    assert ran == ["accepted"]
    assert_at_rest(pool)


def test_with_a_worker_a_failing_factory_is_logged_and_tasks_wait(make_pool, gate, logged):
    pool = make_pool(8, thread_factory=Factory(1))
    gate.occupy(pool)
    waiting = [pool.submit(echo, number) for number in range(7)]
    assert "no more threads" in logged()[0].getMessage()
    gate.open()
    assert results(waiting) == list(range(7))


def test_tasks_whose_worker_could_not_start_count_as_queued(make_pool, gate):
    pool = make_pool(8, thread_factory=Factory(1))
    for _ in range(8):
        pool.submit(gate)
    assert_stats(pool, pool_size=1, active=1, queued=7)


def test_a_factory_that_returns_no_thread_is_a_type_error(make_pool):
    pool = make_pool(1, thread_factory=lambda **_: None)
    with pytest.raises(TypeError, match="thread_factory"):
        pool.submit(echo)
    assert_at_rest(pool)


def test_a_thread_that_never_calls_its_target_strands_no_task(make_pool, gate):
    pool = make_pool(1, thread_factory=lambda target, name: threading.Thread(target=gate))
    future = pool.submit(echo)
    gate.open()
    assert "thread_factory" in str(future.exception(PATIENCE))
    assert_at_rest(pool)


def submit_as(request, pool, fn, *args):
    def submit():
        request_id.set(request)
        return pool.submit(fn, *args)

    return contextvars.copy_context().run(submit)


def test_by_default_a_task_does_not_see_its_submitters_context(make_pool):
    pool = make_pool(1)
    pool.prestart()  # on some builds a thread inherits the context of the one that starts it
    assert submit_as("a", pool, request_id.get).result(PATIENCE) is None


def test_each_task_sees_the_context_as_it_was_at_its_submit(make_pool, gate):
    pool = make_pool(1, copy_context=True)
    gate.occupy(pool)
    futures = [submit_as(request, pool, request_id.get) for request in "abc"]
    gate.open()
    assert results(futures) == list("abc")


@pytest.mark.parametrize("in_caller", [False, True])
def test_what_a_task_sets_stays_in_its_copy(make_pool, gate, in_caller):
    pool = make_pool(1, queue_size=0, policy="caller_runs", copy_context=True)
    if in_caller:
        fill(pool, gate)
    pool.submit(request_id.set, "leaked").result(PATIENCE)
    assert pool.submit(request_id.get).result(PATIENCE) is None
    assert request_id.get() is None


def test_the_context_follows_a_task_that_overflows(make_pool, gate):
    spare = make_pool(1)
    spare.prestart()
    pool = make_pool(1, queue_size=0, policy=Overflow(spare), copy_context=True)
    fill(pool, gate)
    assert submit_as("a", pool, request_id.get).result(PATIENCE) == "a"


def test_map_and_execute_copy_the_context_too(make_pool):
    pool, seen = make_pool(1, copy_context=True), []
    pool.prestart()

    def submit():
        request_id.set("a")
        pool.execute(lambda: seen.append(request_id.get()))
        seen.extend(pool.map(request_id.get, [None]))

    contextvars.copy_context().run(submit)
    assert seen == ["a", "a"]


def test_on_error_hears_of_every_task_that_raises_and_of_no_other(make_pool, gate, logged):
    heard = []
    pool = make_pool(1, on_error=lambda task, error: heard.append((task, error)))
    gate.occupy(pool)
    future = pool.submit(int, "x", base=2)
    pool.execute(fail)
    pool.map(float, ["y"])
    pool.submit(fail).cancel()
    gate.open()
    pool.shutdown()
    assert [task.fn for task, _ in heard] == [int, fail, float]
    task, error = heard[0]
    assert (task.args, task.kwargs, task.future) == (("x",), {"base": 2}, future)
    assert error is future.exception()
    assert logged() == []


def test_on_error_hears_of_a_task_that_raises_in_the_caller(make_pool, gate):
    heard = []
    pool = make_pool(1, queue_size=0, policy="caller_runs", on_error=lambda _, e: heard.append(e))
    fill(pool, gate)
    assert [pool.submit(fail).exception(0)] == heard


def test_without_on_error_only_execute_logs_its_exception(make_pool, logged):
    pool = make_pool(1, "jobs")
    pool.submit(int, "x")
    pool.execute(fail)
    pool.shutdown()
    [record] = logged()
    assert (record.levelno, record.exc_info[0]) == (logging.ERROR, KeyError)
    assert "'jobs'" in record.getMessage()


@pytest.mark.parametrize("error", [OSError, SystemExit, KeyboardInterrupt])
def test_an_on_error_that_raises_is_logged_and_leaves_the_pool_whole(
    make_pool, gate, caplog, error
):
    def on_error(task, exception):
        raise error

    pool, called_back = make_pool(1, queue_size=2, on_error=on_error), []
    gate.occupy(pool)
    failing, following = pool.submit(fail), pool.submit(echo, 1)
    failing.add_done_callback(called_back.append)
    gate.open()
    assert following.result(PATIENCE) == 1
    assert isinstance(failing.exception(0), KeyError)
    assert called_back == [failing]
    assert [record.exc_info[0] for record in caplog.records] == [error]
    assert_stats(pool, state="running", pool_size=1, completed=3, failed=1)


def test_a_failing_factory_loses_no_callback_of_a_ticket(make_pool):
    called = threading.Event()
    with Tickets(make_pool(1, thread_factory=Factory(0))) as tickets:
        number, future = tickets.open()
        future.add_done_callback(lambda _: called.set())
        assert tickets.resolve(number, "reply")
        assert called.wait(PATIENCE)


class Service:
    """Owns a pool that calls back into it."""

    def __init__(self, hook, heard):
        self.heard = heard
        self.pool = pyworkq.ThreadPoolExecutor(1, **{hook: getattr(self, hook)})

    def on_error(self, task, error):
        self.heard.append(type(error))

    def thread_factory(self, **options):
        self.heard.append("thread_factory")
        return threading.Thread(**options)

    def initializer(self):
        self.heard.append("initializer")


@pytest.mark.parametrize("hook", ["on_error", "thread_factory", "initializer"])
def test_an_object_that_passes_its_own_method_is_freed_with_its_threads(hook):
    service = Service(hook, [])
    thread = service.pool.submit(threading.current_thread).result(PATIENCE)
    reference = weakref.ref(service)
    del service
    wait_until(lambda: gc.collect() is None or reference() is None)
    thread.join(PATIENCE)
    assert not thread.is_alive()


def test_such_an_object_lives_until_it_has_heard_of_its_last_task(gate):
    heard = []
    service = Service("on_error", heard)
    gate.occupy(service.pool)
    service.pool.execute(divmod, 1, 0)
    del service
    gc.collect()
    gate.open()
    wait_until(lambda: heard)
    assert heard == [ZeroDivisionError]


@pytest.mark.parametrize("hook", ["thread_factory", "initializer"])
def test_such_an_object_can_submit_from_its_finalizer(hook):
    class Flushing(Service):
        def __del__(self):
            self.pool.submit(self.heard.append, "flushed")

    heard = []
    Flushing(hook, heard)
    gc.collect()
    wait_until(lambda: "flushed" in heard)
    assert heard == [hook, "flushed"]


def test_no_worker_calls_a_factory_while_a_task_waits_for_it(make_pool):
    """It might block, with other workers parked."""
    callers = set()

    def factory(**options):
        callers.add(threading.current_thread())
        return threading.Thread(**options)

    pool = make_pool(60, core_workers=20, thread_factory=factory)
    pool.prestart()
    meetings = {size: threading.Barrier(size).wait for size in (20, 60)}  # kept from the workers
    for size, meet in meetings.items():
        futures = [pool.submit(meet, PATIENCE) for _ in range(size)]
        assert sorted(future.result() for future in futures) == list(range(size))
    assert callers == {threading.current_thread()}
