"""The listening socket, its file, and the private folder that holds it."""

import os
import socket
import stat
from contextlib import suppress

from pyworkq._inspect.address import FOLDER_VARIABLE, pid_in, socket_path


class Descriptor:
    """A socket of ours in a program that may close descriptors wholesale, as daemons do.

    The number may then be reused for one of the program's own, which we must never touch.
    """

    def __init__(self, owned: socket.socket) -> None:
        self.socket, self.number = owned, owned.fileno()
        self._identity = os.fstat(self.number)

    def is_ours(self) -> bool:
        try:
            return os.path.samestat(os.fstat(self.number), self._identity)
        except OSError:
            return False

    def close(self) -> None:
        if self.is_ours():
            self.socket.close()
        else:
            self.socket.detach()


class Listener(Descriptor):
    def __init__(self, base: str) -> None:
        self.base, self._uid = base, os.geteuid()
        self.path = socket_path(base, self._uid, os.getpid())
        try:
            _make_private(os.path.dirname(self.path))
            super().__init__(_listen_at(self.path))
        except OSError as error:
            raise type(error)(
                f"cannot listen for inspection at {self.path!r}: {error.strerror or error}. "
                f"{FOLDER_VARIABLE} chooses another place"
            ) from None

    def is_reachable(self) -> bool:
        """Not once the file is deleted, or a server's worker has changed its user."""
        return self.is_ours() and self._uid == os.geteuid() and os.path.exists(self.path)

    def remove_file(self) -> None:
        with suppress(OSError):
            os.unlink(self.path)

    def remove_stale_files(self) -> None:
        """Those of processes that were killed, or that left through `exec` or `os._exit`."""
        folder = os.path.dirname(self.path)
        with suppress(OSError):
            for name in os.listdir(folder):
                pid, path = pid_in(name), os.path.join(folder, name)
                # A container that shares the folder has pids of its own, and a socket that is
                # only just bound refuses too. So it takes both signs.
                if pid is not None and _has_ended(pid) and _refuses(path):
                    with suppress(OSError):
                        os.unlink(path)


def _make_private(folder: str) -> None:
    with suppress(FileExistsError):
        os.mkdir(folder, 0o700)
    found = os.lstat(folder)
    if not stat.S_ISDIR(found.st_mode):
        raise NotADirectoryError("its folder is a link or a file")
    if found.st_uid != os.geteuid():
        raise PermissionError(f"its folder belongs to the user {found.st_uid}")
    if found.st_mode & 0o077:
        raise PermissionError("its folder is open to other users")


def _listen_at(path: str) -> socket.socket:
    with suppress(FileNotFoundError):
        os.unlink(path)  # an earlier process had this pid
    listening = socket.socket(socket.AF_UNIX)
    try:
        listening.setblocking(False)
        listening.bind(path)
        os.chmod(path, 0o600)
        listening.listen()
    except BaseException:
        listening.close()
        raise
    return listening


def _has_ended(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except (OSError, OverflowError):  # another user's process is not the one that listened
        return True
    return False


def _refuses(path: str) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(path)
        except OSError as error:
            return isinstance(error, ConnectionRefusedError)
    return False
