"""The `pyworkq` logger, and a way to write to it at a limited rate."""

import logging

from pyworkq._engine import monotonic

logger = logging.getLogger("pyworkq")

SECONDS_BETWEEN_WARNINGS = 10.0


class Throttle:
    """Lets the first event of each kind through, and then one in each interval.

    It takes no lock, so that a signal handler may use it. A race costs an extra line at worst.
    """

    def __init__(self) -> None:
        self._quiet_until: dict[str, float] = {}

    def allows(self, kind: str) -> bool:
        now = monotonic()
        if now < self._quiet_until.get(kind, now):
            return False
        self._quiet_until[kind] = now + SECONDS_BETWEEN_WARNINGS
        return True
