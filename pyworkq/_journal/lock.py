"""Makes one process the owner of a journal file.

SQLite's own lock is not enough on POSIX, where a process loses it by closing any descriptor of
the file, as a backup would. `flock` on a second file has no such flaw. On Windows SQLite's lock
belongs to its handle, and nothing more is needed.
"""

import os
import sys
from contextlib import suppress


class OwnerLock:
    """Held from construction to `release`. Raises BlockingIOError if there is an owner."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._descriptor = _acquire(path)

    def release(self) -> None:
        if self._descriptor is not None:
            with suppress(OSError):
                os.unlink(self._path)
        self.disown()

    def disown(self) -> None:
        """Let go of this process's share in the lock: a forked child must not prolong it."""
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)


if sys.platform == "win32":

    def _acquire(path: str) -> int | None:
        return None

else:
    import fcntl

    def _acquire(path: str) -> int | None:
        while True:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # The last owner may have unlinked this file since we opened it.
                with suppress(FileNotFoundError):
                    if os.path.samestat(os.fstat(descriptor), os.stat(path)):
                        return descriptor
            except BaseException:
                os.close(descriptor)
                raise
            os.close(descriptor)
