"""The settings of a pool that can change, checked as a whole."""

from __future__ import annotations

from pyworkq._engine import stdlib_processor_count
from pyworkq._util import checks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Literal, TypeAlias

    Growth: TypeAlias = Literal["eager", "queue_first"]


# More threads than any system will start, and small enough for the C counters.
_MOST_WORKERS = 1 << 30


def default_max_workers() -> int:
    return min(32, stdlib_processor_count() + 4)


class Sizing:
    """Sizes that are valid together. Never changed: `changed` makes another."""

    __slots__ = (
        "core_workers",
        "growth",
        "keep_alive",
        "max_workers",
        "per_key",
        "queue_size",
        "rate",
        "rate_per_key",
        "warn_after",
    )

    def __init__(
        self,
        max_workers: int,
        core_workers: int | None,
        queue_size: int | None,
        keep_alive: float | None,
        growth: Growth,
        per_key: int,
        rate: float | None,
        warn_after: float | None,
        rate_per_key: float | None = None,
    ) -> None:
        # As in the stdlib, any positive number will do: 2.5, inf, 10**30.
        try:
            positive = max_workers > 0
        except TypeError:
            raise TypeError(f"max_workers must be a number, not {max_workers!r}") from None
        if not positive:
            raise ValueError("max_workers must be greater than 0")
        if core_workers is not None:
            core_workers = checks.count("core_workers", core_workers)
            if core_workers > max_workers:
                raise ValueError(
                    f"core_workers ({core_workers}) must not exceed max_workers ({max_workers})"
                )
        if queue_size is not None:
            queue_size = checks.count("queue_size", queue_size)
        if growth not in ("eager", "queue_first"):
            raise ValueError(f"growth must be 'eager' or 'queue_first', not {growth!r}")
        grows_past_core = core_workers is not None and max(core_workers, 1) < max_workers
        if growth == "queue_first" and queue_size is None and grows_past_core:
            raise ValueError(
                f"growth='queue_first' can never reach max_workers ({max_workers}) with an "
                "unbounded queue: set queue_size, or use growth='eager'"
            )
        self.max_workers = max_workers
        self.core_workers = core_workers
        self.queue_size = queue_size
        self.keep_alive = checks.seconds("keep_alive", keep_alive)
        self.growth = growth
        self.per_key = checks.positive_count("per_key", per_key)
        self.rate = checks.positive("rate", rate, "starts a second")
        self.rate_per_key = checks.positive("rate_per_key", rate_per_key, "starts a second")
        self.warn_after = checks.positive("warn_after", warn_after)

    def limits(self) -> tuple[Any, ...]:
        """For the engine. The stdlib starts a thread while it has too few, so 2.5 means 3."""
        most = int(-(-min(self.max_workers, _MOST_WORKERS) // 1))
        core = most if self.core_workers is None else min(self.core_workers, most)
        sizes = most, core, self.queue_size, self.keep_alive, self.growth == "queue_first"
        for_keys = self.rate_per_key, min(self.per_key, _MOST_WORKERS)
        return *sizes, self.rate, *for_keys, self.warn_after

    def changed(self, **changes: Any) -> Sizing:
        return Sizing(**{name: getattr(self, name) for name in self.__slots__} | changes)
