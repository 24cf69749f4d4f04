"""One end of the link between a worker's thread and its process."""

import copyreg
import io
import mmap
import os
import pickle
import socket
import sys
import tempfile
from multiprocessing.reduction import ForkingPickler
from types import SimpleNamespace
from typing import Any, TypeVar
from weakref import WeakSet

from pyworkq._engine import MAILBOX_BYTES, Mailbox
from pyworkq._process.errors import explain

T = TypeVar("T")

NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)
_OWN_REDUCERS: dict[type, Any] = ForkingPickler._extra_reducers  # type: ignore[attr-defined]

# Each side learns of the other's end when its files close, so no forked process may keep them open.
_private_files: WeakSet[Any] = WeakSet()


def keep_from_forks(file: T) -> T:
    _private_files.add(file)
    return file


def _close_private_files() -> None:
    while _private_files:
        _private_files.pop().close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_private_files)


class Disconnected(BaseException):
    """The other side has gone. It must pass through any code that is unpickling a value."""


def share_memory(link: socket.socket) -> tuple[mmap.mmap, Any]:
    """For the parent. Returns the memory, and a lifeline: the child dies when that is closed."""
    if sys.platform == "win32":
        name = f"pyworkq-{os.urandom(16).hex()}"
        link.sendall(name.encode())
        return mmap.mmap(-1, MAILBOX_BYTES, name), io.BytesIO()
    # Neither is in /dev/shm, which may be full. Writing the zeros finds any lack of space now.
    has_memfd = hasattr(os, "memfd_create")
    reader, writer = os.pipe()
    lifeline = keep_from_forks(io.FileIO(writer, "w"))
    with (
        io.FileIO(reader),
        open(os.memfd_create("pyworkq"), "r+b") if has_memfd else tempfile.TemporaryFile() as file,
    ):
        file.write(bytes(MAILBOX_BYTES))
        file.flush()
        socket.send_fds(link, [b"m"], [file.fileno(), reader])
        return mmap.mmap(file.fileno(), MAILBOX_BYTES), lifeline


def receive_memory(link: socket.socket) -> tuple[mmap.mmap, int | None]:
    """For the child. Returns the memory, and the lifeline's descriptor if the platform has one."""
    if sys.platform == "win32":
        return mmap.mmap(-1, MAILBOX_BYTES, link.recv(40).decode()), None
    memory, lifeline = socket.recv_fds(link, 1, 2)[1]
    os.set_inheritable(lifeline, False)
    with io.FileIO(memory, "r+"):
        return mmap.mmap(memory, MAILBOX_BYTES), lifeline


class Channel(Mailbox):
    def __init__(self, link: socket.socket, memory: mmap.mmap, is_parent: bool) -> None:
        super().__init__(memory, is_parent)
        self.link = link
        self._reducers: tuple[Any, Any, Any] = None, None, None
        self._byte = memoryview(bytearray(1))

    def while_waiting(self) -> None:
        """Called each time that the socket's timeout passes."""

    def sleep(self) -> None:
        """After `poll` has returned False."""
        self.receive_into(self._byte)

    def receive_into(self, buffer: memoryview) -> int:
        while True:
            try:
                if count := self.link.recv_into(buffer):
                    return count
            except TimeoutError:
                self.while_waiting()
                continue
            except OSError:
                pass
            raise Disconnected

    def _send(self, parts: list[Any]) -> None:
        for part in parts:
            rest = pickle.PickleBuffer(part).raw()
            while rest:
                try:
                    rest = rest[self.link.send(rest, NO_SIGPIPE) :]
                except TimeoutError:
                    self.while_waiting()
                except OSError:
                    raise Disconnected from None

    def _pickle(self, value: object) -> list[Any]:
        """As multiprocessing does, but a large buffer becomes a part without being copied."""
        parts: list[Any] = []
        common, own, merged = self._reducers
        if common != copyreg.dispatch_table or own != _OWN_REDUCERS:
            common, own = copyreg.dispatch_table.copy(), _OWN_REDUCERS.copy()
            self._reducers = common, own, (merged := common | own)
        pickler = pickle.Pickler(SimpleNamespace(write=parts.append), 5)
        pickler.dispatch_table = merged
        try:
            pickler.dump(value)
        except Exception as error:
            explain(error, f"while pickling {self.describe(value)}")
            raise
        return parts

    def describe(self, value: object) -> str:
        raise NotImplementedError

    def _unpickle(self, data: bytes | None, size: int, type_name: bytes) -> Any:
        try:
            if data is not None:
                return pickle.loads(data)
            with io.BufferedReader(_Stream(self, size)) as stream:
                try:
                    return pickle.load(stream)
                finally:
                    while stream.read(1 << 20):  # the next message follows what is left
                        pass
        except Exception as error:
            name = type_name.decode(errors="replace")
            explain(error, f"while unpickling a value of type {name} from another process")
            raise


class _Stream(io.RawIOBase):
    """The next bytes of a channel's socket. Pickle reads a large buffer straight into its place."""

    def __init__(self, channel: Channel, size: int) -> None:
        self._channel, self._left = channel, size

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._left and self._channel.receive_into(memoryview(buffer)[: self._left])
        self._left -= count
        return count
