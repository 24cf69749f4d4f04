"""The warning for a task that has run for `warn_after`."""

import math
import threading

from pyworkq._observe.stacks import sample_workers
from pyworkq._observe.text import duration, how_to_see_stack, printable
from pyworkq._pool.pool import Pool
from pyworkq._util.log import logger

_MOST_FRAMES = 30


def warn_of_long_runs(pool: Pool, threads: list[threading.Thread]) -> None:
    for thread, sample in sample_workers(pool).items():
        worker, stack = sample.view, sample.stack
        limit = pool.sizing.warn_after or math.inf
        if thread not in threads or worker.task is None or worker.running_for < limit:
            continue  # The task may have just ended.
        lines = [
            f'\n  File "{printable(frame.file)}", line {frame.line}, in {printable(frame.function)}'
            for frame in reversed(stack[:_MOST_FRAMES])
        ]
        place = f"on the thread {thread.name!r}"
        if sample.pid is not None:
            place = f"in the process {sample.pid} of the worker {thread.name!r}"
            lines = [f"\n  {how_to_see_stack(sample.pid)}"]
        logger.warning(
            "task %r has run for %s %s; %s%s",
            worker.task.name,
            duration(worker.running_for),
            place,
            pool.stats(),
            "".join(lines),
        )
