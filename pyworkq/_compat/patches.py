"""Honouring a patch on a method of the stdlib's executor, which ours would hide."""

from __future__ import annotations

from concurrent.futures.thread import ThreadPoolExecutor as StdlibExecutor
from functools import wraps

from pyworkq._engine import is_stdlibs_own

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    Method = TypeVar("Method", bound=Callable[..., Any])


def stdlib_method(executor: object, name: str) -> Any:
    """Return what `executor.name` would be on the stdlib's class. A mock has no `__get__`."""
    method = next(vars(cls)[name] for cls in StdlibExecutor.__mro__ if name in vars(cls))
    bind = getattr(type(method), "__get__", None)
    return method if bind is None else bind(method, executor, type(executor))


def yields_to_patch(ours: Method) -> Method:
    name = ours.__name__

    @wraps(ours)
    def method(self: object, /, *args: Any, **kwargs: Any) -> Any:
        if is_stdlibs_own(getattr(StdlibExecutor, name)):
            return ours(self, *args, **kwargs)
        return stdlib_method(self, name)(*args, **kwargs)

    return method  # type: ignore[return-value]
