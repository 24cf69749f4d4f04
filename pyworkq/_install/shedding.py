"""Decides which new requests would wait too long for a thread. It reads no clock and no limiter."""

import math
from typing import NamedTuple

# A request that was expected to start in time may overrun `max_wait` by this factor.
GRACE = 1.5


class Reading(NamedTuple):
    """One loop's threads. The last three fields cover the last `max_wait` seconds at most."""

    threads: float
    idle: float = 0  # Threads that stayed free although requests were held.
    queued: int = 0  # Calls that wait at the limiter, and so go before any held request.
    admitted: int = 0  # Held requests that began.
    finished: int = 0  # Requests that ended.
    busy: float = 0.0  # Seconds, weighted by the share of the threads that were in use.

    @property
    def has_spare_threads(self) -> bool:
        return self.idle > self.threads / 2


def pace(reading: Reading) -> float:
    """Return how many requests a second the threads seem able to serve, at best."""
    # A request that has only begun may not have reached its thread, so it is weaker evidence.
    return max(
        (reading.finished + reading.threads) / max(reading.busy, 0.01),
        reading.admitted / max(reading.busy, 0.25),
    )


def expected_wait(reading: Reading, ahead: int, max_wait: float) -> float:
    """Return the seconds until a request starts, if `ahead` held requests go before it."""
    if not reading.busy:
        return 0.0
    served: float = max(reading.finished, reading.admitted - reading.queued)
    if reading.busy < 0.9 * max_wait:
        served += reading.threads  # the reading is short, and the running calls may be about to end
    return (reading.queued + ahead + 1) * reading.busy / served if served else math.inf


def should_refuse(reading: Reading, ahead: int, waited: float | None, max_wait: float) -> bool:
    """`waited` is how long the request has been held, or None for one that has just arrived."""
    if reading.has_spare_threads:
        return False
    allowed = max_wait if waited is None else GRACE * max_wait - waited
    return expected_wait(reading, ahead, max_wait) > allowed
