"""Sharing the GIL with tasks that compute. tests/c/explore/fairness.c tests the rule itself.

Each program has a process of its own, since one `sys.setswitchinterval` turns all this off.
"""

import importlib.util
import sys
import textwrap
from pathlib import Path

import pytest

from ..support import FREE_THREADED, PATIENCE, needs_fork, needs_proc, run_python

APPLIES = not FREE_THREADED and sys.platform != "win32"
where_it_applies = pytest.mark.skipif(not APPLIES, reason="the GIL is left alone here")

PRELUDE = """
import contextlib, os, sys, threading, time, pyworkq
from pyworkq._engine import read_gil_sharing, seconds_rested

stop, idents = [], []

def compute():
    idents.append(threading.get_ident())
    while not stop:
        sum(range(50))

def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.001)

def rested():
    return sum(map(seconds_rested, idents))

def await_more(measure):
    before = measure()
    until(lambda: measure() > before)

def shortened():
    return read_gil_sharing()[1]

@contextlib.contextmanager
def computing(count=3, task=compute):
    stop.clear(), idents.clear()
    with pyworkq.ThreadPoolExecutor(count + 1) as pool:
        tasks = [pool.submit(task) for _ in range(count)]
        try:
            until(lambda: len(idents) == count)
            yield pool
        finally:
            stop.append(True)
    for each in tasks:
        each.result()

def assert_left_alone():
    before = read_gil_sharing()
    with computing():
        for _ in range(5):
            time.sleep(0.005)
        assert rested() == 0
    assert read_gil_sharing() == before

def threads():
    return set(os.listdir("/proc/self/task"))
"""


def run(source, before_import=""):
    program = f"PATIENCE = {PATIENCE}\n{before_import}{PRELUDE}{textwrap.dedent(source)}"
    assert run_python(program).stderr == ""


@pytest.mark.skipif(APPLIES, reason="the GIL is shared here")
def test_it_does_nothing_on_windows_or_without_a_gil():
    run("assert_left_alone()")


@where_it_applies
def test_the_program_sees_its_own_interval_even_through_a_name_that_it_imported_earlier():
    source = """
        with computing(1):
            for _ in range(10):
                await_more(shortened)
                assert getswitchinterval() == sys.getswitchinterval() == 0.005
    """
    run(source, before_import="from sys import getswitchinterval")


@where_it_applies
@pytest.mark.parametrize("seconds", [0.005, 2**-9])
def test_setting_an_interval_turns_it_off(seconds):
    source = f"""
        with computing():
            await_more(rested)
            setswitchinterval({seconds})
        assert_left_alone()
        assert abs(sys.getswitchinterval() - {seconds}) < 1e-6
    """
    run(source, before_import="from sys import setswitchinterval")


def test_an_interval_that_was_set_before_the_import_stays():
    source = "assert_left_alone(); assert sys.getswitchinterval() == 0.002"
    run(source, before_import="import sys; sys.setswitchinterval(0.002)")


@where_it_applies
def test_an_interval_that_cpython_rejects_changes_nothing():
    run("""
        with computing():
            for value, error in (0, ValueError), ("fast", TypeError):
                try:
                    sys.setswitchinterval(value)
                except error:
                    await_more(shortened)
                else:
                    raise AssertionError(value)
            assert sys.getswitchinterval() == 0.005
    """)


@where_it_applies
@pytest.mark.skipif(sys.version_info >= (3, 13), reason="C code can no longer set the interval")
def test_an_interval_that_c_code_sets_stays():
    run("""
        import ctypes
        ctypes.pythonapi._PyEval_SetSwitchInterval(ctypes.c_ulong(2000))
        with computing():
            until(lambda: sys.getswitchinterval() == 0.002)
        assert_left_alone()
        assert ctypes.pythonapi._PyEval_GetSwitchInterval() == 2000
    """)


@where_it_applies
def test_every_computing_task_rests_and_goes_on():
    run("""
        steps = {}

        def count():
            steps[me := threading.get_ident()] = 0
            idents.append(me)
            while not stop:
                steps[me] += 1

        with computing(4, count) as pool:
            for ident in idents * 2:
                await_more(lambda: seconds_rested(ident))
                await_more(lambda: steps[ident])
            assert pool.submit(int).result() == 0
    """)


@where_it_applies
def test_a_resting_task_may_hold_a_lock_that_others_need():
    run("""
        lock, rests_with_lock = threading.Lock(), []

        def hold():
            idents.append(me := threading.get_ident())
            with lock:
                before = seconds_rested(me)
                while seconds_rested(me) == before and not stop:
                    pass
                rests_with_lock.append(me)

        with computing(2), pyworkq.ThreadPoolExecutor(3) as pool:
            for each in [pool.submit(hold) for _ in range(3)]:
                each.result(PATIENCE)
        assert len(rests_with_lock) == 3
    """)


OBSERVERS = {
    "settrace": """
        def observe():
            events = []
            def trace(frame, event, _):
                events.append((event, frame.f_lineno))
                return trace
            sys.settrace(trace)
            work()
            assert sys.gettrace() is trace
            sys.settrace(None)
            return events
    """,
    "setprofile": """
        def observe():
            events = []
            sys.setprofile(lambda frame, event, _: events.append((event, frame.f_lineno)))
            work()
            sys.setprofile(None)
            assert sys.gettrace() is None
            return events
    """,
    "pdb": """
        import io, pdb
        def observe():
            commands, output = io.StringIO("step\\n" * 50 + "continue\\n"), io.StringIO()
            pdb.Pdb(stdin=commands, stdout=output, nosigint=True, readrc=False).runcall(work)
            assert "--Call--" in output.getvalue()
            return output.getvalue()
    """,
    "cProfile": """
        import cProfile
        def observe():
            with cProfile.Profile() as profile:
                work()
            return [each.callcount for each in profile.getstats() if each.code is step.__code__]
    """,
}


@where_it_applies
@pytest.mark.parametrize("observer", OBSERVERS)
def test_debuggers_and_profilers_see_the_same_on_a_worker_that_is_asked_to_rest(observer):
    run(
        textwrap.dedent(OBSERVERS[observer])
        + textwrap.dedent("""
        def step(number):
            return number & 1

        def work():
            for number in range(3000):
                step(number)

        def observe_between_rests():
            me = threading.get_ident()
            for _ in range(3):
                before = seconds_rested(me)
                while seconds_rested(me) == before:
                    pass
                assert observe() == expected

        with pyworkq.ThreadPoolExecutor(1) as pool:
            observe()  # which imports what it needs
            expected = pool.submit(observe).result()
            assert expected
            with computing(1):
                pool.submit(observe_between_rests).result()
        """)
    )


@where_it_applies
@pytest.mark.skipif(not importlib.util.find_spec("coverage"), reason="needs coverage.py")
def test_coverage_sees_every_branch_that_computing_workers_take(tmp_path):
    source = "def work():\n for n in range(20_000):\n  if n & 1:\n   n += 1\n if n < 0:\n  return\n"
    alone, crowded = paths = [str(tmp_path / name) for name in ("alone.py", "crowded.py")]
    for path in paths:
        Path(path).write_text(source)
    run(f"""
        import coverage, runpy
        measuring = coverage.Coverage(None, branch=True, include={paths}, config_file=False)
        measuring.start()
        runpy.run_path({alone!r})["work"]()
        work = runpy.run_path({crowded!r})["work"]

        def repeat():
            idents.append(work())
            while not stop:
                work()

        with computing(3, repeat):
            await_more(shortened)
        measuring.stop()
        alone, crowded = [set(measuring.get_data().arcs(path)) for path in {paths}]
        assert (3, 4) in alone == crowded, (alone, crowded)
    """)


@where_it_applies
@needs_proc
@pytest.mark.needs_real_kernel
def test_an_idle_pool_keeps_no_thread_to_sample_and_work_brings_it_back():
    run("""
        with pyworkq.ThreadPoolExecutor(1) as pool:
            threading.Thread().start()  # a sanitizer starts a thread of its own beside the first
            until(lambda: threading.active_count() == 1)
            before = threads()
            pool.submit(lambda: pool.submit(int).result()).result()  # which leaves a spare idle
            until(lambda: threads() - before <= {str(t.native_id) for t in threading.enumerate()})
            task = pool.submit(compute)
            await_more(shortened)
            stop.append(True)
    """)


@where_it_applies
@needs_fork
@needs_proc
@pytest.mark.needs_real_kernel
def test_a_fork_after_the_pools_have_ended_finds_no_thread_of_ours():
    run("""
        before = threads()
        with computing(1):
            await_more(shortened)
            ours = threads() - before - {str(each.native_id) for each in threading.enumerate()}
        until(lambda: threads() <= before | ours)
        import faulthandler, warnings
        faulthandler.cancel_dump_traceback_later()
        until(lambda: threads() <= {str(os.getpid())} | ours)
        warnings.simplefilter("always")
        if (pid := os.fork()) == 0:
            os._exit(0)
        assert ours and os.waitpid(pid, 0)[1] == 0
        with computing(1):
            await_more(shortened)
    """)


@where_it_applies
@needs_fork
@pytest.mark.needs_real_kernel
def test_a_child_that_is_forked_while_workers_rest_starts_afresh():
    run("""
        import signal, warnings
        warnings.simplefilter("ignore", DeprecationWarning)

        def fork(has_pool):
            if (pid := os.fork()) == 0:
                signal.alarm(PATIENCE)
                is_clean = sys.getswitchinterval() == 0.005 and rested() == 0
                if has_pool:
                    with computing(2):
                        await_more(rested)
                os._exit(not is_clean)
            assert os.waitpid(pid, 0)[1] == 0

        with computing() as pool:
            for number in range(10):
                await_more(rested)
                fork(has_pool=number == 0)
            pool.submit(fork, has_pool=False).result()
    """)


@where_it_applies
@needs_fork
@pytest.mark.needs_real_kernel
def test_a_child_does_not_need_the_mutex_that_a_waiter_for_the_gil_held_at_the_fork():
    run("""
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        with computing(1):
            for _ in range(100):
                await_more(shortened)
                assert os.waitpid(os.fork() or os._exit(0), 0)[1] == 0
    """)


@where_it_applies
@pytest.mark.parametrize("ending", ["", "atexit._clear()"])
def test_the_interpreter_can_finalize_while_workers_rest(ending):
    run(f"""
        import atexit

        def press_ctrl_c():  # so that the exit does not wait for the workers
            sys.unraisablehook = lambda _: None
            {ending}
            raise KeyboardInterrupt

        pool = pyworkq.ThreadPoolExecutor(3)
        for _ in range(3):
            pool.submit(compute)
        await_more(rested)
        threading._register_atexit(press_ctrl_c)
    """)
