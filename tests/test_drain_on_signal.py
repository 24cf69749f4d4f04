import signal
import subprocess
import sys
from textwrap import dedent

import pytest

import pyworkq

from .durable_support import expect, finish, program, run_program
from .support import PATIENCE

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")

PRELUDE = """
import functools, os, signal, sys, threading, time
import pyworkq

def stuck(started):
    started.set()
    threading.Event().wait()

def send_mail(to):
    print("sent", to)

def stuck_pool(name):
    pool, started = pyworkq.ThreadPoolExecutor(1, name), threading.Event()
    pool.submit(stuck, started)
    started.wait()
    return pool

def await_stop(pool):
    try:
        while True:
            pool.submit(int).cancel()
            time.sleep(0.001)
    except RuntimeError:
        pass

def serve():
    print("ready")
    while True:
        time.sleep(0.05)
"""


def terminated(source):
    with program(PRELUDE + dedent(source)) as process:
        expect(process, "ready")
        process.terminate()
        return finish(process)


def test_nothing_installs_a_handler_unasked():
    status, lines, _ = run_program("""
        import signal, pyworkq
        pyworkq.drain_on_signal, pyworkq.ThreadPoolExecutor().drain(0)
        print(signal.getsignal(signal.SIGTERM) is signal.SIG_DFL)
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
        from pyworkq import _drain, _signals

        def telling_drain(core, timeout):
            print(timeout)
            return _drain.drain(core, timeout)

        _signals.drain = telling_drain
        pyworkq.drain_on_signal(0.1)
        pools = [stuck_pool("p") for _ in range(3)]
        serve()
    """)
    assert len(lines) == 3
    assert sum(map(float, lines)) <= 0.1


def test_the_tasks_of_a_dropped_pool_are_drained_too():
    status, lines, _ = terminated("""
        pyworkq.drain_on_signal(0.01, lambda left: print(left.unstarted[0].args))
        stuck_pool("dropped").submit(send_mail, "a")
        serve()
    """)
    assert (status, lines) == (-signal.SIGTERM, ["('a',)"])


def test_an_earlier_handler_runs_after_the_drain_and_decides_the_exit():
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
        signal.signal(signal.SIGTERM, lambda signum, frame: os._exit(7))
        pyworkq.drain_on_signal(1000, lambda left: print("first"))
        pyworkq.drain_on_signal(0, lambda left: print("second"))
        pool = stuck_pool("p")
        serve()
    """)
    assert (status, lines) == (7, ["second"])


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


def test_a_second_signal_ends_the_process_at_once():
    source = """
        pyworkq.drain_on_signal(1000, print)
        pool = stuck_pool("p")
        threading.Thread(target=lambda: (await_stop(pool), print("draining"))).start()
        serve()
    """
    with program(PRELUDE + dedent(source)) as process:
        expect(process, "ready")
        process.terminate()
        expect(process, "draining")
        process.terminate()
        assert finish(process) == (-signal.SIGTERM, [], "")


@pytest.mark.parametrize("second_signal", [False, True])
def test_process_1_of_a_container_ends_too(second_signal):
    launcher = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child"]
    if subprocess.run(" ".join([*launcher, "true"]), shell=True, capture_output=True).returncode:
        pytest.skip("cannot make a PID namespace here")
    source = f"""
        def terminate():
            os.kill(1, signal.SIGTERM)
            if {second_signal}:
                await_stop(pool)
                os.kill(1, signal.SIGTERM)

        assert os.getpid() == 1
        pyworkq.drain_on_signal({1000 if second_signal else 0})
        pool = stuck_pool("p")
        threading.Thread(target=terminate).start()
        serve()
    """
    with program(PRELUDE + dedent(source), launcher=launcher) as process:
        assert finish(process)[0] == 128 + signal.SIGTERM


def test_an_asyncio_handler_runs_after_the_drain():
    status, lines, _ = terminated("""
        import asyncio

        async def main():
            stop = asyncio.Event()
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
            pyworkq.drain_on_signal()
            pool = pyworkq.ThreadPoolExecutor(1)
            pool.submit(await_stop, pool)
            future = pool.submit(abs, -5)
            print("ready")
            await stop.wait()
            print(future.result(0))

        asyncio.run(main())
    """)
    assert (status, lines) == (0, ["5"])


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
    before = signal.getsignal(signal.SIGTERM)
    with pytest.raises(error, match=next(iter(arguments))):
        pyworkq.drain_on_signal(**arguments)
    assert signal.getsignal(signal.SIGTERM) is before


def test_only_the_main_thread_can_install_the_handler():
    with pyworkq.ThreadPoolExecutor(1) as pool, pytest.raises(ValueError, match="main thread"):
        pool.submit(pyworkq.drain_on_signal).result()
