"""Samples what workers wait for, several times: one sample may catch a lock that is rarely busy."""

from threading import Thread
from typing import NamedTuple

from pyworkq._engine import monotonic
from pyworkq._observe.stacks import Frame, WorkerSample, sample_workers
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
        self._samples: list[tuple[float, dict[Thread, _WaitSample]]] = []

    def take(self, kernel_functions: dict[Thread, str | None]) -> dict[Thread, WorkerSample]:
        now, workers = monotonic(), sample_workers(self._pool)
        namer = WaitNamer(self._pool, workers.values())
        seen = {
            thread: _WaitSample(
                namer.name(worker, kernel_functions.get(thread)),
                worker.stack,
                now - worker.view.running_for if worker.view.task else None,
            )
            for thread, worker in workers.items()
            if worker.view.task or worker.stack  # An initializer or a callback has only a stack.
        }
        self._samples.append((now, seen))
        return workers

    def typical(self, gil_contended: bool) -> tuple[Wait, ...]:
        """Return the waits of the median sample."""
        # The first sample came before any reading from the kernel.
        samples = [[each.wait for each in seen.values()] for _, seen in self._samples[1:]]
        in_process = LIMITED_CAPACITY | UNKNOWN_CAPACITY
        samples.sort(key=lambda sample: sum(wait.kind in in_process for wait in sample))
        waits = samples[(len(samples) - 1) // 2]
        if gil_contended:  # To the kernel, the GIL is one more lock inside a C function.
            waits = [Wait("other") if wait.kind == "native" else wait for wait in waits]
        return tuple(waits)

    def continuous_waits(self) -> dict[Thread, Wait]:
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
