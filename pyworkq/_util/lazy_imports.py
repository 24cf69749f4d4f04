"""Keeps a fork from cutting one of our lazy imports in two. Importing this registers the hooks.

The child would inherit half a module, and that module's lock without the thread that holds it.
"""

import _thread
import os
import sys
from importlib import _bootstrap

from pyworkq._engine import monotonic, nap

_OURS = "pyworkq.", "tqdm"  # any other lazy import of ours happens inside one of these
_LONGEST_WAIT = 5.0  # the import may need a lock that the forking thread holds


def _unfinished() -> dict[str, int | None]:
    """Our modules that other threads are importing, and what those import, with each thread."""
    found: dict[str, int | None] = {}
    for name, lock in getattr(_bootstrap, "_module_locks", {}).copy().items():  # oldest first
        owner = getattr(lock(), "owner", None)
        if owner != _thread.get_ident() and (name.startswith(_OURS) or owner in found.values()):
            found[name] = owner
    return found


def _await_imports() -> None:
    deadline = monotonic() + _LONGEST_WAIT
    while any(_unfinished().values()) and monotonic() < deadline:
        nap(0.001)


def _forget_imports() -> None:
    """One may have begun after the wait. The child will import those modules anew."""
    for name in _unfinished():
        _bootstrap._module_locks.pop(name, None)  # type: ignore[attr-defined]
        if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
            del sys.modules[name]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_await_imports, after_in_child=_forget_imports)
