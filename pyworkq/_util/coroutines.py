"""Coroutine functions, without `inspect`, which is slow to import."""

from __future__ import annotations

from functools import update_wrapper
from types import FunctionType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    F = TypeVar("F", bound=Callable[..., Any])

CO_COROUTINE = 0x80


def coroutine_function(function: F) -> F:
    """Have frameworks await what a plain function returns. Python 3.11 has no marker for that.

    They read the code's flag. The interpreter does not: it makes a coroutine with an instruction.
    """
    if type(function) is not FunctionType:  # compiled, as by Nuitka
        return function
    code = function.__code__.replace(co_flags=function.__code__.co_flags | CO_COROUTINE)
    return update_wrapper(FunctionType(code, function.__globals__), function)  # type: ignore[return-value]
