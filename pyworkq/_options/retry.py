"""When a task is tried again."""

from pyworkq._util import checks
from pyworkq._util.backoff import Backoff

Caught = type[BaseException] | tuple[type[BaseException], ...]


class Retry:
    """For `options(retry=...)`: try a task up to `attempts` times in all.

    `on` is what `except` takes. The first pause is `backoff` seconds and each further one twice as
    long, with up to a quarter added at random, but never more than `max_backoff`.
    """

    __module__ = "pyworkq"
    __slots__ = ("_attempts", "_backoff", "_on")

    def __init__(
        self,
        attempts: int = 3,
        *,
        on: Caught = Exception,
        backoff: float = 0.25,
        max_backoff: float | None = 60.0,
    ) -> None:
        self._attempts = checks.positive_count("attempts", attempts)
        for kind in on if isinstance(on, tuple) else (on,):
            if not (isinstance(kind, type) and issubclass(kind, BaseException)):
                raise TypeError(f"on must be an exception class or a tuple of them, not {on!r}")
        self._on = on
        self._backoff = Backoff(backoff, max_backoff)

    @property
    def attempts(self) -> int:
        """The most that a task gets, the first included."""
        return self._attempts

    @property
    def on(self) -> Caught:
        """The exceptions after which it gets another."""
        return self._on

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
        return self, min(self._attempts, 1 << 62), self._on

    def __repr__(self) -> str:
        return (
            f"Retry({self.attempts}, on={self.on!r}, backoff={self.backoff}, "
            f"max_backoff={self.max_backoff})"
        )
