"""Makes one process the owner of a journal's files, and notices if they are taken from it.

On POSIX a process loses SQLite's locks by closing any descriptor of the file, as a backup does. An
outside reader then takes itself for the last user, and deletes the log. So on Linux we double them
with locks that belong to our own descriptors. Elsewhere SQLite is told to keep readers out, `flock`
on a second file marks the owner, and `mishap` tells if that was not enough.
"""

import errno
import os
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pyworkq._engine import monotonic

if sys.platform != "win32":
    import fcntl

# The bytes that SQLite locks in the database and in its index, as (start, length).
_DB_IN_USE = (0x4000_0002, 510)
_INDEX_IN_USE = (128, 1)
_INDEX_CHECKPOINT = (121, 1)
_OWNER = (0, 1)  # ours, on both
_EVERYTHING = (0, 0)
# Longer than a tick of the clock that stamps files: two changes within one get the same time.
_TICK = 0.02
_F_OFD_SETLK = 37  # `fcntl` lacks it in a Python that was built against old headers


class Files:
    """Owned from construction to `release`. Raises BlockingIOError if there is an owner."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._descriptors: dict[str, int] = {}  # by the suffix of the file's name
        self._expected: dict[str, os.stat_result] = {}
        self.admit_readers = False
        self._folder_stamp: tuple[int, int] | None = None
        self._folder_settles_at = 0.0
        self._folder_settled = False
        try:
            self._take_lock_file()
            # Created here so that only its owner can read the tasks' arguments.
            self._open("", os.O_CREAT)
            self.admit_readers = self._lock("", _OWNER, "write")
            with suppress(FileNotFoundError):  # its owner may live on, with the others deleted
                self._claim_index()
        except BaseException:
            self.release()
            raise

    def header(self, size: int) -> bytes:
        with open(self._descriptors[""], "rb", closefd=False) as file:
            return file.read(size)

    def guard(self) -> None:
        """Once SQLite has its log open, keep other connections from folding or deleting it."""
        self._open("-wal")
        watched = ["-wal"] if sys.platform == "win32" else ["", "-wal"]  # see `_take_lock_file`
        if self.admit_readers:
            self._claim_index()
            self._lock("", _DB_IN_USE, "read")
            self._lock("-shm", _INDEX_IN_USE, "read")
            self._lock("-shm", _INDEX_CHECKPOINT, "read")
        elif "-lock" in self._descriptors:
            watched.append("-lock")
        self._expected = {suffix: os.fstat(self._descriptors[suffix]) for suffix in watched}

    @contextmanager
    def checkpointing(self) -> Iterator[None]:
        """Let our own connection write to the database file."""
        self._lock("-shm", _INDEX_CHECKPOINT, None)
        try:
            yield
        finally:
            with suppress(BlockingIOError):  # another program's checkpoint got in
                self._lock("-shm", _INDEX_CHECKPOINT, "read")
            if "" in self._expected:
                self._expected[""] = os.fstat(self._descriptors[""])

    def mishap(self) -> str | None:
        """Say why the next process would not find what was just committed."""
        # After a `stat` of the log, Linux stamps its next write exactly, which slows the commit.
        names_unchanged = self._folder_is_unchanged()
        for suffix, expected in self._expected.items():
            if suffix and names_unchanged:
                continue
            path = self._path + suffix
            try:
                found = os.stat(path)
            except (FileNotFoundError, NotADirectoryError):
                return f"{path!r} was deleted or moved"
            except PermissionError:  # the process has given up its privileges
                found = os.fstat(self._descriptors[suffix])
            if not os.path.samestat(found, expected):
                return f"{path!r} was replaced"
            written = (found.st_mtime_ns, found.st_size) != (expected.st_mtime_ns, expected.st_size)
            if written and not suffix:
                return f"{path!r} was overwritten"
        return None

    def unguard(self) -> None:
        """Let our own connection fold and delete the log as it closes."""
        self._lock("", _DB_IN_USE, None)
        self._lock("-shm", _INDEX_CHECKPOINT, None)
        os.close(self._descriptors.pop("-wal"))

    def release(self) -> None:
        # Closing would not unlock while a subprocess that is starting shares the descriptors.
        for suffix in "", "-shm":
            self._lock(suffix, _EVERYTHING, None)
        with suppress(OSError):
            if self._is_in_place("-lock"):
                os.unlink(self._path + "-lock")
        self.disown()

    def disown(self) -> None:
        """Let go of this process's share in the locks: a forked child must not prolong them."""
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])

    def _folder_is_unchanged(self) -> bool:
        now = monotonic()
        try:
            found = os.stat(os.path.dirname(self._path))
        except OSError:
            return False
        if (stamp := (found.st_ino, found.st_ctime_ns)) != self._folder_stamp:
            self._folder_stamp, self._folder_settled = stamp, False
            # A stamp in whole seconds is from a file system that keeps no finer ones.
            self._folder_settles_at = monotonic() + (_TICK if found.st_ctime_ns % 10**9 else 2)
        unchanged, self._folder_settled = self._folder_settled, now > self._folder_settles_at
        return unchanged

    def _open(self, suffix: str, flags: int = 0) -> int:
        if suffix in self._descriptors:
            os.close(self._descriptors.pop(suffix))
        self._descriptors[suffix] = os.open(self._path + suffix, os.O_RDWR | flags, 0o600)
        return self._descriptors[suffix]

    def _is_in_place(self, suffix: str) -> bool:
        with suppress(KeyError, FileNotFoundError):
            ours = os.fstat(self._descriptors[suffix])
            return os.path.samestat(ours, os.stat(self._path + suffix))
        return False

    def _take_lock_file(self) -> None:
        if sys.platform == "win32":
            return  # there, SQLite's lock belongs to its handle and protects the file
        while not self._is_in_place("-lock"):  # the last owner may unlink it as we open it
            try:
                fcntl.flock(self._open("-lock", os.O_CREAT), fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BaseException:
                self.disown()  # so that `release` leaves the owner's file alone
                raise

    def _claim_index(self) -> None:
        if self.admit_readers and not self._is_in_place("-shm"):
            self._open("-shm")
            self._lock("-shm", _OWNER, "write")

    def _lock(self, suffix: str, span: tuple[int, int], mode: str | None) -> bool:
        """Set or clear an open file description lock. Return False if there are none here."""
        if sys.platform != "linux" or suffix not in self._descriptors:
            return False
        kind = {"read": fcntl.F_RDLCK, "write": fcntl.F_WRLCK, None: fcntl.F_UNLCK}[mode]
        request = struct.pack("hhqqi4x", kind, os.SEEK_SET, *span, 0)
        try:
            fcntl.fcntl(self._descriptors[suffix], _F_OFD_SETLK, request)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            return False
        return True
