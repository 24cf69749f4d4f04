"""When a task is tried again."""

import math
from collections.abc import Callable
from typing import Any

from pyworkq._util import checks
from pyworkq._util.backoff import Backoff

Caught = type[BaseException] | tuple[type[BaseException], ...]


class Retry:
    """For `options(retry=...)`: try a task up to `attempts` times in all.

    The first pause is `backoff` seconds and each further one twice as long, with up to a quarter
    added at random, but never more than `max_backoff`.

    on: what `except` takes, or a function of the exception that says whether to retry. Classes
        also match an `ExceptionGroup` whose leaves all match.
    after: a function of the exception that gives the seconds that the other side asked for, or
        None. The pause is at least that, and no task with the same key starts during it.
    """

    __module__ = "pyworkq"
    __slots__ = ("_after", "_attempts", "_backoff", "_on")

    def __init__(
        self,
        attempts: int = 3,
        *,
        on: Caught | Callable[[Any], object] = Exception,
        after: Callable[[Any], float | None] | None = None,
        backoff: float = 0.25,
        max_backoff: float | None = 60.0,
    ) -> None:
        self._attempts = checks.positive_count("attempts", attempts)
        if callable(on) and not isinstance(on, type):
            checks.not_async("on", on)
        elif not all(map(_is_exception_class, on if isinstance(on, tuple) else (on,))):
            raise TypeError(
                f"on must be an exception class, a tuple of them or a function, not {on!r}"
            )
        checks.optional_handler("after", after)
        self._on, self._after = on, after
        self._backoff = Backoff(backoff, max_backoff)

    @property
    def attempts(self) -> int:
        """The most that a task gets, the first included."""
        return self._attempts

    @property
    def on(self) -> Caught | Callable[[Any], object]:
        """The exceptions after which it gets another."""
        return self._on

    @property
    def after(self) -> Callable[[Any], float | None] | None:
        """The function that reads from an exception how long the other side wants it to wait."""
        return self._after

    @property
    def backoff(self) -> float:
        """The first pause."""
        return self._backoff.first

    @property
    def max_backoff(self) -> float:
        """The longest pause."""
        return self._backoff.longest

    @property
    def _for_engine(self) -> object:
        classes = self._on if isinstance(self._on, type | tuple) else None
        return self, min(self._attempts, 1 << 62), classes, self._after is not None

    def _judge(self, error: BaseException) -> tuple[bool, float | None]:
        """Return whether `on` covers the error, and the seconds that `after` finds in it."""
        try:
            if isinstance(self._on, type | tuple):
                covered = _matches(error, self._on)
            else:
                covered = [error] if self._on(error) else []
            asked = [] if self._after is None else [self._after(each) for each in covered]
            pauses = [_as_pause(each) for each in asked if each is not None]
            return bool(covered), max(pauses, default=None)
        except BaseException as failure:
            if failure is not error and failure.__context__ is None:
                failure.__context__ = error  # so that a traceback shows the task's error too
            raise

    def __repr__(self) -> str:
        after = "" if self.after is None else f"after={self.after!r}, "
        return (
            f"Retry({self.attempts}, on={self.on!r}, {after}backoff={self.backoff}, "
            f"max_backoff={self.max_backoff})"
        )


def _is_exception_class(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, BaseException)


def _matches(error: BaseException, classes: Any) -> list[BaseException]:
    """Return the error, or the parts of a group that match. Any leaf that does not leaves none."""
    matches, parts = [], [error]
    while parts:
        part = parts.pop()
        if issubclass(type(part), classes):
            matches.append(part)
        elif isinstance(part, BaseExceptionGroup):
            parts += part.exceptions
        else:
            return []
    return matches


def _as_pause(seconds: Any) -> float:
    is_past = isinstance(seconds, int | float) and seconds < 0  # as a date in a header may be
    pause = checks.required_seconds("the result of after", 0 if is_past else seconds)
    if pause == math.inf:
        raise ValueError("the result of after must be finite")
    return pause
