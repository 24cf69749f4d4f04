"""Process pools that are ours by class, and run the stdlib's code.

That is for threads that are greenlets, and for subclasses that build on the stdlib's workers.
"""

from concurrent.futures.process import ProcessPoolExecutor as StdlibExecutor
from functools import cache
from inspect import isfunction
from typing import Any

from pyworkq._compat.stdlib_mode import unsupported
from pyworkq._engine import threads_are_green

_STDLIB_INTERNALS = (
    "_adjust_process_count",
    "_launch_processes",
    "_spawn_process",
    "_start_executor_manager_thread",
)


def needs_stdlib_mode(cls: type) -> bool:
    return threads_are_green() or any(
        name in vars(base)
        for base in cls.__mro__
        if base.__module__ != "pyworkq" and base is not StdlibExecutor
        for name in _STDLIB_INTERNALS
    )


@cache
def _stdlib_mode_of(ours: type) -> type[Any]:
    added = [name for name in dir(ours) if name[0] != "_" and not hasattr(StdlibExecutor, name)]
    members = {name: unsupported(name) for name in added if callable(getattr(ours, name))}
    # None hides a property, so that the stdlib can assign the attribute.
    members |= {name: None for name, each in vars(ours).items() if type(each) is property}
    members |= {name: each for name, each in vars(StdlibExecutor).items() if isfunction(each)}
    return type("StdlibMode", (ours,), members)


def in_stdlib_mode(cls: Any, ours: type) -> Any:
    """`cls`, with the stdlib's methods after its own. It may derive from `ours` or the stdlib's."""
    mode = _stdlib_mode_of(ours)
    if issubclass(cls, mode):
        return cls
    if "_in_stdlib_mode" not in vars(cls):
        names = {"__module__": cls.__module__, "__qualname__": cls.__qualname__}
        cls._in_stdlib_mode = type(cls.__name__, (mode,) if cls is ours else (cls, mode), names)
    return cls._in_stdlib_mode
