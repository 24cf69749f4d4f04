import contextvars
import gc
import itertools
import sys
from queue import SimpleQueue

import pytest

import pyworkq
from pyworkq._engine import advance_timer

from ..support import PATIENCE, needs_fork, run_python, throw, wait_until
from .helpers import HOUR, flush, pass_time


class Overriding(pyworkq.ThreadPoolExecutor):
    def submit(self, *args):
        return super().submit(*args)


def settle(pool):
    """Until a run that has come due has been submitted, and has ended."""
    for _ in range(2):
        wait_until(lambda: not pool._pyworkq_pool.maintenance_helper.is_busy)
        flush(pool)


def test_it_runs_now_and_then_at_a_fixed_rate_skipping_what_it_missed(make_pool):
    pool, runs = make_pool(1), []
    series = pool.every(HOUR, lambda *, n: (runs.append(n), advance_timer(HOUR / 10)), n=1)
    for hours, count in (0, 1), (0.8, 1), (0.15, 2), (10, 3), (0.5, 3), (0.3, 4):
        pass_time(hours * HOUR)
        settle(pool)
        assert len(runs) == count
    assert series.cancel()
    pass_time(2 * HOUR)
    settle(pool)
    assert runs == [1] * 4


@pytest.mark.parametrize("timeout", [None, HOUR / 2])
def test_runs_never_overlap(make_pool, gate, timeout):
    pool = make_pool(4)
    pool.__class__ = Overriding
    pool.options(timeout=timeout).every(HOUR, gate)
    gate.await_arrivals()
    for _ in range(3):
        pass_time(HOUR)
        settle(pool)
        assert (pool.stats().active, pool.stats().queued) == (1, 0)


def test_a_failure_is_reported_once_and_the_runs_go_on(make_pool, caplog):
    errors = []
    for pool in make_pool(1, on_error=lambda task, error: errors.append(task.fn)), make_pool(1):
        series = pool.every(HOUR, throw, OSError("boom"))
        settle(pool)
        pass_time(HOUR)
        settle(pool)
        assert series.cancel()
    assert errors == [throw] * 2 and caplog.text.count("task 'throw' raised") == 2


def test_a_refused_run_is_a_failure(make_pool, gate):
    errors, ran = SimpleQueue(), SimpleQueue()
    pool = make_pool(1, queue_size=0, on_error=lambda task, error: errors.put(error.reason))
    (blocker,) = gate.occupy(pool)
    pool.every(HOUR, ran.put, 1)
    assert errors.get(timeout=PATIENCE) == "full"
    gate.open()
    blocker.result(PATIENCE)
    pass_time(HOUR)
    assert ran.get(timeout=PATIENCE) == 1


def test_a_delay_puts_off_the_first_run_alone(make_pool):
    pool, runs = make_pool(1), []
    pool.options(delay=5 * HOUR).every(HOUR, runs.append, 1)
    for hours, count in (4, 0), (1, 1), (1, 2):
        pass_time(hours * HOUR)
        settle(pool)
        assert len(runs) == count


def test_the_first_run_comes_after_a_delay_that_has_passed_already(make_pool, gate):
    make_pool(1).options(delay=1e-9).every(HOUR, gate)
    gate.await_arrivals()


@pytest.mark.parametrize("how", ["shutdown", "drain"])
def test_any_shutdown_cancels_it(make_pool, how):
    pool = make_pool(1)
    series = pool.every(HOUR, int)
    pool.shutdown() if how == "shutdown" else pool.drain(PATIENCE)
    assert series.cancelled()
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.every(HOUR, int)


def test_it_keeps_its_executor_and_the_context_of_its_call():
    variable, seen = contextvars.ContextVar("variable"), []
    variable.set("then")
    pool = pyworkq.ThreadPoolExecutor(1, copy_context=True)
    series = pool.every(0.001, lambda: seen.append(variable.get()))
    variable.set("later")
    del pool
    gc.collect()
    runs = len(seen)
    wait_until(lambda: len(seen) > runs + 2)
    assert series.cancel() and set(seen) == {"then"}


@pytest.mark.parametrize("policy", ["block", "caller_runs"])
def test_a_run_awaits_room_and_can_be_cancelled_meanwhile(make_pool, gate, policy):
    pool, runs = make_pool(1, queue_size=0, policy=policy), []
    gate.occupy(pool)
    assert pool.every(HOUR, runs.append, 1).cancel()
    gate.open()
    pool.submit(int).result(PATIENCE)
    assert runs == []


@pytest.mark.parametrize("timeout", [None, HOUR / 2])
def test_skipping_behind_a_hung_run_is_logged_and_the_runs_go_on(make_pool, gate, caplog, timeout):
    pool = make_pool(1, on_error=lambda *_: None)
    pool.options(timeout=timeout).every(HOUR, gate)
    gate.await_arrivals()
    pass_time(0.9 * HOUR)
    assert not caplog.records
    pass_time(0.1 * HOUR)
    wait_until(lambda: "'Gate' is skipping its runs every 3600 s" in caplog.text)
    gate.open()
    settle(pool)
    pass_time(HOUR)
    gate.await_arrivals()


@needs_fork
def test_a_forked_child_is_told_that_the_runs_stay_in_the_parent():
    process = run_python("""
        import os, warnings, pyworkq
        warnings.simplefilter("ignore")
        pool = pyworkq.ThreadPoolExecutor(1, "jobs")
        series = pool.every(3600, int)
        pool.every(3600, str).cancel()
        if os.fork() == 0:
            print(repr(series.exception(0)), flush=True)
            os._exit(0)
        assert os.wait()[1] == 0 and not series.done()
    """)
    what = "repeats only in the process that this one forked from"
    assert process.stdout == f"RuntimeError('the task {what}')\n"
    assert process.stderr == f"task 'int' of pool 'jobs' {what}\n"


def test_ctrl_c_as_the_main_thread_ends_a_run_does_not_end_the_series(make_pool, gate):
    class Noting(pyworkq.ThreadPoolExecutor):
        def submit(self, *args):
            submitted.append(super().submit(*args))
            return submitted[-1]

    def interrupt(frame, event, argument):
        if frame.f_globals["__name__"].startswith("pyworkq"):
            raise KeyboardInterrupt  # which also ends the tracing

    pool, runs, submitted, tracer = make_pool(1), SimpleQueue(), [], sys.gettrace()
    gate.occupy(pool)
    pool.__class__ = Noting
    pool.every(HOUR, runs.put, 1)
    sys.settrace(interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            submitted[0].cancel()
    finally:
        sys.settrace(tracer)
    gate.open()
    pass_time(HOUR)
    assert runs.get(timeout=PATIENCE) == 1


def test_ctrl_c_anywhere_in_the_call_leaves_no_series_that_nobody_can_cancel(make_pool):
    def interrupt(frame, event, argument):
        if frame.f_globals["__name__"].startswith("pyworkq") and next(calls) == place:
            raise KeyboardInterrupt

    pool, runs, tracer = make_pool(1), [], sys.gettrace()
    pool.every(HOUR, int).cancel()  # for its imports
    for place in itertools.count():  # noqa: B007
        calls = itertools.count()
        sys.settrace(interrupt)
        try:
            pool.every(HOUR, runs.append, 1).cancel()
        except KeyboardInterrupt:
            continue
        finally:
            sys.settrace(tracer)
        break
    settle(pool)
    runs.clear()
    pass_time(HOUR)
    settle(pool)
    assert place > 5 and runs == []


async def coroutine():
    pytest.fail("it ran")


def generator():
    yield


async def async_generator():
    yield


@pytest.mark.parametrize("executor", [pyworkq.ThreadPoolExecutor, Overriding])
@pytest.mark.parametrize("how", ["execute", "every", "group"])
@pytest.mark.parametrize("lazy", [coroutine, generator, async_generator])
def test_a_task_whose_lazy_result_nobody_can_read_has_failed(executor, how, lazy):
    errors = SimpleQueue()
    with executor(1, on_error=lambda task, error: errors.put(error)) as pool:
        if how == "group":
            with pytest.raises(ExceptionGroup), pool.group() as group:
                group.execute(lambda: lazy())
        elif how == "every":
            pool.every(HOUR, lambda: lazy())
        else:
            pool.execute(lambda: lazy())
        error = errors.get(timeout=PATIENCE)
        assert isinstance(error, TypeError) and f"a {lazy.__name__} object" in str(error)
        assert pool.submit(generator).exception(PATIENCE) is None
    assert errors.empty() and pool.stats().failed == 1
