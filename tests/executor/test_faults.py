"""Whatever fails, the outcome is an exception or normal completion: never a crash, a hang or a
future left pending."""

import importlib.util
import sys
import threading

import pytest

import pyworkq

from ..support import FREE_THREADED, PATIENCE, needs_posix_signals, run_python, run_with, throw
from . import fault_scenes

pytestmark = pytest.mark.slow

EVERY_CALL = [*fault_scenes.CALLS, *fault_scenes.CALLS_THAT_START_THREADS]


def faults_survived(fault, call):
    program = f"import runpy; runpy.run_path({fault_scenes.__file__!r}, run_name='__main__')"
    return int(run_python(program, fault, call).stdout)


@pytest.mark.parametrize("call", EVERY_CALL)
def test_an_interrupt_at_each_step_comes_out_and_harms_nothing(call):
    assert faults_survived("interrupt", call) > 0


@needs_posix_signals
@pytest.mark.parametrize("call", EVERY_CALL)
def test_an_interrupt_at_a_random_moment_harms_nothing(call):
    assert faults_survived("signal", call) > 0


@pytest.mark.skipif(not importlib.util.find_spec("_testcapi"), reason="needs _testcapi")
@pytest.mark.skipif(FREE_THREADED, reason="set_nomemory swaps allocators under running threads")
@pytest.mark.parametrize("call", fault_scenes.CALLS)
def test_each_allocation_can_fail(call):
    assert faults_survived("memory", call) > 0


@pytest.mark.parametrize("error", [RuntimeError("can't start new thread"), MemoryError()], ids=repr)
class TestThreadsThatCannotStart:
    @pytest.fixture
    def forbid_threads(self, monkeypatch, error):
        return lambda: monkeypatch.setattr(threading.Thread, "start", lambda _: throw(error))

    @pytest.mark.parametrize("how", ["submit", "execute", "map"])
    def test_with_no_worker_the_task_is_refused_and_never_runs(
        self, make_pool, forbid_threads, monkeypatch, error, how
    ):
        pool, ran = make_pool(2), []
        forbid_threads()
        with pytest.raises(type(error)):
            getattr(pool, how)(ran.append, ["refused"])
        assert not pool._threads
        monkeypatch.undo()
        pool.submit(ran.append, "accepted")
        pool.shutdown()
        assert ran == ["accepted"]

    def test_with_a_worker_tasks_are_accepted_and_one_warning_is_logged(
        self, make_pool, forbid_threads, gate, caplog
    ):
        pool = make_pool(4)
        gate.occupy(pool)
        forbid_threads()
        results = pool.map(abs, range(20))
        gate.open()
        assert list(results) == list(range(20))
        assert len(pool._threads) == 1
        assert [(each.name, each.levelname) for each in caplog.records] == [("pyworkq", "WARNING")]

    def test_the_pool_grows_again_once_it_can(self, make_pool, forbid_threads, gate, monkeypatch):
        pool = make_pool(3)
        gate.occupy(pool)
        forbid_threads()
        pool.submit(gate)
        monkeypatch.undo()
        pool.submit(gate)
        gate.await_arrivals(2)
        assert len(pool._threads) == 3

    def test_a_task_that_counted_on_the_failed_start_fails_too(self, make_pool, monkeypatch, error):
        pool, meanwhile = make_pool(1), []

        def start(_):
            meanwhile.append(pool.submit(int))
            raise error

        monkeypatch.setattr(threading.Thread, "start", start)
        with pytest.raises(type(error)):
            pool.submit(int)
        assert meanwhile[0].exception(PATIENCE) is error


@pytest.mark.skipif(sys.platform != "linux", reason="relies on how Linux refuses a stack")
def test_a_thread_that_the_system_refuses_is_an_error_and_not_the_end():
    program = """
        pool = futures.ThreadPoolExecutor(1)
        threading.stack_size(1 << 60)
        try:
            pool.submit(print, "refused")
        except RuntimeError as refusal:
            print(refusal)
        threading.stack_size(0)
        pool.submit(print, "accepted")
    """
    assert run_with(pyworkq, program).stdout == "can't start new thread\naccepted\n"


class TestChainsOf100000:
    @pytest.mark.parametrize(
        "link",
        [
            "future = pool.submit(lambda previous: previous, future)",
            "future, previous = futures.Future(), future; future.set_result(previous)",
            "future, previous = futures.Future(), future; future.previous = previous",
            "future, previous = futures.Future(), future; future.add_done_callback(previous)",
            "future = futures.Task(future, (), {}, None)",
        ],
        ids=["submitted", "results", "attributes", "callbacks", "tasks"],
    )
    def test_freeing_futures_that_hold_each_other_does_not_overflow_the_stack(self, link):
        program = f"""
            import weakref
            with futures.ThreadPoolExecutor(1) as pool:
                first = weakref.ref(future := futures.Future())
                for _ in range(100_000):
                    {link}
            future = previous = None
            gc.collect()
            print(first())
        """
        assert run_with(pyworkq, program).stdout == "None\n"

    @pytest.mark.parametrize(
        "callback",
        ["later.set_result", "lambda _, later=later: later.cancel()"],
        ids=["in C", "in Python"],
    )
    @pytest.mark.parametrize("run", ["end()", "futures.ThreadPoolExecutor().submit(end).result()"])
    def test_callbacks_that_end_each_other_stop_at_a_logged_recursion_error(self, callback, run):
        program = f"""
            import logging
            logged = []
            logging.getLogger("concurrent.futures").addFilter(logged.append)
            chain = [futures.Future() for _ in range(100_000)]
            for earlier, later in zip(chain, chain[1:]):
                earlier.add_done_callback({callback})
            end = chain[0].cancel
            {run}
            print(chain[100].done(), chain[-1].done(), logged[0].exc_info[0].__name__)
        """
        assert run_with(pyworkq, program).stdout == "True False RecursionError\n"

    def test_tasks_that_each_submit_the_next_all_run(self, make_pool):
        pool, last = make_pool(2), pyworkq.Future()

        def step(number):
            pool.submit(step if number < 100_000 else last.set_result, number + 1)

        step(1)
        assert last.result(PATIENCE) == 100_001

    def test_callbacks_of_one_future_all_run(self):
        future, heard = pyworkq.Future(), []
        for _ in range(100_000):
            future.add_done_callback(heard.append)
        future.cancel()
        assert len(heard) == 100_000
