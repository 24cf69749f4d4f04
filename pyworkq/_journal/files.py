"""Makes one process the owner of a journal's files, and notices if they are taken from it.

On POSIX, a process loses SQLite's locks when it closes any descriptor of the file, as a backup
does. An outside reader then believes that it is the last user, and deletes the write-ahead log.
So on Linux we take the same locks again as open file description locks, which only our own
descriptors can release. On other systems SQLite keeps readers out, and a lock on a second file
marks the owner. `find_fault` reports a file that was deleted, moved or overwritten all the same.

On Windows an open file can be neither deleted nor renamed, so we close each file first. A lock
there also blocks readers, so we lock only the empty `-lock` file.
"""

import errno
import os
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pyworkq._journal.foreign import check_safe_to_open
from pyworkq._util.after_fork import repair_in_forked_child

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

# The bytes that SQLite locks in the database and in its index, as (start, length).
_DB_IN_USE = (0x4000_0002, 510)
_INDEX_IN_USE = (128, 1)
_INDEX_CHECKPOINT = (121, 1)
_OWNER = (0, 1)  # our own mark of the owner, in both files
_EVERYTHING = (0, 0)
_F_OFD_SETLK = 37  # `fcntl` lacks it in a Python that was built against old headers
# In text mode, Windows cuts a final Ctrl-Z off a file that it opens for writing.
_READ_WRITE = os.O_RDWR | getattr(os, "O_BINARY", 0)

_inherited: list[os.stat_result] = []


def is_inherited(path: str) -> bool:
    """Whether a parent had this database open at the fork. Our SQLite then misjudges its locks."""
    with suppress(OSError):
        return any(os.path.samestat(os.stat(path), each) for each in _inherited)
    return False


def sync_folder_of(path: str) -> None:
    """Have a change to the name `path` survive a power cut. Windows cannot open a folder."""
    if sys.platform != "win32":
        descriptor = os.open(os.path.dirname(path), os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno != errno.EINVAL:  # from a file system that has no need to
                raise
        finally:
            os.close(descriptor)


class Files:
    """Owns a journal's files until `release`. Raises BlockingIOError if they have an owner."""

    def __init__(self, path: str) -> None:
        check_safe_to_open(path)
        self._path = path
        self._descriptors: dict[str, int] = {}  # by the suffix of the file's name
        self._expected: dict[str, os.stat_result] = {}
        self.allows_readers = False
        repair_in_forked_child(self, Files._after_fork)
        try:
            self._take_lock_file()
            # Created here so that only its owner can read the tasks' arguments.
            self._open("", os.O_CREAT)
            self.allows_readers = self._lock("", _OWNER, "write")
            with suppress(FileNotFoundError):  # a live owner's other files may have been deleted
                self._claim_index()
        except BaseException:
            self.release()
            raise

    def header(self, size: int) -> bytes:
        with open(self._descriptors[""], "rb", closefd=False) as file:
            return file.read(size)

    def protect_log(self) -> None:
        """Once SQLite has its log open, let no other connection checkpoint or delete it."""
        self._open("-wal")
        watched = ["", "-wal"]
        if self.allows_readers:
            self._claim_index()
            self._lock("", _DB_IN_USE, "read")
            self._lock("-shm", _INDEX_IN_USE, "read")
            self._lock("-shm", _INDEX_CHECKPOINT, "read")
        elif sys.platform == "win32":
            watched.clear()  # nobody can delete them, and their times are updated lazily
        else:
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

    def find_fault(self) -> str | None:
        """Return why the next process would not find what was just committed, or None."""
        for suffix, expected in self._expected.items():
            path = self._path + suffix
            # After a `stat` of the log, Linux stamps its next write exactly, which slows the
            # commit. This link changes if the file is deleted, moved or replaced.
            with suppress(OSError):
                if suffix and os.readlink(f"/proc/self/fd/{self._descriptors[suffix]}") == path:
                    continue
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

    def unprotect_log(self) -> None:
        """Let our own connection checkpoint and delete the log as it closes."""
        self._lock("", _DB_IN_USE, None)
        self._lock("-shm", _INDEX_IN_USE, None)  # a recent SQLite tests this lock too
        self._lock("-shm", _INDEX_CHECKPOINT, None)
        os.close(self._descriptors.pop("-wal"))

    def rename_or_delete(self, new_path: str | None = None) -> None:
        """Rename or else delete a database that SQLite has closed, and whose log is empty."""
        self._close("-wal", "-shm", "")
        for suffix in "-wal", "-shm", "-journal":
            with suppress(FileNotFoundError):
                os.unlink(self._path + suffix)
        if new_path is None:
            os.unlink(self._path)
        else:
            os.rename(self._path, new_path)

    def release(self) -> None:
        self._close("-wal", "-shm", "")
        with suppress(OSError):
            if self._is_in_place("-lock"):
                if sys.platform == "win32":  # there the unlink fails if a new owner has it open
                    self._close("-lock")
                os.unlink(self._path + "-lock")
        self._close("-lock")

    def _close(self, *suffixes: str) -> None:
        for suffix in suffixes:
            if suffix in self._descriptors:
                # Closing would not unlock while a subprocess that is starting shares the file.
                self._lock(suffix, _EVERYTHING, None)
                os.close(self._descriptors.pop(suffix))

    def _after_fork(self) -> None:
        """Close a forked child's descriptors, which would keep the parent's locks alive."""
        if "" in self._descriptors:
            _inherited.append(os.fstat(self._descriptors[""]))
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])

    def _open(self, suffix: str, flags: int = 0) -> int:
        if suffix in self._descriptors:
            os.close(self._descriptors.pop(suffix))
        self._descriptors[suffix] = os.open(self._path + suffix, _READ_WRITE | flags, 0o600)
        return self._descriptors[suffix]

    def _is_in_place(self, suffix: str) -> bool:
        if sys.platform == "win32":
            return suffix in self._descriptors
        with suppress(KeyError, FileNotFoundError):
            ours = os.fstat(self._descriptors[suffix])
            return os.path.samestat(ours, os.stat(self._path + suffix))
        return False

    def _take_lock_file(self) -> None:
        while not self._is_in_place("-lock"):  # the last owner may unlink it as we open it
            try:
                _lock_whole(self._open("-lock", os.O_CREAT))
            except BaseException:
                self._close("-lock")  # so that `release` leaves the owner's file alone
                raise

    def _claim_index(self) -> None:
        if self.allows_readers and not self._is_in_place("-shm"):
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


def _lock_whole(descriptor: int) -> None:
    """Lock a file until `descriptor` is closed, or raise BlockingIOError."""
    if sys.platform == "win32":
        try:
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        except OSError as error:
            if error.errno not in (errno.EACCES, 0):  # Wine sets none
                raise
            raise BlockingIOError(errno.EAGAIN, "another handle has the lock") from error
    else:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
