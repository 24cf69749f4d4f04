"""Turns a settings mapping into a checked description of every named pool."""

import reprlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from pyworkq._named import settings_values as values
from pyworkq._named.defaults import BUILT_IN, PoolSettings, kind_defaults, well_known_pools
from pyworkq._named.settings_values import misspelling_of, suggest
from pyworkq._util.processors import processor_count

_ROOTS = ("thread_pool", "threadpool")
_TOP_KEYS = ("processors", "node.processors", *_ROOTS)
_WELL_KNOWN = tuple(well_known_pools(1))
_READERS: dict[str, Callable[[object], Any]] = {
    "type": partial(values.read_choice, what="kind", choices=tuple(kind_defaults(1))),
    **dict.fromkeys(("size", "max", "max_workers", "per_key"), partial(values.read_count, least=1)),
    **dict.fromkeys(("core", "min", "core_workers"), partial(values.read_count, least=0)),
    **dict.fromkeys(("queue_size", "queue"), values.read_queue_size),
    **dict.fromkeys(("keep_alive", "wait_time"), values.read_duration),
    "queue_timeout": values.read_timeout,
    **dict.fromkeys(("rate", "rate_per_key"), values.read_rate),
    "warn_after": values.read_warn_after,
    **dict.fromkeys(("policy", "reject_policy"), values.read_policy),
}
# Each alias stands for the one of its settings that the pool's kind takes.
_ALIASES = {
    "queue": ("queue_size",),
    "reject_policy": ("policy",),
    "max_workers": ("size", "max"),
    "core_workers": ("core", "min"),
}


class Settings(NamedTuple):
    processors: int
    pools: dict[str, PoolSettings]
    left_out: list[str]  # The keys under a root that only a server or its plugins understand.


class _Given(NamedTuple):
    path: tuple[str, ...]
    value: Any

    @property
    def key(self) -> str:
        return ".".join(self.path)[:200]


def parse_settings(mapping: object) -> Settings:
    """Check everything. A `ValueError` names the key at fault; the caller names the file."""
    if not isinstance(mapping, Mapping):
        raise ValueError(_not_a_mapping(mapping))
    entries = list(_flatten(mapping, ()))
    typed = {path[1] for path, _ in entries if path[0] in _ROOTS and path[2:] == ("type",)}
    override: _Given | None = None
    given: dict[str, list[_Given]] = {name: [] for name in BUILT_IN}
    left_out = []
    for entry in entries:
        path, value = entry
        try:
            if path in (("processors",), ("node", "processors")):
                if override:
                    raise ValueError(f"duplicate of {override.key!r}")
                override = _Given(path, values.read_processors(value))
            elif path[0] not in _ROOTS:
                _check_foreign(path)
            elif _is_for_a_server(path, typed):
                left_out.append(entry.key)
            else:
                _record(entry, given)
        except ValueError as error:
            raise ValueError(f"{entry.key!r}: {error}") from None

    processors = override.value if override else processor_count()
    kinds, well_known = kind_defaults(processors), well_known_pools(processors)
    pools = {}
    for name, own in given.items():
        kind = next((value for path, value in own if path[2] == "type"), "")
        keeps_defaults = not kind or (name in BUILT_IN and kind == well_known[name].kind)
        defaults = well_known[name] if keeps_defaults else PoolSettings(kind, kinds[kind])
        pools[name] = _resolve(defaults, own)
    return Settings(processors, pools, left_out)


def _flatten(mapping: Mapping[Any, object], prefix: tuple[str, ...]) -> Iterator[_Given]:
    """Yield each value with its path, which is the same for nested keys as for dotted ones."""
    for key, value in mapping.items():
        if not isinstance(key, str) and prefix and prefix[0] in _ROOTS:
            raise ValueError(f"the key {reprlib.repr(key)} in {'.'.join(prefix)!r} must be text")
        path = (*prefix, *(part.strip() for part in str(key).split(".")))
        # The first two parts of a key show whether it belongs to another program.
        if isinstance(value, Mapping) and value and len(path) <= (3 if path[0] in _ROOTS else 1):
            yield from _flatten(value, path)
        else:
            yield _Given(path, value)


def _check_foreign(path: tuple[str, ...]) -> None:
    """Let another program's key pass, unless it looks meant for us."""
    first, second = (part[:100] for part in (*path, "")[:2])
    if first in BUILT_IN and second in _READERS and second != "type":
        meant = f"{_ROOTS[0]}.{first}.{second}"
        raise ValueError(f"pools go under a root key: did you mean {meant!r}?")
    for word in (f"{first}.{second}", second if first == "node" else first):
        if key := misspelling_of(word, _TOP_KEYS):
            raise ValueError(f"unknown key; did you mean {key!r}?")


def _is_for_a_server(path: tuple[str, ...], typed: set[str]) -> bool:
    """Say whether a key under a root is a server's. Raise if it seems to misspell one of ours.

    A server's file gives no pool a type, so every key of a pool that has one is meant for us.
    """
    name, setting = (*path, "", "")[1:3]
    if not name or name in typed or (setting and path[-1] == "type"):
        return False
    if name not in _WELL_KNOWN:
        if name in _READERS:
            raise ValueError(f"expected a pool's name before {name!r}; check the indentation")
        if meant := misspelling_of(name, _WELL_KNOWN):
            raise ValueError(f"did you mean {meant!r}? A new pool needs a 'type'")
    if setting in _READERS or not setting:
        return name not in _WELL_KNOWN
    # In YAML, "{size:2}" has the one key "size:2".
    return setting.replace("-", "_").isidentifier() and not misspelling_of(
        setting, (*_READERS, "kind")
    )


def _record(entry: _Given, given: dict[str, list[_Given]]) -> None:
    """Check one ROOT.POOL.SETTING and add it to `given`."""
    path, value = entry
    if len(path) > 3 or "" in path:
        raise ValueError(f"expected {path[0]}.POOL.SETTING, with no dot in the pool's name")
    if len(path) == 3:
        if path[2] not in _READERS:
            meant = "type" if path[2] == "kind" else path[2]
            raise ValueError(f"unknown key; {suggest(meant, _READERS)}")
        given.setdefault(path[1], []).append(_Given(path, _READERS[path[2]](value)))
    elif value not in (None, "", {}):
        raise ValueError(_not_a_mapping(value))
    elif len(path) == 2:
        given.setdefault(path[1], [])


def _not_a_mapping(value: object) -> str:
    run_together = isinstance(value, str) and (":" in value or "=" in value)
    hint = "; write 'key: value', with a space after the colon" if run_together else ""
    return f"expected a mapping of pool settings, not {reprlib.repr(value)}{hint}"


def _resolve(defaults: PoolSettings, entries: list[_Given]) -> PoolSettings:
    """Lay one pool's given settings over its defaults, and check them against each other."""
    kind, arguments = defaults.kind, defaults.arguments.copy()
    given: dict[str, _Given] = {}
    for entry in entries:
        spelling = entry.path[2]
        setting = next((key for key in _ALIASES.get(spelling, ()) if key in arguments), spelling)
        if setting in given:
            raise ValueError(f"{entry.key!r}: duplicate of {given[setting].key!r}")
        given[setting] = entry
        if setting in arguments:
            arguments[setting] = entry.value
        elif setting != "type":
            raise ValueError(
                f"{entry.key!r}: a pool of type {kind} has no such setting; "
                f"it takes {', '.join(arguments)}"
            )

    for low, high in (("core", "max"), ("min", "size")):
        if low in arguments and arguments[low] > arguments[high]:
            raise ValueError(
                f"{(given.get(low) or given[high]).key!r}: {low} ({arguments[low]}) is above "
                f"{high} ({arguments[high]}); lower the first or raise the second"
            )
    return PoolSettings(kind, arguments)
