"""Gets the tasks that were already on disk to the runner, a few thousand at a time.

All of it happens on one helper thread, which needs no lock and which no signal interrupts.
"""

import os
import time
import weakref
from contextlib import suppress
from functools import partial

from pyworkq._engine import DelayedCall, Helper, call_when_done, is_exiting
from pyworkq._journal import folder, layout
from pyworkq._journal.backlog import PAGE, Backlog
from pyworkq._journal.calls import make_call
from pyworkq._journal.runner import Runner
from pyworkq._journal.store import Store, removal, update
from pyworkq._journal.task import JournalError, JournalFuture, JournalStats, Row
from pyworkq._journal.writer import Writer
from pyworkq._pool.resubmit import Resubmitter
from pyworkq._util.log import logger

# The most recovered tasks that are in memory with their arguments, from loading to their end.
WINDOW = 5000
# How often a journal in a folder scans for orphans, once `recover` has been called.
SCAN_SECONDS = 2.0


class Recovery:
    """An open journal's stored tasks. The exporters read its `path`, `pool_name` and `stats`."""

    def __init__(
        self, store: Store, writer: Writer, runner: Runner, resubmitter: Resubmitter
    ) -> None:
        self.path = store.path
        self.pool_name = resubmitter.pool_name
        self._helper = Helper("pyworkq-journal-recovery", daemon=True)
        self._store = store
        self._writer = writer
        self._runner = runner
        self._resubmitter = resubmitter
        self._backlog = Backlog(writer, runner.new_future)
        self._window: set[JournalFuture] = set()
        self._warnings: set[str] = set()
        self._unusable: set[tuple[str, int]] = set()  # paths and inodes, which scans skip
        self._next_scan: DelayedCall | None = None

    def recover(self) -> list[JournalFuture]:
        if not self._backlog.dormant and not self._store.in_folder:
            return []
        return make_call(self._helper, self._recover)

    def requeue(self, task_id: int) -> JournalFuture:
        return make_call(self._helper, partial(self._requeue, task_id))

    def discard(self, task_id: int) -> None:
        # A loaded task needs no helper, so its future's callbacks run on the caller's thread.
        if not self._runner.discard(task_id):
            make_call(self._helper, partial(self._discard, task_id))

    def stats(self) -> JournalStats:
        unloaded, unloaded_since = self._backlog.count()
        loaded, since = self._runner.count_waiting(each.task_id for each in self._window.copy())
        age = max(0.0, time.time() - min(since, unloaded_since))
        dead = len(self._store.dead_ids)
        return JournalStats(unloaded + loaded, len(self._runner.running), dead, age)

    def wait(self, timeout: float) -> None:
        self._runner.wait(timeout, self._backlog.upcoming)

    def stop(self) -> None:
        """Once the runner is closed, cancel the futures of the tasks that are left."""
        if self._next_scan is not None:
            self._next_scan.cancel()
        if self._backlog.due or self._helper.is_busy:
            make_call(self._helper, self._backlog.abandon)

    def _requeue(self, task_id: int) -> JournalFuture:
        ids = [task_id] if task_id in self._store.dead_ids else []
        if not (found := self._writer.call(partial(Store.rows_among, ids=ids))):
            raise KeyError(f"the journal {self.path!r} has no dead task {task_id}")
        row, future = Row(*found[0][:3]), self._runner.new_future(task_id)
        self._runner.check_registered(row.name)
        self._writer.write(update(row), sync=True)
        self._runner.resume(row, future, time.time())
        return future

    def _discard(self, task_id: int) -> None:
        if task_id in self._store.dead_ids or self._backlog.has(task_id):
            self._writer.write(removal(task_id), sync=True)
            self._backlog.remove(task_id)
        elif not self._runner.discard(task_id):  # it may have been loaded meanwhile
            raise KeyError(f"the journal {self.path!r} has no dead or waiting task {task_id}")

    def _recover(self) -> list[JournalFuture]:
        if self._store.in_folder:
            self._unusable.clear()
            self._scan_later()
            self._adopt_orphans()
        return self._start_dormant()

    def _scan_later(self) -> None:
        if self._next_scan is not None:
            self._next_scan.cancel()
        # A weak reference, so that the timer keeps no dropped journal open.
        scan = partial(Recovery._scan, weakref.ref(self))
        with suppress(RuntimeError):  # no thread can start, as at interpreter exit
            self._next_scan = self._helper.call_later(SCAN_SECONDS, scan)

    @staticmethod
    def _scan(reference: "weakref.ref[Recovery]") -> None:
        if (self := reference()) is not None and self._may_adopt():
            pages = len(self._backlog.dormant)
            try:
                self._adopt_orphans()
                if len(self._backlog.dormant) > pages:
                    self._start_dormant()
            except JournalError as error:
                self._warn_once(f"the journal {self.path!r} cannot start adopted tasks: {error}")
            finally:
                self._scan_later()

    def _may_adopt(self) -> bool:
        return not (self._runner.closing or self._resubmitter.pool_closed or is_exiting())

    def _start_dormant(self) -> list[JournalFuture]:
        recovered: list[JournalFuture] = []
        try:
            names = self._runner.functions.copy()
            for futures, spent in self._backlog.wake(names, self._runner.max_attempts):
                recovered += futures
                for row in spent:
                    self._runner.give_up(row)
                if self._runner.closed:
                    return recovered
        finally:
            self._refill()
        if unknown := self._backlog.dormant_names():
            self._warn_once(
                f"the journal {self.path!r} keeps tasks whose names are not registered: "
                f"{dict(unknown)!r}"
            )
        return recovered

    def _adopt_orphans(self) -> None:
        try:
            self._copy_tasks()  # a full disk may have stopped the last adoption midway
            for path in folder.journals_in(os.path.dirname(self.path)):
                if path != self.path and self._may_adopt() and self._claim(path):
                    self._copy_tasks()
        except JournalError as error:
            self._warn_once(f"the journal {self.path!r} adopts no more tasks for now: {error}")

    def _claim(self, path: str) -> bool:
        file = path, 0
        with suppress(OSError):
            file = path, os.stat(path).st_ino
        try:
            return file not in self._unusable and folder.claim(path, self.path, self._writer.call)
        except JournalError as error:
            if not layout.is_temporary(error.__cause__):
                self._unusable.add(file)
            self._warn_once(f"the journal {self.path!r} does not adopt {path!r}: {error}")
            return False

    def _copy_tasks(self) -> None:
        for rows in folder.copy_tasks(self.path, self._writer.call):
            self._backlog.add([(row.id, row.name) for row in rows if row.state != "dead"])
            if not self._may_adopt():
                return

    def _warn_once(self, message: str) -> None:
        """Log the message only once, although every scan meets the same problem."""
        if message not in self._warnings:
            self._warnings.add(message)
            logger.warning("%s", message)

    def _has_room(self) -> bool:
        return bool(self._backlog.due) and len(self._window) <= WINDOW - PAGE

    def _refill(self) -> None:
        try:
            while self._has_room() and self._can_run():
                for row, future, since in self._backlog.load():
                    self._window.add(future)
                    future.add_done_callback(self._window.discard)
                    call_when_done(future, self._ended)
                    self._runner.resume(row, future, since)
        except JournalError as error:
            logger.error("the tasks that wait in the file stay there: %s", error)
            self._backlog.abandon()
        if not self._can_run():
            self._backlog.abandon()

    def _can_run(self) -> bool:
        return not self._runner.closed and not self._resubmitter.pool_closed

    def _ended(self, future: object) -> None:
        if self._has_room() and not self._runner.closed:
            self._helper.call_soon_or_here(self._refill)
