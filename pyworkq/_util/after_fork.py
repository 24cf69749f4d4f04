"""`os.register_at_fork` for objects that come and go."""

import os
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

T = TypeVar("T")

_repairs: WeakKeyDictionary[Any, Callable[[Any], None]] = WeakKeyDictionary()


def repair_in_forked_child(owner: T, repair: Callable[[T], None]) -> None:
    """Call `repair(owner)` in every forked child, for as long as `owner` lives."""
    _repairs[owner] = repair


def fail_inherited(future: Future[Any], error: BaseException) -> None:
    """End a future that only the parent could finish. Its listeners belong to the parent."""
    future._done_callbacks.clear()  # type: ignore[attr-defined]
    future._waiters.clear()
    with suppress(InvalidStateError):
        future.set_exception(error)


def _repair_all() -> None:
    for owner, repair in list(_repairs.items()):
        repair(owner)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_repair_all)
