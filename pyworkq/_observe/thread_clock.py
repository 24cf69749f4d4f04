"""What the Linux scheduler knows about threads and processes. Other systems give no reading."""

import re
import sys
import time
from collections.abc import Collection
from typing import NamedTuple

from pyworkq._engine import monotonic, read_kernel_file, read_kernel_files

_SLEEPS = re.compile(rb"\nvoluntary_ctxt_switches:\s+(\d+)")
# The files of a thread that we read, and how many of their bytes.
_BRIEF = {b"stat": 64}
_FULL = _BRIEF | {b"schedstat": 64, b"wchan": 128, b"status": 8192}


class _Source(NamedTuple):
    path: bytes
    # The low bits of the kernel's id for the CPU clock. pthread_getcpuclockid() computes the same
    # id, but can crash if the thread has just ended.
    clock: int


_THREAD = _Source(b"/proc/self/task/%d/%s", 6)
_PROCESS = _Source(b"/proc/%d/%s", 2)


class ThreadReading(NamedTuple):
    taken_at: float
    state: bytes  # R: running or ready to. D: in uninterruptible sleep, as on a disk. S: asleep.
    cpu_seconds: float
    # Only a full reading has the rest.
    cpu_wait_seconds: float
    sleeps: int
    kernel_function: str | None


def read_threads(native_ids: Collection[int], full: bool) -> dict[int, ThreadReading]:
    """Return a full or a brief reading for each thread that has not ended."""
    return _read(native_ids, full, _THREAD)


def read_processes(pids: Collection[int], full: bool) -> dict[int, ThreadReading]:
    """Return a reading of each process's main thread, with the CPU time of all its threads."""
    return _read(pids, full, _PROCESS)


def _read(native_ids: Collection[int], full: bool, source: _Source) -> dict[int, ThreadReading]:
    if sys.platform != "linux":
        return {}
    files = _FULL if full else _BRIEF
    requests = [
        (source.path % (each, name), size) for each in native_ids for name, size in files.items()
    ]
    contents = iter(read_kernel_files(requests))
    readings = {
        each: _parse(~each << 3 | source.clock, {name: next(contents) for name in files})
        for each in native_ids
    }
    return {native_id: reading for native_id, reading in readings.items() if reading}


def cpu_wait_seconds(native_id: int) -> float:
    """Return how long the thread has been ready without a processor. Keeps the GIL."""
    return _cpu_wait(read_kernel_file(_THREAD.path % (native_id, b"schedstat")))


def _parse(clock: int, files: dict[bytes, bytes]) -> ThreadReading | None:
    # "ID (NAME) STATE ...", where NAME has at most 15 bytes, which may be brackets.
    state = files[b"stat"].rpartition(b") ")[2][:1]
    try:
        cpu_seconds = time.clock_gettime(clock)
    except OSError:
        return None
    if not state:
        return None
    sleeps = _SLEEPS.search(files.get(b"status", b""))
    function = files.get(b"wchan", b"").decode("ascii")
    return ThreadReading(
        taken_at=monotonic(),
        state=state,
        cpu_seconds=cpu_seconds,
        cpu_wait_seconds=_cpu_wait(files.get(b"schedstat", b"")),
        sleeps=int(sleeps[1]) if sleeps else 0,
        kernel_function=None if function in ("", "0") else function,
    )


def _cpu_wait(schedstat: bytes) -> float:
    return int(schedstat.split()[1]) / 1e9 if schedstat else 0.0
