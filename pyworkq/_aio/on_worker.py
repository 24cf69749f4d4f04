"""An event loop that runs on a worker, and awaits tasks of that worker's own pool.

Such a worker waits as surely as one that sleeps, so it too may have to lend its place to a spare.
"""

import asyncio
import threading
from collections.abc import Callable
from typing import Any

from pyworkq._engine import LoopWait

_FIRST_POLL, _LONGEST_POLL = 0.001, 0.05

GiveUp = Callable[[Exception], object]


class _Waits:
    """What one loop awaits. Each future or group maps to its awaits, and what ends each early."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop, self.wait = loop, LoopWait(loop)
        self._timer: asyncio.Handle | None = None

    def add(self, source: object, until: asyncio.Future[Any], give_up: GiveUp) -> None:
        def remove(_: object) -> None:
            if (awaits := self.wait.sources.get(source)) and awaits.pop(until) and not awaits:
                del self.wait.sources[source]
            if not self.wait.sources:
                self._poll(0)

        self.wait.sources.setdefault(source, {})[until] = give_up
        until.add_done_callback(remove)
        self._poll_after(0)

    def _poll_after(self, pause: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = self.loop.call_later(pause, self._poll, pause)

    def _poll(self, pause: float) -> None:
        try:
            self.wait.poll()
        except RecursionError as error:  # no spare can be had
            for awaits in self.wait.sources.copy().values():
                for give_up in awaits.copy().values():
                    give_up(error)
        if self.wait.sources:
            self._poll_after(min(max(2 * pause, _FIRST_POLL), _LONGEST_POLL))


_this_thread = threading.local()


def await_on_worker(source: object, until: asyncio.Future[Any], give_up: GiveUp) -> None:
    """Have this worker count as waiting for a future or a group, until `until` is done."""
    if LoopWait.is_for(source):
        waits = getattr(_this_thread, "waits", None)
        if waits is None or waits.loop is not until.get_loop():
            waits = _this_thread.waits = _Waits(until.get_loop())
        waits.add(source, until, give_up)
