"""The journal across processes that are killed, crash or just exit."""

import random
import signal
import sys
import threading

import pytest

from pyworkq import Journal, ThreadPoolExecutor

from ..durable_support import expect, finish, program, run_program
from ..support import PATIENCE

# The exit statuses after `Popen.kill` and after `os.kill(pid, 9)`.
KILLED, KILLED_ITSELF = (1, 9) if sys.platform == "win32" else (-9, -9)

SERVICE = """
    import itertools, os, sys, threading, pyworkq

    def client(name):
        for n in itertools.count():
            journal.submit("note", f"{name}.{n}")
            os.write(1, f"acknowledged {name}.{n}\\n".encode())

    pool = pyworkq.ThreadPoolExecutor(2, queue_size=20, policy="block")
    journal = pyworkq.Journal(sys.argv[1], pool, max_attempts=100)
    journal.register("note", lambda key: os.write(1, f"ran {key}\\n".encode()))
    journal.recover()
    for n in range(4):
        threading.Thread(target=client, args=[f"{sys.argv[2]}.{n}"]).start()
    threading.Event().wait()
"""


def test_no_acknowledged_task_is_lost_to_kill_9_at_random_moments(tmp_path):
    path, chance, lines = tmp_path / "tasks.db", random.Random(9), []
    for life in range(8):
        with program(SERVICE, path, life) as process:
            lines += [process.stdout.readline().strip() for _ in range(chance.randrange(1, 300))]
            process.kill()
            status, rest, errors = finish(process)
        assert (status, errors) == (KILLED, "")
        lines += rest
    with ThreadPoolExecutor(2) as pool, Journal(path, pool, max_attempts=100) as journal:
        journal.register("note", lambda key: f"ran {key}")
        lines += [future.result(PATIENCE) for future in journal.recover()]
        assert journal.pending() == journal.dead() == []
    acknowledged = {line for line in lines if line.startswith("acknowledged")}
    assert acknowledged
    assert {line.replace("acknowledged", "ran") for line in acknowledged} <= set(lines)


def test_a_kill_while_the_file_is_made_leaves_one_that_opens(tmp_path):
    source = """
        import itertools, sys, pyworkq
        pool, Journal = pyworkq.ThreadPoolExecutor(), pyworkq.Journal
        print("ready")
        for n in itertools.count():
            Journal(f"{sys.argv[1]}.{n}.db", pool).close()
    """
    chance = random.Random(3)
    for life in range(4):
        with program(source, tmp_path / str(life)) as process:
            expect(process, "ready")
            threading.Timer(chance.uniform(0.002, 0.01), process.kill).start()
            assert finish(process)[0] == KILLED
    for path in tmp_path.glob("*.db"):
        with Journal(path, ThreadPoolExecutor()) as journal:
            assert journal.pending() == []


def test_a_task_whose_result_was_seen_does_not_run_again(tmp_path):
    source = """
        import os, sys, pyworkq
        journal = pyworkq.Journal(sys.argv[1], pyworkq.ThreadPoolExecutor())
        journal.register("abs", abs)
        print(len(journal.recover()))
        journal.submit("abs", 1).result()
        os.kill(os.getpid(), 9)
    """
    assert [run_program(source, tmp_path / "tasks.db")[1] for _ in range(2)] == [["0"], ["0"]]


def test_a_task_that_kills_the_process_ends_dead_and_takes_no_other_along(tmp_path):
    source = """
        import os, sys, threading, pyworkq
        life = int(sys.argv[2])
        submitted, together = threading.Event(), threading.Barrier(2)

        def poison():
            submitted.wait()
            if life < 2:
                together.wait()
            os.kill(os.getpid(), 9)

        def bystander():
            if life < 2:
                together.wait()
                threading.Event().wait()
            print("bystander")

        journal = pyworkq.Journal(sys.argv[1], pyworkq.ThreadPoolExecutor(2))
        journal.register("poison", poison)
        journal.register("bystander", bystander)
        if life == 0:
            journal.submit("poison"), journal.submit("bystander")
        futures = journal.recover()
        if life == 2:
            pyworkq.wait(futures, timeout=0.1)
        submitted.set()
        journal.close()
    """
    path = tmp_path / "tasks.db"
    lives = [run_program(source, path, life)[:2] for life in range(4)]
    assert lives == [(KILLED_ITSELF, [])] * 3 + [(0, ["bystander"])]
    with Journal(path, ThreadPoolExecutor()) as journal:
        [task] = journal.dead()
    assert (task.name, task.attempts) == ("poison", 3)
    assert "process stopped" in task.error


def test_a_crash_costs_a_queued_task_no_attempt(tmp_path):
    source = """
        import os, sys, threading, pyworkq
        pool = pyworkq.ThreadPoolExecutor(1)
        pool.submit(threading.Event().wait)
        journal = pyworkq.Journal(sys.argv[1], pool)
        journal.register("abs", abs)
        journal.submit("abs", -3)
        os.kill(os.getpid(), 9)
    """
    run_program(source, tmp_path / "tasks.db")
    with ThreadPoolExecutor() as pool, Journal(tmp_path / "tasks.db", pool, 1) as journal:
        journal.register("abs", abs)
        assert [future.result(PATIENCE) for future in journal.recover()] == [3]


def test_exit_without_close_finishes_the_queue_and_keeps_the_retries(tmp_path):
    source = """
        import sys, pyworkq
        journal = pyworkq.Journal(sys.argv[1], pyworkq.ThreadPoolExecutor(1), backoff=1000)
        journal.register("int", int)
        for text in ["1"] * 50 + ["not a number"]:
            journal.submit("int", text)
    """
    assert run_program(source, tmp_path / "tasks.db") == (0, [], "")
    assert [file.name for file in tmp_path.iterdir()] == ["tasks.db"]
    with Journal(tmp_path / "tasks.db", ThreadPoolExecutor()) as journal:
        assert [(task.args, task.attempts) for task in journal.pending()] == [
            (("not a number",), 1)
        ]


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT to one process")
def test_ctrl_c_in_a_blocked_submit_does_not_keep_the_task(tmp_path):
    source = """
        import signal, sys, threading, pyworkq
        signal.signal(signal.SIGINT, signal.default_int_handler)
        pool = pyworkq.ThreadPoolExecutor(1, queue_size=0, policy="block")
        release = threading.Event()
        pool.submit(release.wait)

        def announce():
            while not journal.pending():
                pass
            print("on disk")

        with pyworkq.Journal(sys.argv[1], pool) as journal:
            journal.register("print", print)
            try:
                threading.Thread(target=announce).start()
                journal.submit("print", "ran")
            except KeyboardInterrupt:
                print(journal.pending())
            release.set()
    """
    with program(source, tmp_path / "tasks.db") as process:
        expect(process, "on disk")
        process.send_signal(signal.SIGINT)
        assert finish(process) == (0, ["[]"], "")
