"""One thread that answers every client, and never waits for any one of them.

It needs no worker, no main thread and no further thread, and everything that it runs is imported
before it starts, because a stuck thread may hold a module's lock.
"""

import os
import select
import socket
import threading
from contextlib import suppress

from pyworkq._engine import monotonic, nap
from pyworkq._inspect.address import peer_of
from pyworkq._inspect.answers import LONGEST_QUESTION, answer
from pyworkq._inspect.listener import Descriptor, Listener
from pyworkq._util.log import logger

_MOST_CLIENTS = 16
_SECONDS_FOR_A_CLIENT = 60.0
_SECONDS_BETWEEN_CHECKS = 5.0
_SECONDS_AFTER_AN_ERROR = 0.5
# The program may have let SIGPIPE kill it.
_QUIETLY = getattr(socket, "MSG_NOSIGNAL", 0)


class _Client(Descriptor):
    def __init__(self, connection: socket.socket) -> None:
        super().__init__(connection)
        self.deadline = monotonic() + _SECONDS_FOR_A_CLIENT
        self.question = b""
        self.unsent = memoryview(b"")

    def advance(self) -> bool:
        """Read or write what can be without waiting. Return whether there is more to do."""
        if not self.unsent:
            received = self.socket.recv(LONGEST_QUESTION)
            self.question, is_whole, _ = (self.question + received).partition(b"\n")
            if not is_whole:
                return bool(received) and len(self.question) < LONGEST_QUESTION
            self.unsent = memoryview(answer(self.question))
        self.unsent = self.unsent[self.socket.send(self.unsent, _QUIETLY) :]
        return bool(self.unsent)


class Server:
    def __init__(self, base: str) -> None:
        self.listener = Listener(base)
        self._clients: dict[int, _Client] = {}  # oldest first
        self._withdrawn = False
        self._next_check = monotonic() + _SECONDS_BETWEEN_CHECKS

    def serve(self) -> None:
        self.listener.remove_stale_files()
        has_warned = False
        # A child that a thread forked ends only with its last thread, which must not be this one.
        while not self._withdrawn and threading.active_count():
            try:
                self._take_turn()
            except Exception as error:  # such as having no descriptor left, which may pass
                if not has_warned:
                    has_warned = True
                    logger.warning("this process cannot be inspected for now: %r", error)
                nap(_SECONDS_AFTER_AN_ERROR)
        self.listener.remove_file()

    def withdraw(self) -> None:
        """At exit. The thread may be using the descriptors, so they end with the process."""
        self._withdrawn = True
        self.listener.remove_file()
        self.listener.remove_stale_files()

    def close(self) -> None:
        """Where the thread does not run, as in a forked child. The file stays."""
        for each in (self.listener, *self._clients.values()):
            each.close()

    def _take_turn(self) -> None:
        if monotonic() >= self._next_check:
            self._check()
        poll = select.poll()  # `select.select` fails on a descriptor above 1023
        poll.register(self.listener.number, select.POLLIN)
        for number, client in self._clients.items():
            poll.register(number, select.POLLOUT if client.unsent else select.POLLIN)
        ready = dict(poll.poll(max(self._next_check - monotonic(), 0) * 1000))
        for number, client in list(self._clients.items()):
            if number in ready:
                self._attend(client, has_left=bool(ready[number] & select.POLLHUP))
        if self.listener.number in ready:
            self._accept()

    def _attend(self, client: _Client, has_left: bool) -> None:
        try:
            stays = not has_left and client.is_ours() and client.advance()
        except OSError as error:
            stays = isinstance(error, BlockingIOError)
        if not stays:
            self._dismiss(client)

    def _accept(self) -> None:
        if not self.listener.is_ours():
            return self._listen_again()
        with suppress(BlockingIOError, ConnectionError):
            client = _Client(self.listener.socket.accept()[0])
            if former := self._clients.pop(client.number, None):
                former.close()  # the program closed it under us
            self._clients[client.number] = client
            if not _admit(client.socket):
                self._dismiss(client)
            elif len(self._clients) > _MOST_CLIENTS:
                self._dismiss(next(iter(self._clients.values())))

    def _dismiss(self, client: _Client) -> None:
        self._clients.pop(client.number).close()

    def _check(self) -> None:
        now = monotonic()
        self._next_check = now + _SECONDS_BETWEEN_CHECKS
        for client in [each for each in self._clients.values() if each.deadline < now]:
            self._dismiss(client)
        if not self.listener.is_reachable():
            self._listen_again()

    def _listen_again(self) -> None:
        if not self._withdrawn:
            old, self.listener = self.listener, Listener(self.listener.base)
            old.close()


def _admit(connection: socket.socket) -> bool:
    """Root can read the process's memory anyway."""
    try:
        connection.setblocking(False)
        return peer_of(connection).uid in (os.geteuid(), 0)
    except OSError:
        return False
