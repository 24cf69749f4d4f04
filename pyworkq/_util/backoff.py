"""How long to wait before trying again."""

from random import SystemRandom

from pyworkq._util import checks

# Not the shared generator: a program may have seeded it, and forked workers would pause in step.
_jitter = SystemRandom().uniform


class Backoff:
    """A pause that doubles with each failure, with up to a quarter added at random."""

    __slots__ = ("first", "longest")

    def __init__(self, backoff: float, max_backoff: float | None) -> None:
        self.first = checks.required_seconds("backoff", backoff)
        self.longest = checks.time_limit("max_backoff", max_backoff)

    def after(self, failures: int) -> float:
        return min(self.first * 2.0 ** min(failures - 1, 64) * _jitter(1.0, 1.25), self.longest)
