"""Where a process listens, and who is at the other end of a connection. Both sides use this."""

import os
import socket
import struct
import sys
from typing import NamedTuple

FOLDER_VARIABLE = "PYWORKQ_INSPECT_DIR"
_SUFFIX = ".sock"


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
    """Not TMPDIR or XDG_RUNTIME_DIR, which differ between a service and a login shell."""
    return os.path.abspath(os.environ.get(FOLDER_VARIABLE) or "/tmp")


def socket_path(base: str, uid: int, pid: int) -> str:
    return os.path.join(base, f"pyworkq-{uid}", f"{pid}{_SUFFIX}")


def pid_in(file_name: str) -> int | None:
    number = file_name.removesuffix(_SUFFIX)
    return int(number) if number != file_name and number.isdecimal() else None


def peer_of(connection: socket.socket) -> Peer:
    """As the kernel knows it, so it cannot be forged."""
    if sys.platform == "linux":
        ucred = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        return Peer(*struct.unpack_from("iI", ucred))
    else:
        sol_local, local_peercred, local_peerpid = 0, 1, 2  # macOS's <sys/un.h>
        _, uid = struct.unpack_from("II", connection.getsockopt(sol_local, local_peercred, 128))
        return Peer(connection.getsockopt(sol_local, local_peerpid), uid)
