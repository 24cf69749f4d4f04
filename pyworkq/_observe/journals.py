"""Lists the open journals, so that the exporters need not import the journal's package."""

import os
import weakref
from typing import Protocol


class Backlog(Protocol):
    @property
    def waiting(self) -> int: ...
    @property
    def running(self) -> int: ...
    @property
    def dead(self) -> int: ...
    @property
    def oldest_age(self) -> float: ...


class Tracked(Protocol):
    @property
    def path(self) -> str: ...
    @property
    def pool_name(self) -> str: ...
    def stats(self) -> Backlog: ...


# The key is the id, since a subclass may define equality. Each access is atomic, without a lock.
_references: dict[int, weakref.ref[Tracked]] = {}


def track(journal: Tracked) -> None:
    """Export `journal.stats()` until `untrack`, or until the journal is freed."""
    key, forget = id(journal), _references.pop
    _references[key] = weakref.ref(journal, lambda _: forget(key, None))


def untrack(journal: Tracked) -> None:
    _references.pop(id(journal), None)


def tracked() -> list[Tracked]:
    journals = [reference() for reference in _references.copy().values()]
    return [journal for journal in journals if journal is not None]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_references.clear)  # the parent keeps its journals
