"""One end of the link between a worker's thread and its process."""

import copyreg
import io
import mmap
import os
import pickle
import socket
from multiprocessing.reduction import ForkingPickler
from types import SimpleNamespace
from typing import Any, TypeVar
from weakref import WeakSet

from pyworkq._engine import Cursors, Mailbox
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


class Channel(Mailbox):
    def __init__(
        self, link: socket.socket, memory: mmap.mmap, cursors: Cursors, is_parent: bool
    ) -> None:
        super().__init__(memory, cursors, is_parent)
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
