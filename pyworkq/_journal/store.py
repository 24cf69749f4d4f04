"""An open journal file, which this process owns."""

import ctypes
import itertools
import os
import sqlite3
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from itertools import chain

from pyworkq._journal import layout
from pyworkq._journal.files import Files
from pyworkq._journal.layout import ADOPTING, SELECT, translating
from pyworkq._journal.task import JournalError, Row, State
from pyworkq._journal.times import Times, times_of
from pyworkq._util.after_fork import repair_in_forked_child
from pyworkq._util.log import logger

# Six parameters a change, within the 999 that every SQLite allows.
LARGEST_BATCH = 128
# The log is checkpointed at about this size. We estimate it, because a `stat` slows the commits.
_LOG_SIZE = 1 << 20
_LOGGED_PER_COMMIT, _LOGGED_PER_ROW = 6000, 50
_IDS_PER_BLOCK = 1000

# A whole Row adds a task. With no name it updates one, and with no state either it removes one.
Change = tuple[int, str | None, str | None, State | None, int | None, str | None]

# Every call into SQLite gives up the GIL, and getting it back can take longer than the commit.
# This view, which is not part of the file, turns a batch of any changes into one statement.
_PREPARE = f"""
PRAGMA journal_mode = WAL;
PRAGMA wal_autocheckpoint = 0;
PRAGMA journal_size_limit = 2097152;
PRAGMA temp_store = MEMORY;
BEGIN EXCLUSIVE;
{layout.COMPLETE}
CREATE TEMP VIEW changes AS {SELECT};
CREATE TEMP TRIGGER apply INSTEAD OF INSERT ON changes BEGIN
    INSERT INTO tasks (id, name, arguments, state, attempts, error)
        SELECT new.id, new.name, new.arguments, new.state, new.attempts, new.error
        WHERE new.name IS NOT NULL;
    UPDATE tasks SET state = new.state, attempts = new.attempts, error = new.error
        WHERE new.name IS NULL AND new.state IS NOT NULL AND id = new.id;
    DELETE FROM tasks WHERE new.state IS NULL AND id = new.id;
END;
"""
_LAST_ID = "SELECT max(id) FROM (SELECT max(id) AS id FROM tasks UNION SELECT reserved FROM ids)"


def update(row: Row) -> Change:
    return row.id, None, None, row.state, row.attempts, row.error


def removal(task_id: int) -> Change:
    return task_id, None, None, None, None, None


class Store:
    """One thread at a time may call its methods, and any thread may use `ids` and `dead_ids`.

    Every failure is a JournalError. A file `in_folder` is deleted if it is closed with no task.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, in_folder: bool = False, first_id: int = 1
    ) -> None:
        self.path = os.path.realpath(os.fsdecode(path))
        self.in_folder = in_folder
        self._syncing = True
        self._fault: str | None = None
        self._copy: str | None = None
        self._logged = 0
        self._reserved_id = 0
        with translating("open", self.path), ExitStack() as undo:
            self._files = Files(self.path)
            undo.callback(self._files.release)
            layout.check_header(self.path, self._files.header(layout.HEADER_SIZE))
            # A connection that can write checkpoints a crash's log as it closes. A damaged file
            # must stay as it is, so a read-only connection checks it first.
            crashed = os.path.exists(self.path + "-wal")
            if crashed:
                with closing(layout.connect(self.path, "mode=ro")) as reader:
                    layout.check_contents(self.path, reader)
            self._db = undo.enter_context(closing(layout.connect(self.path, "mode=rw")))
            repair_in_forked_child(self, Store._after_fork)
            if not self._files.allows_readers:
                self._db.executescript("PRAGMA locking_mode = EXCLUSIVE")
            self._db.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
            if layout.is_blank(self._db):
                # Before the switch to WAL, so that the header on disk always names the format.
                self._db.executescript(layout.CREATE)
            elif not crashed:
                layout.check_contents(self.path, self._db)
            self._db.executescript(_PREPARE)
            self._times = Times(self._db)
            self._times.begin()
            self._db.commit()
            self.ids = itertools.count(max(self._number(_LAST_ID) + 1, first_id))
            dead = self._db.execute("SELECT id FROM tasks WHERE state = 'dead'")
            self.dead_ids: set[int] = {task_id for (task_id,) in dead}
            self._files.protect_log()
            undo.pop_all()

    def apply(self, changes: Sequence[Change], *, sync: bool) -> None:
        """Commit all of `changes` or none: to the disk if `sync`, else to the operating system."""
        with translating("write to", self.path):
            if added := [change[0] for change in changes if change[1] is not None]:
                self._prepare_for(added)
            self._commit(changes, sync=sync)
            self._after_commit(added, sync=sync)

    def adopt(self, rows: Sequence[Row] = (), times: Sequence[float] = ()) -> list[Row]:
        """Add the next rows of the `ADOPTING` file, and return them with their new ids.

        With no rows, note that no task of the next such file has been copied yet.
        """
        with translating("write to", self.path):
            ids = [*itertools.islice(self.ids, len(rows))]
            adopted = [Row(task_id, *row[1:]) for task_id, row in zip(ids, rows, strict=True)]
            if ids:
                self._prepare_for(ids)
            self._set_syncing(True)
            with self._db:  # one transaction, so that no crash has a task adopted twice
                self._db.execute("BEGIN")
                self._db.executemany("INSERT INTO tasks VALUES (?,?,?,?,?,?)", adopted)
                self._times.carry_over(ids, times)
                copied = rows[-1].id if rows else layout.BEFORE_ALL_IDS
                self._db.execute("CREATE TABLE IF NOT EXISTS adoption (copied INTEGER NOT NULL)")
                self._db.execute("DELETE FROM adoption")
                self._db.execute("INSERT INTO adoption VALUES (?)", (copied,))
            self._account_for(adopted)
            self._after_commit([], sync=True)
            self._check_no_fault()
            return adopted

    def adopted_up_to(self) -> int:
        with translating("read", self.path):
            return layout.adopted_up_to(self._db)

    def reclaim_log(self) -> None:
        """Try to empty the write-ahead log, so that a full disk can reuse its space."""
        self._checkpoint("RESTART" if self._fault is None else "TRUNCATE")

    def rows(self, *, dead: bool) -> list[Row]:
        """Return the dead tasks or the others, oldest first."""
        return self._select("WHERE (state = 'dead') = ? ORDER BY id", dead)

    def names(self, after: int, limit: int) -> list[tuple[int, str]]:
        """Return the id and name of the next tasks that are not dead."""
        clause = "WHERE state != 'dead' AND id > ? ORDER BY id LIMIT ?"
        with translating("read", self.path):
            return self._db.execute(
                f"SELECT id, name FROM tasks {clause}", (after, limit)
            ).fetchall()

    def rows_among(self, ids: Sequence[int], attempts: int = 0) -> list[Row]:
        """Return those of `ids`, up to 998, that have had at least `attempts` starts."""
        clause = f"WHERE id IN ({','.join('?' * len(ids))}) AND attempts >= ? ORDER BY id"
        return self._select(clause, *ids, min(attempts, 2**63 - 1))

    def times_of(self, ids: Sequence[int]) -> list[float]:
        with translating("read", self.path):
            return times_of(self._db, ids)

    def is_empty(self) -> bool:
        with translating("read", self.path):
            return not self._db.execute("SELECT id FROM tasks LIMIT 1").fetchall()

    def close(self, *, move_to: str | None = None) -> None:
        """Release the file, under another name if `move_to` is given."""
        adopting = os.path.exists(self.path + ADOPTING)
        with translating("close", self.path), ExitStack() as steps:
            steps.callback(self._files.release)
            with closing(self._db):
                self._fault = self._fault or self._files.find_fault()
                if self._fault is not None:
                    self._save_copy()
                delete = self.in_folder and self.is_empty() and not adopting
                # The log is deleted below, so all of it must be in the database by then.
                checkpointed = (delete or move_to is not None) and self._checkpoint("TRUNCATE")
                self._files.unprotect_log()
            if checkpointed and self._fault is None:
                self._files.rename_or_delete(move_to)
            elif move_to is not None:
                raise OSError(self._fault or "a reader or a full disk prevents a checkpoint")

    def _after_fork(self) -> None:
        # Closing the inherited connection would delete the log that the parent is writing. Only
        # a leaked reference keeps the interpreter from closing it at exit.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._db))

    def _prepare_for(self, new_ids: list[int]) -> None:
        """Reserve the ids and note the time. The tasks' own commit syncs both."""
        self._check_no_fault()
        if (last := max(new_ids)) > self._reserved_id:
            self._set_syncing(False)
            self._db.execute("UPDATE ids SET reserved = max(reserved, ?)", (last + _IDS_PER_BLOCK,))
            self._reserved_id = last + _IDS_PER_BLOCK
        if self._times.is_due():
            self._set_syncing(False)
            self._times.mark(min(new_ids))
            self._logged += _LOGGED_PER_COMMIT

    def _commit(self, changes: Sequence[Change], *, sync: bool) -> None:
        self._set_syncing(sync)
        values = ",".join(["(?,?,?,?,?,?)"] * len(changes))
        self._db.execute(f"INSERT INTO changes VALUES {values}", [*chain.from_iterable(changes)])
        self._account_for(changes)

    def _account_for(self, committed: Sequence[Change]) -> None:
        self._logged += _LOGGED_PER_COMMIT
        for task_id, _, arguments, state, _, _ in committed:
            self._logged += _LOGGED_PER_ROW + len(arguments or "")
            (self.dead_ids.add if state == "dead" else self.dead_ids.discard)(task_id)

    def _set_syncing(self, sync: bool) -> None:
        if sync != self._syncing:
            self._db.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
            self._syncing = sync

    def _after_commit(self, added: list[int], *, sync: bool) -> None:
        """Checkpoint a full log. After a file fault, remove the tasks just `added`, and raise."""
        log_is_full = self._logged > _LOG_SIZE
        if self._fault is not None:
            self.reclaim_log()
        elif (sync or log_is_full) and (fault := self._files.find_fault()):
            self._fault = fault
            if added:
                self._commit([*map(removal, added)], sync=True)
            self._save_copy()
            if added:
                raise self._fault_error()
        elif log_is_full:
            self._checkpoint("PASSIVE")

    def _checkpoint(self, mode: str) -> bool:
        """Copy the log into the database. Return False if a reader or an error prevented that."""
        self._logged = 0
        with suppress(OSError, sqlite3.Error), self._files.checkpointing():
            return not self._number(f"PRAGMA wal_checkpoint({mode})")
        return False

    def _save_copy(self) -> None:
        """After a file fault, copy the tasks to a new file while our descriptors can read them."""
        try:
            if not self.is_empty():
                if self._copy is None:
                    folder, name = os.path.split(self.path)
                    descriptor, self._copy = tempfile.mkstemp(prefix=f"{name}-saved-", dir=folder)
                    os.close(descriptor)
                with closing(sqlite3.connect(self._copy)) as copy:
                    self._db.backup(copy)
            elif self._copy is not None:
                emptied, self._copy = self._copy, None
                os.unlink(emptied)
        except (OSError, sqlite3.Error, JournalError) as error:
            logger.error("cannot save a copy of the journal %r: %r", self.path, error)
        # This completes a moved database, and keeps its log from being applied to another file.
        self.reclaim_log()
        logger.error("%s", self._fault_error())

    def _check_no_fault(self) -> None:
        if self._fault is not None:
            raise self._fault_error()

    def _fault_error(self) -> JournalError:
        saved = f"; its unfinished tasks are saved in {self._copy!r}" if self._copy else ""
        return JournalError(
            f"the journal takes no new tasks, because {self._fault} while it was open{saved}"
        )

    def _select(self, clause: str, *parameters: int) -> list[Row]:
        with translating("read", self.path):
            return [Row(*row) for row in self._db.execute(f"{SELECT} {clause}", parameters)]

    def _number(self, query: str) -> int:
        return int(self._db.execute(query).fetchall()[0][0])
