"""Turns a settings mapping into a checked description of every named pool."""

import reprlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from pyworkq._named.defaults import BUILT_IN, PoolSettings, kind_defaults, well_known_pools
from pyworkq._named.settings_values import (
    KeyAtLine,
    nearest,
    read_choice,
    read_count,
    read_duration,
    read_policy,
    read_processors,
    read_queue_size,
    read_queue_timeout,
    read_rate,
    read_warn_after,
    suggest,
)
from pyworkq._util.processors import processor_count

_ROOTS = ("thread_pool", "threadpool")
_TOP_KEYS = ("processors", "node.processors", *_ROOTS)
_KINDS = tuple(kind_defaults(1))
_READERS: dict[str, Callable[[object], Any]] = {
    "type": partial(read_choice, what="kind", choices=_KINDS),
    **dict.fromkeys(("size", "max", "max_workers", "per_key"), partial(read_count, least=1)),
    **dict.fromkeys(("core", "min", "core_workers"), partial(read_count, least=0)),
    **dict.fromkeys(("queue_size", "queue"), read_queue_size),
    **dict.fromkeys(("keep_alive", "wait_time"), read_duration),
    "queue_timeout": read_queue_timeout,
    "rate": read_rate,
    "warn_after": read_warn_after,
    **dict.fromkeys(("policy", "reject_policy"), read_policy),
}
# Each stands for whichever of these the pool's kind takes.
_ALIASES = {
    "queue": ("queue_size",),
    "reject_policy": ("policy",),
    "max_workers": ("size", "max"),
    "core_workers": ("core", "min"),
}
# What another kind calls the same size.
_COUNTERPARTS = {"size": "max", "max": "size", "min": "core", "core": "min"}
# "proccesors" and "treadpool" are at least this like our keys. "processes" and "threads" are not.
_MISSPELLING = 0.85


@dataclass(frozen=True)
class Settings:
    processors: int
    pools: dict[str, PoolSettings]


class _Given(NamedTuple):
    path: tuple[str, ...]
    line: int | None
    value: Any

    @property
    def where(self) -> str:
        key = repr(".".join(self.path)[:200])
        return f"{key} at line {self.line}" if self.line else key


def parse_settings(mapping: object) -> Settings:
    """Check everything. A `ValueError` names the key at fault; the caller names the file."""
    if not isinstance(mapping, Mapping):
        raise ValueError(_not_a_mapping(mapping))
    override: _Given | None = None
    given: dict[str, list[_Given]] = {}
    for entry in _flatten(mapping, ()):
        try:
            if entry.path[0] in _ROOTS:
                _record(entry, given)
            elif entry.path not in (("processors",), ("node", "processors")):
                _check_foreign(entry.path)
            elif override:
                raise ValueError(f"duplicate of {override.where}")
            else:
                override = entry._replace(value=read_processors(entry.value))
        except ValueError as error:
            raise ValueError(f"{entry.where}: {error}") from None

    processors = override.value if override else processor_count()
    kinds, well_known = kind_defaults(processors), well_known_pools(processors)
    pools = {name: well_known[name] for name in BUILT_IN}
    for name, entries in given.items():
        pools[name] = _resolve(_defaults_for(name, entries, kinds, well_known), entries)
    return Settings(processors, pools)


def _flatten(mapping: Mapping[Any, object], prefix: tuple[str, ...]) -> Iterator[_Given]:
    """Yield each value with its path, which is the same for nested keys as for dotted ones."""
    for key, value in mapping.items():
        if not isinstance(key, str):
            if prefix and prefix[0] in _ROOTS:
                raise ValueError(
                    f"the key {reprlib.repr(key)} in {'.'.join(prefix)!r} must be text"
                )
            continue
        path = (*prefix, *(part.strip() for part in key.split(".", 3)))
        # Two parts tell whether a key is somebody else's.
        if isinstance(value, Mapping) and value and len(path) <= (3 if path[0] in _ROOTS else 1):
            yield from _flatten(value, path)
        else:
            yield _Given(path, key.line if isinstance(key, KeyAtLine) else None, value)


def _check_foreign(path: tuple[str, ...]) -> None:
    """Let another program's key pass, unless it looks meant for us."""
    first, second = (part[:100] for part in (*path, "")[:2])
    if first in BUILT_IN and second in _READERS and second != "type":
        meant = f"{_ROOTS[0]}.{first}.{second}"
        raise ValueError(f"pools go under a root key: did you mean {meant!r}?")
    for word in (f"{first}.{second}", second if first == "node" else first):
        if key := nearest(word, _TOP_KEYS, _MISSPELLING):
            raise ValueError(f"unknown key; did you mean {key!r}?")


def _record(entry: _Given, given: dict[str, list[_Given]]) -> None:
    """Check one ROOT.POOL.SETTING and add it to `given`."""
    path, _, value = entry
    if len(path) > 3 or "" in path:
        raise ValueError(f"expected {path[0]}.POOL.SETTING, with no dot in the pool's name")
    if len(path) == 3:
        if path[2] not in _READERS:
            meant = "type" if path[2] == "kind" else path[2]
            raise ValueError(f"unknown key; {suggest(meant, _READERS)}")
        entry = entry._replace(value=_READERS[path[2]](value))
    elif value not in (None, "", {}):
        raise ValueError(_not_a_mapping(value))
    if len(path) > 1:
        given.setdefault(path[1], []).append(entry)


def _not_a_mapping(value: object) -> str:
    run_together = isinstance(value, str) and (":" in value or "=" in value)
    hint = "; write 'key: value', with a space after the colon" if run_together else ""
    return f"expected a mapping of pool settings, not {reprlib.repr(value)}{hint}"


def _defaults_for(
    name: str,
    entries: list[_Given],
    kinds: dict[str, dict[str, Any]],
    well_known: dict[str, PoolSettings],
) -> PoolSettings:
    kind = next((entry.value for entry in entries if entry.path[2:] == ("type",)), None)
    if name in well_known and (
        kind is None or (name in BUILT_IN and kind == well_known[name].kind)
    ):
        return well_known[name]
    if kind is None:
        meant = nearest(name, well_known, likeness=0.6)
        raise ValueError(
            f"{entries[0].where}: the new pool {name[:80]!r} needs a 'type' ({', '.join(_KINDS)})"
            + (f"; or did you mean {meant!r}?" if meant else "")
        )
    return PoolSettings(kind, kinds[kind])


def _resolve(defaults: PoolSettings, entries: list[_Given]) -> PoolSettings:
    """Lay one pool's given settings over its defaults, and check them against each other."""
    kind, arguments = defaults.kind, defaults.arguments.copy()
    given: dict[str, _Given] = {}
    for entry in entries:
        if len(entry.path) < 3:
            continue
        spelling = entry.path[2]
        setting = next((key for key in _ALIASES.get(spelling, ()) if key in arguments), spelling)
        if setting in given:
            raise ValueError(f"{entry.where}: duplicate of {given[setting].where}")
        given[setting] = entry
        if setting in arguments:
            arguments[setting] = entry.value
        elif setting != "type":
            counterpart = _COUNTERPARTS.get(setting, "")
            advice = f"did you mean {counterpart!r}? It" if counterpart in arguments else "it"
            raise ValueError(
                f"{entry.where}: a pool of type {kind} has no such setting; "
                f"{advice} takes {', '.join(arguments)}"
            )

    for low, high in (("core", "max"), ("min", "size")):
        if low in arguments and arguments[low] > arguments[high]:
            least, most = (
                f"{given[key].where if key in given else 'the default ' + key} ({arguments[key]})"
                for key in (low, high)
            )
            raise ValueError(f"{least} is above {most}; lower the first or raise the second")
    return PoolSettings(kind, arguments)
