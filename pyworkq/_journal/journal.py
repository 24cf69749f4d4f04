"""`Journal`: tasks that outlive the process."""

import inspect
import os
from collections.abc import Callable
from functools import partial
from typing import Self

from pyworkq._engine import Helper, options_of_view
from pyworkq._executor import ThreadPoolExecutor
from pyworkq._journal.calls import start_call
from pyworkq._journal.folder import new_store
from pyworkq._journal.ownership import Ownership
from pyworkq._journal.store import Store
from pyworkq._journal.task import JournalFuture, JournalStats, JournalTask, Row, encode_arguments
from pyworkq._pool.resubmit import Resubmitter
from pyworkq._pool.unfinished import as_follow_up
from pyworkq._util import checks
from pyworkq._util.backoff import Backoff

# The most calls of `asubmit` that share a commit or wait for room. Further calls wait their turn.
_SUBMITTING_THREADS = 32


class Journal:
    """Runs tasks on `pool` at least once, by keeping them in the file `path` until they finish.

    A task is started at most `max_attempts` times, crashes included, and is then kept as dead.
    The first retry waits `backoff` seconds, and each further one twice as long, up to
    `max_backoff`. Raises JournalError if the file is in use, damaged, or not a journal.
    """

    __module__ = "pyworkq"

    def __init__(
        self,
        path: str | os.PathLike[str],
        pool: ThreadPoolExecutor,
        max_attempts: int = 3,
        *,
        backoff: float = 0.25,
        max_backoff: float | None = 60.0,
    ) -> None:
        attempts = checks.positive_count("max_attempts", max_attempts)
        pauses = Backoff(backoff, max_backoff)
        resubmitter = Resubmitter(pool, "pyworkq-journal-helper")
        # Other options decide a task's outcome, which the journal would neither see nor record.
        if refused := sorted(options_of_view(pool).keys() - {"priority", "key", "delay"}):
            raise TypeError(
                f"a journal cannot use a view with {' and '.join(refused)}: "
                "it obeys only priority, key and delay, and retries tasks by its own max_attempts"
            )

        self._functions: dict[str, Callable[..., object]] = {}
        self._submitters = Helper("pyworkq-journal-submit", _SUBMITTING_THREADS, daemon=True)
        self._follows_forks = isinstance(path, _Folder)
        open_store = partial(new_store if self._follows_forks else Store, os.fsdecode(path))
        self._open = partial(Ownership, open_store, self._functions, resubmitter, attempts, pauses)
        self._latest = self._open()

    @classmethod
    def in_folder(
        cls,
        folder: str | os.PathLike[str],
        pool: ThreadPoolExecutor,
        max_attempts: int = 3,
        *,
        backoff: float = 0.25,
        max_backoff: float | None = 60.0,
    ) -> Self:
        """Return a journal with a new file in `folder`, which other processes may share.

        Its `recover` also adopts the tasks of files whose owner has gone, and from then on the
        journal adopts such files by itself. In a forked child, it takes another file on first use.
        """
        place = _Folder(os.path.realpath(os.fsdecode(folder)))
        return cls(place, pool, max_attempts, backoff=backoff, max_backoff=max_backoff)

    @property
    def path(self) -> str:
        """The file that this process uses."""
        return self._own().store.path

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

    def submit(self, name: str, /, *args: object, **kwargs: object) -> JournalFuture:
        """Put a task on disk, submit it to the pool, and return the future of its last attempt.

        If this raises, or the pool's policy discards the task, the journal does not keep it.
        """
        self._latest.runner.check_registered(name)
        return self._submit(name, encode_arguments(args, kwargs))

    async def asubmit(self, name: str, /, *args: object, **kwargs: object) -> JournalFuture:
        """As `submit`, but another thread waits for the disk and follows the pool's policy.

        If the await is cancelled, the task is either submitted all the same or never written.
        """
        import asyncio  # slow, and most programs have no use for it

        self._latest.runner.check_registered(name)
        follow_up = self._latest.runner.called_by_task()
        submit = partial(self._submit, name, encode_arguments(args, kwargs), follow_up)
        return await asyncio.wrap_future(start_call(self._submitters, as_follow_up(submit)))

    def recover(self) -> list[JournalFuture]:
        """Start the tasks that an earlier process left unfinished, and return their futures.

        It does not wait for room in the pool. A task whose name is not registered stays in the
        file, for a later call. A task that has used up its attempts becomes dead.
        """
        own = self._own()
        own.runner.check_open()
        return own.recovery.recover()

    def stats(self) -> JournalStats:
        """Count the tasks in the file, without reading it or waiting for anything."""
        own = self._own()
        own.writer.check_open()
        return own.recovery.stats()

    def pending(self) -> list[JournalTask]:
        """Return the tasks in the file that are neither finished nor dead, oldest first."""
        return [row.decode() for row in self._own().writer.call(partial(Store.rows, dead=False))]

    def dead(self) -> list[JournalTask]:
        """Return the tasks that have used up their attempts, oldest first."""
        return [row.decode() for row in self._own().writer.call(partial(Store.rows, dead=True))]

    def requeue(self, task_id: int) -> JournalFuture:
        """Give a dead task `max_attempts` new attempts, and return its future."""
        _check_id(task_id)
        own = self._own()
        own.runner.check_open()
        return own.recovery.requeue(task_id)

    def discard(self, task_id: int) -> None:
        """Remove a dead task for good, or a waiting one, whose future is then cancelled.

        Raises KeyError if the task is running, or is not in the file.
        """
        _check_id(task_id)
        own = self._own()
        own.writer.check_open()
        own.recovery.discard(task_id)

    def close(self, timeout: float | None = None) -> None:
        """Refuse new tasks, wait for the others and their retries, and release the file.

        Tasks that have not finished after `timeout` seconds stay in the file for `recover`.
        The pool stays open.
        """
        self._close(checks.time_limit("timeout", timeout), starts_more=True)

    def _close(self, timeout: float, *, starts_more: bool) -> None:
        if not self._latest.writer.inherited and self._latest.runner.called_by_task():
            raise RuntimeError("a journal cannot be closed by one of its own tasks")
        self._follows_forks = False
        self._latest.close(timeout, starts_more=starts_more)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, KeyboardInterrupt):  # the tasks that wait are safe on disk
            self._close(float("inf"), starts_more=False)
        else:
            self.close()

    def __del__(self) -> None:
        if hasattr(self, "_latest"):
            self._latest.runner.forget()

    def _own(self) -> Ownership:
        """Return this process's file, or an inherited one, which refuses everything."""
        if (latest := self._latest).writer.inherited and self._follows_forks:
            self._latest = latest.successor(self._open)
            if not self._follows_forks:  # a racing `close` may have missed it
                self._latest.close(0)
        return self._latest

    def _submit(self, name: str, arguments: str, follow_up: bool = False) -> JournalFuture:
        own = self._own()
        return own.runner.submit(Row(next(own.store.ids), name, arguments), follow_up=follow_up)


class _Folder(str):
    """How `in_folder` tells the constructor, which a subclass may extend, what its path is."""


def _check_id(task_id: int) -> None:
    if not isinstance(task_id, int) or isinstance(task_id, bool):
        raise TypeError(f"task_id must be the id of a task, not {task_id!r}")
