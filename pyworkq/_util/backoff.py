"""How long to wait before trying again."""

from random import SystemRandom

from pyworkq._util import checks

# Not the shared generator: a program may have seeded it, and forked workers would pause in step.
_jitter = SystemRandom().uniform
_MOST_JITTER = 1.25
_MOST_DOUBLINGS = 64


class Backoff:
    """A pause that doubles with each failure, with up to a quarter added at random."""

    __slots__ = ("first", "longest")

    def __init__(self, backoff: float, max_backoff: float | None) -> None:
        self.first = checks.required_seconds("backoff", backoff)
        self.longest = checks.time_limit("max_backoff", max_backoff)

    def after(self, failures: int) -> float:
        return min(self._least_after(failures) * _jitter(1.0, _MOST_JITTER), self.longest)

    def least_total(self, failures: int, attempts: int) -> float:
        """The least that the pauses can take, from so many failures to the last attempt."""
        growing = range(failures, min(attempts, _MOST_DOUBLINGS))
        rest = min(attempts - failures - len(growing), 1 << 62)
        return sum(map(self._least_after, growing)) + (rest and rest * self._least_after(attempts))

    def _least_after(self, failures: int) -> float:
        """It stays below the longest pause, so that tasks that fail together still spread out."""
        doubled = self.first * 2.0 ** min(failures - 1, _MOST_DOUBLINGS)
        return min(doubled, self.longest / _MOST_JITTER)
