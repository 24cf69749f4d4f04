"""Turns a settings mapping into a checked description of every named pool."""

import reprlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from pyworkq._named.settings_values import (
    nearest,
    read_choice,
    read_count,
    read_duration,
    read_policy,
    read_queue_size,
    read_queue_timeout,
    suggest,
)
from pyworkq._processors import processor_count
from pyworkq.pools import CACHED_MAX_WORKERS

_ROOTS = ("thread_pool", "threadpool")
_KINDS = ("fixed", "cached", "limited", "eager", "scaling", "blocking")
_READERS: dict[str, Callable[[object], Any]] = {
    "type": partial(read_choice, what="kind", choices=_KINDS),
    "size": partial(read_count, least=1),
    "max": partial(read_count, least=1),
    "core": partial(read_count, least=0),
    "min": partial(read_count, least=0),
    "queue_size": read_queue_size,
    "keep_alive": read_duration,
    "wait_time": read_duration,
    "queue_timeout": read_queue_timeout,
    "policy": read_policy,
}
_ALIASES = {"queue": "queue_size", "reject_policy": "policy"}
# What another kind calls the same size.
_COUNTERPARTS = {"size": "max", "max": "size", "min": "core", "core": "min"}


@dataclass(frozen=True)
class PoolSettings:
    """A call to make: the function `kind` of `pyworkq.pools`, with these keyword arguments."""

    kind: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Settings:
    processors: int
    pools: dict[str, PoolSettings]


class _Given(NamedTuple):
    key: str  # As the user spelled it.
    value: Any


def parse_settings(mapping: object) -> Settings:
    """Check everything. A `ValueError` names the key at fault; the caller names the file."""
    if not isinstance(mapping, Mapping):
        raise ValueError(f"expected a mapping of settings, not {reprlib.repr(mapping)}")
    processors = None
    given: dict[str, dict[str, _Given]] = {}
    for path, value in _flatten(mapping, ()):
        key = ".".join(path)
        try:
            if path == ("processors",):
                processors = read_count(value, least=1)
            else:
                _record(path, value, given)
        except ValueError as error:
            raise ValueError(f"{key[:200]!r}: {error}") from None

    processors = processors or processor_count()
    pools = _built_in_pools(processors)
    for name, settings in given.items():
        pools[name] = _resolve(name, settings, processors)
    return Settings(processors, pools)


def _kind_defaults(processors: int) -> dict[str, dict[str, Any]]:
    """Return every key that each kind takes, with its default."""
    most = 5 * processors
    queued = {"queue_timeout": None}
    bounded = {"policy": "abort", **queued}
    return {
        "fixed": {"size": most, "queue_size": None, **bounded},
        "cached": {"core": 0, "max": CACHED_MAX_WORKERS, "keep_alive": 60.0, "policy": "abort"},
        "limited": {"core": 0, "max": most, "queue_size": 0, **bounded},
        "eager": {"core": 1, "max": most, "queue_size": 1000, "keep_alive": 60.0, **bounded},
        "scaling": {"core": 1, "max": most, "keep_alive": 300.0, **queued},
        "blocking": {"min": 1, "size": most, "queue_size": 1000, "wait_time": 60.0, **queued},
    }


def _built_in_pools(processors: int) -> dict[str, PoolSettings]:
    defaults = _kind_defaults(processors)
    half = (processors + 1) // 2

    def pool(kind: str, **arguments: float) -> PoolSettings:
        return PoolSettings(kind, defaults[kind] | arguments)

    return {
        "generic": pool("scaling", core=4, max=min(max(4 * processors, 128), 512), keep_alive=30.0),
        "index": pool("fixed", size=processors, queue_size=200),
        "bulk": pool("fixed", size=processors, queue_size=50),
        "search": pool("fixed", size=3 * processors // 2 + 1, queue_size=1000),
        "get": pool("fixed", size=processors, queue_size=1000),
        "snapshot": pool("scaling", max=min(5, half)),
        "warmer": pool("scaling", max=min(5, half)),
        "refresh": pool("scaling", max=min(10, half)),
        "listener": pool("scaling", max=min(10, half)),
    }


def _flatten(
    mapping: Mapping[Any, object], prefix: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], object]]:
    """Yield (path, value), the same for nested keys as for dotted ones."""
    for key, value in mapping.items():
        if not isinstance(key, str):
            raise ValueError(f"the key {reprlib.repr(key)} in {'.'.join(prefix)!r} must be text")
        path = (*prefix, *(part.strip() for part in key.split(".")))
        if isinstance(value, Mapping) and value and len(path) <= 3:
            yield from _flatten(value, path)
        else:
            yield path, value


def _record(path: tuple[str, ...], value: object, given: dict[str, dict[str, _Given]]) -> None:
    """Check one ROOT.POOL.SETTING and add it to `given`."""
    if path[0] not in _ROOTS:
        raise ValueError(f"unknown key {path[0][:200]!r}; {_suggest_root(path)}")
    if len(path) > 3 or "" in path:
        raise ValueError(f"expected {path[0]}.POOL.SETTING, with no dot in the pool's name")
    if len(path) < 3:
        if value not in (None, "", {}):
            raise ValueError(f"expected a mapping, not {reprlib.repr(value)}")
        if len(path) == 2:
            given.setdefault(path[1], {})
        return

    _, name, spelling = path
    setting = _ALIASES.get(spelling, spelling)
    if setting not in _READERS:
        meant = "type" if spelling == "kind" else spelling
        raise ValueError(f"unknown key; {suggest(meant, [*_READERS, *_ALIASES])}")
    settings = given.setdefault(name, {})
    if setting in settings:
        raise ValueError(f"duplicate of {settings[setting].key!r}")
    settings[setting] = _Given(".".join(path), _READERS[setting](value))


def _suggest_root(path: tuple[str, ...]) -> str:
    valid = ("processors", *_ROOTS)
    if len(path) == 2 and not nearest(path[0], valid, likeness=0.6):
        return f"pools go under a root key: did you mean {'.'.join((_ROOTS[0], *path))[:200]!r}?"
    return suggest(path[0], valid)


def _resolve(name: str, given: dict[str, _Given], processors: int) -> PoolSettings:
    """Lay one pool's given settings over its defaults, and check them against each other."""
    built_in = _built_in_pools(processors)
    if "type" in given:
        kind = given.pop("type").value
    elif name in built_in:
        kind = built_in[name].kind
    else:
        key = next((setting.key for setting in given.values()), name)
        meant = nearest(name, built_in, likeness=0.6)
        raise ValueError(
            f"{key!r}: the new pool {name!r} needs a 'type' ({', '.join(_KINDS)})"
            + (f"; or did you mean {meant!r}?" if meant else "")
        )

    if name in built_in and built_in[name].kind == kind:
        arguments = built_in[name].arguments
    else:
        arguments = _kind_defaults(processors)[kind]
    for setting, (key, value) in given.items():
        if setting not in arguments:
            counterpart = _COUNTERPARTS.get(setting, "")
            advice = suggest(counterpart if counterpart in arguments else setting, arguments)
            raise ValueError(f"{key!r}: a pool of type {kind} has no such setting; {advice}")
        arguments[setting] = value

    for low, high in (("core", "max"), ("min", "size")):
        if low in arguments and arguments[low] > arguments[high]:
            least, most = (
                f"{given[setting].key!r} ({arguments[setting]})"
                if setting in given
                else f"the default {setting} ({arguments[setting]})"
                for setting in (low, high)
            )
            raise ValueError(f"{least} is above {most}; lower {low!r} or raise {high!r}")
    return PoolSettings(kind, arguments)
