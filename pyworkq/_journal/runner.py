"""The attempts at a journal's tasks: what is tried when, and what becomes of each task.

Each task that has been submitted or loaded has its present `Attempt` in `Runner._attempts`. Whoever
claims that first decides its fate: a worker starts it, or anyone stops it. No lock is involved, and
the steps can be repeated, because a signal handler may interrupt any of them.
"""

import math
import threading
import time
import traceback
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterable
from concurrent import futures
from contextlib import suppress
from functools import partial
from itertools import islice
from types import CoroutineType
from typing import Any
from weakref import WeakMethod

from pyworkq._engine import DelayedCall, Future, call_uninterrupted, call_when_done, fail, monotonic
from pyworkq._journal.store import Change, removal, update
from pyworkq._journal.task import JournalError, JournalFuture, Row, decode_arguments
from pyworkq._journal.writer import Writer
from pyworkq._pool.resubmit import KeptTask, Resubmitter
from pyworkq._util.after_fork import fail_inherited, repair_in_forked_child
from pyworkq._util.backoff import Backoff
from pyworkq._util.log import encodable, logger

_STOP = object()
_INTERRUPTED = "the process stopped while the task was running"
_LONGEST_ERROR = 2000
# How soon `close` notices that the pool has stopped, so that retries are not worth waiting for.
_CLOSE_POLL = 0.05


class Attempt(KeptTask):
    """One try at a task. All tries at a task share its future."""

    def __init__(self, runner: "Runner", row: Row, future: JournalFuture, since: float) -> None:
        self._runner = runner
        self._claims: dict[None, object] = {}
        self.row = row
        self.future = future
        self.since = since  # when the task was submitted, by the wall clock
        self.last_error: BaseException | None = None
        self.backoff: DelayedCall | None = None
        self.__name__ = self.__qualname__ = row.name  # what logs and reports call a task

    def claim(self, claimant: object) -> bool:
        """Return whether `claimant` was the first to ask, now or before."""
        return self._claims.setdefault(None, claimant) is claimant

    def is_awaited(self) -> bool:
        return self.future._is_awaited

    def run(self) -> None:
        self._runner._run(self)

    def abandon(self) -> None:
        """Unless the attempt has started, end the future. The row stays for a later process."""
        if not self.claim(_STOP):
            return
        self.withdraw()
        if self.last_error is None:
            Future.cancel(self.future)
        else:
            error = JournalError(f"{self!r} was stopped before its retry; recover() will run it")
            error.__cause__ = self.last_error
            fail(self.future, error)

    def withdraw(self) -> None:
        if self.backoff is not None:
            self.backoff.cancel()
        super().withdraw()

    def __repr__(self) -> str:
        return f"<journal task {self.row.id} {self.row.name!r}>"


class Runner:
    """Takes rows through their attempts on a pool, and records their progress."""

    def __init__(
        self,
        functions: dict[str, Callable[..., object]],
        resubmitter: Resubmitter,
        writer: Writer,
        path: str,
        max_attempts: int,
        backoff: Backoff,
    ) -> None:
        self.functions = functions
        self.max_attempts = max_attempts
        self.running: set[int] = set()
        self._resubmitter = resubmitter
        self._writer = writer
        self._path = path
        self._backoff = backoff
        self._weak_find_task = WeakMethod(self._find_task)  # a future must not keep the file open
        self._attempts: dict[int, Attempt] = {}
        self._unsettled: set[JournalFuture] = set()
        self._last_suspect: JournalFuture | None = None
        self._in_task = threading.local()
        self.closing = False
        self.closed = False
        repair_in_forked_child(self, Runner._fail_inherited)

    def new_future(self, task_id: int) -> JournalFuture:
        future = JournalFuture()
        future.task_id, future._find_task = task_id, self._weak_find_task
        future._has_started = future._is_awaited = False
        return future

    def _find_task(self, future: JournalFuture, pool: Any) -> futures.Future[Any] | None:
        """Return the pool's future for the task's attempt, or `future` while the pool has none."""
        if not self._resubmitter.is_for(pool):
            return None
        is_first_wait, future._is_awaited = not future._is_awaited, True
        if (attempt := self._attempts.get(future.task_id)) is None:
            # The task is still in the file, and is loaded once enough other tasks have run.
            queued = (each.queued for each in self._attempts.copy().values() if each.due)
            return future if future.running() else next(filter(None, queued), future)
        if is_first_wait and attempt.queued is None:
            self._resubmitter.expedite(attempt)
        return attempt.queued or future

    def submit(self, row: Row, *, follow_up: bool = False) -> JournalFuture:
        """Write a new row, and offer it to the pool under the pool's policy."""
        attempt = Attempt(self, row, self.new_future(row.id), time.time())
        written = False
        try:
            self._attempts[row.id] = attempt
            self._track(attempt.future)
            self.check_open(follow_up)  # once tracked, so that a racing `close` cannot miss it
            self._writer.write(row, sync=True)
            written = True
            if (refusal := self._resubmitter.submit(attempt)) is not None:
                fail(attempt.future, refusal)
                self._refuse(attempt, written=True)
        except BaseException as error:
            # A failed write left nothing, but an interrupted wait leaves the write to go on.
            written = written or not isinstance(error, JournalError)
            call_uninterrupted(partial(self._refuse, attempt, written=written))
            raise
        return attempt.future

    def resume(self, row: Row, future: JournalFuture, since: float) -> None:
        """Start a stored task that has attempts left. Only the recovery's thread calls this."""
        attempt = self._attempts[row.id] = Attempt(self, row, future, since)
        self._track(future)
        # A crash costs every running task an attempt. Last attempts run one at a time, so that a
        # task that crashes the process does not use up the attempts of the others.
        suspect = row.state == "running" and row.attempts == self.max_attempts - 1
        if suspect and self._last_suspect is not None:
            call_when_done(self._last_suspect, partial(self._schedule_next, attempt))
        else:
            self._feed(attempt)
        if suspect:
            self._last_suspect = future

    def give_up(self, row: Row) -> None:
        """Mark as dead a task that is on disk and has no attempts left."""
        self._mark_dead(row._replace(error=_INTERRUPTED) if row.state == "running" else row)

    def discard(self, task_id: int) -> bool:
        """Remove a task that waits for an attempt. Return False if there is none."""
        if (attempt := self._attempts.get(task_id)) is None:
            return False
        try:
            if is_stopped := attempt.claim(_STOP):
                attempt.last_error = None  # so that its future is cancelled
                self._writer.write(removal(task_id), sync=True)
                self._attempts.pop(task_id, None)
        finally:
            call_uninterrupted(attempt.abandon)
        return is_stopped

    def unsettled(self) -> list[JournalFuture]:
        return [each for each in self._unsettled.copy() if not each.done()]

    def count_waiting(self, loaded: Iterable[int]) -> tuple[int, float]:
        """Return how many tasks wait, and when the oldest was submitted.

        Attempts are in order of age, except for those `loaded` from the file, so it reads few.
        """
        running, ids = self.running.copy(), [*loaded]
        while True:
            with suppress(RuntimeError):  # without a GIL, the dictionary can change meanwhile
                ids += [*islice(self._attempts, len(ids) + len(running) + 1)]
                break
        attempts = (self._attempts.get(task_id) for task_id in ids if task_id not in running)
        since = min((each.since for each in attempts if each is not None), default=math.inf)
        return len(self._attempts) - sum(each in self._attempts for each in running), since

    def wait(self, timeout: float, upcoming: Callable[[], list[JournalFuture]]) -> None:
        """Refuse new tasks, and wait up to `timeout` seconds for these and the `upcoming`."""
        self.closing = True
        deadline = monotonic() + timeout
        while unsettled := upcoming() or self.unsettled():
            for future in unsettled:
                while not future.done():
                    remaining = deadline - monotonic()
                    if remaining <= 0 or self.closed:
                        return
                    with suppress(TimeoutError, futures.CancelledError):
                        future.exception(min(remaining, _CLOSE_POLL))
                    if not future.done() and self._resubmitter.pool_closed:
                        for attempt in self._attempts.copy().values():
                            if attempt.queued is None:
                                attempt.abandon()

    def stop(self) -> None:
        """Start no more attempts, and leave their tasks on disk."""
        self.closed = True
        for attempt in self._attempts.copy().values():
            attempt.abandon()
        self.forget()

    def forget(self) -> None:
        """Drop the attempts, whose references to the runner would keep the file open."""
        self._attempts.clear()

    def called_by_task(self) -> bool:
        return getattr(self._in_task, "active", False)

    def check_open(self, follow_up: bool = False) -> None:
        self._writer.check_open()
        # While `close` waits for a task, that task may still submit its follow-ups.
        if self.closed or (self.closing and not follow_up and not self.called_by_task()):
            raise JournalError(f"the journal {self._path!r} is closed")

    def check_registered(self, name: str) -> None:
        if name not in self.functions:
            raise ValueError(f"no task is registered as {name!r}; call register() first")

    def _track(self, future: JournalFuture) -> None:
        self._unsettled.add(future)
        future.add_done_callback(self._unsettled.discard)

    def _refuse(self, attempt: Attempt, *, written: bool) -> None:
        if attempt.claim(_STOP):
            self._attempts.pop(attempt.row.id, None)
            if written:
                self._record(attempt.row, removal(attempt.row.id), sync=True)
            attempt.abandon()

    def _feed(self, attempt: Attempt) -> None:
        if self.closed:
            attempt.abandon()
        else:
            self._resubmitter.put_sparingly(attempt)

    def _schedule(self, attempt: Attempt, delay: float) -> None:
        if not self.closed:
            helper = self._resubmitter.helper
            with suppress(RuntimeError):  # no thread can start, as at interpreter exit
                attempt.backoff = helper.call_later(delay, partial(self._feed, attempt))
                return
        attempt.abandon()

    def _schedule_next(self, attempt: Attempt, previous: futures.Future[Any]) -> None:
        # After a close, `stop` abandons each attempt. Doing it here would recurse through them all.
        if not self.closed and attempt.backoff is None:
            self._schedule(attempt, 0)

    def _run(self, attempt: Attempt) -> None:
        row, future, this_call = attempt.row, attempt.future, object()
        row = Row(row.id, row.name, row.arguments, "running", row.attempts + 1, row.error)
        nested, failure_recorded = self.called_by_task(), False
        try:
            if not attempt.claim(this_call):
                return
            self.running.add(row.id)
            future._has_started = True
            self._in_task.active = True
            self._record(row, update(row))
            try:
                result = self._call(row)
            except BaseException as error:
                self._in_task.active = nested
                self._failed(row, attempt, error)
                failure_recorded = True
                raise  # for the pool's statistics and its on_error
            self._in_task.active = nested
            self._record(row, removal(row.id))
            self._attempts.pop(row.id, None)
            self.running.discard(row.id)
            future.set_result(result)
        except BaseException as error:  # under "caller_runs", Ctrl-C can strike our own lines
            self._in_task.active = nested
            if not failure_recorded and attempt.claim(this_call) and not future.done():
                self._failed(row, attempt, error)
            raise

    def _call(self, row: Row) -> object:
        # Decoded anew, so that no attempt sees what the submitter or an earlier attempt changed.
        args, kwargs = decode_arguments(row.arguments)
        result = self.functions[row.name](*args, **kwargs)
        # `register` cannot tell that a wrapper hides a coroutine function or a generator.
        if issubclass(type(result), (Awaitable, Generator, AsyncGenerator)):
            if isinstance(result, CoroutineType):
                result.close()
            raise TypeError(
                f"task {row.name!r} returned a {type(result).__name__} object, "
                "which nothing would await or iterate"
            )
        return result

    def _failed(self, row: Row, attempt: Attempt, error: BaseException) -> None:
        row = row._replace(state="waiting", error=_summary(error))
        if row.attempts >= self.max_attempts:
            try:
                self._mark_dead(row, error)
            finally:
                fail(attempt.future, error)
            return
        retry = Attempt(self, row, attempt.future, attempt.since)
        retry.last_error = error
        if (earlier := self._attempts.get(row.id)) is not None:
            earlier.claim(retry)  # an interrupted call may have scheduled one already
        self._attempts[row.id] = retry
        self._record(row, update(row))
        self.running.discard(row.id)
        self._schedule(retry, self._backoff.after(row.attempts))

    def _mark_dead(self, row: Row, error: BaseException | None = None) -> None:
        self._attempts.pop(row.id, None)  # first, since a dead task may be requeued at once
        self.running.discard(row.id)
        self._record(row, update(row._replace(state="dead")))
        message = "task %d %r of the journal %r is dead after %d attempts: %r"
        logger.error(message, row.id, row.name, self._path, row.attempts, row.error, exc_info=error)

    def _record(self, row: Row, change: Change, *, sync: bool = False) -> None:
        """Write a task's progress. Failing to can only make it run again, so the task goes on."""
        try:
            self._writer.write(change, sync=sync)
        except JournalError as error:
            logger.warning("task %d %r may run again after a restart: %s", row.id, row.name, error)

    def _fail_inherited(self) -> None:
        while self._unsettled:
            leave_to_parent(self._unsettled.pop())


def leave_to_parent(future: JournalFuture) -> None:
    """In a forked child, end a future that only the parent could finish."""
    fail_inherited(future, JournalError(f"task {future.task_id} belongs to the parent process"))


def _summary(error: BaseException) -> str:
    try:
        text = "".join(traceback.format_exception_only(error))
    except BaseException:  # its class can make looking at it raise anything
        text = type(error).__qualname__
        with suppress(BaseException):
            text += f": {error}"
    return encodable(text.strip()[:_LONGEST_ERROR])
