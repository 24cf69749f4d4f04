"""The format of a journal's SQLite file, and checks of that format. See docs/journal.md."""

import sqlite3
import struct
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from pyworkq._journal.task import JournalError, Row, decode_arguments

APPLICATION_ID = int.from_bytes(b"pywq")
FORMAT_VERSION = 1
BEFORE_ALL_IDS = -(2**63)
# The suffix of a file whose tasks are moving into the journal that it is named after.
ADOPTING = "-adopting"
SELECT = "SELECT id, name, arguments, state, attempts, error FROM tasks"

CREATE = f"""
BEGIN;
PRAGMA auto_vacuum = FULL;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE tasks (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    arguments TEXT NOT NULL,
    state TEXT NOT NULL,
    attempts INTEGER NOT NULL,
    error TEXT
);
COMMIT;
"""

# Tables that a file may lack. Releases that do not know them can still use it.
COMPLETE = """
CREATE TABLE IF NOT EXISTS ids (reserved INTEGER NOT NULL);
INSERT INTO ids SELECT 0 WHERE NOT EXISTS (SELECT * FROM ids);
CREATE TABLE IF NOT EXISTS times (id INTEGER PRIMARY KEY, submitted REAL NOT NULL);
"""

# The magic string, user_version and application_id of SQLite's file header.
_HEADER = struct.Struct(">16s44xi4xi")
_MAGIC = b"SQLite format 3\0"
HEADER_SIZE = _HEADER.size
# How long to wait for an outside connection. A reader is in the way for an instant at most.
_BUSY_SECONDS = 1.0
# Without a GIL only the thread that prepared a statement frees it, and until it next runs, a cached
# one would keep a closed connection alive.
_CACHED_STATEMENTS = 0 if "free-threading" in sys.version else 128


def connect(path: str, options: str) -> sqlite3.Connection:
    uri = Path(path).as_uri()
    if not uri.startswith("file:///"):  # SQLite takes a Windows server only as part of the path
        uri = uri.replace("file://", "file:////", 1)
    return sqlite3.connect(
        f"{uri}?{options}",
        uri=True,
        timeout=_BUSY_SECONDS,
        isolation_level=None,
        check_same_thread=False,
        cached_statements=_CACHED_STATEMENTS,
    )


def is_blank(db: sqlite3.Connection) -> bool:
    return db.execute("PRAGMA page_count").fetchall() == [(0,)]


def adopted_up_to(db: sqlite3.Connection) -> int:
    """Return the last id of the `ADOPTING` file that this journal has taken over."""
    if db.execute("PRAGMA table_info(adoption)").fetchall():
        for (copied,) in db.execute("SELECT copied FROM adoption").fetchall():
            return int(copied)
    return BEFORE_ALL_IDS


def check_header(path: str, header: bytes) -> None:
    """Refuse a foreign file before SQLite opens it, since SQLite's recovery would change it."""
    if header:
        magic, version, application = _HEADER.unpack(header.ljust(HEADER_SIZE, b"\0"))
        if magic != _MAGIC or application != APPLICATION_ID:
            raise JournalError(f"{path!r} is not a pyworkq journal")
        _check_version(path, version)


def check_contents(path: str, db: sqlite3.Connection) -> None:
    [(version,)] = db.execute("PRAGMA user_version")
    _check_version(path, version)
    [(verdict,)] = db.execute("PRAGMA quick_check(1)")
    if verdict != "ok":
        raise _corrupt(path, verdict)
    if [column[1] for column in db.execute("PRAGMA table_info(tasks)")] != [*Row._fields]:
        raise _corrupt(path, "it has no table of tasks")
    with closing(db.execute(SELECT)) as rows:
        for row in rows:
            if not _is_task(row):
                raise _corrupt(path, f"task {row[0]} cannot be read")


@contextmanager
def translating(verb: str, path: str) -> Iterator[None]:
    """Turn a failure to `verb` the file into a JournalError."""
    try:
        yield
    except (OSError, OverflowError, sqlite3.Error) as error:
        if is_in_use(error):
            raise JournalError(
                f"the journal {path!r} is in use: this process or another has it open"
            ) from error
        if _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise _corrupt(path, error) from error
        raise JournalError(f"cannot {verb} the journal {path!r}: {error}") from error


def is_in_use(cause: BaseException | None) -> bool:
    return isinstance(cause, BlockingIOError) or _code(cause) == sqlite3.SQLITE_BUSY


def is_temporary(cause: BaseException | None) -> bool:
    """Return whether the cause of a JournalError may go away, as a full disk does."""
    return isinstance(cause, OSError | sqlite3.OperationalError)


def _code(error: BaseException | None) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _check_version(path: str, version: int) -> None:
    if version != FORMAT_VERSION:
        raise JournalError(
            f"the journal {path!r} has format version {version}, and this pyworkq reads "
            f"version {FORMAT_VERSION}; a newer pyworkq may have written it"
        )


def _corrupt(path: str, detail: object) -> JournalError:
    return JournalError(f"the journal {path!r} is corrupt: {detail}")


def _is_task(row: tuple[object, ...]) -> bool:
    match row:
        case int(), str(), str() as arguments, "waiting" | "running" | "dead", int(), str() | None:
            with suppress(ValueError, RecursionError):
                decode_arguments(arguments)
                return True
    return False
