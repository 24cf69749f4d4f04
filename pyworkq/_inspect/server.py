"""The socket, its private folder, and the one thread that answers its clients in turn.

The thread needs no worker, no main thread and no further thread. Everything that it runs is
imported before it starts, because a stuck thread may hold a module's lock.
"""

import errno
import os
import select
import socket
import stat
import threading
from contextlib import closing, suppress

from pyworkq._engine import monotonic, nap
from pyworkq._inspect.address import FOLDER_VARIABLE, peer_of, socket_path, uid_seen_by
from pyworkq._inspect.answers import LONGEST_QUESTION, answer
from pyworkq._util.log import logger

_SECONDS_FOR_A_CLIENT = 5.0  # to send its question, or to take a line of the answer
_SECONDS_BETWEEN_CHECKS = 5.0


class _Descriptor:
    """A socket of ours in a program that may close all descriptors, as daemons do.

    The program may then reuse the number for a file of its own, which we must never touch.
    """

    def __init__(self, owned: socket.socket) -> None:
        self.socket, self._identity = owned, os.fstat(owned.fileno())

    def is_ours(self) -> bool:
        with suppress(OSError):
            return os.path.samestat(os.fstat(self.socket.fileno()), self._identity)
        return False

    def close(self) -> None:
        (self.socket.close if self.is_ours() else self.socket.detach)()


class Server:
    def __init__(self, base: str) -> None:
        self.base, self._withdrawn = base, False
        self.path, self.listener = _listen(base)
        self._client: _Descriptor | None = None

    def serve(self) -> None:
        has_warned, next_sweep = False, 0.0
        # A child that a thread forked ends only with its last thread, which must not be this one.
        while not self._withdrawn and threading.active_count():
            try:
                if monotonic() >= next_sweep:
                    next_sweep = monotonic() + _SECONDS_BETWEEN_CHECKS
                    _remove_stale_sockets(os.path.dirname(self.path))
                self._take_turn()
            except Exception as error:  # such as having no descriptor left, which may pass
                if not has_warned:
                    has_warned = True
                    logger.warning("this process cannot be inspected for now: %r", error)
                nap(0.5)
        self.withdraw()

    def withdraw(self) -> None:
        """Remove the socket's file. The descriptors stay open, as the thread may be using them."""
        self._withdrawn = True
        with suppress(OSError):
            os.unlink(self.path)
        _remove_stale_sockets(os.path.dirname(self.path))

    def close(self) -> None:
        """Close the descriptors where the thread does not run, as in a forked child."""
        for each in filter(None, (self.listener, self._client)):
            each.close()

    def _take_turn(self) -> None:
        poll = select.poll()  # `select.select` fails on a descriptor above 1023
        poll.register(self.listener.socket, select.POLLIN)
        is_ready = poll.poll(_SECONDS_BETWEEN_CHECKS * 1000)
        if is_ready and self.listener.is_ours():
            with suppress(BlockingIOError, ConnectionError):
                self._client = _Descriptor(self.listener.socket.accept()[0])
                with closing(self._client), suppress(OSError):
                    _reply(self._client)
        # The file may have been deleted, or a server's worker may have changed its user.
        is_in_place = self.path == _own_path(self.base) and os.path.exists(self.path)
        if not (self._withdrawn or (is_in_place and self.listener.is_ours())):
            old, (self.path, self.listener) = self.listener, _listen(self.base)
            old.close()


def _reply(client: _Descriptor) -> None:
    # Root can read the process's memory anyway. In a user namespace that does not map root, all
    # outsiders have one id, and the folder's permissions are what keeps the others out.
    if peer_of(client.socket).uid in (os.geteuid(), 0, uid_seen_by("self", 0)):
        client.socket.settimeout(_SECONDS_FOR_A_CLIENT)
        for line in answer(client.socket.recv(LONGEST_QUESTION)):
            if client.is_ours():  # The flag is for a program that lets SIGPIPE kill it.
                client.socket.sendall(line, getattr(socket, "MSG_NOSIGNAL", 0))


def _own_path(base: str) -> str:
    return socket_path(base, os.geteuid(), os.getpid())


def _listen(base: str) -> tuple[str, _Descriptor]:
    path, listening = _own_path(base), socket.socket(socket.AF_UNIX)
    try:
        _make_private(os.path.dirname(path))
        with suppress(FileNotFoundError):
            os.unlink(path)  # an earlier process had this pid
        listening.setblocking(False)
        listening.bind(path)
        os.chmod(path, 0o600)
        listening.listen()
    except OSError as error:
        listening.close()
        raise type(error)(
            f"cannot listen for inspection at {path!r}: {error.strerror or error}. "
            f"{FOLDER_VARIABLE} chooses another place"
        ) from None
    return path, _Descriptor(listening)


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


def _remove_stale_sockets(folder: str) -> None:
    """Remove the files of processes that were killed, or that left through `exec` or `os._exit`."""
    with suppress(OSError):
        for name in os.listdir(folder):
            try:
                os.kill(int(name.removesuffix(".sock")), 0)
            except (ValueError, OverflowError):
                pass
            except OSError:
                # A container that shares the folder has pids of its own, so try the socket too.
                with suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
                    probe.setblocking(False)
                    if probe.connect_ex(path := os.path.join(folder, name)) == errno.ECONNREFUSED:
                        os.unlink(path)
