"""A process that forks workers for a pool whose start method is "fork".

The parent has threads once its pool is running, and a fork could then copy a lock that one of them
holds. So it forks this process along with its first workers, and later ones are forked from here.
"""

import os
import signal
import socket
import struct
from contextlib import suppress
from multiprocessing import connection
from typing import Any

from pyworkq._process.channel import NO_SIGPIPE, keep_from_forks
from pyworkq._process.child import Settings, serve

_NUMBER = struct.Struct("i")
_LEFT_TO_PARENT = signal.SIGINT, signal.SIGTERM


class Template:
    def __init__(self, context: Any, settings: Settings) -> None:
        self.link, theirs = socket.socketpair()
        keep_from_forks(self.link).setblocking(True)
        with theirs:
            self.process = context.Process(target=_serve, args=(theirs, context, settings))
            self.process.start()

    def start_worker(self, link: socket.socket) -> "ForkedWorker":
        reports, theirs = socket.socketpair()
        with theirs, suppress(ConnectionError):  # then no process id is reported
            socket.send_fds(self.link, [b"w"], [link.fileno(), theirs.fileno()])
        return ForkedWorker(keep_from_forks(reports))


class ForkedWorker:
    """As much of a `multiprocessing.Process` as a pool uses, for a child of the template."""

    def __init__(self, reports: socket.socket) -> None:
        reports.setblocking(True)
        self.sentinel = reports
        self._exitcode: int | None = None
        self.pid = self._read()
        if self.pid is None:
            reports.close()
            raise OSError("the process that forks this pool's workers could not start one")

    def _read(self) -> Any:
        data = self.sentinel.recv(_NUMBER.size, socket.MSG_WAITALL)
        return _NUMBER.unpack(data)[0] if data else None

    @property
    def exitcode(self) -> int | None:
        if self._exitcode is None and connection.wait([self.sentinel], 0):
            code = self._read()  # None if the template has died
            self._exitcode = -signal.SIGKILL if code is None else code
            self.sentinel.close()
        return self._exitcode

    def join(self, timeout: float | None = None) -> None:
        with suppress(OSError, ValueError):  # another thread has just seen it end
            if self._exitcode is None:
                connection.wait([self.sentinel], timeout)

    def is_alive(self) -> bool:
        return self.exitcode is None

    def terminate(self) -> None:
        self._signal(signal.SIGTERM)

    def kill(self) -> None:
        self._signal(signal.SIGKILL)

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            if self._exitcode is None:
                os.kill(self.pid, number)


def _serve(link: socket.socket, context: Any, settings: Settings) -> None:
    keep_from_forks(link).setblocking(True)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _LEFT_TO_PARENT)
    workers: dict[int, tuple[Any, socket.socket]] = {}
    sources: list[Any] = [link]
    while sources or workers:
        # A process that a task has forked can keep a worker's sentinel open after its end.
        ready = connection.wait([*sources, *workers], 1.0 if workers else None)
        for sentinel, (process, reports) in [*workers.items()]:
            if sentinel in ready:
                process.join()
            if process.exitcode is not None:
                with suppress(OSError), reports:
                    reports.sendall(_NUMBER.pack(process.exitcode), NO_SIGPIPE)
                del workers[sentinel]
        if link not in ready:
            continue
        if not (files := socket.recv_fds(link, 1, 2)[1]):
            sources.clear()
            continue
        reports = keep_from_forks(socket.socket(fileno=files[1]))
        with socket.socket(fileno=files[0]) as theirs:
            theirs.set_inheritable(False)
            reports.set_inheritable(False)
            process = context.Process(target=_serve_as_worker, args=(theirs, settings, mask))
            try:
                process.start()
                workers[process.sentinel] = process, reports
                reports.sendall(_NUMBER.pack(process.pid), NO_SIGPIPE)
            except OSError:
                reports.close()


def _serve_as_worker(link: socket.socket, settings: Settings, mask: Any) -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    serve(link, settings)
