"""Reads journals that may have an owner, from private copies.

Even a read-only SQLite connection takes locks, creates files and rewrites the index of a crash's
log. Copying bytes does none of that. The copy is consistent if the log did not start over
meanwhile, because it then still has every page that was being checkpointed into the database.
"""

import os
import shutil
import sqlite3
import sys
import tempfile
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from typing import BinaryIO

from pyworkq._journal import layout
from pyworkq._journal.folder import journals_in
from pyworkq._journal.layout import ADOPTING, SELECT, translating
from pyworkq._journal.task import JournalError, Row

_LOG_HEADER_SIZE = 32  # with the salts, which change when the log starts over
_TRIES = 5


def read(path: str, problems: list[str]) -> Generator[tuple[str, Row], None, None]:
    """Yield each task at `path` with its journal's path. Add unreadable journals to `problems`."""
    with tempfile.TemporaryDirectory(prefix="pyworkq-") as scratch:
        for journal, copy in _copy_all(os.path.realpath(path), scratch, problems).items():
            try:
                for row in _rows(journal, copy):
                    yield journal, row
            except JournalError as error:
                problems.append(str(error))


def _copy_all(path: str, scratch: str, problems: list[str]) -> dict[str, str]:
    """Start over if an adoption moves tasks meanwhile, which could hide them or show them twice."""
    is_folder = os.path.isdir(path)
    for _ in range(_TRIES):
        copies = {}
        problems.clear()
        before = _identities(journals_in(path) if is_folder else [path])
        for number, journal in enumerate(before):
            try:
                with translating("read", journal):
                    if _copy_journal(journal, copy := os.path.join(scratch, f"{number}.db")):
                        copies[journal] = copy
                    elif not is_folder:
                        problems.append(f"there is no journal or folder {path!r}")
            except JournalError as error:
                problems.append(str(error))
        if _identities(journals_in(path) if is_folder else [path]) == before:
            break
    return copies


def _identities(journals: list[str]) -> dict[str, object]:
    return {path: (os.path.exists(path), _version(path + ADOPTING)) for path in journals}


def _copy_journal(path: str, copy: str) -> bool:
    """Return whether there was anything to copy."""
    if os.path.exists(path) and not os.path.isfile(path):  # opening a pipe would never end
        raise JournalError(f"{path!r} is not a pyworkq journal")
    layout.check_header(path, _head(path, layout.HEADER_SIZE))
    adopting = _copy_file(path + ADOPTING, copy + ADOPTING)
    for _ in range(_TRIES):
        before = _generation(path)
        found = [_copy_file(path + each, copy + each) for each in ("", "-wal", "-journal")]
        if _generation(path) == before:
            return found[0] or adopting
    # Its owner fills the log faster than we can copy the file. On Linux it admits readers.
    for each in "", "-wal", "-journal":
        _remove(copy + each)
    with closing(layout.connect(path, "mode=ro")) as db, closing(sqlite3.connect(copy)) as target:
        db.execute("BEGIN")
        db.execute("SELECT id FROM tasks LIMIT 1").fetchall()  # `backup` would wait for ever
        db.backup(target)
    return True


def _rows(path: str, copy: str) -> Iterator[Row]:
    last = layout.BEFORE_ALL_IDS
    for suffix in "", ADOPTING:
        with translating("read", path + suffix), closing(sqlite3.connect(copy + suffix)) as db:
            if not layout.is_blank(db):
                layout.check_contents(path + suffix, db)
                with closing(db.execute(f"{SELECT} WHERE id > ? ORDER BY id", (last,))) as rows:
                    yield from map(Row._make, rows)
                last = layout.adopted_up_to(db)


def _generation(path: str) -> object:
    return _head(path + "-wal", _LOG_HEADER_SIZE) or _version(path)


def _version(path: str) -> object:
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        found = os.stat(path)
        return found.st_ino, found.st_size, found.st_mtime_ns
    return None


def _head(path: str, size: int) -> bytes:
    with suppress(FileNotFoundError), _open(path) as file:
        return file.read(size)
    return b""


def _copy_file(path: str, copy: str) -> bool:
    _remove(copy)
    with suppress(FileNotFoundError), _open(path) as source, open(copy, "wb") as target:
        shutil.copyfileobj(source, target)
        return True
    return False


def _remove(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)


def _open(path: str) -> BinaryIO:
    if sys.platform == "win32":
        import _winapi
        import msvcrt

        share_everything = 7  # `open` would keep the owner from deleting or renaming the file
        handle = _winapi.CreateFile(
            path, _winapi.GENERIC_READ, share_everything, 0, _winapi.OPEN_EXISTING, 0, 0
        )
        return open(msvcrt.open_osfhandle(handle, os.O_RDONLY), "rb")
    return open(path, "rb")
