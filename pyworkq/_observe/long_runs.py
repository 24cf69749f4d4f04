"""The warning for a task that has run for `warn_after`."""

import math
import threading

from pyworkq._observe.stacks import sample_workers
from pyworkq._observe.text import duration, printable
from pyworkq._pool.pool import Pool
from pyworkq._util.log import logger

_MOST_FRAMES = 30


def warn_of_long_runs(pool: Pool, threads: list[threading.Thread]) -> None:
    for thread, (_, worker, stack, _) in sample_workers(pool).items():
        limit = pool.sizing.warn_after or math.inf
        if thread not in threads or worker.task is None or worker.running_for < limit:
            continue  # The task may have just ended.
        lines = [
            f'\n  File "{printable(frame.file)}", line {frame.line}, in {printable(frame.function)}'
            for frame in reversed(stack[:_MOST_FRAMES])
        ]
        logger.warning(
            "task %r has run for %s on the thread %r; %s%s",
            worker.task.name,
            duration(worker.running_for),
            thread.name,
            pool.stats(),
            "".join(lines),
        )
