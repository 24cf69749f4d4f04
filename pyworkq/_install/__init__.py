"""Making our executor the one that the whole process gets."""

import concurrent.futures
from concurrent.futures.thread import ThreadPoolExecutor as StdlibExecutor
from typing import Any

from pyworkq._compat.stdlib_mode import in_stdlib_mode
from pyworkq._executor import ThreadPoolExecutor


def install() -> None:
    """Make `concurrent.futures.ThreadPoolExecutor` ours, and with it asyncio's default executor.

    Modules that have already imported the name get our pool too. Pools that exist stay as they
    are. Calling this again does nothing.
    """
    # `concurrent.futures.thread` keeps the stdlib's class: ddtrace looks there for a `submit` that
    # has bytecode to rewrite.
    concurrent.futures.ThreadPoolExecutor = ThreadPoolExecutor  # type: ignore[misc]
    StdlibExecutor.__new__ = staticmethod(_new_executor)  # type: ignore[method-assign, assignment]


def _new_executor(cls: type[Any], /, *args: Any, **kwargs: Any) -> ThreadPoolExecutor:
    """A subclass of the stdlib's class keeps its behaviour, but must pass for the new name's."""
    chosen = (
        ThreadPoolExecutor if cls is StdlibExecutor else in_stdlib_mode(cls, ThreadPoolExecutor)
    )
    return ThreadPoolExecutor.__new__(chosen)
