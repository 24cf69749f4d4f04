"""Stopping pools within a deadline, and accounting for what is left."""

import time
from collections.abc import Iterable
from typing import NamedTuple

from pyworkq import _checks
from pyworkq._engine import Task, monotonic
from pyworkq._pool import Core

# How often to look again for a task that is between a submitter and the queue, or between the
# queue and a worker. Tasks from the C API have no Task, so the numbers may never agree.
_LOOKS = 50


class Drained(NamedTuple):
    """What `drain` left: the tasks that it cancelled, oldest first, and those still running."""

    unstarted: list[Task]
    running: list[Task]


def drain(core: Core, timeout: float | None) -> Drained:
    return drain_all([core], timeout)


def drain_all(cores: Iterable[Core], timeout: float | None) -> Drained:
    """Stop the intake of all, then wait for them under one deadline."""
    return combined(drain_each(cores, timeout).values())


def drain_each(cores: Iterable[Core], timeout: float | None) -> dict[Core, Drained]:
    timeout = _checks.seconds("timeout", timeout)
    deadline = None if timeout is None else monotonic() + timeout
    left = {core: Drained([], []) for core in cores}
    for core in left:
        core.stop_intake()
    for core in left:
        core.join(None if deadline is None else max(0.0, deadline - monotonic()))
    for _ in range(_LOOKS):
        settled = [collect(core, tasks) for core, tasks in left.items()]
        if all(settled):
            break
        time.sleep(0.001)
    return left


def combined(drains: Iterable[Drained]) -> Drained:
    total = Drained([], [])
    for left in drains:
        total.unstarted.extend(left.unstarted)
        total.running.extend(left.running)
    return total


def collect(core: Core, left: Drained) -> bool:
    """Cancel the queue into `left`, and say whether that now accounts for every task."""
    core.cancel_queued(left.unstarted)
    left.running[:] = [worker.task for worker in core.workers() if worker.task is not None]
    stats = core.stats()
    return stats.active + stats.queued <= len(left.running)
