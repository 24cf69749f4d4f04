"""`Journal`: tasks that outlive the process."""

import inspect
import itertools
import os
import weakref
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Self

from pyworkq._executor import ThreadPoolExecutor
from pyworkq._journal.runner import Attempt, Retries, Runner
from pyworkq._journal.store import Store, removal, update
from pyworkq._journal.task import JournalFuture, JournalTask, Row, encode_arguments
from pyworkq._journal.writer import Writer
from pyworkq._pool.resubmit import Resubmitter
from pyworkq._util import checks
from pyworkq._util.checks import time_limit
from pyworkq._util.interruption import see_through
from pyworkq._util.log import logger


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
        first_pause = checks.seconds("backoff", backoff)
        if first_pause is None:
            raise TypeError("backoff must be a number of seconds, not None")
        retries = Retries(
            checks.count("max_attempts", max_attempts),
            first_pause,
            time_limit("max_backoff", max_backoff),
        )
        if retries.max_attempts == 0:
            raise ValueError("max_attempts must be at least 1")
        resubmitter = Resubmitter(pool, "pyworkq-journal-helper")

        store = Store(path)
        try:
            unfinished = store.rows(dead=False)
            self._ids = itertools.count(store.last_id() + 1)
            self._writer = Writer(store)
        except BaseException:
            store.close()
            raise
        self._path = store.path
        self._runner = Runner(resubmitter, self._writer, store.path, retries)
        # Attempts hold the runner, so the file stays open for them if the journal is dropped.
        self._finalizer = weakref.finalize(self._runner, self._writer.close)
        for row in unfinished:
            self._runner.adopt(row)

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
        if self._runner.functions.setdefault(name, fn) != fn:
            raise ValueError(f"{name!r} is already registered as {self._runner.functions[name]!r}")

    def submit(self, name: str, /, *args: object, **kwargs: object) -> JournalFuture:
        """Put a task on disk, submit it to the pool, and return the future of its last attempt.

        If this raises, or the pool's policy discards the task, the journal does not keep it.
        """
        self._check_registered(name)
        return self._runner.submit(Row(next(self._ids), name, encode_arguments(args, kwargs)))

    def recover(self) -> list[JournalFuture]:
        """Start the tasks that an earlier process left unfinished, and return their futures.

        It does not wait for room in the pool. A task whose name is not registered stays in the
        file, for a later call. A task that has used up its attempts becomes dead.
        """
        self._runner.check_open()
        recovered = []
        unknown: Counter[str] = Counter()
        for attempt in self._runner.dormant.copy().values():
            if attempt.row.name not in self._runner.functions:
                unknown[attempt.row.name] += 1
            elif self._runner.resume(attempt):
                recovered.append(attempt.future)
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

    def requeue(self, task_id: int) -> JournalFuture:
        """Give a dead task `max_attempts` new attempts, and return its future."""
        _check_id(task_id)
        self._runner.check_open()

        def revive(store: Store) -> Attempt:
            row = self._find_dead(store, task_id, "dead")
            self._check_registered(row.name)
            revived = Row(row.id, row.name, row.arguments)
            store.apply([update(revived)], sync=True)
            return self._runner.adopt(revived)  # here, so that after Ctrl-C `recover` finds it

        attempt = self._writer.call(revive)
        self._runner.resume(attempt)
        return attempt.future

    def discard(self, task_id: int) -> None:
        """Remove a dead task for good, or a waiting one, whose future is then cancelled.

        Raises KeyError if the task is running, or is not in the file.
        """
        _check_id(task_id)
        self._writer.check_open()

        def remove_dead(store: Store) -> None:
            self._find_dead(store, task_id, "dead or waiting")
            store.apply([removal(task_id)], sync=True)

        if not self._runner.discard(task_id):
            self._writer.call(remove_dead)

    def close(self, timeout: float | None = None) -> None:
        """Refuse new tasks, wait for the others and their retries, and release the file.

        Tasks that have not finished after `timeout` seconds stay in the file for `recover`.
        The pool stays open.
        """
        patience = time_limit("timeout", timeout)
        if self._writer.inherited:
            return
        if self._runner.called_by_task():
            raise RuntimeError("a journal cannot be closed by one of its own tasks")
        try:
            self._runner.wait(patience)
        finally:
            see_through(self._release)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __del__(self) -> None:
        if hasattr(self, "_runner"):
            self._runner.forget()

    def _release(self) -> None:
        try:
            self._runner.stop()
        finally:
            self._writer.close()
            self._finalizer.detach()

    def _check_registered(self, name: str) -> None:
        if name not in self._runner.functions:
            raise ValueError(f"no task is registered as {name!r}; call register() first")

    def _find_dead(self, store: Store, task_id: int, wanted: str) -> Row:
        row = store.dead_row(task_id)
        if row is None:
            raise KeyError(f"the journal {self._path!r} has no {wanted} task {task_id}")
        return row


def _check_id(task_id: int) -> None:
    if not isinstance(task_id, int) or isinstance(task_id, bool):
        raise TypeError(f"task_id must be the id of a task, not {task_id!r}")
