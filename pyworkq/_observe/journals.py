"""Lists the open journals, so that the exporters need not import the journal's package."""

import os
import weakref
from typing import Any, Protocol

from pyworkq._observe.text import label
from pyworkq._util.log import Throttle, logger


class Tracked(Protocol):
    @property
    def path(self) -> str: ...
    @property
    def pool_name(self) -> str: ...
    def stats(self) -> Any: ...


_throttle = Throttle()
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


def read_journals() -> dict[tuple[str, str], Any]:
    """Return each open journal's `JournalStats`, by its pool's name and its path."""
    readings = {}
    for journal in tracked():
        try:
            readings[label(journal.pool_name), label(journal.path)] = journal.stats()
        except Exception as error:  # One journal must not fail the whole export.
            if journal in tracked() and _throttle.allows("journal"):
                logger.warning("the journal %r is left out of the metrics: %r", journal.path, error)
    return readings


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_references.clear)  # the parent keeps its journals
