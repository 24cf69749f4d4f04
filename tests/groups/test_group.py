"""A group's block: what it waits for, what stops it, and what it raises."""

import concurrent.futures
import contextvars
import gc
import itertools
import threading
import weakref

import pytest

import pyworkq
from pyworkq import Block, CancelledError, Overflow, RejectedExecutionError, stop_requested

from ..pool.helpers import assert_at_rest, echo, fail, in_thread
from ..soak.tally import natives
from ..support import PATIENCE, Payload, needs_fork, run_python, throw, wait_until_freed
from .helpers import failures, until_stopped


def visit_tree(group, visited, node, size):
    visited.append(node)
    for child in range(2 * node + 1, min(2 * node + 3, size)):
        group.execute(visit_tree, group, visited, child, size)


def test_the_block_waits_for_tasks_that_tasks_submit_and_leaves_the_pool_open(make_pool):
    pool, visited = make_pool(4), []
    with pool.group() as group:
        assert group.execute(visit_tree, group, visited, 0, 2000) is None
    assert sorted(visited) == list(range(2000))
    assert pool.submit(echo, value=1).result() == 1


def test_the_block_waits_for_callbacks_and_what_they_submit(make_pool, gate):
    seen = []
    with make_pool(2).group() as group:
        group.submit(gate).add_done_callback(lambda _: group.submit(seen.append, 1))
        gate.open()
    assert seen == [1]


def test_the_first_failure_cancels_the_queued_and_asks_the_running_to_stop(make_pool, gate):
    pool, started = make_pool(2), threading.Event()
    with failures(KeyError), pool.group() as group:
        running = group.submit(until_stopped, started)
        failing = group.submit(lambda: (gate(), fail()))
        queued, outsider = group.submit(echo), pool.submit(stop_requested)
        assert started.wait(PATIENCE)
        gate.open()
        failing.exception()
        with pytest.raises(CancelledError):
            group.submit(echo)
    assert (running.result(0), queued.cancelled(), outsider.result()) == ("stopped", True, False)


def test_each_failure_is_raised_once_however_it_is_passed_on(make_pool):
    together = threading.Barrier(2)
    with failures(KeyError, ValueError), make_pool(2).group() as group:
        first = group.submit(lambda: (together.wait(PATIENCE), fail()))
        group.submit(lambda: (together.wait(PATIENCE), throw(ValueError())))
        first.result()


def test_a_failure_ends_an_endless_producer(make_pool):
    with failures(ZeroDivisionError), make_pool(2, queue_size=2, policy="block").group() as group:
        for number in itertools.count(-50):
            group.submit(divmod, 1, number)


def test_an_exception_in_the_block_stops_the_group(make_pool):
    started = threading.Event()
    with failures(ValueError), make_pool(1).group() as group:
        running = group.submit(until_stopped, started)
        assert started.wait(PATIENCE)
        raise ValueError
    assert running.result(0) == "stopped"


def test_cancel_ends_the_block_without_an_error(make_pool, gate):
    pool = make_pool(1)
    gate.occupy(pool)
    with pool.group() as group:
        queued = group.submit(echo)
        group.cancel()
        group.submit(echo)
        pytest.fail("submit did not raise")
    assert queued.cancelled()


def test_a_task_sees_its_own_cancel_at_once(make_pool):
    with make_pool(1).group() as group:
        future = group.submit(lambda: (stop_requested(), group.cancel(), stop_requested()))
    assert future.result() == (False, None, True)


def test_a_stop_wakes_a_producer_that_waits_for_room(make_pool, gate, line):
    pool = make_pool(1, queue_size=0, policy="block")
    gate.occupy(pool)
    with pool.group() as group:
        blocked = in_thread(group.submit, echo)
        line.await_arrival()
        group.cancel()
    assert isinstance(blocked.exception(PATIENCE), CancelledError)


def test_a_shutdown_under_a_waiting_producer_is_one_failure(make_pool, gate, line):
    pool = make_pool(1, queue_size=0, policy="block")
    gate.occupy(pool)
    in_thread(lambda: (line.await_arrival(), pool.shutdown(wait=False)))
    with failures(RuntimeError), pool.group() as group:
        group.submit(echo)


def test_cancelling_one_future_is_no_failure_but_a_stray_cancelled_error_is(make_pool, gate):
    pool = make_pool(1)
    with pool.group() as group:
        gate.occupy(group)
        assert group.submit(echo).cancel()
        gate.open()
    with failures(CancelledError), pool.group() as group:
        group.submit(throw, CancelledError())


@pytest.mark.parametrize("kind", [KeyboardInterrupt, SystemExit])
def test_an_interrupt_or_exit_is_raised_bare_and_hides_no_failure(make_pool, kind):
    with pytest.raises(kind) as caught, make_pool(1).group() as group:
        group.submit(fail).exception()
        raise kind
    assert isinstance(caught.value.__cause__.exceptions[0], KeyError)
    with pytest.raises(kind), make_pool(1).group() as group:
        group.submit(throw, kind())


def test_closing_a_generator_stops_its_group(make_pool):
    def generate():
        with make_pool(1).group() as group:
            yield group.submit(until_stopped)

    generator = generate()
    future = next(generator)
    generator.close()
    assert future.done()


def test_misuse_is_named(make_pool):
    group = make_pool(1).group()
    with pytest.raises(RuntimeError, match="only inside its `with`"):
        group.submit(echo)
    with group:
        with pytest.raises(TypeError, match="'fn'"):
            group.submit()
        with pytest.raises(RuntimeError, match="needs `async with`"):
            group.run(echo)
    with pytest.raises(RuntimeError, match="block has ended"):
        group.submit(echo)
    with pytest.raises(RuntimeError, match="only once"), group:
        pass


def test_no_finished_task_is_kept(make_pool):
    with make_pool(2).group() as group:
        future = group.submit(echo, Payload())
        references = weakref.ref(future), weakref.ref(future.result())
        del future
        wait_until_freed(*references)


def test_results_are_freed_while_the_block_submits_without_collecting(make_pool):
    alive, most = weakref.WeakSet(), 0

    def produce():
        alive.add(result := Payload())
        return result

    gc.disable()
    try:
        with make_pool(2, queue_size=2, policy="block").group() as group:
            for _ in range(3000):
                group.submit(produce)
                most = max(most, len(alive))
    finally:
        gc.enable()
    assert most < 100


@pytest.mark.parametrize("copies", [False, True])
def test_context_is_as_on_the_pool(make_pool, copies):
    variable = contextvars.ContextVar("variable", default="unset")
    pool = make_pool(1, copy_context=copies)
    pool.submit(int).result()  # a new thread may inherit the context
    variable.set("set")
    with pool.group() as group:
        assert group.submit(variable.get).result() == ("set" if copies else "unset")


def test_on_error_hears_of_a_failure_and_the_log_does_not(make_pool, caplog):
    heard = []
    for options in {}, {"on_error": lambda task, error: heard.append(task.name)}:
        with failures(KeyError), make_pool(1, **options).group() as group:
            group.execute(fail)
    assert (heard, caplog.records) == (["fail"], [])


@pytest.mark.parametrize("policy", ["abort", "discard", "discard_oldest", Block(0)])
def test_a_task_that_is_refused_or_dropped_is_a_failure(make_pool, gate, policy):
    pool = make_pool(1, queue_size=1, policy=policy)
    gate.occupy(pool)
    with failures(RejectedExecutionError), pool.group() as group:
        group.execute(echo)
        group.execute(echo)


@pytest.mark.parametrize("way", ["shutdown", "drain"])
def test_tasks_that_the_pool_cancels_are_one_failure(make_pool, way):
    pool, started = make_pool(1), threading.Event()
    with failures(CancelledError) as caught, pool.group() as group:
        running = group.submit(until_stopped, started)
        queued = [group.submit(echo) for _ in range(3)]
        assert started.wait(PATIENCE)
        if way == "shutdown":
            pool.shutdown(cancel_futures=True)
        else:
            left = pool.drain(0)
            assert [task.future for task in left.unstarted + left.running] == [*queued, running]
    assert "the pool cancelled" in str(caught.value.exceptions[0])


def test_a_task_that_runs_in_the_caller_belongs_to_the_group(make_pool, gate):
    pool = make_pool(1, queue_size=0, policy="caller_runs")
    gate.occupy(pool)
    with pool.group() as group:
        assert group.submit(lambda: (group.cancel(), stop_requested())[1]).result()
        assert not stop_requested()
    with failures(KeyError), pool.group() as group:
        group.submit(fail)


@pytest.mark.parametrize("through_user", [False, True])
def test_a_task_that_is_passed_on_belongs_to_the_group(make_pool, new_pool, gate, through_user):
    spare = new_pool(1)
    policy = (lambda task, _: spare.submit(task.fn)) if through_user else Overflow(spare)
    pool = make_pool(1, queue_size=0, policy=policy)
    gate.occupy(pool)
    with failures(KeyError), pool.group() as group:
        group.submit(fail)


def test_tasks_go_through_an_overridden_or_wrapped_submit(make_pool, monkeypatch):
    class Counting(pyworkq.ThreadPoolExecutor):
        def submit(self, fn, /, *args):
            seen.append(fn)
            return super().submit(fn, *args)

    def wrapper(self, fn, /, *args):
        seen.append(fn)
        return genuine(self, fn, *args)

    seen, genuine = [], concurrent.futures.thread.ThreadPoolExecutor.submit
    with Counting(1) as pool, failures(KeyError), pool.group() as group:
        group.submit(fail)
    monkeypatch.setattr(concurrent.futures.thread.ThreadPoolExecutor, "submit", wrapper)
    with failures(KeyError), make_pool(1).group() as group:
        group.submit(fail)
    assert seen == [fail, fail]


@pytest.mark.parametrize("on_worker", [False, True])
def test_native_tasks(make_pool, on_worker):
    def run():
        with pool.group() as group:
            return [group.submit(natives().tally, tally, 7) for tally in tallies]

    pool, tallies = make_pool(1), [bytearray(1) for _ in range(100)]
    futures = pool.submit(run).result(PATIENCE) if on_worker else run()
    assert [(f.result(0), t[0]) for f, t in zip(futures, tallies, strict=True)] == [(7, 1)] * 100


@pytest.mark.parametrize("policy", ["block", Block(0), "caller_runs"])
@pytest.mark.parametrize(("workers", "queue_size"), [(1, 0), (2, 1), (4, 8)])
def test_recursion_on_a_full_pool_reaches_every_node(make_pool, policy, workers, queue_size):
    def chain(length):
        visited.append(-length)
        if length > 1:
            group.submit(chain, length - 1)

    pool, visited = make_pool(workers, queue_size=queue_size, policy=policy), []
    with pool.group() as group:
        group.submit(lambda: (group.submit(chain, 3000), visit_tree(group, visited, 0, 2000)))
    assert sorted(visited) == list(range(-3000, 2000))
    assert_at_rest(pool)


@pytest.mark.parametrize("workers", [1, 3])
def test_tasks_that_open_groups_never_run_out_of_workers(make_pool, workers):
    def leaves(depth):
        if depth == 0:
            return 1
        with pool.group() as group:
            halves = [group.submit(leaves, depth - 1) for _ in range(2)]
        return sum(half.result(0) for half in halves)

    pool = make_pool(workers)
    assert pool.submit(leaves, 9).result(PATIENCE) == 512
    assert_at_rest(pool)


def test_a_stop_reaches_the_groups_that_its_tasks_have_open(make_pool):
    def outer_task():
        with pool.group() as inner:
            inner.submit(until_stopped, started)
        pytest.fail("the inner block passed for complete")

    pool, started = make_pool(2), threading.Event()
    with pool.group() as outer:
        future = outer.submit(outer_task)
        assert started.wait(PATIENCE)
        outer.cancel()
    assert isinstance(future.exception(0), CancelledError)


def test_map_in_a_group(make_pool):
    pool = make_pool(2)
    with pool.group() as group:
        assert list(group.map(pow, [2, 3], [2, 2])) == [4, 9]
        assert sorted(group.map(abs, range(50), ordered=False)) == list(range(50))
        error, number = group.map(int, "x1", return_exceptions=True)
        assert (type(error), number) == (ValueError, 1)
    with failures(ValueError), pool.group() as group:
        group.map(int, "1x")  # never read


@needs_fork
def test_a_forked_child_does_not_wait_for_its_parents_group():
    run_python("""
        import os, threading, pyworkq
        release, pid = threading.Event(), None
        try:
            with pyworkq.ThreadPoolExecutor(1).group() as group:
                group.submit(release.wait)
                if pid := os.fork():
                    release.set()
        except pyworkq.BrokenExecutor:
            os._exit(7)
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 7
    """)


@pytest.mark.parametrize("from_a_member", [False, True])
def test_a_worker_of_the_overflow_pool_gets_a_spare_for_the_members_that_overflow_to_it(
    make_pool, gate, from_a_member
):
    spare = make_pool(1)
    pool = make_pool(1, queue_size=0, policy=Overflow(spare))
    ran = []

    def open_group():
        with pool.group() as group:
            if from_a_member:
                group.submit(lambda: (gate(), group.submit(ran.append, 1)))
            else:
                pool.submit(gate)
                group.submit(ran.append, 1)
            gate.open()

    spare.submit(open_group).result(PATIENCE)
    assert ran == [1]
