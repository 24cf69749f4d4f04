"""Journal files, made without running their tasks."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

# Written by the first release. Never regenerate it.
VERSION_1 = Path(__file__).parent / "fixtures" / "journal-v1.db"


def write_journal(path, tasks):
    """Make a file of the first release from (name, argument, state, attempts), with ids from 1."""
    shutil.copy(VERSION_1, path)
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("DELETE FROM tasks")
        db.executemany(
            "INSERT INTO tasks VALUES (NULL, ?, ?, ?, ?, NULL)",
            ((name, json.dumps([[argument], {}]), *rest) for name, argument, *rest in tasks),
        )
    return path


def waiting(arguments, name="note"):
    return [(name, argument, "waiting", 0) for argument in arguments]


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}
