"""The options of `map`, for an executor and for a group."""

from __future__ import annotations

import math

from pyworkq._engine import map_tasks, threads_are_green
from pyworkq._pool.errors import RejectedExecutionError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from typing import Any

    from pyworkq._engine import Future

_AHEAD_FOR_EACH_WORKER = 4
_WORKERS_IF_UNLIMITED = 1024  # the input may be endless


def map_through(
    executor: Any,
    submit: Callable[..., Future[Any]],
    fn: Callable[..., Any],
    iterables: tuple[Iterable[Any], ...],
    timeout: float | None,
    buffersize: int | None,
    return_exceptions: bool,
    ordered: bool,
    progress: bool | dict[str, Any],
) -> Iterator[Any]:
    if not ordered and threads_are_green():
        raise RuntimeError("gevent has monkey-patched threading, so map must be ordered")
    if not ordered and buffersize is None:
        buffersize = _default_buffersize(executor)
    call = executor, submit, fn, iterables, timeout, buffersize, return_exceptions

    def start(watch: Callable[[Future[Any]], object] | None) -> Iterator[Any]:
        return map_tasks(*call, RejectedExecutionError, ordered, watch)

    if progress is False:
        return start(None)
    from pyworkq._util.progress import with_progress

    return with_progress(start, iterables, progress)


def _default_buffersize(executor: Any) -> int:
    """Within the pool's room, so that the map does not have its own items refused."""
    most = executor._max_workers  # as in the stdlib, any positive number
    workers: int = _WORKERS_IF_UNLIMITED if most == math.inf else math.ceil(most)
    pool = executor._pyworkq_pool
    queue_size: int | None = None if pool is None else pool.sizing.queue_size
    ahead = _AHEAD_FOR_EACH_WORKER * workers
    return ahead if queue_size is None else min(ahead, workers + queue_size)
