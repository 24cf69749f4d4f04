"""Samples what workers wait for, several times: one sample may catch a lock that is rarely busy."""

import threading
from collections import Counter
from typing import NamedTuple

from pyworkq._engine import monotonic
from pyworkq._observe.snapshot import PoolSnapshot
from pyworkq._observe.stacks import Frame
from pyworkq._observe.waits import LIMITED_CAPACITY, UNKNOWN_CAPACITY, Wait, WaitNamer
from pyworkq._pool.pool import Pool

# The clock of a task's age is coarse: on Windows it ticks every 16 ms.
_CLOCK_SLACK = 0.02


class _WaitSample(NamedTuple):
    wait: Wait
    stack: tuple[Frame, ...]
    started_at: float | None  # Its task's start.


class WaitSampler:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._namer = WaitNamer()
        self._samples: list[tuple[float, dict[threading.Thread, _WaitSample]]] = []

    def take(self, kernel_functions: dict[threading.Thread, str | None]) -> PoolSnapshot:
        now, snapshot = monotonic(), PoolSnapshot(self._pool)
        seen = {
            thread: _WaitSample(
                self._namer.name(snapshot, thread, kernel_functions.get(thread)),
                worker.position.stack,
                now - worker.view.running_for if worker.view.task else None,
            )
            for thread, worker in snapshot.own.items()
            if worker.is_busy
        }
        self._samples.append((now, seen))
        return snapshot

    def typical(self, gil_contended: bool) -> tuple[tuple[Wait, ...], int]:
        """Return the median sample's waits, and the most workers in it at one line's lock."""
        # The first sample came before any reading from the kernel.
        samples = [list(seen.values()) for _, seen in self._samples[1:]]
        in_process = LIMITED_CAPACITY | UNKNOWN_CAPACITY
        samples.sort(key=lambda sample: sum(each.wait.kind in in_process for each in sample))
        median = samples[(len(samples) - 1) // 2]
        lines = Counter(each.stack[:1] for each in median if each.wait.kind == "lock")
        waits = [each.wait for each in median]
        if gil_contended:  # To the kernel, the GIL is one more lock inside a C function.
            waits = [Wait("other") if wait.kind == "native" else wait for wait in waits]
        return tuple(waits), max(lines.values(), default=0)

    def continuous_waits(self) -> dict[threading.Thread, Wait]:
        """Return the workers that stayed at one line of one task, with their waits."""
        # A task that was submitted just before the first sample may not have reached its wait.
        (since, first), *later = self._samples[1:] if len(self._samples) > 2 else self._samples
        return {
            thread: last.wait
            for thread, last in later[-1][1].items()
            if (last.started_at or since) <= since + _CLOCK_SLACK
            and all(
                thread in sample and sample[thread].stack == last.stack
                for sample in (first, *(seen for _, seen in later))
            )
        }
