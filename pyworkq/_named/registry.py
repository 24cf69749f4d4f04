"""Named pools, built from settings."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from pyworkq import pools
from pyworkq._drain import Drained, drain_pools
from pyworkq._engine import Task
from pyworkq._executor import ThreadPoolExecutor
from pyworkq._named.defaults import PoolSettings
from pyworkq._named.settings import Settings, parse_settings
from pyworkq._named.settings_file import read_settings_file
from pyworkq._named.settings_values import nearest
from pyworkq._util import checks
from pyworkq._util.log import logger

# The settings that a live pool can change, and what `resize` calls them.
_SIZES = {
    "size": "max_workers",
    "max": "max_workers",
    "core": "core_workers",
    "min": "core_workers",
    "queue_size": "queue_size",
    "keep_alive": "keep_alive",
    "per_key": "per_key",
    "rate": "rate",
    "rate_per_key": "rate_per_key",
    "warn_after": "warn_after",
}


class Registry(Mapping[str, ThreadPoolExecutor]):
    """The built-in pools and those that `settings` adds, by name. Each is made on first use.

    Every pool gets `on_error` and `copy_context`, which are as for `ThreadPoolExecutor`.
    Raises `ValueError` for any mistake in the settings. Leaving a `with` block shuts all down.
    """

    __module__ = "pyworkq"

    # Mapping's equality would compare, and so make, every pool.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(
        self,
        settings: Mapping[str, Any] | None = None,
        *,
        on_error: Callable[[Task, BaseException], object] | None = None,
        copy_context: bool = False,
    ) -> None:
        checks.optional_handler("on_error", on_error)
        # `on_error` is passed on unwrapped, so that a pool can hold a method's owner weakly.
        self._options: dict[str, Any] = {"on_error": on_error, "copy_context": copy_context}
        self._source: Mapping[str, Any] | Path = {} if settings is None else _as_mapping(settings)
        self._settings = _load(self._source)
        # The lock guards every attribute. It is re-entrant, so that a signal handler can reload.
        self._lock = threading.RLock()
        self._pools: dict[str, ThreadPoolExecutor] = {}
        self._shut_down = False

    @classmethod
    def from_file(
        cls,
        path: str | os.PathLike[str],
        *,
        on_error: Callable[[Task, BaseException], object] | None = None,
        copy_context: bool = False,
    ) -> Self:
        """Read a TOML, YAML or JSON file of up to 100,000 characters. YAML needs PyYAML."""
        registry = cls(on_error=on_error, copy_context=copy_context)
        # Absolute, for a reload after chdir(); not resolved, since deploys swap symbolic links.
        registry._apply(Path(path).absolute())
        return registry

    @property
    def processors(self) -> int:
        """The processor count that the default sizes come from."""
        return self._settings.processors

    def __getitem__(self, name: str) -> ThreadPoolExecutor:
        with self._lock:
            if name not in self._pools:
                if name not in self:
                    raise KeyError(_why_missing(str(name), self._settings))
                if self._shut_down:
                    raise RuntimeError(f"cannot start the pool {name!r} after shutdown")
                return self._pools.setdefault(name, self._build(name))
            return self._pools[name]

    def __contains__(self, name: object) -> bool:
        return name in self._settings.pools

    def __iter__(self) -> Iterator[str]:
        return iter(self._settings.pools)

    def __len__(self) -> int:
        return len(self._settings.pools)

    def reload(self, settings: Mapping[str, Any] | None = None) -> None:
        """Read the file or mapping again, or take `settings` in its place, and resize the pools.

        All or nothing: a mistake, or a change that `resize` cannot make to a pool that is in use,
        raises `ValueError` and changes no pool.
        """
        with self._lock:
            self._apply(self._source if settings is None else _as_mapping(settings))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Stop every pool's intake, then wait for all. The arguments are as for one pool."""
        started = self._stop_making_pools()
        for pool in started:
            pool.shutdown(wait=False, cancel_futures=cancel_futures)
        if wait:
            for pool in started:
                pool.shutdown()

    def drain(self, timeout: float | None) -> Drained:
        """Drain every pool, as `ThreadPoolExecutor.drain` does one, within one `timeout`."""
        timeout = checks.seconds("timeout", timeout)
        started = self._stop_making_pools()
        for pool in started:
            if pool._pyworkq_pool is None:  # under gevent it is the stdlib's, and this says so
                pool.drain(timeout)
        return drain_pools([pool._pyworkq_pool for pool in started], timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.shutdown()

    def _build(self, name: str) -> ThreadPoolExecutor:
        settings = self._settings.pools[name]
        pool: ThreadPoolExecutor = getattr(pools, settings.kind)(
            **settings.arguments, **self._options, thread_name_prefix=name
        )
        return pool

    def _stop_making_pools(self) -> list[ThreadPoolExecutor]:
        """Return the pools that have been made."""
        with self._lock:
            self._shut_down = True
            return list(self._pools.values())

    def _apply(self, source: Mapping[str, Any] | Path) -> None:
        settings = _load(source)
        in_use = self._pools.copy()
        for name in in_use:
            if problem := _why_not_live(self._settings.pools[name], settings.pools.get(name)):
                raise ValueError(f"{_label(source)}: the pool {name!r} is in use, so {problem}")
        # Everything is checked, so nothing below is refused.
        for name, pool in in_use.items():
            pool.resize(**_sizes(settings.pools[name]))
        self._source, self._settings = source, settings


def _as_mapping(settings: object) -> Mapping[str, Any]:
    if not isinstance(settings, Mapping):
        raise TypeError(
            f"settings must be a mapping, not {type(settings).__name__}; "
            "Registry.from_file() reads a file"
        )
    return settings


def _load(source: Mapping[str, Any] | Path) -> Settings:
    try:
        content = read_settings_file(source) if isinstance(source, Path) else source
        settings = parse_settings(content)
    except ValueError as error:
        raise ValueError(f"{_label(source)}: {error}") from None
    if keys := settings.left_out:
        logger.warning(
            "%r: these keys were left out, because pyworkq has no such setting or their pool "
            "has no 'type': %s",
            _label(source),
            ", ".join(map(repr, keys[:50])) + (f" and {len(keys) - 50} more" if keys[50:] else ""),
        )
    return settings


def _why_missing(name: str, settings: Settings) -> str:
    for key in settings.left_out:
        if f".{name}." in f"{key}.":
            return f"{key!r} was left out: a new pool needs a 'type', and a name without a dot"
    return f"no pool is named {name!r}; did you mean {nearest(name, settings.pools)!r}?"


def _label(source: Mapping[str, Any] | Path) -> str:
    return str(source) if isinstance(source, Path) else "settings"


def _sizes(settings: PoolSettings) -> dict[str, Any]:
    return {_SIZES[key]: value for key, value in settings.arguments.items() if key in _SIZES}


def _why_not_live(old: PoolSettings, new: PoolSettings | None) -> str | None:
    if new is None:
        return "it cannot be removed without a restart"
    if new.kind != old.kind:
        return f"its 'type' cannot change from {old.kind} to {new.kind} without a restart"
    for key, value in new.arguments.items():
        if key not in _SIZES and value != old.arguments[key]:
            return f"its {key!r} cannot change without a restart"
    return None
