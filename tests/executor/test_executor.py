"""The executor with the stdlib's four arguments. A test that takes `futures` or `new_pool` runs
against the stdlib's pool too."""

import asyncio
import concurrent.futures
import contextvars
import re
import sys
import threading
import traceback
import weakref
from concurrent.futures.thread import BrokenThreadPool

import pytest

import pyworkq

from ..support import FREE_THREADED, PATIENCE, Payload, throw, wait_until, wait_until_freed

needs_3_14 = pytest.mark.skipif(sys.version_info < (3, 14), reason="new in Python 3.14")


def echo(*args, **kwargs):
    return args, kwargs


class TestTypes:
    def test_pool_and_future_are_instances_of_the_stdlibs_classes(self, new_pool):
        pool = new_pool()
        assert isinstance(pool, concurrent.futures.ThreadPoolExecutor)
        assert isinstance(pool.submit(int), concurrent.futures.Future)

    def test_both_take_attributes_and_weak_references(self, new_pool):
        pool = new_pool()
        for each in pool, pool.submit(int):
            each.label = "mine"
            assert each.label == vars(each)["label"] == "mine"
            assert weakref.ref(each)() is each
            del each.label
            assert not hasattr(each, "label")

    def test_a_pool_has_no_length_and_no_truth_of_its_own(self, futures):
        assert not hasattr(futures.ThreadPoolExecutor, "__len__")
        assert not hasattr(futures.ThreadPoolExecutor, "__bool__")

    def test_a_subclass_can_wrap_submit(self, futures):
        class Doubling(futures.ThreadPoolExecutor):
            def __init__(self, factor):
                self.factor = factor
                super().__init__(1)

            def submit(self, fn, value):
                return super().submit(fn, value * self.factor)

        with Doubling(2) as pool:
            assert pool.submit(str, 4).result() == "8"

    def test_asyncio_takes_it_as_the_default_executor(self, new_pool):
        async def main():
            asyncio.get_running_loop().set_default_executor(new_pool(1, "looped"))
            with pytest.raises(ZeroDivisionError):
                await asyncio.to_thread(divmod, 1, 0)
            return await asyncio.to_thread(threading.current_thread)

        assert asyncio.run(main()).name == "looped_0"


class TestConstructor:
    def test_the_default_size_is_the_running_versions(self, new_pool):
        assert new_pool()._max_workers == concurrent.futures.ThreadPoolExecutor()._max_workers

    @pytest.mark.parametrize("size", [2.5, float("inf"), 10**30])
    def test_any_positive_number_is_a_size(self, new_pool, gate, size):
        pool = new_pool(size)
        gate.occupy(pool, 3)
        assert pool._max_workers == size

    @pytest.mark.parametrize("size", [0, -1, -0.5])
    def test_a_size_must_be_positive(self, new_pool, size):
        with pytest.raises(ValueError, match="max_workers must be greater than 0"):
            new_pool(size)

    @pytest.mark.parametrize(
        "options", [{"max_workers": "4"}, {"initializer": 4}, {"max_wrokers": 4}], ids=str
    )
    def test_a_wrong_type_or_keyword_is_a_type_error(self, new_pool, options):
        with pytest.raises(TypeError):
            new_pool(**options)

    def test_it_starts_no_thread(self, new_pool):
        before = set(threading.enumerate())
        new_pool(8)
        assert set(threading.enumerate()) <= before


class TestSubmit:
    @pytest.mark.parametrize("positional", range(6))
    @pytest.mark.parametrize("keywords", [(), ("fn",), ("self", "timeout", "b", "a")], ids=len)
    def test_every_argument_reaches_the_task_in_order(self, new_pool, positional, keywords):
        args, kwargs = tuple(range(positional)), {name: [name] for name in keywords}
        got_args, got_kwargs = new_pool().submit(echo, *args, **kwargs).result()
        assert got_args == args
        assert list(got_kwargs.items()) == list(kwargs.items())

    @pytest.mark.parametrize("count", range(6))
    def test_a_bound_method_gets_its_instance(self, new_pool, count):
        method = echo.__get__("instance")
        assert new_pool().submit(method, *range(count)).result()[0] == ("instance", *range(count))

    def test_the_function_is_positional_only(self, new_pool):
        with pytest.raises(TypeError, match="missing 1 required positional argument: 'fn'"):
            new_pool().submit(fn=int)

    def test_it_neither_blocks_nor_runs_the_task_when_every_worker_is_busy(self, new_pool, gate):
        pool = new_pool(1)
        gate.occupy(pool)
        queued = [pool.submit(threading.get_ident) for _ in range(2000)]
        assert not any(future.done() for future in queued)
        gate.open()
        assert threading.get_ident() not in {future.result() for future in queued}

    def test_a_non_callable_fails_in_the_future(self, new_pool):
        assert isinstance(new_pool().submit(None).exception(), TypeError)

    def test_it_is_refused_after_shutdown(self, new_pool):
        pool = new_pool()
        pool.shutdown()
        with pytest.raises(RuntimeError, match=r"^cannot schedule new futures after shutdown$"):
            pool.submit(int)

    def test_the_submitters_context_does_not_reach_a_running_worker(self, new_pool):
        variable = contextvars.ContextVar("variable", default="unset")
        pool = new_pool(1)
        pool.submit(int).result()
        variable.set("set")
        assert pool.submit(variable.get).result() == "unset"

    def test_tasks_from_many_threads_each_run_once(self, new_pool):
        pool, ran = new_pool(4), []

        def feed(start):
            for number in range(start, start + 500):
                pool.submit(ran.append, number)

        with concurrent.futures.ThreadPoolExecutor(6) as feeders:
            list(feeders.map(feed, range(0, 3000, 500)))
        pool.shutdown()
        assert sorted(ran) == list(range(3000))


class TestThreads:
    def test_they_are_real_threads_named_by_prefix_and_number(self, new_pool, gate):
        pool = new_pool(3, "crew")
        gate.occupy(pool, 3)
        assert {thread.name for thread in pool._threads} == {"crew_0", "crew_1", "crew_2"}
        assert pool._threads <= set(threading.enumerate())
        assert all(type(each) is threading.Thread and not each.daemon for each in pool._threads)

    def test_default_names_tell_pools_apart(self, new_pool):
        names = {new_pool().submit(threading.current_thread).result().name for _ in range(2)}
        assert len(names) == 2
        assert all(re.fullmatch(r"ThreadPoolExecutor-\d+_0", name) for name in names)

    def test_a_task_has_python_frames_under_it(self, new_pool):
        stack = new_pool().submit(lambda: traceback.extract_stack()).result()
        assert stack[0].name == "_bootstrap"
        assert stack[-2].filename != threading.__file__

    def test_a_profiler_set_for_threads_sees_the_task(self, new_pool):
        seen, previous = set(), threading.getprofile()
        threading.setprofile(lambda frame, event, arg: seen.add(frame.f_code))
        try:
            new_pool().submit(echo).result()
        finally:
            threading.setprofile(previous)
        assert echo.__code__ in seen

    def test_submit_starts_one_when_none_is_idle_up_to_the_limit(self, new_pool, gate):
        pool, counts = new_pool(3), []
        for _ in range(5):
            pool.submit(gate)
            counts.append(len(pool._threads))
        assert counts == [1, 2, 3, 3, 3]

    def test_one_task_at_a_time_leaves_one_thread(self, make_pool):
        # The stdlib means to, but its worker says that it is idle only after the result is out.
        pool = make_pool(8)
        for _ in range(20_000):
            pool.submit(echo).result()
        assert len(pool._threads) == 1

    @pytest.mark.parametrize("through", ["submit", "map"])
    def test_tasks_that_wait_for_each_other_all_start(self, new_pool, through):
        pool, barrier = new_pool(12), threading.Barrier(12)
        for _ in range(5):  # on new threads, and then on idle ones
            if through == "map":
                places = pool.map(barrier.wait, [PATIENCE] * 12)
            else:
                tasks = [pool.submit(barrier.wait, PATIENCE) for _ in range(12)]
                places = [task.result() for task in tasks]
            assert sorted(places) == list(range(12))

    def test_a_worker_in_a_callback_is_not_idle(self, new_pool, gate):
        pool, finish = new_pool(2), threading.Event()
        pool.submit(finish.wait).add_done_callback(gate)
        finish.set()
        gate.await_arrivals()
        assert pool.submit(int).result(PATIENCE) == 0

    @pytest.mark.skipif(FREE_THREADED, reason="there the thread that made an object frees it")
    def test_a_worker_in_an_arguments_finalizer_is_not_idle(self, new_pool, gate):
        class SlowToFree:
            def __del__(self):
                gate()

        pool, finish = new_pool(2), threading.Event()
        pool.submit(lambda _: finish.wait(), SlowToFree())
        finish.set()
        gate.await_arrivals()
        assert pool.submit(int).result(PATIENCE) == 0


class TestOrder:
    def test_one_worker_is_one_thread_and_first_in_first_out(self, new_pool):
        pool, ran = new_pool(1), []
        for number in range(3000):
            future = pool.submit(lambda n: ran.append((n, threading.current_thread())), number)
            if number % 500 == 0:
                future.result()
        pool.shutdown()
        assert [number for number, _ in ran] == list(range(3000))
        assert len({thread for _, thread in ran}) == 1

    def test_no_task_is_set_aside_for_a_busy_worker(self, new_pool, gate):
        pool, ran = new_pool(4), []
        gate.occupy(pool, 3)
        for future in [pool.submit(ran.append, number) for number in range(1000)]:
            future.result(PATIENCE)
        assert ran == list(range(1000))


class TestErrors:
    @pytest.mark.parametrize(
        "kind", [ValueError, StopIteration, SystemExit, KeyboardInterrupt, GeneratorExit]
    )
    def test_any_exception_is_stored_and_the_worker_lives(self, new_pool, kind):
        pool, error = new_pool(1), kind()
        worker = pool.submit(threading.current_thread).result()
        future = pool.submit(throw, error)
        with pytest.raises(kind) as raised:
            future.result()
        assert raised.value is future.exception() is error
        assert pool.submit(threading.current_thread).result() is worker

    def test_the_traceback_ends_in_the_task(self, new_pool):
        with pytest.raises(ValueError) as raised:
            new_pool().submit(throw, ValueError()).result()
        assert traceback.extract_tb(raised.tb)[-1].name == "throw"

    def test_one_tasks_exception_is_not_the_context_of_the_next(self, new_pool):
        pool = new_pool(1)
        pool.submit(throw, ValueError())
        assert pool.submit(sys.exception).result() is None
        assert pool.submit(throw, KeyError()).exception().__context__ is None

    def test_runaway_recursion_is_an_exception(self, new_pool):
        def recurse():
            recurse()

        assert isinstance(new_pool().submit(recurse).exception(), RecursionError)


class TestInitializer:
    def test_it_runs_once_on_each_thread_before_any_task(self, new_pool):
        local, calls, barrier = threading.local(), [], threading.Barrier(3)

        def initialize(*args):
            calls.append(args)
            local.ready = True

        def task(_):
            barrier.wait(PATIENCE)
            return local.ready

        assert all(new_pool(3, "", initialize, (1, 2)).map(task, range(9)))
        assert calls == [(1, 2)] * 3

    @pytest.mark.parametrize("kind", [ValueError, SystemExit])
    def test_a_failure_breaks_the_pool_and_fails_the_queue(self, new_pool, gate, caplog, kind):
        pool = new_pool(1, initializer=lambda: throw(gate(kind("no database"))))
        queued = [pool.submit(int) for _ in range(5)]
        gate.open()
        assert all(type(future.exception(PATIENCE)) is BrokenThreadPool for future in queued)
        logged = caplog.records[0]
        assert (logged.name, logged.levelname) == ("concurrent.futures", "CRITICAL")
        assert logged.exc_info[0] is kind

    def test_broken_is_reported_before_shut_down(self, new_pool):
        pool = new_pool(1, initializer=lambda: 1 / 0)
        pool.submit(int).exception(PATIENCE)
        pool.shutdown()
        with pytest.raises(BrokenThreadPool) as raised:
            pool.submit(int)
        message = "A thread initializer failed, the thread pool is not usable anymore"
        assert str(raised.value) == pool._broken == message

    def test_a_cancelled_future_does_not_stop_the_others_from_failing(self, make_pool, gate):
        pool = make_pool(1, initializer=lambda: throw(gate(ValueError())))
        first, cancelled, last = (pool.submit(int) for _ in range(3))
        assert cancelled.cancel()
        gate.open()
        assert type(first.exception(PATIENCE)) is type(last.exception(PATIENCE)) is BrokenThreadPool
        assert cancelled.cancelled()

    @needs_3_14
    def test_a_subclass_chooses_the_error_of_a_broken_pool(self, futures):
        class OutOfOrder(BrokenThreadPool):
            pass

        class Pool(futures.ThreadPoolExecutor):
            BROKEN = OutOfOrder

        with Pool(1, initializer=lambda: 1 / 0) as pool:
            assert type(pool.submit(int).exception(PATIENCE)) is OutOfOrder
            with pytest.raises(OutOfOrder):
                pool.submit(int)

    @needs_3_14
    def test_tasks_run_through_the_contexts_of_prepare_context(self, futures):
        events = []

        class Context:
            def initialize(self):
                events.append("initialize")

            def run(self, task):
                return "ran", task

            def finalize(self):
                events.append("finalize")

        class Pool(futures.ThreadPoolExecutor):
            @classmethod
            def prepare_context(cls, initializer, initargs, *, tag):
                return Context, lambda *call: (tag, *call)

        with Pool(1, tag="tag") as pool:
            assert pool.submit(int, 1, b=2).result() == ("ran", ("tag", int, (1,), {"b": 2}))
            assert list(pool.map(int, [1])) == [("ran", ("tag", int, (1,), {}))]
        assert events == ["initialize", "finalize"]


class TestShutdown:
    def test_leaving_the_block_runs_the_queue_and_ends_the_threads(self, new_pool):
        with new_pool(3) as pool:
            tasks = [pool.submit(abs, number) for number in range(300)]
        assert [task.result(0) for task in tasks] == list(range(300))
        assert pool._threads and not any(thread.is_alive() for thread in pool._threads)

    def test_without_wait_it_returns_at_once_and_the_queue_still_runs(self, new_pool, gate):
        pool = new_pool(1)
        gate.occupy(pool)
        queued = pool.submit(int)
        pool.shutdown(False)
        assert not queued.done()
        gate.open()
        assert queued.result(PATIENCE) == 0

    def test_cancel_futures_spares_only_what_is_running(self, new_pool, gate):
        pool, heard = new_pool(1), []
        (running,) = gate.occupy(pool)
        queued = [pool.submit(int) for _ in range(5)]
        for future in queued:
            future.add_done_callback(heard.append)
        pool.shutdown(wait=False)
        pool.shutdown(wait=False, cancel_futures=True)
        assert heard == queued and all(future.cancelled() for future in queued)
        assert running.running()

    def test_a_worker_cannot_wait_for_its_own_pool(self, new_pool):
        pool = new_pool(1)
        with pytest.raises(RuntimeError, match="cannot join current thread"):
            pool.submit(pool.shutdown).result(PATIENCE)

    def test_a_submit_that_races_it_is_either_refused_or_run(self, new_pool):
        def feed(pool, accepted):
            with pytest.raises(RuntimeError, match="after shutdown"):
                while True:
                    accepted.append(pool.submit(int))

        with concurrent.futures.ThreadPoolExecutor(2) as feeders:
            for _ in range(10):
                pool, accepted = new_pool(3), []
                feeding = [feeders.submit(feed, pool, accepted) for _ in range(2)]
                wait_until(accepted.__len__)
                pool.shutdown()
                assert all(future.done() for future in accepted.copy())
                assert [each.result(PATIENCE) for each in feeding] == [None, None]
                assert all(future.result(0) == 0 for future in accepted)


class TestReleasing:
    def test_a_dropped_pool_is_freed_runs_its_queue_and_ends_its_threads(self, futures, gate):
        pool = futures.ThreadPoolExecutor(2)
        gate.occupy(pool, 2)
        queued = [pool.submit(abs, number) for number in range(10)]
        threads, reference = set(pool._threads), weakref.ref(pool)
        del pool
        assert reference() is None
        gate.open()
        assert [future.result(PATIENCE) for future in queued] == list(range(10))
        wait_until(lambda: not any(thread.is_alive() for thread in threads))

    @pytest.mark.parametrize("count", [1, 6])
    def test_an_idle_worker_keeps_nothing_of_its_last_task(self, new_pool, count):
        def task(*args, **kwargs):
            return Payload()

        args, keyword = [Payload() for _ in range(count)], Payload()
        future = new_pool(1).submit(task, *args, keyword=keyword)
        references = list(map(weakref.ref, [task, *args, keyword, future, future.result()]))
        del task, args, keyword, future
        wait_until_freed(*references)

    def test_a_finished_future_does_not_keep_its_arguments(self, new_pool):
        argument = Payload()
        future, reference = new_pool(1).submit(id, argument), weakref.ref(argument)
        del argument
        wait_until_freed(reference)
        assert future.done()


class TestExecute:
    @pytest.mark.parametrize("positional", [0, 2, 5])
    def test_it_runs_the_call_and_returns_nothing(self, positional):
        calls = []
        with pyworkq.ThreadPoolExecutor() as pool:
            returned = pool.execute(lambda *a, **k: calls.append((a, k)), *range(positional), fn=1)
        assert returned is None
        assert calls == [(tuple(range(positional)), {"fn": 1})]

    def test_it_shares_one_order_with_submit(self):
        ran = []
        with pyworkq.ThreadPoolExecutor(1) as pool:
            for number in range(100):
                (pool.execute if number % 3 else pool.submit)(ran.append, number)
        assert ran == list(range(100))

    def test_an_exception_is_logged_without_the_arguments(self, caplog):
        error = SystemExit()
        with pyworkq.ThreadPoolExecutor(1) as pool:
            pool.execute(lambda password: throw(error), "secret")
            assert pool.submit(int).result(PATIENCE) == 0
        (logged,) = caplog.records
        assert (logged.name, logged.levelname, logged.exc_info[1]) == ("pyworkq", "ERROR", error)
        assert "secret" not in logged.getMessage()

    def test_an_exception_goes_to_on_error_instead_of_the_log(self, caplog):
        error, reports = ValueError(), []
        with pyworkq.ThreadPoolExecutor(on_error=lambda *report: reports.append(report)) as pool:
            pool.execute(throw, error=error)
        ((task, reported),) = reports
        assert (task.fn, task.args, task.kwargs, reported) == (throw, (), {"error": error}, error)
        assert not caplog.records

    def test_it_goes_through_a_subclasss_submit_and_still_logs(self, caplog):
        seen = []

        class Recording(pyworkq.ThreadPoolExecutor):
            def submit(self, fn, /, *args, **kwargs):
                seen.append(fn)
                return super().submit(fn, *args, **kwargs)

        with Recording() as pool:
            pool.execute(throw, KeyError())
        assert seen == [throw]
        assert [logged.exc_info[0] for logged in caplog.records] == [KeyError]

    def test_it_is_refused_as_submit_is(self, make_pool):
        pool = make_pool()
        with pytest.raises(TypeError, match="'fn'"):
            pool.execute()
        pool.shutdown()
        with pytest.raises(RuntimeError, match="after shutdown"):
            pool.execute(int)
