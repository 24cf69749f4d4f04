"""A journal leaves the program's own databases, and the program's locks on them, alone."""

import os
import sqlite3
import subprocess
from contextlib import ExitStack, closing

import pytest

from pyworkq import Journal, JournalError

from ..durable_support import run_program
from ..support import PATIENCE
from .files import waiting, write_journal

fcntl = pytest.importorskip("fcntl", reason="only POSIX drops locks when a file is closed")

GENERATED = "1-2-0123abcd.db"


def is_locked(path):
    source = """
        import fcntl, sys
        try:
            fcntl.lockf(open(sys.argv[1], "r+b"), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            print("locked")
    """
    return run_program(source, path)[:2] == (0, ["locked"])


@pytest.fixture(params=["with head", "without head"])
def head(request, monkeypatch, tmp_path):
    if request.param == "without head":
        monkeypatch.setattr(os, "defpath", str(tmp_path))


@pytest.fixture(params=["sqlite", "empty sqlite", "lmdb"])
def locked(request, tmp_path):
    """The files that the program has locked, for its database `app.db`."""
    path = tmp_path / "app.db"
    with ExitStack() as stack:
        if request.param == "lmdb":
            path.write_bytes(b"LMDB" * 100)
            fcntl.lockf(stack.enter_context(open(f"{path}-lock", "wb")), fcntl.LOCK_EX)
            yield [f"{path}-lock"]
            return
        db = stack.enter_context(closing(sqlite3.connect(path, isolation_level=None)))
        if request.param == "sqlite":
            db.executescript("PRAGMA journal_mode = WAL; CREATE TABLE orders (id)")
            yield [path, f"{path}-shm"]
        else:
            db.execute("BEGIN IMMEDIATE")
            yield [path]


@pytest.mark.usefixtures("head")
def test_recover_adopts_a_journal_of_any_name_and_drops_no_lock(tmp_path, pool, locked):
    for n, link in enumerate([os.link, os.symlink]):
        for name in f"link{n}.db", f"{n}{GENERATED}", f"{n}0{GENERATED}-lock":
            link(locked[0], tmp_path / name)
    write_journal(tmp_path / "tasks.db", waiting([-7]))
    with Journal.in_folder(tmp_path, pool) as journal:
        journal.register("note", abs)
        assert [future.result(PATIENCE) for future in journal.recover()] == [7]
    assert all(map(is_locked, locked))


@pytest.mark.usefixtures("head")
def test_a_journal_that_is_pointed_at_the_programs_database_drops_no_lock(tmp_path, pool, locked):
    before = sorted(tmp_path.iterdir())
    with pytest.raises(JournalError, match=r"app\.db' is (not a pyworkq journal|in use)"):
        Journal(tmp_path / "app.db", pool)
    assert all(map(is_locked, locked))
    assert sorted(tmp_path.iterdir()) == before


def test_a_database_that_is_closed_for_now_is_not_opened_either(tmp_path):
    """Another thread could open and lock it at any moment."""
    with closing(sqlite3.connect(tmp_path / "app.db")) as db:
        db.execute("CREATE TABLE orders (id)")
    source = """
        import sys, pyworkq
        sys.addaudithook(lambda event, args: event == "open" and "app.db" in str(args[0])
                         and print(args[0]))
        with pyworkq.Journal.in_folder(sys.argv[1], pyworkq.ThreadPoolExecutor(1)) as journal:
            print(journal.recover())
    """
    assert run_program(source, tmp_path)[:2] == (0, ["[]"])


def test_an_empty_file_that_is_not_open_becomes_a_journal(path, pool):
    path.touch()
    with Journal(path, pool) as journal:
        journal.register("note", abs)
        assert journal.submit("note", -1).result(PATIENCE) == 1


def test_generated_names_need_no_child_process(tmp_path, pool, monkeypatch):
    write_journal(tmp_path / GENERATED, waiting([-1]))
    monkeypatch.delattr(subprocess, "run")
    with Journal.in_folder(tmp_path, pool) as journal:
        journal.register("note", abs)
        assert [future.result(PATIENCE) for future in journal.recover()] == [1]
