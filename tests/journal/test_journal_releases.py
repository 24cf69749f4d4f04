"""Journals that earlier releases wrote open whole. Never regenerate the fixtures.

Each file has a dead, a running and a waiting task. The `killed` ones have them only in their log.
The folder has a killed journal, and a closed one that had adopted a file of the first release.
The first release had no folders and none of the optional tables.
"""

import shutil
import sqlite3
import time
from contextlib import closing

import pytest

from pyworkq import Journal

from ..support import PATIENCE
from .files import VERSION_1, contents

FIXTURES = VERSION_1.parent
PENDING = [
    ("send_mail", ("interrupted@example.org",), {"body": "one"}, 1, None),
    ("send_mail", ("waiting@example.org",), {"body": "Grüße"}, 0, None),
]
DEAD = [("charge", (42, {"cents": 1999}), {}, 3, "OSError: declined")]


def fields(tasks):
    return [(each.name, each.args, each.kwargs, each.attempts, each.error) for each in tasks]


def check_and_finish(journal, files):
    assert journal.recover() == []
    assert (fields(journal.pending()), fields(journal.dead())) == (PENDING * files, DEAD * files)
    journal.register("send_mail", lambda to, body: body)
    journal.register("charge", lambda order, details: details["cents"])
    futures = journal.recover() + [journal.requeue(task.id) for task in journal.dead()]
    results = [future.result(PATIENCE) for future in futures]
    assert results == ["one", "Grüße"] * files + [1999] * files


@pytest.mark.parametrize("fixture", ["first-release-killed", "second-release-killed"])
def test_a_single_file_opens_whole(tmp_path, pool, fixture):
    shutil.copytree(FIXTURES / fixture, tmp_path, dirs_exist_ok=True)
    with Journal(tmp_path / "tasks.db", pool) as journal:
        assert [task.id for task in journal.dead() + journal.pending()] == [1, 2, 3]
        check_and_finish(journal, 1)


@pytest.mark.parametrize(
    ("fixture", "files"),
    [("first-release-killed", 1), ("second-release-killed", 1), ("second-release-folder", 2)],
)
def test_a_folder_is_adopted_whole(tmp_path, pool, fixture, files):
    shutil.copytree(FIXTURES / fixture, tmp_path, dirs_exist_ok=True)
    with Journal.in_folder(tmp_path, pool) as journal:
        check_and_finish(journal, files)
    assert contents(tmp_path) == {}


def test_the_optional_tables_still_give_ages_and_unused_ids(tmp_path, pool, monkeypatch):
    for copy in "read", "opened":
        shutil.copytree(FIXTURES / "second-release-killed", tmp_path / copy)
    with closing(sqlite3.connect(tmp_path / "read" / "tasks.db")) as db:
        [(submitted,)] = db.execute("SELECT max(submitted) FROM times")
    monkeypatch.setattr(time, "time", lambda: submitted + 60)
    with Journal(tmp_path / "opened" / "tasks.db", pool) as journal:
        assert journal.stats().oldest_age == pytest.approx(60)
        journal.register("note", abs)
        assert journal.submit("note", 1).task_id == 1002
