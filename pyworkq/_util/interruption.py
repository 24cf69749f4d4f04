"""Ctrl-C, or any signal handler that raises, can cut the main thread short at any line."""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def see_through(step: Callable[[], T]) -> T:
    """Call `step`, which must be safe to repeat. If it is cut short, repeat it and then raise."""
    try:
        return step()
    except BaseException:
        step()
        raise
