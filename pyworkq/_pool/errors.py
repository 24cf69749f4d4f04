"""The error for a task that a pool would not take or keep."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Literal, TypeAlias

    from pyworkq._stats import PoolStats, Snapshot

    Reason: TypeAlias = Literal["full", "timeout", "discarded", "expired", "deadlock"]

_EXPLANATIONS = {
    "full": "the pool has no room",
    "timeout": "no room came free in time",
    "discarded": "the pool had no room, and its policy discards",
    "expired": "the task waited longer than queue_timeout",
    "deadlock": "the tasks that take up the room all wait, so none can come free",
}


class RejectedExecutionError(RuntimeError):
    """A pool refused a task, or dropped one that it had accepted.

    `reason` is "full", "timeout", "discarded", "expired" or "deadlock". `stats` is the pool's
    `PoolStats` at that moment.
    """

    __module__ = "pyworkq"

    def __init__(self, reason: Reason, stats: PoolStats | Snapshot) -> None:
        if reason not in _EXPLANATIONS:
            raise ValueError(f"reason must be one of {', '.join(_EXPLANATIONS)}, not {reason!r}")
        self.args = (reason,)
        self.reason = reason
        self._stats = stats

    @property
    def stats(self) -> PoolStats:
        """The pool's state when it refused."""
        # Built on demand: under overload most refusals are caught and never read.
        if isinstance(self._stats, tuple):
            from pyworkq._stats import stats_from

            self._stats = stats_from(self._stats)
        return self._stats

    def __str__(self) -> str:
        return f"task rejected ({self.reason}): {_EXPLANATIONS[self.reason]}; {self.stats}"

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.reason, self.stats), vars(self)
