"""The journal's SQLite file. docs/journal.md describes the format."""

import ctypes
import os
import sqlite3
import struct
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from itertools import chain
from pathlib import Path

from pyworkq._journal.files import Files
from pyworkq._journal.task import JournalError, Row, State, decode_arguments
from pyworkq._util.log import logger

APPLICATION_ID = int.from_bytes(b"pywq")
FORMAT_VERSION = 1
# Six parameters a change, within the 999 that every SQLite allows.
LARGEST_BATCH = 128
# The log is folded into the database at about this size. Measuring it would slow the commits.
_LOG_SIZE = 1 << 20
_LOGGED_PER_COMMIT = 6000
_IDS_PER_BLOCK = 1000
# How long to wait for an outside connection. A reader is in the way for an instant at most.
_BUSY_SECONDS = 1.0

# A whole Row adds a task. With no name it updates one, and with no state either it removes one.
Change = tuple[int, str | None, str | None, State | None, int | None, str | None]

# The magic string, user_version and application_id of SQLite's file header.
_HEADER = struct.Struct(">16s44xi4xi")
_MAGIC = b"SQLite format 3\0"

_CREATE = f"""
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

# Every call into SQLite gives up the GIL, and getting it back can take longer than the commit.
# This view, which is not part of the file, turns a batch of any changes into one statement.
_PREPARE = """
PRAGMA journal_mode = WAL;
PRAGMA wal_autocheckpoint = 0;
PRAGMA journal_size_limit = 2097152;
PRAGMA temp_store = MEMORY;
BEGIN EXCLUSIVE;
CREATE TABLE IF NOT EXISTS ids (reserved INTEGER NOT NULL);
INSERT INTO ids SELECT 0 WHERE NOT EXISTS (SELECT * FROM ids);
CREATE TEMP VIEW changes AS SELECT id, name, arguments, state, attempts, error FROM tasks;
CREATE TEMP TRIGGER apply INSTEAD OF INSERT ON changes BEGIN
    INSERT INTO tasks (id, name, arguments, state, attempts, error)
        SELECT new.id, new.name, new.arguments, new.state, new.attempts, new.error
        WHERE new.name IS NOT NULL;
    UPDATE tasks SET state = new.state, attempts = new.attempts, error = new.error
        WHERE new.name IS NULL AND new.state IS NOT NULL AND id = new.id;
    DELETE FROM tasks WHERE new.state IS NULL AND id = new.id;
END;
COMMIT;
"""

_SELECT = "SELECT id, name, arguments, state, attempts, error FROM tasks"


def update(row: Row) -> Change:
    return row.id, None, None, row.state, row.attempts, row.error


def removal(task_id: int) -> Change:
    return task_id, None, None, None, None, None


@cache
def _apply_statement(count: int) -> str:
    return "INSERT INTO changes VALUES " + ",".join(["(?,?,?,?,?,?)"] * count)


class Store:
    """An open journal file, for one thread at a time. Every failure is a JournalError."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.path.realpath(os.fsdecode(path))
        self._syncing = True
        self._mishap: str | None = None
        self._copy: str | None = None
        self._logged = 0
        self._reserved_id = 0
        with self._translating("open"), ExitStack() as undo:
            self._files = Files(self.path)
            undo.callback(self._files.release)
            self._check_header()
            # A connection that can write folds a crash's log into the file as it closes, so a
            # file with such a log has to pass on one that cannot.
            crashed = os.path.exists(self.path + "-wal")
            if crashed:
                with closing(self._connect("ro")) as reader:
                    self._check_contents(reader)
            self._db = undo.enter_context(closing(self._connect("rw")))
            if not self._files.admit_readers:
                self._db.executescript("PRAGMA locking_mode = EXCLUSIVE")
            self._db.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
            if self._db.execute("PRAGMA page_count").fetchall() == [(0,)]:
                # Before the switch to WAL, so that the header on disk always names the format.
                self._db.executescript(_CREATE)
            elif not crashed:
                self._check_contents(self._db)
            self._db.executescript(_PREPARE)
            self._files.guard()
            undo.pop_all()

    def apply(self, changes: Sequence[Change], *, sync: bool) -> None:
        """Commit all of `changes` or none: to the disk if `sync`, else to the operating system."""
        with self._translating("write to"):
            added = [change for change in changes if change[1] is not None]
            if added and self._mishap is not None:
                raise self._displaced()
            for task_id, _, arguments, _, _, _ in added:
                self._logged += len(arguments or "")
                if task_id > self._reserved_id:
                    self._reserve_ids(task_id + _IDS_PER_BLOCK)
            self._commit(changes, sync=sync)
            log_is_full = self._logged > _LOG_SIZE
            if self._mishap is not None:
                self.reclaim_log()
            elif (sync or log_is_full) and (mishap := self._files.mishap()):
                self._mishap = mishap
                if added:
                    self._commit([removal(change[0]) for change in added], sync=True)
                self._rescue()
                if added:
                    raise self._displaced()
            elif log_is_full:
                self._checkpoint("PASSIVE")

    def reclaim_log(self) -> None:
        """Try to empty the write-ahead log, so that a full disk can reuse its space."""
        self._checkpoint("RESTART" if self._mishap is None else "TRUNCATE")

    def rows(self, *, dead: bool) -> list[Row]:
        """Return the dead tasks or the others, oldest first."""
        return self._select("WHERE (state = 'dead') = ? ORDER BY id", dead)

    def last_id(self) -> int:
        """Return an id that no task of this file has ever been above."""
        with self._translating("read"):
            both = "SELECT max(id) AS id FROM tasks UNION SELECT reserved FROM ids"
            return int(self._db.execute(f"SELECT max(id) FROM ({both})").fetchall()[0][0])

    def dead_row(self, task_id: int) -> Row | None:
        if task_id.bit_length() > 63:  # SQLite could not bind it
            return None
        return next(iter(self._select("WHERE state = 'dead' AND id = ?", task_id)), None)

    def close(self) -> None:
        with self._translating("close"), ExitStack() as steps:
            steps.callback(self._files.release)
            steps.callback(self._db.close)
            self._mishap = self._mishap or self._files.mishap()
            if self._mishap is not None:
                self._rescue()
            self._files.unguard()

    def disown(self) -> None:
        """In a forked child, leave the file to the parent."""
        self._files.disown()
        # Closing the inherited connection would delete the log that the parent is writing. Only
        # a leaked reference keeps the interpreter from closing it at exit.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._db))

    def _commit(self, changes: Sequence[Change], *, sync: bool) -> None:
        if sync != self._syncing:
            self._db.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
            self._syncing = sync
        self._db.execute(_apply_statement(len(changes)), [*chain.from_iterable(changes)])
        self._logged += _LOGGED_PER_COMMIT

    def _reserve_ids(self, last: int) -> None:
        self._db.execute("UPDATE ids SET reserved = max(reserved, ?)", (last,))
        self._reserved_id = last

    def _checkpoint(self, mode: str) -> None:
        self._logged = 0
        with suppress(OSError, sqlite3.Error), self._files.checkpointing():
            self._db.execute(f"PRAGMA wal_checkpoint({mode})").fetchall()

    def _rescue(self) -> None:
        """Save the tasks, which our descriptors may be the last to reach."""
        try:
            if self._db.execute("SELECT id FROM tasks LIMIT 1").fetchall():
                self._copy = self._copy or _new_file(self.path + "-saved-")
                with closing(sqlite3.connect(self._copy)) as copy:
                    self._db.backup(copy)
            elif self._copy is not None:
                emptied, self._copy = self._copy, None
                os.unlink(emptied)
        except (OSError, sqlite3.Error) as error:
            logger.error("cannot save a copy of the journal %r: %r", self.path, error)
        # Completes a database that was moved, and leaves no log to be applied to another.
        self.reclaim_log()
        logger.error("%s", self._displaced())

    def _displaced(self) -> JournalError:
        saved = f"; its unfinished tasks are saved in {self._copy!r}" if self._copy else ""
        return JournalError(
            f"the journal takes no new tasks, because {self._mishap} while it was open{saved}"
        )

    def _select(self, clause: str, parameter: int) -> list[Row]:
        with self._translating("read"):
            return [Row(*row) for row in self._db.execute(f"{_SELECT} {clause}", (parameter,))]

    def _connect(self, mode: str) -> sqlite3.Connection:
        return sqlite3.connect(
            f"{Path(self.path).as_uri()}?mode={mode}",
            uri=True,
            timeout=_BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )

    def _check_header(self) -> None:
        """Refuse what is not ours before SQLite can recover, and so change, it."""
        header = self._files.header(_HEADER.size)
        if header:
            magic, version, application = _HEADER.unpack(header.ljust(_HEADER.size, b"\0"))
            if magic != _MAGIC or application != APPLICATION_ID:
                raise JournalError(f"{self.path!r} is not a pyworkq journal")
            self._check_version(version)

    def _check_version(self, version: int) -> None:
        if version != FORMAT_VERSION:
            raise JournalError(
                f"the journal {self.path!r} has format version {version}, and this pyworkq reads "
                f"version {FORMAT_VERSION}; a newer pyworkq may have written it"
            )

    def _check_contents(self, db: sqlite3.Connection) -> None:
        [(version,)] = db.execute("PRAGMA user_version")
        self._check_version(version)
        [(verdict,)] = db.execute("PRAGMA quick_check(1)")
        if verdict != "ok":
            raise self._corrupt(verdict)
        if [column[1] for column in db.execute("PRAGMA table_info(tasks)")] != [*Row._fields]:
            raise self._corrupt("it has no table of tasks")
        with closing(db.execute(_SELECT)) as rows:
            for row in rows:
                if not _is_task(row):
                    raise self._corrupt(f"task {row[0]} cannot be read")

    def _corrupt(self, detail: object) -> JournalError:
        return JournalError(f"the journal {self.path!r} is corrupt: {detail}")

    @contextmanager
    def _translating(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (OSError, OverflowError, sqlite3.Error) as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if isinstance(error, BlockingIOError) or code == sqlite3.SQLITE_BUSY:
                raise JournalError(
                    f"the journal {self.path!r} is in use: another process or Journal has it open"
                ) from error
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise self._corrupt(error) from error
            raise JournalError(f"cannot {verb} the journal {self.path!r}: {error}") from error


def _new_file(prefix: str) -> str:
    folder, name = os.path.split(prefix)
    descriptor, path = tempfile.mkstemp(prefix=name, dir=folder)
    os.close(descriptor)
    return path


def _is_task(row: tuple[object, ...]) -> bool:
    match row:
        case int(), str(), str() as arguments, "waiting" | "running" | "dead", int(), str() | None:
            with suppress(ValueError, RecursionError):
                decode_arguments(arguments)
                return True
    return False
