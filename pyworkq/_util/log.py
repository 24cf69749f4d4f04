"""The `pyworkq` logger, whose records any file can take, and a limit on its rate."""

import logging
from contextlib import suppress

from pyworkq._engine import monotonic

logger = logging.getLogger("pyworkq")

SECONDS_BETWEEN_WARNINGS = 10.0


def encodable(text: str) -> str:
    """Escape lone surrogates, which stand for the undecodable bytes of a file name."""
    return text.encode(errors="backslashreplace").decode()


def _escape_surrogates(record: logging.LogRecord) -> bool:
    """A handler that cannot encode one character would lose the whole record."""
    with suppress(Exception):  # the handler reports a record that cannot be formatted
        if encodable(message := record.getMessage()) != message:
            record.msg, record.args = encodable(message), ()
        trace = logging.Formatter().formatException(record.exc_info) if record.exc_info else ""
        if encodable(trace) != trace:
            record.exc_text = encodable(trace)
    return True


logger.addFilter(_escape_surrogates)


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
