import _signal
import signal
import subprocess
import sys
from textwrap import dedent

import pytest

import pyworkq

from ..durable_support import expect, finish, program, run_program
from ..support import PATIENCE, needs_posix_signals
from .programs import PRELUDE, run, terminated

pytestmark = needs_posix_signals


def test_nothing_installs_a_handler_unasked():
    status, lines, _ = run_program("""
        from _signal import SIG_DFL, SIGTERM, getsignal
        import pyworkq
        pyworkq.drain_on_signal, pyworkq.ThreadPoolExecutor().drain(0)
        print(getsignal(SIGTERM) == SIG_DFL)
    """)
    assert (status, lines) == (0, ["True"])


def test_queued_tasks_finish_before_the_process_ends_by_sigterm():
    status, lines, errors = terminated("""
        pyworkq.drain_on_signal(on_unfinished=print)
        pool = pyworkq.ThreadPoolExecutor(1)
        pool.submit(await_stop, pool)
        pool.submit(send_mail, "a")
        pool.submit(send_mail, "b")
        serve()
    """)
    assert (status, lines, errors) == (-signal.SIGTERM, ["sent a", "sent b"], "")


def test_every_pool_stops_intake_before_any_is_waited_for():
    status, lines, _ = terminated("""
        pyworkq.drain_on_signal(1000)
        one, other = pyworkq.ThreadPoolExecutor(1), pyworkq.ThreadPoolExecutor(1)
        one.submit(await_stop, other)
        other.submit(await_stop, one)
        serve()
    """)
    assert (status, lines) == (-signal.SIGTERM, [])


def test_what_is_left_is_logged_by_name_and_handed_over_despite_stuck_workers():
    status, lines, errors = terminated("""
        def hand_over(left):
            print(sorted(task.args for task in left.unstarted))
            print([task.fn.__name__ for task in left.running])

        pyworkq.drain_on_signal(0.05, hand_over)
        mail, other = stuck_pool("mail"), stuck_pool("other")
        mail.submit(send_mail, "secret")
        mail.submit(functools.partial(send_mail, "secret"))
        serve()
    """)
    assert (status, lines) == (-signal.SIGTERM, ["[(), ('secret',)]", "['stuck', 'stuck']"])
    assert (
        "pool 'mail' stopped with tasks left: not started {'send_mail': 2}, "
        "still running {'stuck': 1}"
    ) in errors
    assert "'other'" in errors
    assert "secret" not in errors


def test_the_pools_share_one_deadline():
    _, lines, _ = terminated("""
        def work_until_stopped(name):
            started.release()
            while not pyworkq.stop_requested():
                time.sleep(0.001)

        pyworkq.drain_on_signal(0.05, print_left)
        pools, started = [pyworkq.ThreadPoolExecutor(1) for _ in "abc"], threading.Semaphore(0)
        for pool, name in zip(pools, "abc"):
            pool.submit(work_until_stopped, name)
            pool.submit(send_mail, name)
            started.acquire()
        serve()
    """)
    assert lines == ["unstarted a b c", "running" + " work_until_stopped" * 3]


def test_the_tasks_of_a_dropped_pool_are_drained_too():
    status, lines, _ = terminated("""
        pyworkq.drain_on_signal(0.01, lambda left: print(left.unstarted[0].args))
        stuck_pool("dropped").submit(send_mail, "a")
        serve()
    """)
    assert (status, lines) == (-signal.SIGTERM, ["('a',)"])


def test_the_programs_handler_decides_the_exit_and_the_drain_follows():
    status, lines, _ = terminated("""
        signal.signal(signal.SIGTERM, lambda signum, frame: sys.exit(signum + 1))
        pyworkq.drain_on_signal()
        pool = pyworkq.ThreadPoolExecutor(1)
        pool.submit(await_stop, pool)
        pool.submit(send_mail, "a")
        serve()
    """)
    assert (status, lines) == (signal.SIGTERM + 1, ["sent a"])


def test_calling_again_replaces_the_settings_and_keeps_the_earlier_handler():
    status, lines, _ = terminated("""
        signal.signal(signal.SIGTERM, lambda signum, frame: sys.exit(os.write(1, b"handler\\n")))
        pyworkq.drain_on_signal(1000, lambda left: print("first"))
        pyworkq.drain_on_signal(0, lambda left: os.write(1, b"second\\n"))
        pool = stuck_pool("p")
        serve()
    """)
    assert (status, sorted(lines)) == (-signal.SIGTERM, ["handler", "second"])


@pytest.mark.parametrize("failure", ["ValueError('broker is down')", "SystemExit(3)"])
def test_the_process_ends_even_if_on_unfinished_raises(failure):
    status, _, errors = terminated(f"""
        def hand_over(left):
            raise {failure}

        pyworkq.drain_on_signal(0, hand_over)
        pool = stuck_pool("p")
        serve()
    """)
    assert status == -signal.SIGTERM
    assert "handing over the unfinished tasks failed" in errors


def test_buffered_output_is_not_lost():
    status, lines, _ = terminated("""
        def hand_over(left):
            sys.stdout = open(1, "w")
            print("saved")

        pyworkq.drain_on_signal(0, hand_over)
        pool = stuck_pool("p")
        serve()
    """)
    assert (status, lines) == (-signal.SIGTERM, ["saved"])


@pytest.mark.parametrize("handler", ["signal.SIG_DFL", "lambda *_: sys.exit(3)"])
def test_a_repeated_signal_does_not_cut_the_drain_short(handler):
    status, lines, errors = terminated(f"""
        def signal_again():
            await_stop(pool)
            for _ in range(20):
                os.kill(os.getpid(), signal.SIGTERM)
                time.sleep(0.001)

        signal.signal(signal.SIGTERM, {handler})
        pyworkq.drain_on_signal(1000)
        pool = pyworkq.ThreadPoolExecutor(1)
        pool.submit(signal_again)
        pool.submit(send_mail, "a")
        serve()
    """)
    assert (status, lines, errors) == (3 if "exit" in handler else -signal.SIGTERM, ["sent a"], "")


@pytest.mark.parametrize("order", [1, -1], ids=["handler first", "handler last"])
def test_the_programs_handler_hears_every_signal_and_finds_the_pools_open(order):
    assert run(f"""
        def handler(signum, frame):
            print("handler", signum)

        steps = [lambda: signal.signal(signal.SIGTERM, handler), pyworkq.drain_on_signal]
        for step in steps[::{order}]:
            step()
        pool = pyworkq.ThreadPoolExecutor(1)
        signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGTERM)
        pool.submit(await_stop, pool)
        pool.submit(send_mail, "a")
    """) == (0, ["handler 15", "handler 15", "sent a"], "")


def test_the_program_sees_its_own_handlers_and_can_ignore_the_signal():
    assert run("""
        pyworkq.drain_on_signal(0, print)
        assert signal.signal(signal.SIGTERM, print) is signal.SIG_DFL
        assert signal.getsignal(signal.SIGTERM) is print
        assert signal.signal(signal.SIGTERM, signal.SIG_IGN) is print
        signal.raise_signal(signal.SIGTERM)
    """) == (0, [], "")


@pytest.mark.skipif(sys.platform != "linux", reason="knows the layout of struct sigaction")
@pytest.mark.parametrize("interrupts", [False, True])
def test_system_calls_restart_as_the_program_asked(interrupts):
    _, lines, _ = run(f"""
        import ctypes
        signal.signal(signal.SIGTERM, print)
        signal.siginterrupt(signal.SIGTERM, {interrupts})
        pyworkq.drain_on_signal()
        action = (ctypes.c_int * 64)()
        ctypes.CDLL(None).sigaction(signal.SIGTERM, None, action)
        SA_FLAGS, SA_RESTART = 34, 0x10000000
        print(not action[SA_FLAGS] & SA_RESTART)
    """)
    assert lines == [str(interrupts)]


def test_a_program_that_outlasts_the_timeout_keeps_its_pools_and_hears_of_each_task_once():
    status, lines, _ = run("""
        import queue
        reports = queue.SimpleQueue()

        def print_report():
            left = reports.get()
            print([task.args for task in left.unstarted], len(left.running))

        signal.signal(signal.SIGTERM, lambda *_: None)
        pyworkq.drain_on_signal(0, reports.put)
        pool = stuck_pool("p")
        pool.submit(send_mail, "a")
        signal.raise_signal(signal.SIGTERM)
        print_report()
        pool.submit(send_mail, "b")
        print_report()
        pyworkq.drain_on_signal(0, lambda left: print(left.unstarted[0].args, len(left.running)))
        pool.submit(send_mail, "c")
    """)
    assert (status, lines) == (-signal.SIGTERM, ["[('a',)] 1", "[('b',)] 0", "('c',) 0"])


@pytest.mark.parametrize("handler", ["signal.SIG_DFL", "lambda *_: None", "lambda *_: sys.exit()"])
def test_a_signal_during_the_exit_ends_the_wait_for_a_stuck_task(handler):
    status, lines, _ = run(f"""
        def terminate_at_exit():
            await_stop(pool)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)

        signal.signal(signal.SIGTERM, {handler})
        pyworkq.drain_on_signal(0, lambda left: print(left.unstarted[0].args))
        pool = stuck_pool("p")
        pool.submit(send_mail, "a")
        threading.Thread(target=terminate_at_exit).start()
    """)
    assert (status, lines) == (-signal.SIGTERM, ["('a',)"])


def test_without_a_thread_for_the_drain_it_raises_and_installs_nothing():
    assert run("""
        import _signal, _thread

        def no_thread(*_):
            raise RuntimeError("can't start new thread")

        _thread.start_new_thread = no_thread
        try:
            pyworkq.drain_on_signal()
        except RuntimeError:
            print(_signal.getsignal(signal.SIGTERM) == signal.SIG_DFL, _signal.signal.__name__)
    """) == (0, ["True signal"], "")


def test_an_exit_without_the_signal_ignores_the_timeout():
    assert run("""
        pyworkq.drain_on_signal(0, print)
        pool = pyworkq.ThreadPoolExecutor(1)
        pool.submit(await_stop, pool)
        pool.submit(send_mail, "a")
    """) == (0, ["sent a"], "")


@pytest.mark.parametrize("handler", ["signal.SIG_DFL", "raise_again"])
def test_a_logging_lock_held_by_the_main_thread_holds_up_no_task(handler):
    assert run(f"""
        import logging

        def raise_again(signum, frame):
            signal.signal(signum, signal.SIG_DFL)
            signal.raise_signal(signum)

        log = logging.StreamHandler(sys.stdout)
        logging.root.addHandler(log)
        signal.signal(signal.SIGTERM, {handler})
        pyworkq.drain_on_signal(1000)
        with log.lock:
            pyworkq.ThreadPoolExecutor(1).submit(logging.warning, "logged")
            signal.raise_signal(signal.SIGTERM)
    """) == (-signal.SIGTERM, ["logged"], "")


def test_a_pool_made_during_the_drain_is_drained_too():
    status, lines, _ = terminated("""
        def nest(outer, depth):
            await_stop(outer)
            inner = pyworkq.ThreadPoolExecutor(1)
            inner.submit(nest, inner, depth - 1) if depth else inner.submit(send_mail, "a")

        pyworkq.drain_on_signal(1000)
        pool = pyworkq.ThreadPoolExecutor(1)
        pool.submit(nest, pool, 3)
        serve()
    """)
    assert (status, lines) == (-signal.SIGTERM, ["sent a"])


def test_on_unfinished_can_use_a_pool_and_what_it_leaves_there_is_handed_over():
    status, lines, _ = terminated("""
        def hand_over(left):
            print([task.args for task in left.unstarted])
            if not left.unstarted:
                stuck_pool("late").submit(send_mail, "a")

        pyworkq.drain_on_signal(0, hand_over)
        pool = stuck_pool("p")
        serve()
    """)
    assert (status, lines) == (-signal.SIGTERM, ["[]", "[('a',)]"])


@pytest.mark.parametrize("is_busy", [True, False], ids=["busy", "just forked"])
def test_a_forked_child_does_not_inherit_the_handler(is_busy):
    _, lines, _ = run(f"""
        import multiprocessing
        context = multiprocessing.get_context("fork")
        busy = context.Event()

        def child():
            if {is_busy}:
                stuck_pool("p")
                busy.set()
            threading.Event().wait()

        pyworkq.drain_on_signal(1000, print)
        process = context.Process(target=child)
        process.start()
        if {is_busy}:
            busy.wait()
        process.terminate()
        process.join()
        print(process.exitcode, signal.pthread_sigmask(signal.SIG_BLOCK, []))
    """)
    assert lines == ["-15 set()"]


def test_a_child_forked_after_the_signal_has_a_stop_of_its_own():
    _, lines, _ = run("""
        import multiprocessing

        def child():
            signal.signal(signal.SIGTERM, handler)
            stuck_pool("p").submit(send_mail, "a")
            signal.raise_signal(signal.SIGTERM)

        def handler(signum, frame):
            pass

        signal.signal(signal.SIGTERM, handler)
        pyworkq.drain_on_signal(0, lambda left: print(left.unstarted[0].args))
        signal.raise_signal(signal.SIGTERM)
        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join()
        print(process.exitcode)
    """)
    assert lines == ["('a',)", "-15"]


@pytest.mark.parametrize(
    "freeze", ["freezegun.freeze_time(DAY)", "time_machine.travel(DAY, tick=False)"]
)
def test_the_deadline_comes_under_a_frozen_clock(freeze):
    status, lines, _ = terminated(f"""
        import freezegun, time_machine
        DAY = "2020-01-01"
        pyworkq.drain_on_signal(0.01, lambda left: print(len(left.running)))
        pool = stuck_pool("p")
        with {freeze}:
            serve()
    """)
    assert (status, lines) == (-signal.SIGTERM, ["1"])


@pytest.mark.needs_real_kernel
def test_process_1_of_a_container_ends_too():
    launcher = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child"]
    if subprocess.run(" ".join([*launcher, "true"]), shell=True, capture_output=True).returncode:
        pytest.skip("cannot make a PID namespace here")
    source = """
        assert os.getpid() == 1
        pyworkq.drain_on_signal(0)
        pool = stuck_pool("p")
        os.kill(1, signal.SIGTERM)
        serve()
    """
    with program(PRELUDE + dedent(source), launcher=launcher) as process:
        assert finish(process)[0] == 128 + signal.SIGTERM


@pytest.mark.parametrize("library", ["asyncio", "uvloop"])
@pytest.mark.parametrize("order", [1, -1], ids=["handler first", "handler last"])
def test_an_event_loop_stops_with_open_pools_and_the_drain_follows(library, order):
    pytest.importorskip(library)
    status, lines, _ = terminated(f"""
        import asyncio, {library}

        async def main():
            stop, loop = asyncio.Event(), asyncio.get_running_loop()
            steps = [
                lambda: loop.add_signal_handler(signal.SIGTERM, stop.set),
                lambda: pyworkq.drain_on_signal(1000),
            ]
            for step in steps[::{order}]:
                step()
            pool = pyworkq.ThreadPoolExecutor(1)
            print("ready")
            await stop.wait()
            print(await pool.run(abs, -5))
            pool.submit(await_stop, pool)
            pool.submit(send_mail, "a")

        {library}.run(main())
    """)
    assert (status, lines) == (0, ["5", "sent a"])


@pytest.mark.parametrize("library", ["asyncio", "uvloop"])
def test_an_event_loop_without_a_handler_serves_the_tasks_during_the_drain(library):
    pytest.importorskip(library)
    status, lines, _ = terminated(f"""
        import asyncio, {library}

        async def main():
            pool, loop = pyworkq.ThreadPoolExecutor(1), asyncio.get_running_loop()
            pool.submit(await_stop, pool)
            ask = asyncio.run_coroutine_threadsafe
            pool.submit(lambda: send_mail(ask(asyncio.sleep(0, "a"), loop).result()))
            print("ready")
            await asyncio.Event().wait()

        pyworkq.drain_on_signal(1000)
        {library}.run(main())
    """)
    assert (status, lines) == (-signal.SIGTERM, ["sent a"])


def test_a_signal_in_the_middle_of_journal_submits_loses_no_task(tmp_path):
    source = """
        pyworkq.drain_on_signal(1000)
        journal = pyworkq.Journal(sys.argv[1], pyworkq.ThreadPoolExecutor(2))
        journal.register("note", lambda n: os.write(1, b"ran %d\\n" % n))
        for n in range(10**9):
            journal.submit("note", n)
            os.write(1, b"acknowledged %d\\n" % n)
    """
    with program(PRELUDE + dedent(source), tmp_path / "j.db") as process:
        lines = [process.stdout.readline().strip() for _ in range(50)]
        process.terminate()
        lines += process.stdout.read().splitlines()
        assert process.wait(PATIENCE) == -signal.SIGTERM
    assert {line.replace("acknowledged", "ran") for line in lines} <= set(lines)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"timeout": -1}, ValueError),
        ({"timeout": float("nan")}, ValueError),
        ({"timeout": "25"}, TypeError),
        ({"on_unfinished": "print"}, TypeError),
    ],
)
def test_bad_arguments_are_refused_and_install_nothing(arguments, error):
    before = _signal.getsignal
    with pytest.raises(error, match=next(iter(arguments))):
        pyworkq.drain_on_signal(**arguments)
    assert _signal.getsignal is before


def test_only_the_main_thread_can_install_the_handler():
    with pyworkq.ThreadPoolExecutor(1) as pool, pytest.raises(ValueError, match="main thread"):
        pool.submit(pyworkq.drain_on_signal).result()


@pytest.mark.parametrize("order", [1, -1], ids=["ignored first", "ignored last"])
def test_a_signal_that_the_program_ignores_stays_ignored(order):
    assert run(f"""
        steps = [lambda: signal.signal(signal.SIGTERM, signal.SIG_IGN), pyworkq.drain_on_signal]
        for step in steps[::{order}]:
            step()
        signal.raise_signal(signal.SIGTERM)
        print(signal.getsignal(signal.SIGTERM).name)
    """) == (0, ["SIG_IGN"], "")


def test_a_handler_can_end_the_program_at_the_second_signal():
    status, lines, _ = run("""
        def handler(signum, frame):
            heard.append(signum)
            if len(heard) == 2:
                sys.exit(3)

        heard = []
        signal.signal(signal.SIGTERM, handler)
        pyworkq.drain_on_signal(1000)
        for _ in range(4):
            signal.raise_signal(signal.SIGTERM)
            print("going on")
    """)
    assert (status, lines) == (3, ["going on"])


def test_the_default_action_still_ends_a_process_that_hangs_after_its_drain():
    status, _, _ = run("""
        import atexit

        @atexit.register
        def hang():
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            terminate()
            threading.Event().wait()

        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        pyworkq.drain_on_signal(1000)
        terminate()
    """)
    assert status == -signal.SIGTERM


@pytest.mark.parametrize("action", ["signal.SIG_IGN", "lambda *_: None"])
def test_another_signals_handler_can_set_ours_just_as_the_program_does(action):
    assert run(f"""
        from pyworkq._signals import sigterm

        def set_and_be_interrupted(*args, set_handler=sigterm._set_handler):
            sigterm._set_handler, previous = set_handler, set_handler(*args)
            signal.signal(signal.SIGTERM, {action})
            return previous

        pyworkq.drain_on_signal(1000)
        sigterm._set_handler = set_and_be_interrupted
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
    """) == (0, [], "")


@pytest.mark.parametrize("handler", ["signal.SIG_DFL", "lambda *_: None"])
def test_the_clock_starts_while_the_main_thread_is_in_sqlite(handler, tmp_path):
    source = f"""
        import sqlite3

        signal.signal(signal.SIGTERM, {handler})
        pyworkq.drain_on_signal(0.01, print_left)
        stuck_pool("p").submit(send_mail, "a")
        holder = sqlite3.connect(sys.argv[1], isolation_level=None)
        holder.execute("BEGIN EXCLUSIVE")
        waiter = sqlite3.connect(sys.argv[1], timeout=1000)
        # Neither is Python code, so no Python handler can run between or during the two.
        kill = functools.partial(ctypes.CDLL(None).kill, os.getpid(), signal.SIGTERM.value)
        wait = functools.partial(waiter.execute, "CREATE TABLE t (x)")
        list(map(operator.call, [kill, wait]))
    """
    with program(PRELUDE + "import ctypes, operator" + dedent(source), tmp_path / "db") as process:
        expect(process, "unstarted a")
        expect(process, "running stuck")
        if handler == "signal.SIG_DFL":
            assert process.wait(PATIENCE) == -signal.SIGTERM


def test_a_pool_that_stays_open_past_the_deadline_takes_keys_delays_and_retries():
    assert run("""
        def flaky():
            attempts.append(1)
            return 1 / (len(attempts) - 1)

        import logging, pyworkq._signals
        pyworkq._signals._SECONDS_BETWEEN_SWEEPS = 1000
        attempts, swept = [], threading.Event()
        signal.signal(signal.SIGTERM, lambda *_: None)
        pyworkq.drain_on_signal(0, lambda left: swept.set())
        logging.disable()
        pool = pyworkq.ThreadPoolExecutor(2)
        pool.options(delay=1000).submit(int)
        signal.raise_signal(signal.SIGTERM)
        swept.wait()
        for options in {"key": "a"}, {"delay": 0.001}, {}:
            print(pool.options(**options).submit(pyworkq.stop_requested).result())
        print(pool.options(retry=pyworkq.Retry(2, backoff=0.001)).submit(flaky).result())
    """) == (0, ["False", "False", "False", "1.0"], "")


def test_a_stuck_callback_does_not_hold_up_the_exit():
    status, _, _ = run("""
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        pyworkq.drain_on_signal(0.01)
        pool, go, started = pyworkq.ThreadPoolExecutor(1), threading.Event(), threading.Event()
        pool.submit(go.wait).add_done_callback(lambda _: stuck(started))
        go.set()
        started.wait()
        signal.raise_signal(signal.SIGTERM)
    """)
    assert status == -signal.SIGTERM
