"""Asking a process and its descendants about their pools."""

import json
import os
import socket
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from pyworkq._command.processes import Process, family_of
from pyworkq._inspect import address
from pyworkq._inspect.answers import END

T = TypeVar("T")

_LONGEST_ANSWER = 2**26


class CannotAsk(Exception):
    """A process cannot be inspected. The message tells the user what to do."""


class NoSuchProcess(CannotAsk):
    pass


def ask_family(
    pid: int, question: bytes, timeout: float, read: Callable[[int, Any], T]
) -> tuple[list[T], list[str]]:
    """Ask the process and its descendants, all at once. Raise if none of them listens.

    Return `read(pid, pool)` for each pool, and a message for each process that gave no answer.
    """
    address.check_platform()
    if not (family := family_of(pid)):
        raise NoSuchProcess(f"there is no process {pid}: check the id with `ps`")
    found: dict[int, list[T]] = {}
    problems: dict[int, str] = {}

    def ask(process: Process) -> None:
        pid = process.pid
        try:
            if connection := _connect(process, timeout):
                found[pid] = [read(pid, pool) for pool in _exchange(connection, question)]
        except CannotAsk as error:
            problems[pid] = f"could not answer: {error}"
        except (TimeoutError, BlockingIOError):  # The second means that its backlog is full.
            problems[pid] = (
                f"did not answer in {timeout:g} s. It may be stopped, out of file descriptors, or "
                f"in a call that keeps the GIL: raise --timeout, or try `py-spy dump --pid {pid}`"
            )
        except OSError:
            problems[pid] = "hung up. If it is still running, ask again as its user"
        except Exception:
            problems[pid] = (
                "gave an answer that makes no sense: use the command from its environment"
            )

    # With a pool, the exit after Ctrl-C would wait for a process that does not answer.
    threads = [threading.Thread(target=ask, args=[process], daemon=True) for process in family]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if not found and not problems:
        raise CannotAsk(_why_nobody_listens(family[0]))
    return (
        [pool for _, pools in sorted(found.items()) for pool in pools],
        [f"process {pid} {problem}" for pid, problem in sorted(problems.items())],
    )


def no_pool(pid: int) -> str:
    return f"Process {pid} has no pool at the moment."


def _connect(process: Process, timeout: float) -> socket.socket | None:
    # A worker that has dropped root's privileges takes a few seconds to move to its own folder.
    for uid in dict.fromkeys((process.uid, address.uid_seen_by(process.pid, process.uid), 0)):
        path = address.socket_path(address.base_folder(), uid, process.own_pid)
        # The second root is for a container, or systemd's PrivateTmp.
        for root in ("", f"/proc/{process.pid}/root"):
            with socket.socket(socket.AF_UNIX) as connection:
                connection.settimeout(timeout)
                try:
                    connection.connect(root + path)
                    peer = address.peer_of(connection)
                except (TimeoutError, BlockingIOError):
                    raise
                except OSError:
                    continue
                # The file may be another process's, or a link to anything.
                if peer.pid == process.pid and peer.uid in (process.uid, 0):
                    return connection.dup()
    return None


def _exchange(connection: socket.socket, question: bytes) -> list[Any]:
    pools, bytes_left = [], _LONGEST_ANSWER
    with connection, connection.makefile("rb") as file:
        connection.sendall(question)
        while (line := file.readline(bytes_left)) != END:
            if not line:
                raise ConnectionResetError
            bytes_left -= len(line)
            if "error" in (reply := json.loads(line)):
                raise CannotAsk(reply["error"])
            pools += reply["pools"]
    return sorted(pools, key=lambda pool: pool["name"])


def _why_nobody_listens(process: Process) -> str:
    if os.geteuid() not in (process.uid, 0):
        return f"process {process.pid} belongs to the user {process.uid}: ask as that user or root"
    return (
        f"neither process {process.pid} nor a child of it allows inspection. Start it with "
        "PYWORKQ_INSPECT=1 in its environment, or have it call pyworkq.allow_inspection(). "
        f"If it has {address.FOLDER_VARIABLE} set, set the same here"
    )
