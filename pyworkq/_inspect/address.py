"""Where a process listens, and who is at the other end of a connection. Both sides use this."""

import os
import socket
import struct
import sys
from typing import NamedTuple

FOLDER_VARIABLE = "PYWORKQ_INSPECT_DIR"


class Peer(NamedTuple):
    pid: int
    uid: int


def check_platform() -> None:
    if sys.platform not in ("linux", "darwin"):
        system = "Windows" if sys.platform == "win32" else sys.platform
        raise NotImplementedError(
            f"inspection is not available on {system}, only on Linux and macOS: "
            "use pyworkq.report() and pool.diagnose() inside the process"
        )


def base_folder() -> str:
    """Ignore TMPDIR and XDG_RUNTIME_DIR, which differ between a service and a login shell."""
    return os.path.abspath(os.environ.get(FOLDER_VARIABLE) or "/tmp")


def socket_path(base: str, uid: int, pid: int) -> str:
    return os.path.join(base, f"pyworkq-{uid}", f"{pid}.sock")


def uid_seen_by(pid: int | str, uid: int) -> int:
    """Translate a user's id from outside a process's user namespace to inside it."""
    try:
        with open(f"/proc/{pid}/uid_map", "rb") as file:
            ranges = [map(int, line.split()) for line in file]
    except OSError:
        return uid
    found = (inner + uid - outer for inner, outer, count in ranges if 0 <= uid - outer < count)
    return next(found, 65534)  # Linux shows every unmapped user as this one.


def peer_of(connection: socket.socket) -> Peer:
    """Ask the kernel who is at the other end, so that the answer cannot be forged."""
    if sys.platform == "linux":
        ucred = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        return Peer(*struct.unpack_from("iI", ucred))
    else:
        sol_local, local_peercred, local_peerpid = 0, 1, 2  # macOS's <sys/un.h>
        _, uid = struct.unpack_from("II", connection.getsockopt(sol_local, local_peercred, 128))
        return Peer(connection.getsockopt(sol_local, local_peerpid), uid)
