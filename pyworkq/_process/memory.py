"""Making memory that a pool's processes share, and passing it to a new one."""

import io
import mmap
import os
import socket
import sys
import tempfile
from typing import Any

from pyworkq._engine import CURSOR_BYTES, MAILBOX_BYTES
from pyworkq._process.channel import keep_from_forks

_NAME_LENGTH = 40


class SharedMemory:
    """`view` outlives `close`, after which the memory can be passed on no more."""

    def __init__(self, size: int) -> None:
        if sys.platform == "win32":
            self.name = f"pyworkq-{os.urandom(16).hex()}"
            self.view, self.file = mmap.mmap(-1, size, self.name), io.BytesIO()
        else:
            # Neither is in /dev/shm, which may be full. Writing the zeros finds any lack of space.
            has_memfd = hasattr(os, "memfd_create")
            self.file: Any = keep_from_forks(
                io.FileIO(os.memfd_create("pyworkq"), "r+")
                if has_memfd
                else tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            )
            self.file.write(bytes(size))
            self.view = mmap.mmap(self.file.fileno(), size)

    def close(self) -> None:
        self.file.close()


def share_memory(link: socket.socket, cursors: SharedMemory) -> tuple[mmap.mmap, Any]:
    """For the parent. Returns a mailbox's memory, and a lifeline, whose closing kills the child."""
    mailbox = SharedMemory(MAILBOX_BYTES)
    with mailbox.file:
        if sys.platform == "win32":
            link.sendall((mailbox.name + cursors.name).encode())
            return mailbox.view, io.BytesIO()
        reader, writer = os.pipe()
        lifeline = keep_from_forks(io.FileIO(writer, "w"))
        with io.FileIO(reader):
            socket.send_fds(link, [b"m"], [mailbox.file.fileno(), cursors.file.fileno(), reader])
        return mailbox.view, lifeline


def receive_memory(link: socket.socket) -> tuple[mmap.mmap, mmap.mmap, int | None]:
    """For the child. Returns the mailbox, the cursors, and the lifeline if the platform has one."""
    if sys.platform == "win32":
        mailbox, cursors = (link.recv(_NAME_LENGTH).decode() for _ in range(2))
        return mmap.mmap(-1, MAILBOX_BYTES, mailbox), mmap.mmap(-1, CURSOR_BYTES, cursors), None
    mailbox, cursors, lifeline = socket.recv_fds(link, 1, 3)[1]
    os.set_inheritable(lifeline, False)
    with io.FileIO(mailbox, "r+"), io.FileIO(cursors, "r+"):
        return mmap.mmap(mailbox, MAILBOX_BYTES), mmap.mmap(cursors, CURSOR_BYTES), lifeline
