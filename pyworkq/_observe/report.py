"""A table of every live pool."""

from collections.abc import Callable

from pyworkq._engine import live_pools
from pyworkq._observe.metrics import is_in_use
from pyworkq._observe.text import duration, printable, size, table
from pyworkq._stats import PoolStats

_COLUMNS: dict[str, Callable[[PoolStats], object]] = {
    "name": lambda stats: printable(stats.name),
    "state": lambda stats: stats.state,
    "active": lambda stats: stats.active,
    "pool_size": lambda stats: stats.pool_size,
    "core": lambda stats: size(stats.core_workers),
    "max": lambda stats: size(stats.max_workers),
    "largest": lambda stats: stats.largest,
    "queued": lambda stats: stats.queued,
    "queue_size": lambda stats: "-" if stats.queue_size is None else size(stats.queue_size),
    "completed": lambda stats: stats.completed,
    "failed": lambda stats: stats.failed,
    "rejected": lambda stats: stats.rejected,
    "dropped": lambda stats: stats.dropped,
    "wait_p99": lambda stats: duration(stats.wait_time.p99),
    "run_p99": lambda stats: duration(stats.run_time.p99),
}


def report() -> str:
    """Return a table of every live pool as text, with one row for each, sorted by name."""
    in_use = [stats for pool in live_pools() if is_in_use(pool, stats := pool.stats())]
    listed = sorted((s for s in in_use if s.state != "terminated"), key=lambda s: s.name)
    rows = [[str(cell(stats)) for cell in _COLUMNS.values()] for stats in listed]
    return "\n".join(table([list(_COLUMNS), *rows], text_columns=2))
