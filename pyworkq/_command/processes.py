"""Finding a process and its descendants, such as a server's workers."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple


class Process(NamedTuple):
    pid: int
    parent: int
    uid: int
    own_pid: int  # as it sees itself, which differs in a container


def family_of(pid: int) -> list[Process]:
    """Return the process first, and then its descendants. Empty if there is no such process."""
    family, children = [], dict[int, list[Process]]()
    for process in _from_proc() if sys.platform == "linux" else _from_ps():
        if process.pid == pid:
            family.append(process)
        elif process.pid != os.getpid():
            children.setdefault(process.parent, []).append(process)
    for process in family:  # The list grows as it is read.
        family += children.pop(process.pid, [])
    return family


def _from_proc() -> Iterator[Process]:
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError, KeyError):  # it has just ended
            with open(f"/proc/{name}/status", "rb") as file:
                status = {key: rest for key, *rest in filter(None, map(bytes.split, file))}
            if status[b"State:"][0] != b"Z" or status[b"Threads:"] != [b"1"]:
                own_pid = status.get(b"NSpid:", status[b"Pid:"])[-1]
                parent, effective_uid = status[b"PPid:"][0], status[b"Uid:"][1]
                yield Process(int(name), int(parent), int(effective_uid), int(own_pid))


def _from_ps() -> Iterator[Process]:
    command = ["ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "uid="]
    for line in subprocess.check_output(command).splitlines():
        pid, parent, uid = map(int, line.split())
        yield Process(pid, parent, uid % 2**32, pid)  # macOS prints the user "nobody" as -2
