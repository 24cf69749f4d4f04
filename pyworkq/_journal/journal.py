"""Tasks that outlive the process: what is tried when, and what becomes of each task.

Between attempts a task's next `_Attempt` sits in `Journal._waiting`. Whoever claims it decides its
fate: a worker that starts it, a cancellation, a refusal, or a stop that leaves it on disk. No lock
is involved, because a drain in a signal handler may interrupt any of them.
"""

import inspect
import itertools
import os
import random
import threading
import time
import traceback
import weakref
from collections import Counter
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from functools import partial
from typing import Any, Self

from pyworkq import _checks
from pyworkq._engine import Future
from pyworkq._executor import ThreadPoolExecutor
from pyworkq._feeder import Feeder, Job
from pyworkq._journal.store import Change, Store, removal, update
from pyworkq._journal.task import (
    JournalError,
    JournalTask,
    Row,
    decode_arguments,
    encode_arguments,
)
from pyworkq._journal.writer import Writer
from pyworkq._log import logger
from pyworkq._timer import Alarm, Timer, time_limit

_INTERRUPTED = "the process stopped while the task was running"
_LONGEST_ERROR = 2000
# How soon `close` notices that the pool has stopped, so that retries are not worth waiting for.
_CLOSE_POLL = 0.05


class _Attempt(Job):
    """One try at a task. All tries at a task share its future."""

    def __init__(self, journal: "Journal", row: Row, future: Future[Any]) -> None:
        self._journal = journal
        self.row = row
        self.future = future
        self.last_error: BaseException | None = None
        self.backoff: Alarm | None = None
        self.__name__ = self.__qualname__ = row.name  # what logs and reports call a task

    def run(self) -> None:
        self._journal._run(self)

    def strand(self) -> None:
        self._journal._leave(self)

    def withdraw(self) -> None:
        """Give back the place of a claimed attempt, which would only run to do nothing."""
        if self.backoff is not None:
            self.backoff.cancel()
        if (queued := self.queued) is not None:
            queued.cancel()

    def __repr__(self) -> str:
        return f"<journal task {self.row.id} {self.row.name!r}>"


class Journal:
    """Runs tasks on `pool` at least once, by keeping them in the file `path` until they finish.

    A task is started at most `max_attempts` times, crashes included, and is then kept as dead.
    The first retry waits `backoff` seconds, and each further one twice as long, up to
    `max_backoff`. Raises JournalError if the file is in use, damaged, or not a journal.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        pool: ThreadPoolExecutor,
        max_attempts: int = 3,
        *,
        backoff: float = 0.25,
        max_backoff: float | None = 60.0,
    ) -> None:
        self._max_attempts = _checks.count("max_attempts", max_attempts)
        if self._max_attempts == 0:
            raise ValueError("max_attempts must be at least 1")
        self._backoff = _checks.seconds("backoff", backoff) or 0.0
        self._max_backoff = time_limit("max_backoff", max_backoff)
        self._pool = pool
        self._feeder = Feeder(pool, "pyworkq-journal-helper")
        self._timer = Timer("pyworkq-journal-timer", daemon=True)
        self._functions: dict[str, Callable[..., object]] = {}
        self._waiting: set[_Attempt] = set()
        self._unsettled: set[Future[Any]] = set()
        self._in_task = threading.local()
        self._closing = False
        self._closed = False

        store = Store(path)
        try:
            self._unrecovered = {row.id: row for row in store.rows(dead=False)}
            self._ids = itertools.count(store.last_id() + 1)
            self._writer = Writer(store)
        except BaseException:
            store.close()
            raise
        self._path = store.path
        self._finalizer = weakref.finalize(self, self._writer.close)

    def register(self, name: str, fn: Callable[..., object]) -> None:
        """Make `name` stand for `fn`. The file holds the name, so keep it across releases."""
        if not isinstance(name, str):
            raise TypeError(f"name must be a str, not {name!r}")
        if not name or not name.isprintable():
            raise ValueError(f"name must be printable and not empty, not {name!r}")
        if not callable(fn):
            raise TypeError(f"fn must be callable, not {fn!r}")
        if (
            inspect.iscoroutinefunction(fn)
            or inspect.isgeneratorfunction(fn)
            or inspect.isasyncgenfunction(fn)
        ):
            raise TypeError(f"fn must be a plain function: calling {fn!r} would not run its body")
        if self._functions.setdefault(name, fn) != fn:
            raise ValueError(f"{name!r} is already registered as {self._functions[name]!r}")

    def submit(self, name: str, /, *args: object, **kwargs: object) -> Future[Any]:
        """Put a task on disk, submit it to the pool, and return the future of its last attempt.

        If this raises, or the pool's policy discards the task, the journal does not keep it.
        """
        self._check_registered(name)
        row = Row(next(self._ids), name, encode_arguments(args, kwargs))
        attempt = self._admit(row)
        written = False
        try:
            self._check_open()  # once admitted, so that a racing `close` cannot miss the task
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

    def recover(self) -> list[Future[Any]]:
        """Start the tasks that an earlier process left unfinished, and return their futures.

        It does not wait for room in the pool. A task whose name is not registered stays in the
        file, for a later call. A task that has used up its attempts becomes dead.
        """
        self._check_open()
        recovered = []
        unknown: Counter[str] = Counter()
        last_suspect: Future[Any] | None = None
        for row in self._unrecovered.copy().values():
            if row.name not in self._functions:
                unknown[row.name] += 1
                continue
            if self._unrecovered.pop(row.id, None) is None:
                continue
            crashed = row.state == "running"
            if row.attempts >= self._max_attempts:
                self._bury(row._replace(error=_INTERRUPTED) if crashed else row)
                continue
            attempt = self._admit(row)
            recovered.append(attempt.future)
            # A crash counts against every task that was running. Last attempts go one at a time,
            # so that the task that causes it does not take the others along.
            suspect = crashed and row.attempts == self._max_attempts - 1
            if suspect and last_suspect is not None:
                last_suspect.add_done_callback(partial(self._schedule_next, attempt))
            else:
                self._feed(attempt)
            if suspect:
                last_suspect = attempt.future
        if unknown:
            logger.warning(
                "the journal %r keeps tasks whose names are not registered: %r",
                self._path,
                dict(unknown),
            )
        return recovered

    def pending(self) -> list[JournalTask]:
        """Return the tasks in the file that are neither finished nor dead, oldest first."""
        return [row.decode() for row in self._writer.call(partial(Store.rows, dead=False))]

    def dead(self) -> list[JournalTask]:
        """Return the tasks that have used up their attempts, oldest first."""
        return [row.decode() for row in self._writer.call(partial(Store.rows, dead=True))]

    def requeue(self, task_id: int) -> Future[Any]:
        """Give a dead task `max_attempts` new attempts, and return its future."""
        self._check_open()

        def revive(store: Store) -> Row:
            row = self._find_dead(store, task_id)
            self._check_registered(row.name)
            revived = Row(row.id, row.name, row.arguments)
            store.apply([update(revived)], sync=True)
            return revived

        attempt = self._admit(self._writer.call(revive))
        self._feed(attempt)
        return attempt.future

    def discard(self, task_id: int) -> None:
        """Remove a dead task for good."""
        self._writer.call(
            lambda store: store.apply([removal(self._find_dead(store, task_id).id)], sync=True)
        )

    def close(self, timeout: float | None = None) -> None:
        """Refuse new tasks, wait for the others and their retries, and release the file.

        Tasks that have not finished after `timeout` seconds stay in the file for `recover`.
        The pool stays open.
        """
        patience = time_limit("timeout", timeout)
        if self._writer.inherited:
            return
        if self._called_by_task():
            raise RuntimeError("a journal cannot be closed by one of its own tasks")
        self._closing = True
        try:
            self._wait_until_settled(time.monotonic() + patience)
        finally:
            self._closed = True
            for attempt in self._waiting.copy():
                self._leave(attempt)
            self._timer.wake()
            self._finalizer.detach()
            self._writer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _called_by_task(self) -> bool:
        return getattr(self._in_task, "active", False)

    def _check_open(self) -> None:
        # While `close` waits for a task, that task may still submit its follow-ups.
        if self._closed or (self._closing and not self._called_by_task()):
            raise JournalError(f"the journal {self._path!r} is closed")

    def _check_registered(self, name: str) -> None:
        if name not in self._functions:
            raise ValueError(f"no task is registered as {name!r}; call register() first")

    def _find_dead(self, store: Store, task_id: int) -> Row:
        if not isinstance(task_id, int):
            raise TypeError(f"task_id must be the id of a dead task, not {task_id!r}")
        row = store.dead_row(task_id)
        if row is None:
            raise KeyError(f"the journal {self._path!r} has no dead task {task_id}")
        return row

    def _admit(self, row: Row) -> _Attempt:
        attempt = _Attempt(self, row, Future())
        attempt.future.add_done_callback(partial(self._settled, attempt))
        self._waiting.add(attempt)
        self._unsettled.add(attempt.future)
        return attempt

    def _claim(self, attempt: _Attempt) -> bool:
        try:
            self._waiting.remove(attempt)
        except KeyError:
            return False
        return True

    def _settled(self, first: _Attempt, future: futures.Future[Any]) -> None:
        # A task that is still unclaimed was cancelled by the holder of its future.
        if future.cancelled() and self._claim(first):
            first.withdraw()
            self._remove(first.row, sync=True)
        self._unsettled.discard(first.future)

    def _refuse(self, attempt: _Attempt, *, written: bool) -> None:
        if self._claim(attempt) or not attempt.started:
            if written:
                self._remove(attempt.row, sync=True)
            attempt.future.cancel()

    def _leave(self, attempt: _Attempt) -> None:
        """End the future of a waiting task, and keep its row for a later `recover`."""
        if not self._claim(attempt):
            return
        attempt.withdraw()
        if not attempt.future.cancel():
            error = JournalError(f"{attempt!r} was stopped before its retry; recover() will run it")
            error.__cause__ = attempt.last_error
            attempt.future.set_exception(error)

    def _feed(self, attempt: _Attempt) -> None:
        if self._closed:
            attempt.strand()
        else:
            self._feeder.put(attempt)

    def _schedule(self, attempt: _Attempt, delay: float) -> None:
        if not self._closed:
            with suppress(RuntimeError):  # no thread can start, as at interpreter exit
                attempt.backoff = self._timer.call_later(delay, partial(self._feed, attempt))
                return
        attempt.strand()

    def _schedule_next(self, attempt: _Attempt, previous: futures.Future[Any]) -> None:
        if not self._closed:  # else `close` leaves it, without a recursion as deep as the line
            self._schedule(attempt, 0)

    def _run(self, attempt: _Attempt) -> None:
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
        nested = self._called_by_task()
        self._in_task.active = True
        try:
            return self._functions[row.name](*args, **kwargs)
        finally:
            self._in_task.active = nested

    def _failed(self, row: Row, future: Future[Any], error: BaseException) -> None:
        row = row._replace(state="waiting", error=_describe(error))
        if row.attempts >= self._max_attempts:
            self._bury(row)
            future.set_exception(error)
            return
        self._update(row)
        retry = _Attempt(self, row, future)
        retry.last_error = error
        self._waiting.add(retry)
        # Jitter parts tasks that failed together. The cap on doublings keeps the float finite.
        delay = self._backoff * 2.0 ** min(row.attempts - 1, 64) * random.uniform(1.0, 1.25)
        self._schedule(retry, min(delay, self._max_backoff))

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
                    remaining = deadline - time.monotonic()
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
