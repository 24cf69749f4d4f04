"""Stopping a pool within a deadline, and accounting for what is left."""

import time
from typing import NamedTuple

from pyworkq import _checks
from pyworkq._engine import Task
from pyworkq._pool import Core

# How often to look again for a task that is between a submitter and the queue, or between the
# queue and a worker. Tasks from the C API have no Task, so the numbers may never agree.
_LOOKS = 50


class Drained(NamedTuple):
    """What `drain` left: the tasks that it cancelled, oldest first, and those still running."""

    unstarted: list[Task]
    running: list[Task]


def drain(core: Core, timeout: float | None) -> Drained:
    timeout = _checks.seconds("timeout", timeout)
    core.stop_intake()
    core.join(timeout)
    unstarted: list[Task] = []
    for _ in range(_LOOKS):
        core.cancel_queued(unstarted)
        running = [worker.task for worker in core.workers() if worker.task is not None]
        stats = core.stats()
        if stats.active + stats.queued <= len(running):
            break
        time.sleep(0.001)
    return Drained(unstarted, running)
