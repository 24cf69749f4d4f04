"""The warning for a task that has run for `warn_after`."""

import threading

from pyworkq._observe.stacks import positions, started_workers
from pyworkq._observe.text import duration, printable
from pyworkq._pool.pool import Pool
from pyworkq._util.log import logger

_MOST_FRAMES = 30


def warn_of_long_runs(pool: Pool, threads: list[threading.Thread]) -> None:
    where, workers = positions(threads), started_workers(pool)
    for thread in threads:
        worker, limit = workers.get(thread), pool.sizing.warn_after
        if worker is None or worker.task is None or limit is None or worker.running_for < limit:
            continue  # The task has just ended.
        lines = [
            f'\n  File "{printable(frame.file)}", line {frame.line}, in {printable(frame.function)}'
            for frame in reversed(where[thread].stack[:_MOST_FRAMES])
        ]
        logger.warning(
            "task %r has run for %s on the thread %r; %s%s",
            worker.task.name,
            duration(worker.running_for),
            thread.name,
            pool.stats(),
            "".join(lines),
        )
