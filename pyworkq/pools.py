"""The usual kinds of pool. Each returns a `ThreadPoolExecutor`; other keywords pass through."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from threading import Thread
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from pyworkq._engine import Task
from pyworkq._executor import ThreadPoolExecutor
from pyworkq._pool.policies import Block
from pyworkq._util import checks

if TYPE_CHECKING:
    from pyworkq._executor import Policy
    from pyworkq._pool.policies import PolicyName
    from pyworkq._pool.sizing import Growth

__all__ = ["blocking", "cached", "eager", "fixed", "limited", "scaling"]

CACHED_MAX_WORKERS = 4096


class _CommonOptions(TypedDict, total=False):
    thread_name_prefix: str
    initializer: Callable[..., object] | None
    initargs: tuple[Any, ...]
    growth: Growth
    queue_timeout: float | None
    thread_factory: Callable[..., Thread] | None
    copy_context: bool
    on_error: Callable[[Task, BaseException], object] | None
    per_key: int
    rate: float | None
    rate_per_key: float | None
    warn_after: float | None


class _Options(_CommonOptions, total=False):
    policy: PolicyName | Policy


class _BlockingOptions(_CommonOptions, total=False):
    keep_alive: float | None


class _FixedOptions(_Options, _BlockingOptions):
    pass


def _check_bounds(low_name: str, low: int, high_name: str, high: int) -> None:
    """Check these here, so that an error names the argument as the caller wrote it."""
    checks.positive_count(high_name, high)
    if checks.count(low_name, low) > high:
        raise ValueError(f"{low_name} ({low}) must not exceed {high_name} ({high})")


def _check_options(kind: str, options: Mapping[str, object], *decided: str) -> None:
    for name in ("max_workers", "core_workers", *decided):
        if name in options:
            raise TypeError(f"{kind}() sets {name} itself; to choose it, use ThreadPoolExecutor")


def fixed(
    size: int, queue_size: int | None = 0, **options: Unpack[_FixedOptions]
) -> ThreadPoolExecutor:
    """Up to `size` workers, which never retire."""
    _check_options("fixed", options)
    _check_bounds("size", size, "size", size)
    return ThreadPoolExecutor(size, queue_size=queue_size, **options)


def cached(
    core: int = 0,
    max: int | None = None,
    keep_alive: float | None = 60,
    **options: Unpack[_Options],
) -> ThreadPoolExecutor:
    """A worker for every task, with no queue. `max=None` means 4,096 workers."""
    _check_options("cached", options, "queue_size")
    return eager(core, CACHED_MAX_WORKERS if max is None else max, 0, keep_alive, **options)


def limited(
    max: int, core: int = 0, queue_size: int | None = 0, **options: Unpack[_Options]
) -> ThreadPoolExecutor:
    """Grows to `max` workers, and never shrinks."""
    _check_options("limited", options, "keep_alive")
    return eager(core, max, queue_size, None, **options)


def eager(
    core: int,
    max: int,
    queue_size: int | None,
    keep_alive: float | None = 60,
    **options: Unpack[_Options],
) -> ThreadPoolExecutor:
    """Grows to `max` workers, then queues, then refuses. Shrinks back to `core`."""
    _check_options("eager", options)
    _check_bounds("core", core, "max", max)
    return ThreadPoolExecutor(
        max, core_workers=core, queue_size=queue_size, keep_alive=keep_alive, **options
    )


def scaling(
    core: int, max: int, keep_alive: float | None = 300, **options: Unpack[_Options]
) -> ThreadPoolExecutor:
    """Grows to `max` workers, then queues without bound. Shrinks back to `core`."""
    _check_options("scaling", options, "queue_size")
    return eager(core, max, None, keep_alive, **options)


def blocking(
    min: int,
    size: int,
    queue_size: int | None = 1000,
    wait_time: float | None = 60,
    **options: Unpack[_BlockingOptions],
) -> ThreadPoolExecutor:
    """Grows to `size` workers, then queues, then makes `submit` wait up to `wait_time` seconds."""
    _check_options("blocking", options, "policy")
    _check_bounds("min", min, "size", size)
    return eager(
        min, size, queue_size, policy=Block(checks.seconds("wait_time", wait_time)), **options
    )
