"""A pool's sizes, counters and timings at one moment."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

State: TypeAlias = Literal["running", "shutting_down", "terminated", "broken"]

# A pool's name, state, sizing and counts. It is cheaper to make than a `PoolStats`.
Snapshot: TypeAlias = tuple[str, State, Any, tuple[Any, ...]]


@dataclass(frozen=True, slots=True)
class Percentiles:
    """Durations in seconds, over the pool's life. Zero before the first task."""

    p50: float
    p99: float
    max: float


@dataclass(frozen=True, slots=True)
class PoolStats:
    """A pool's state. The counters, from `accepted` to `retried`, never fall.

    At rest, `accepted == completed + cancelled + dropped`.
    """

    __module__ = "pyworkq"

    name: str
    state: State
    max_workers: int
    core_workers: int
    queue_size: int | None
    pool_size: int
    active: int
    largest: int
    queued: int
    accepted: int
    completed: int
    failed: int
    cancelled: int
    dropped: int
    rejected: int
    caller_ran: int
    retried: int
    wait_time: Percentiles
    run_time: Percentiles

    def __str__(self) -> str:
        return (
            f"pool {self.name!r} is {self.state}: pool_size={self.pool_size} "
            f"(core_workers={self.core_workers}, max_workers={self.max_workers}, "
            f"largest={self.largest}), active={self.active}, queued={self.queued} "
            f"(queue_size={self.queue_size}), completed={self.completed}, "
            f"rejected={self.rejected}, caller_ran={self.caller_ran}, dropped={self.dropped}"
        )


def stats_from(snapshot: Snapshot) -> PoolStats:
    name, state, sizing, (*counts, wait_time, run_time) = snapshot
    core = sizing.max_workers if sizing.core_workers is None else sizing.core_workers
    measured: list[Any] = [*counts, Percentiles(*wait_time), Percentiles(*run_time)]
    return PoolStats(name, state, sizing.max_workers, core, sizing.queue_size, *measured)
