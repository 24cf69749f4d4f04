"""Checks of arguments, with errors that name them."""

from __future__ import annotations

import operator
from functools import partial

from pyworkq._util.coroutines import CO_COROUTINE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def count(name: str, value: Any) -> int:
    """Return `value` as a whole number that is not negative."""
    if value != value:
        raise ValueError(f"{name} must not be NaN")
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if value < 0:
        raise ValueError(f"{name} must not be negative, but is {value!r}")
    return operator.index(value)


def positive_count(name: str, value: Any) -> int:
    if (number := count(name, value)) == 0:
        raise ValueError(f"{name} must be greater than 0")
    return number


def seconds(name: str, value: Any) -> float | None:
    """Return `value` as a time that is not negative. None, for no limit, passes through."""
    return None if value is None else _number(name, value, "a number of seconds or None")


def required_seconds(name: str, value: Any) -> float:
    return _number(name, value, "a number of seconds")


def time_limit(name: str, value: Any) -> float:
    """As `seconds`, but no limit is infinity."""
    limit = seconds(name, value)
    return float("inf") if limit is None else limit


def positive(name: str, value: Any, unit: str = "seconds") -> float | None:
    """Return `value` as a number above 0. None, for no limit, passes through."""
    number = None if value is None else _number(name, value, f"a number of {unit} or None")
    if number == 0:
        raise ValueError(f"{name} must be greater than 0, or None for no limit")
    return number


def _number(name: str, value: Any, expected: str) -> float:
    if isinstance(value, bool) or not hasattr(value, "__float__"):
        raise TypeError(f"{name} must be {expected}, not {value!r}")
    if value != value or value < 0:
        raise ValueError(f"{name} must not be negative or NaN, but is {value!r}")
    return float(value) if value < 1e300 else float("inf")


def optional_callable(name: str, value: object) -> None:
    if value is not None and not callable(value):
        raise TypeError(f"{name} must be a callable")


def optional_handler(name: str, value: object) -> None:
    optional_callable(name, value)
    not_async(name, value)


def not_async(name: str, value: object) -> None:
    while isinstance(value, partial):
        value = value.func
    for function in value, type(value).__call__:
        if getattr(getattr(function, "__code__", None), "co_flags", 0) & CO_COROUTINE:
            raise TypeError(f"{name} must not be an async function: nothing would await it")
