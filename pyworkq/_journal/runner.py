"""The attempts at a journal's tasks: what is tried when, and what becomes of each task.

Between attempts a task's next `Attempt` sits in `Runner._waiting`. Whoever claims it decides its
fate: a worker that starts it, a cancellation, a refusal, or a stop that leaves it on disk. No lock
is involved, because a drain in a signal handler may interrupt any of them.
"""

import inspect
import random
import threading
import traceback
from collections.abc import Callable, Iterable
from concurrent import futures
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from pyworkq._engine import Future, monotonic
from pyworkq._executor import ThreadPoolExecutor
from pyworkq._feeder import Feeder, Job
from pyworkq._journal.store import Change, removal, update
from pyworkq._journal.task import JournalError, Row, decode_arguments
from pyworkq._journal.writer import Writer
from pyworkq._log import logger
from pyworkq._timer import Alarm, Timer

_INTERRUPTED = "the process stopped while the task was running"
_LONGEST_ERROR = 2000
# How soon `close` notices that the pool has stopped, so that retries are not worth waiting for.
_CLOSE_POLL = 0.05


class Retries(NamedTuple):
    """How often a task is started, and how long it waits in between."""

    max_attempts: int
    backoff: float
    max_backoff: float

    def delay_after(self, attempts: int) -> float:
        # Jitter parts tasks that failed together. The cap on doublings keeps the float finite.
        delay = self.backoff * 2.0 ** min(attempts - 1, 64) * random.uniform(1.0, 1.25)
        return min(delay, self.max_backoff)


class Attempt(Job):
    """One try at a task. All tries at a task share its future."""

    def __init__(self, runner: "Runner", row: Row, future: Future[Any]) -> None:
        self._runner = runner
        self.row = row
        self.future = future
        self.last_error: BaseException | None = None
        self.backoff: Alarm | None = None
        self.__name__ = self.__qualname__ = row.name  # what logs and reports call a task

    def run(self) -> None:
        self._runner._run(self)

    def strand(self) -> None:
        self._runner._leave(self)

    def withdraw(self) -> None:
        """Give back the place of a claimed attempt, which would only run to do nothing."""
        if self.backoff is not None:
            self.backoff.cancel()
        if (queued := self.queued) is not None:
            queued.cancel()

    def __repr__(self) -> str:
        return f"<journal task {self.row.id} {self.row.name!r}>"


class Runner:
    """Takes rows through their attempts on a pool, and records their progress."""

    def __init__(
        self, pool: ThreadPoolExecutor, feeder: Feeder, writer: Writer, path: str, retries: Retries
    ) -> None:
        self.functions: dict[str, Callable[..., object]] = {}
        self._pool = pool
        self._feeder = feeder
        self._writer = writer
        self._path = path
        self._retries = retries
        self._timer = Timer("pyworkq-journal-timer", daemon=True)
        self._waiting: set[Attempt] = set()
        self._unsettled: set[Future[Any]] = set()
        self._in_task = threading.local()
        self._closing = False
        self._closed = False

    def submit(self, row: Row) -> Future[Any]:
        """Write a new row, and offer it to the pool under the pool's policy."""
        attempt = self._admit(row)
        written = False
        try:
            self.check_open()  # once admitted, so that a racing `close` cannot miss the task
            self._writer.write(row, sync=True)
            written = True
            queued = self._pool.submit(attempt)
        except BaseException as error:
            # A failed write left nothing, but an interrupted wait leaves the write to go on.
            self._refuse(attempt, written=written or not isinstance(error, JournalError))
            raise
        if queued.done() and not queued.cancelled() and not attempt.started:
            self._refuse(attempt, written=True)
            return queued
        self._feeder.watch(attempt, queued)
        return attempt.future

    def resume(self, rows: Iterable[Row]) -> list[Future[Any]]:
        """Put rows that are already on disk in the pool's line for room."""
        resumed = []
        last_suspect: Future[Any] | None = None
        for row in rows:
            crashed = row.state == "running"
            if row.attempts >= self._retries.max_attempts:
                self._bury(row._replace(error=_INTERRUPTED) if crashed else row)
                continue
            attempt = self._admit(row)
            resumed.append(attempt.future)
            # A crash counts against every task that was running. Last attempts go one at a time,
            # so that the task that causes it does not take the others along.
            suspect = crashed and row.attempts == self._retries.max_attempts - 1
            if suspect and last_suspect is not None:
                last_suspect.add_done_callback(partial(self._schedule_next, attempt))
            else:
                self._feed(attempt)
            if suspect:
                last_suspect = attempt.future
        return resumed

    def stop(self, patience: float) -> None:
        """Wait up to `patience` seconds for every task, and leave the rest on disk."""
        self._closing = True
        try:
            self._wait_until_settled(monotonic() + patience)
        finally:
            self._closed = True
            for attempt in self._waiting.copy():
                self._leave(attempt)
            self._timer.wake()

    def called_by_task(self) -> bool:
        return getattr(self._in_task, "active", False)

    def check_open(self) -> None:
        # While `close` waits for a task, that task may still submit its follow-ups.
        if self._closed or (self._closing and not self.called_by_task()):
            raise JournalError(f"the journal {self._path!r} is closed")

    def _admit(self, row: Row) -> Attempt:
        attempt = Attempt(self, row, Future())
        attempt.future.add_done_callback(partial(self._settled, attempt))
        self._waiting.add(attempt)
        self._unsettled.add(attempt.future)
        return attempt

    def _claim(self, attempt: Attempt) -> bool:
        try:
            self._waiting.remove(attempt)
        except KeyError:
            return False
        return True

    def _settled(self, first: Attempt, future: futures.Future[Any]) -> None:
        # A task that is still unclaimed was cancelled by the holder of its future.
        if future.cancelled() and self._claim(first):
            first.withdraw()
            self._remove(first.row, sync=True)
        self._unsettled.discard(first.future)

    def _refuse(self, attempt: Attempt, *, written: bool) -> None:
        if self._claim(attempt) or not attempt.started:
            if written:
                self._remove(attempt.row, sync=True)
            attempt.future.cancel()

    def _leave(self, attempt: Attempt) -> None:
        """End the future of a waiting task, and keep its row for a later `recover`."""
        if not self._claim(attempt):
            return
        attempt.withdraw()
        if not attempt.future.cancel():
            error = JournalError(f"{attempt!r} was stopped before its retry; recover() will run it")
            error.__cause__ = attempt.last_error
            attempt.future.set_exception(error)

    def _feed(self, attempt: Attempt) -> None:
        if self._closed:
            attempt.strand()
        else:
            self._feeder.put(attempt)

    def _schedule(self, attempt: Attempt, delay: float) -> None:
        if not self._closed:
            with suppress(RuntimeError):  # no thread can start, as at interpreter exit
                attempt.backoff = self._timer.call_later(delay, partial(self._feed, attempt))
                return
        attempt.strand()

    def _schedule_next(self, attempt: Attempt, previous: futures.Future[Any]) -> None:
        if not self._closed:  # else `close` leaves it, without a recursion as deep as the line
            self._schedule(attempt, 0)

    def _run(self, attempt: Attempt) -> None:
        row, future = attempt.row, attempt.future
        if not self._claim(attempt):
            return
        if not future.running() and not future.set_running_or_notify_cancel():
            self._remove(row, sync=True)
            return
        row = Row(row.id, row.name, row.arguments, "running", row.attempts + 1, row.error)
        self._update(row)
        try:
            result = self._call(row)
        except BaseException as error:
            self._failed(row, future, error)
            raise  # for the pool's statistics and its on_error
        self._remove(row, sync=False)
        future.set_result(result)

    def _call(self, row: Row) -> object:
        # Decoded anew, so that no attempt sees what the submitter or an earlier attempt changed.
        args, kwargs = decode_arguments(row.arguments)
        nested = self.called_by_task()
        self._in_task.active = True
        try:
            result = self.functions[row.name](*args, **kwargs)
        finally:
            self._in_task.active = nested
        if inspect.iscoroutine(result):  # from a wrapper, which `register` cannot see through
            result.close()
            raise TypeError(f"task {row.name!r} returned a coroutine, which nothing would await")
        return result

    def _failed(self, row: Row, future: Future[Any], error: BaseException) -> None:
        row = row._replace(state="waiting", error=_describe(error))
        if row.attempts >= self._retries.max_attempts:
            self._bury(row)
            future.set_exception(error)
            return
        self._update(row)
        retry = Attempt(self, row, future)
        retry.last_error = error
        self._waiting.add(retry)
        self._schedule(retry, self._retries.delay_after(row.attempts))

    def _bury(self, row: Row) -> None:
        self._update(row._replace(state="dead"))
        logger.error(
            "task %d %r of the journal %r is dead after %d attempts: %r",
            row.id,
            row.name,
            self._path,
            row.attempts,
            row.error,
        )

    def _update(self, row: Row) -> None:
        self._record(row, update(row), sync=False)

    def _remove(self, row: Row, *, sync: bool) -> None:
        self._record(row, removal(row.id), sync=sync)

    def _record(self, row: Row, change: Change, *, sync: bool) -> None:
        """Write a task's progress. Failing to can only make it run again, so the task goes on."""
        try:
            self._writer.write(change, sync=sync)
        except JournalError as error:
            logger.warning("task %d %r may run again after a restart: %s", row.id, row.name, error)

    def _wait_until_settled(self, deadline: float) -> None:
        while unsettled := [each for each in self._unsettled.copy() if not each.done()]:
            for future in unsettled:
                while not future.done():
                    remaining = deadline - monotonic()
                    if remaining <= 0:
                        return
                    with suppress(TimeoutError, futures.CancelledError):
                        future.exception(min(remaining, _CLOSE_POLL))
                    if not future.done() and self._pool._core.closed:
                        self._leave_unqueued()

    def _leave_unqueued(self) -> None:
        for attempt in self._waiting.copy():
            if attempt.queued is None:
                self._leave(attempt)


def _describe(error: BaseException) -> str:
    text = "".join(traceback.format_exception_only(error)).strip()[:_LONGEST_ERROR]
    return text.encode(errors="backslashreplace").decode()
