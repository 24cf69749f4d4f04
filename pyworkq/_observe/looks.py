"""Several looks at what the workers wait for. Any one may catch a lock in its rare busy moment."""

import threading
from collections import Counter
from typing import NamedTuple

from pyworkq._engine import monotonic
from pyworkq._observe.stacks import Frame
from pyworkq._observe.survey import Survey
from pyworkq._observe.waits import LIMITED, OPAQUE, Wait, WaitNamer
from pyworkq._pool.pool import Pool

# The clock of a task's age is coarse: on Windows it ticks every 16 ms.
_CLOCK_SLACK = 0.02


class _Seen(NamedTuple):
    wait: Wait
    stack: tuple[Frame, ...]
    started_at: float | None  # Its task's start.


class Looks:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._namer = WaitNamer()
        self._looks: list[tuple[float, dict[threading.Thread, _Seen]]] = []

    def take(self, kernel_functions: dict[threading.Thread, str | None]) -> Survey:
        now, survey = monotonic(), Survey(self._pool)
        seen = {
            thread: _Seen(
                self._namer.name(survey, thread, kernel_functions.get(thread)),
                worker.position.stack,
                now - worker.view.running_for if worker.view.task else None,
            )
            for thread, worker in survey.own.items()
            if worker.is_busy
        }
        self._looks.append((now, seen))
        return survey

    def typical(self, gil_contended: bool) -> tuple[tuple[Wait, ...], int]:
        """Return the waits at the median look, and the most workers then at one line's lock."""
        # The first look came before any reading from the kernel.
        looks = [list(seen.values()) for _, seen in self._looks[1:]]
        looks.sort(key=lambda look: sum(each.wait.kind in LIMITED | OPAQUE for each in look))
        median = looks[(len(looks) - 1) // 2]
        lines = Counter(each.stack[:1] for each in median if each.wait.kind == "lock")
        waits = [each.wait for each in median]
        if gil_contended:  # To the kernel, the GIL is one more lock inside a C function.
            waits = [Wait("other") if wait.kind == "native" else wait for wait in waits]
        return tuple(waits), max(lines.values(), default=0)

    def unmoved(self) -> dict[threading.Thread, Wait]:
        """Return the workers that were at one place in one task, with their waits."""
        # A task that was submitted just before the first look may not have reached its wait.
        (since, first), *later = self._looks[1:] if len(self._looks) > 2 else self._looks
        return {
            thread: last.wait
            for thread, last in later[-1][1].items()
            if (last.started_at or since) <= since + _CLOCK_SLACK
            and all(
                thread in look and look[thread].stack == last.stack
                for look in (first, *(seen for _, seen in later))
            )
        }
