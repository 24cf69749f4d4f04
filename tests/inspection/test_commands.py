"""What `pyworkq top` and `pyworkq diagnose` print, and how they exit."""

import dataclasses
import json
import os
import signal
import subprocess
import sys
from collections import Counter, deque
from contextlib import suppress

import pytest

import pyworkq
from pyworkq._command import top
from pyworkq._command.main import main
from pyworkq._inspect import answers
from pyworkq._observe.metrics import COUNTERS

from ..support import PATIENCE

FIELDS = {field.name for field in dataclasses.fields(pyworkq.PoolStats)}

STUCK = """
    import functools
    secret = "hunter" + "2"
    idle = pyworkq.ThreadPoolExecutor(10**400, "idle")
    mail = pyworkq.ThreadPoolExecutor(2, "mail", queue_size=5)
    mail.submit(hold, secret), mail.submit(functools.partial(hold, secret))
    started.acquire(), started.acquire()
    queued = mail.submit(int)
    say("ready")
    queued.result()
"""
ONE_POOL = 'pool = pyworkq.ThreadPoolExecutor(1, "one"); say("ready"); input()'


def test_a_process_whose_every_thread_is_stuck_answers(start, command):
    pid = start(STUCK).pid
    idle, mail = command.json("top", pid)
    assert set(mail) == FIELDS | {"pid", "oldest_wait", "longest_run", "recent"}
    assert (mail["pid"], mail["active"], mail["queued"], mail["queue_size"]) == (pid, 2, 1, 5)
    assert mail["recent"]["completed_per_second"] == 0
    assert mail["recent"]["run_time"] == {"p50": None, "p99": None}
    assert (idle["max_workers"], idle["oldest_wait"], idle["longest_run"]) == (None, 0, 0)
    assert mail["oldest_wait"] > 0

    header, _, row = map(str.split, command("top", pid, "--once").out.splitlines())
    assert header[:4] == ["pid", "name", "active", "queued"]
    assert row[:4] == [str(pid), "mail", "2/2", "1/5"]

    idle, mail = command.json("diagnose", pid)
    assert set(mail) >= FIELDS | {"pid", "cause", "more_workers_help"}
    assert (idle["cause"], mail["cause"]) == ("healthy", "blocked")
    assert "hunter2" not in str(mail)

    text = command("diagnose", pid, "mail").out
    assert text.startswith(f"== Process {pid}\nPool 'mail': blocked")
    assert "`hold`" in text and "'idle'" not in text

    error = command("diagnose", pid, "post", status=1).err
    assert "no pool named 'post'. It has 'idle', 'mail'" in error


def test_top_has_these_columns():
    recent = {f"{counter}_per_second": 0 for counter in COUNTERS} | {
        "accepted_per_second": 120.4,
        "rejected_per_second": 1,
        "dropped_per_second": 0.5,
        "wait_time": {"p50": 0.002, "p99": 3},
        "run_time": {"p50": None, "p99": None},
    }
    row = {"pid": 7, "name": "a", "state": "running", "active": 1, "max_workers": 2, "queued": 3}
    row |= {"queue_size": None, "oldest_wait": 1.5, "longest_run": 0}
    lines = top._lines(7, [row | {"recent": recent}, row | {"recent": None}])
    assert [" ".join(line.split()) for line in lines] == [
        "pid name active queued oldest longest in/s done/s failed/s refused/s "
        "wait_p50 wait_p99 run_p50 run_p99",
        "7 a 1/2 3 1.5s - 120 0 0 1.5 2.0ms 3.0s - -",
        "7 a 1/2 3 1.5s - - - - - - - - -",
    ]


def test_a_process_that_reuses_a_pid_cannot_reuse_a_pools_number(start):
    def number():
        return start("""
            pool = pyworkq.ThreadPoolExecutor(1)
            from pyworkq._inspect import answers
            say(answers._reading(pool._pyworkq_pool)["number"])
        """).first

    assert number() != number()


def test_many_pools_share_the_time_for_watching(make_pool, gate, monkeypatch):
    pools = [make_pool(1, "many") for _ in range(1000)]
    for pool in pools[:40]:
        pool.submit(gate)
    watches, diagnose = [], answers.diagnose
    monkeypatch.setattr(
        answers, "diagnose", lambda pool, seconds: watches.append(seconds) or diagnose(pool, 0)
    )
    *lines, _ = answers.answer(answers.diagnose_question("many"))
    found = [pool for line in lines for pool in json.loads(line)["pools"]]
    assert watches == [0.05] * 40
    assert len(found) == 1000 and len({frozenset(pool) for pool in found}) == 1
    assert [pool["cause"] for pool in found if not pool["active"]] == ["healthy"] * 960


def test_a_name_cannot_steer_the_terminal(start, command):
    name = "a\x1b[2J\x9b\x7f\r\nb\u202e\udc80"
    pid = start(f"""
        pool = pyworkq.ThreadPoolExecutor(1, {name!r})
        hold.__code__ = hold.__code__.replace(co_qualname="\\x1b]0;", co_filename="\\x07")
        hold.__name__ = hold.__qualname__ = {name!r}
        pool.submit(hold), started.acquire(), say("ready"), input()
    """).pid
    assert command.names(pid) == [name]
    for printed in (
        command("top", pid, "--once"),
        command("top", pid, "--json"),
        command("diagnose", pid, repr(name)),
        command("diagnose", pid, "other", status=1),
    ):
        assert "".join(printed).replace("\n", "").isprintable()
        assert "\nb" not in "".join(printed)


def test_a_pool_is_listed_until_it_terminates_even_without_its_executor(start, command):
    program = start("""
        with pyworkq.ThreadPoolExecutor(1, "over") as over:
            say("ready"), input()
        say("over"), input()
        pyworkq.ThreadPoolExecutor(1, "dropped").submit(hold)
        say("dropped"), input()
    """)
    assert command.names(program.pid) == ["over"]
    program.proceed(), program.hear()
    assert command.json("top", program.pid) == command.json("diagnose", program.pid) == []
    assert "has no pool" in command("top", program.pid, "--once").out
    program.proceed(), program.hear()
    assert command.names(program.pid) == ["dropped"]


@pytest.mark.parametrize("words", [("top",), ("top", "--once"), ("diagnose", "--json")], ids=str)
def test_a_process_that_cannot_be_asked_says_what_to_do(start, command, words):
    program = start(ONE_POOL, inspect="")
    printed = command(*words, program.pid, status=1)
    assert printed.out == ""
    assert "PYWORKQ_INSPECT=1" in printed.err and "allow_inspection()" in printed.err
    program.finish()
    assert "there is no process" in command(*words, program.pid, status=1).err


def test_a_stopped_worker_is_named_and_the_others_are_shown(start, command):
    program = start("""
        pool = pyworkq.ThreadPoolExecutor(1, "shared")
        if (child := os.fork()) == 0:
            os.kill(os.getpid(), signal.SIGSTOP)
        os.waitpid(child, os.WUNTRACED), say(child), input()
    """)
    printed = command("diagnose", program.first, "--timeout", 0.01, status=1)
    assert f"process {program.first} did not answer" in printed.err
    for timeout in (0.2, 2, PATIENCE):  # a longer one only if the machine is busy
        printed = command("diagnose", program.pid, "--timeout", timeout, status=1)
        if printed.out:
            break
    assert f"== Process {program.pid}" in printed.out
    assert f"process {program.first} did not answer" in printed.err


@pytest.mark.parametrize(
    "reply",
    [b"\xff\n", b"[]\n", b'{"pools": [{"name": "a"}]}\n\n', b'{"error": "\\u001b[2J"}\n', b"{"],
)
def test_a_reply_that_is_rubbish_is_an_error_and_not_a_traceback(start, command, reply):
    pid = start(
        f"""
        from pyworkq._inspect.server import Server
        listening = Server(os.environ["PYWORKQ_INSPECT_DIR"]).listener.socket
        listening.setblocking(True), say("ready")
        with listening.accept()[0] as client:
            client.recv(100), client.sendall({reply!r})
        input()
        """,
        inspect="",
    ).pid
    error = command("top", pid, "--once", status=1).err
    assert f"process {pid}" in error and "\x1b" not in error


def test_top_redraws_a_terminal_until_ctrl_c(start):
    words = ["top", str(start(ONE_POOL).pid), "--interval", "0.01"]
    source = (  # a suite that runs in the background inherits an ignored SIGINT
        "import runpy, signal; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "runpy.run_module('pyworkq', run_name='__main__')"
    )
    ours, theirs = os.openpty()
    with subprocess.Popen(
        [sys.executable, "-P", "-c", source, *words],
        stdout=theirs,
        stderr=subprocess.PIPE,
        env=os.environ | {"TERM": "xterm", "COLUMNS": "40", "LINES": "24"},
    ) as process:
        os.close(theirs)
        shown = b""
        while shown.count(b"\x1b[H") < 3:
            shown += os.read(ours, 4096)
        process.send_signal(signal.SIGINT)
        with suppress(OSError):
            while os.read(ours, 4096):
                pass
        os.close(ours)
        assert (process.wait(PATIENCE), process.stderr.read()) == (0, b"")
    lines = shown.split(b"\x1b[H\x1b[J")[1].splitlines()
    assert b" one " in lines[2] and max(map(len, lines)) == 40


def test_top_ends_with_its_process(start, command, monkeypatch):
    program = start(ONE_POOL)
    monkeypatch.setattr(top, "_draw", lambda *_: program.finish())
    assert f"process {program.pid} has ended" in command("top", program.pid, status=1).err


def test_rates_and_percentiles_forget_what_came_before_the_window():
    def recent(second, quick, slow, number=0):
        fields = {"name": "a", **dict.fromkeys(COUNTERS, quick + slow)}
        times = Counter({10**6: quick, 10**9: slow})
        window.append([top.Reading((1, number), second, {"wait": times, "run": times}, fields)])
        [row] = top._rows(window)
        return row["recent"] and (row["recent"]["completed_per_second"], row["recent"]["run_time"])

    window = deque(maxlen=3)
    assert recent(0, 10**6, 0) is None
    assert recent(1, 10**6 + 90, 10) == (100, {"p50": 0.001, "p99": 1})
    assert recent(2, 10**6 + 90, 20) == (55, {"p50": 0.001, "p99": 1})
    assert recent(3, 10**6 + 90, 30) == (10, {"p50": 1, "p99": 1})
    assert recent(4, 5, 0, number=1) is None


@pytest.mark.parametrize(
    "words", [["0"], ["12 13"], ["1", "--interval", "0"], ["1", "--timeout", "nan"]], ids=str
)
def test_a_bad_argument_is_named(capsys, words):
    with pytest.raises(SystemExit, match="2"):
        main(["top", *words])
    assert f"not {words[-1]!r}" in capsys.readouterr().err


def test_windows_is_told_plainly(command, monkeypatch):
    allow = pyworkq.allow_inspection
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        assert "not available on Windows" in command("top", os.getpid(), status=1).err
        with pytest.raises(NotImplementedError, match="not available on Windows"):
            allow()
