"""Asking a process and its descendants about their pools. What they say is not trusted."""

import json
import os
import socket
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import UnionType
from typing import Any, Generic, NamedTuple, TypeVar

from pyworkq._command.processes import Process, family_of
from pyworkq._inspect.address import FOLDER_VARIABLE, base_folder, peer_of, socket_path
from pyworkq._inspect.answers import PROTOCOL
from pyworkq._observe.metrics import COUNTERS, TIMINGS
from pyworkq._observe.timings import Histogram

T = TypeVar("T")

_LONGEST_ANSWER = 2**26
_MOST_AT_ONCE = 64
# The fields that the commands use. Any others are passed on as they are.
_TYPES: dict[str, type | UnionType] = {
    **dict.fromkeys(("name", "state"), str),
    **dict.fromkeys(("active", "queued", *COUNTERS), int),
    **dict.fromkeys(("max_workers", "queue_size"), int | None),
    **dict.fromkeys(("oldest_wait", "longest_run"), float),
}


class CannotAsk(Exception):
    """Its message says what to do."""


class NoSuchProcess(CannotAsk):
    pass


class _NotListening(Exception):
    pass


class Reading(NamedTuple):
    pid: int
    number: int
    taken_at: float  # on that process's clock
    fields: dict[str, Any]  # those of PoolStats, and the two ages
    histograms: dict[str, Histogram]

    @property
    def name(self) -> str:
        return str(self.fields["name"])


class Survey(NamedTuple, Generic[T]):
    found: list[T]
    problems: list[str]  # one for each process that listens, but gave no answer


class Line(NamedTuple):
    """The way to one process."""

    process: Process
    timeout: float

    def pools(self) -> list[Reading]:
        readings = [
            Reading(
                self.process.pid,
                int(pool["number"]),
                float(pool["taken_at"]),
                _checked(pool["fields"]),
                {timing: _histogram(pool["counts"][timing]) for timing in TIMINGS},
            )
            for pool in self._ask("pools")
        ]
        return sorted(readings, key=lambda reading: (reading.name, reading.number))

    def diagnose(self, pool: Reading) -> list[dict[str, Any]]:
        """Return its diagnosis, or none if the pool has gone."""
        return [
            {**each, "pid": pool.pid, "text": str(each["text"])}
            for each in self._ask(f"diagnose {pool.number}")
        ]

    def _ask(self, question: str) -> Any:
        deadline = time.monotonic() + self.timeout
        received = bytearray()
        with self._connect() as connection:
            connection.sendall(f"{PROTOCOL} {question}\n".encode())
            while not received.endswith(b"\n") and len(received) < _LONGEST_ANSWER:
                if (seconds_left := deadline - time.monotonic()) <= 0:
                    raise TimeoutError
                connection.settimeout(seconds_left)
                if not (more := connection.recv(2**16)):
                    raise ConnectionResetError
                received += more
        reply = json.loads(received)
        if "error" in reply:
            raise CannotAsk(f"process {self.process.pid} could not answer: {reply['error']}")
        return reply["pools"]

    def _connect(self) -> socket.socket:
        for path in _places(self.process):
            connection = socket.socket(socket.AF_UNIX)
            try:
                connection.settimeout(self.timeout)
                connection.connect(path)
                # Before a word is sent: the file may be another process's, or a link to anything.
                peer = peer_of(connection)
                if peer.pid == self.process.pid and peer.uid in (self.process.uid, 0):
                    return connection
            except (BlockingIOError, TimeoutError):  # so many have gone unanswered
                connection.close()
                raise TimeoutError from None
            except OSError:
                pass
            connection.close()
        raise _NotListening


def survey(pid: int, timeout: float, ask: Callable[[Line], list[T]]) -> Survey[T]:
    """Ask each process of the family that listens, all at once. Raise if none of them does."""
    if not (family := family_of(pid)):
        raise NoSuchProcess(f"there is no process {pid}: check the id with `ps`")
    outcomes: dict[Process, Survey[T] | None] = dict.fromkeys(sorted(family))
    unasked = deque(outcomes)

    def work() -> None:
        with suppress(IndexError):
            while process := unasked.popleft():
                outcomes[process] = _outcome(Line(process, timeout), ask)

    # Not a pool: after Ctrl-C, the exit would wait for a process that does not answer.
    threads = [threading.Thread(target=work, daemon=True) for _ in family[:_MOST_AT_ONCE]]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if not (heard := [outcome for outcome in outcomes.values() if outcome is not None]):
        raise CannotAsk(_why_nobody_listens(family[0]))
    return Survey(
        [each for outcome in heard for each in outcome.found],
        [each for outcome in heard for each in outcome.problems],
    )


def no_pool(pid: int) -> str:
    return f"Process {pid} has no pool at the moment."


def _outcome(line: Line, ask: Callable[[Line], list[T]]) -> Survey[T] | None:
    pid = line.process.pid
    try:
        return Survey(ask(line), [])
    except _NotListening:
        return None
    except CannotAsk as error:
        problem = str(error)
    except TimeoutError:
        problem = (
            f"process {pid} did not answer in {line.timeout:g} s. It may be stopped, out of file "
            "descriptors, or in a call that keeps the GIL: raise --timeout, or try "
            f"`py-spy dump --pid {pid}`"
        )
    except OSError:
        problem = f"process {pid} hung up. If it is still running, ask again as its user"
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError, RecursionError):
        problem = (
            f"the answer of process {pid} makes no sense: use the command from its environment"
        )
    return Survey([], [problem])


def _places(process: Process) -> Iterator[str]:
    # A worker that has dropped root's privileges takes a few seconds to move to its own folder.
    for uid in dict.fromkeys((process.uid, 0)):
        path = socket_path(base_folder(), uid, process.own_pid)
        yield path
        yield f"/proc/{process.pid}/root{path}"  # in a container, or under systemd's PrivateTmp


def _why_nobody_listens(process: Process) -> str:
    if os.geteuid() not in (process.uid, 0):
        return f"process {process.pid} belongs to the user {process.uid}: ask as that user or root"
    return (
        f"neither process {process.pid} nor a child of it allows inspection. Start it with "
        "PYWORKQ_INSPECT=1 in its environment, or have it call pyworkq.allow_inspection(). "
        f"If it has {FOLDER_VARIABLE} set, set the same here"
    )


def _checked(fields: dict[str, Any]) -> dict[str, Any]:
    if not all(isinstance(fields[name], kind) for name, kind in _TYPES.items()):
        raise TypeError
    return fields


def _histogram(counts: dict[str, int]) -> Histogram:
    return Histogram(Counter({int(middle): int(count) for middle, count in counts.items()}))
