"""Holds one loop's new requests until anyio has a thread for them, or refuses them.

A request that has begun cannot be refused, so it must not begin only to wait at the limiter, where
a slowdown could keep it for any time. The gate has a place for each of the limiter's tokens, and a
request keeps its place between its calls. Requests that await something else leave threads idle,
and the gate then adds places. It takes them away again when they lead to a wait at the limiter.
"""

import asyncio
import contextvars
import operator
from collections import OrderedDict, deque
from collections.abc import Generator, Iterator

from pyworkq._engine import monotonic
from pyworkq._install.anyio_pool import Backlog
from pyworkq._install.shedding import GRACE, Reading, pace, should_refuse

# Within this many turns of the loop, a request that awaits nothing else reaches its next call.
_TURNS_TO_REACH_A_THREAD = 8
_PAUSE_WHILE_HOLDING, _PAUSE_OTHERWISE = 0.001, 0.01
_REFUSALS_A_SECOND_AT_LEAST = 1000
_TURNS_TO_SPREAD_REFUSALS = 256


class Gate:
    def __init__(self, backlog: Backlog, max_wait: float) -> None:
        self._backlog, self._limiter, self._max_wait = backlog, backlog.limiter, max_wait
        self._inside = self._extra_places = self._admitted = self._finished = 0
        self._held: OrderedDict[asyncio.Future[bool], float] = OrderedDict()  # with arrival times
        self._refused: deque[asyncio.Future[bool]] = deque()
        self._reading: Reading | None = None  # None unless the gate is watching the threads

    def enter_at_once(self) -> bool:
        if self._held or not self._take_place():
            return False
        if self._reading is None and self._limiter.total_tokens <= self._inside:
            self._start_watching()
        return True

    async def wait_to_enter(self) -> bool:
        """Return False if the request is refused."""
        answer: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        reading = self._reading or self._start_watching()
        if should_refuse(reading, len(self._held), None, self._max_wait):
            self._refuse(answer)
        else:
            self._held[answer] = self._backlog.waiting_since[answer] = monotonic()
        try:
            return await answer
        except asyncio.CancelledError:
            self._stop_holding(answer)
            if answer.done() and not answer.cancelled() and answer.result():
                self.leave()
            raise

    def leave(self) -> None:
        self._inside -= 1
        self._finished += 1
        if self._extra_places and (
            self._extra_places > self._inside or self._limiter.available_tokens <= 0
        ):
            self._extra_places -= 1
        if self._held:
            self._fill_places()

    def _take_place(self) -> bool:
        tokens = self._limiter.total_tokens
        if self._inside - self._extra_places >= tokens or self._limiter.borrowed_tokens >= tokens:
            return False
        self._inside += 1
        return True

    def _fill_places(self) -> None:
        while self._held:
            answer = next(iter(self._held))
            if not answer.cancelled():
                if not self._take_place():
                    return
                self._admitted += 1
                if self._reading and not self._reading.has_spare_threads:
                    self._backlog.record_wait(self._held[answer])
                answer.set_result(True)
            self._stop_holding(answer)

    def _stop_holding(self, answer: asyncio.Future[bool]) -> None:
        self._held.pop(answer, None)
        self._backlog.waiting_since.pop(answer, None)

    # Refusing.

    def _refuse(self, answer: asyncio.Future[bool]) -> None:
        self._stop_holding(answer)
        self._backlog.count_refusal()
        self._refused.append(answer)
        if len(self._refused) == 1:
            _run_on_loop(self._send_refusals())

    def _send_refusals(self) -> Iterator[float]:
        """Answer only a few in each turn of the loop.

        A thread is idle for several turns between two calls. Clients that ask again at once would
        otherwise make every turn long, and so waste the threads.
        """
        while self._refused:
            before = monotonic()
            yield 0
            due = (monotonic() - before) * _REFUSALS_A_SECOND_AT_LEAST
            due += 1 + len(self._refused) / _TURNS_TO_SPREAD_REFUSALS
            for _ in range(min(int(due), len(self._refused))):
                if not (answer := self._refused.popleft()).cancelled():
                    answer.set_result(False)

    def _refuse_the_late(self, reading: Reading, now: float) -> None:
        while self._held:
            answer, since = next(iter(self._held.items()))
            if now - since <= GRACE * self._max_wait:
                break
            if reading.has_spare_threads:  # it has waited for the gate, and not for a thread
                self._extra_places += 1
                self._fill_places()
                if answer in self._held:
                    break
            else:
                self._refuse(answer)
        while self._held:
            answer, since = next(reversed(self._held.items()))
            if not should_refuse(reading, len(self._held) - 1, now - since, self._max_wait):
                break
            self._refuse(answer)

    # Watching the threads, from when the gate fills until it has had room for `max_wait`.

    def _start_watching(self) -> Reading:
        reading = self._reading = Reading(self._limiter.total_tokens)
        _run_on_loop(self._watch())
        return reading

    def _watch(self) -> Iterator[float]:
        now = full_at = monotonic()
        busy = allowance = 0.0
        history = deque([(now, self._admitted, self._finished, busy)])
        while self._held or now - full_at <= self._max_wait:
            idle = yield from self._count_idle_threads()
            state, before, now = self._limiter.statistics(), now, monotonic()
            tokens = state.total_tokens
            busy += (now - before) * min(state.borrowed_tokens / tokens if tokens else 1, 1)
            history.append((now, self._admitted, self._finished, busy))
            while len(history) > 2 and history[1][0] <= now - self._max_wait:
                history.popleft()
            _, *recent = map(operator.sub, history[-1], history[0])
            reading = self._reading = Reading(tokens, idle, state.tasks_waiting, *recent)
            # The requests inside may yet need a thread, so add places no faster than those serve.
            allowance = min(allowance + (now - before) * pace(reading), idle, self._inside)
            added, allowance = divmod(allowance, 1)
            self._extra_places = min(self._extra_places + int(added), self._inside)
            self._fill_places()
            self._refuse_the_late(reading, now)
            if max(self._inside - self._extra_places, state.borrowed_tokens) >= tokens:
                full_at = now
            if not self._held:
                yield _PAUSE_OTHERWISE
            else:
                yield 0 if reading.has_spare_threads else _PAUSE_WHILE_HOLDING
        self._reading = None

    def _count_idle_threads(self) -> Generator[float, None, float]:
        """Return how many threads stay free while requests are held, and have none on its way."""
        admitted = self._admitted
        idle: float = self._limiter.available_tokens
        for _ in range(_TURNS_TO_REACH_A_THREAD):
            if idle <= 0 or not self._held:
                return 0
            yield 0
            idle = min(idle, self._limiter.available_tokens)
        return max(idle - (self._admitted - admitted), 0)


def _run_on_loop(steps: Iterator[float]) -> None:
    """Pause for the seconds that each step yields. Unlike a task, this may end with its loop."""
    loop = asyncio.get_running_loop()

    def step() -> None:
        if pause := next(steps, None):
            loop.call_later(pause, step)
        elif pause is not None:
            loop.call_soon(step)

    contextvars.Context().run(step)  # it must not keep the request's context
