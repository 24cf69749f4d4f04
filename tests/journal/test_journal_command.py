"""`pyworkq journal`."""

import itertools
import json
import os
import shutil
import subprocess
import sys
import threading

import pytest

from pyworkq import Journal
from pyworkq._command import journal_copy
from pyworkq._command.main import main

from ..durable_support import occupied, run_program
from ..support import PATIENCE
from .files import VERSION_1, contents, waiting, write_journal


@pytest.fixture
def command(capsys):
    def run(*words):
        digits = sys.get_int_max_str_digits()
        try:
            return main(["journal", *map(str, words)]), *capsys.readouterr()
        finally:
            sys.set_int_max_str_digits(digits)

    return run


@pytest.fixture
def numbers(command):
    def run(path):
        status, out, errors = command(path, "--json")
        assert (status, errors) == (0, "")
        return [task["args"][0] for task in json.loads(out)]

    return run


def test_it_lists_a_version_1_file_and_leaves_the_folder_as_it_is(path, command):
    shutil.copy(VERSION_1, path)
    before = contents(path.parent), path.parent.stat().st_mtime_ns
    tasks = json.loads(command(path, "--json")[1])
    assert [task["state"] for task in tasks] == ["dead", "running", "waiting"]
    assert tasks[0] == {
        "id": 1,
        "name": "charge",
        "args": [42, {"cents": 1999}],
        "kwargs": {},
        "attempts": 3,
        "error": "OSError: declined",
        "state": "dead",
    }
    status, out, _ = command(path)
    assert status == 0
    assert 'dead            3  charge [[42,{"cents":1999}],{}]  OSError: declined' in out
    assert out.endswith("1 waiting, 1 running, 1 dead\n")
    assert (contents(path.parent), path.parent.stat().st_mtime_ns) == before


def test_it_sees_the_log_of_a_crash_and_changes_no_byte(path, numbers):
    source = """
        import os, sys, threading, pyworkq
        pool = pyworkq.ThreadPoolExecutor(1)
        pool.submit(threading.Event().wait)
        journal = pyworkq.Journal(sys.argv[1], pool)
        journal.register("note", print)
        journal.submit("note", 1)
        os._exit(0)
    """
    run_program(source, path)
    before = contents(path.parent)
    assert numbers(path) == numbers(path.parent) == [1]
    assert contents(path.parent) == before


def test_it_shows_every_acknowledged_task_of_a_busy_owner(path, pool, numbers, monkeypatch):
    def submit():
        for n in itertools.takewhile(lambda _: not enough.is_set(), itertools.count()):
            journal.submit("note", n, "x" * 300)
            acknowledged.append(n)

    monkeypatch.setattr("pyworkq._journal.store._LOG_SIZE", 100_000)
    if sys.platform != "linux":  # where nothing else can read a journal that is too busy to copy
        monkeypatch.setattr(journal_copy, "_TRIES", 1000)
    enough, acknowledged = threading.Event(), []
    journal = Journal(path, pool)
    journal.register("note", print)
    with occupied(pool):
        owner = threading.Thread(target=submit)
        owner.start()
        try:
            while (before := len(acknowledged)) < 200 and owner.is_alive():
                found = numbers(path)
                assert found == [*range(max(before, len(found)))]
        finally:
            enough.set()
            owner.join(PATIENCE)
            journal.close(0)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's locks")
def test_a_journal_that_is_too_busy_to_copy_is_read_through_sqlite(
    path, pool, numbers, monkeypatch
):
    monkeypatch.setattr(journal_copy, "_generation", lambda path: object())
    with Journal(path, pool) as journal, occupied(pool):
        journal.register("note", abs)
        for n in range(2):
            journal.submit("note", n)
            assert numbers(path) == [*range(n + 1)]


def test_a_folder_is_listed_but_for_the_files_that_are_named_as_bad(tmp_path, command):
    assert command(tmp_path, "--json") == (0, "[]\n", "")
    write_journal(tmp_path / "a.db", waiting([1]))
    (tmp_path / "b.db").write_bytes(VERSION_1.read_bytes()[:-4096])
    write_journal(tmp_path / "c.db", waiting([2]))
    status, out, errors = command(tmp_path, "--json")
    assert (status, [task["args"] for task in json.loads(out)]) == (1, [[1], [2]])
    assert "b.db' is corrupt" in errors


@pytest.mark.parametrize(("content", "cause"), [(None, "no journal"), (b"text", "not a pyworkq")])
def test_a_path_without_a_journal_is_an_error(path, command, content, cause):
    if content is not None:
        path.write_bytes(content)
    for options in [], ["--json"]:
        status, out, errors = command(path, *options)
        assert (status, out) == (1, "")
        assert cause in errors
    assert len(contents(path.parent)) == (content is not None)


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_no_control_character_reaches_the_terminal(tmp_path, command, options):
    nasty = "\x1b[2J\r\x7f\x9b\u202e"
    name = "a.db" if os.name == "nt" else "\x1b[2J.db"
    write_journal(tmp_path / name, waiting([nasty], nasty))
    (tmp_path / f"bad{name}").write_bytes(b"text")
    _, out, errors = command(tmp_path, *options)
    assert "2J" in out
    assert (out + errors).replace("\n", "").isprintable()


@pytest.mark.skipif(os.name == "nt", reason="needs EPIPE")
def test_a_reader_that_leaves_early_is_no_error(path):
    write_journal(path, waiting(range(5000)))
    words, pipe = [sys.executable, "-P", "-m", "pyworkq", "journal", path], subprocess.PIPE
    with subprocess.Popen(words, stdout=pipe, stderr=pipe) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait(PATIENCE)) == (b"", 0)
