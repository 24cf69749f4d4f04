"""The thread that uses a journal's store, and shares each commit among all who wait for one.

The main thread never commits for itself: Ctrl-C or a signal handler could interrupt it while it
holds the store's lock. Any other thread does so while no other request waits, which saves two
thread switches.
"""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from pyworkq._engine import Future, start_thread
from pyworkq._journal.store import LARGEST_BATCH, Change, Store
from pyworkq._journal.task import JournalError
from pyworkq._util.after_fork import repair_in_forked_child
from pyworkq._util.log import logger

T = TypeVar("T")

_spare_locks: list[Any] = []  # reused, since a fork's hooks cannot be removed


def _new_store_lock() -> Any:
    """Return a lock that a fork waits for, so that no child inherits a locked SQLite mutex."""
    with suppress(IndexError):
        return _spare_locks.pop()
    lock: Any = threading.RLock()
    if hasattr(os, "register_at_fork"):  # methods in C, so that no signal comes in between
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock._at_fork_reinit
        )
    return lock


class _Request:
    """A change to commit or a function of the store to call, and then its outcome."""

    __slots__ = ("done", "error", "result", "sync", "work")

    def __init__(self, work: Any, sync: bool) -> None:
        self.work = work
        self.sync = sync
        self.result: Any = None
        self.error: Exception | None = None
        self.done = threading.Lock()
        self.done.acquire()


class Writer:
    """Lets any number of threads use one `Store`, and closes it in the end."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._requests: SimpleQueue[_Request | None] = SimpleQueue()
        self._lock = _new_store_lock()
        self._batching = False  # whether other requests shared the last commit, or waited for it
        self._main_thread = threading.main_thread().ident
        self._closed_because: str | None = None
        self._released: Future[None] = Future()
        self.inherited = False
        # A daemon, because it has to outlive the pools, which drain at interpreter exit.
        self._thread = threading.Thread(target=self._serve, name="pyworkq-journal", daemon=True)
        start_thread(self._thread)
        repair_in_forked_child(self, Writer._after_fork)

    def write(self, change: Change, *, sync: bool) -> None:
        """Return once `change` is committed; see `Store.apply`."""
        request = _Request(change, sync)
        if (
            self._batching
            or threading.get_ident() == self._main_thread
            or not self._try_commit_here(request)
        ):
            self._send(request)

    def call(self, function: Callable[[Store], T]) -> T:
        """Return `function(store)`."""
        result: T = self._send(_Request(function, False))
        return result

    def close(self) -> None:
        """Finish the queued requests, and close the store."""
        self._requests.put(None)
        # The garbage collector can run this on any thread.
        if not self.inherited and threading.current_thread() is not self._thread:
            self._released.result()  # before 3.13, a join after an interrupted one does not wait
            self._thread.join()

    def check_open(self) -> None:
        if self._closed_because is not None:
            raise self._closed_error()

    def _try_commit_here(self, request: _Request) -> bool:
        """Commit on this thread, unless somebody else is using the store or waiting for it."""
        if not self._requests.empty() or not self._lock.acquire(blocking=False):
            return False
        try:
            self.check_open()
            self._commit([request])
        finally:
            self._lock.release()
        if request.error is not None:
            raise request.error
        return True

    def _send(self, request: _Request) -> Any:
        self.check_open()
        self._requests.put(request)
        # Read after the put: either `_fail_queued` sees the request, or we see the closing.
        if self._closed_because is not None and request.done.locked():
            raise self._closed_error()
        request.done.acquire()
        if request.error is not None:
            raise request.error
        return request.result

    def _serve(self) -> None:
        try:
            while self._serve_batch():
                pass
        finally:
            self._closed_because = "is closed"
            self._fail_queued()
            try:
                with self._lock:
                    self._store.close()
            except JournalError as error:  # every task is still in the file
                logger.warning("%s", error)
            finally:
                _spare_locks.append(self._lock)
                self._released.set_result(None)

    def _serve_batch(self) -> bool:
        """Perform the requests that arrived during the last commit. Return False to stop.

        Waiting for more would make larger batches, but was slower on a fast disk: the callers'
        own work then no longer overlaps the commits.
        """
        writes = []
        request = self._requests.get()
        with self._lock:
            while request is not None:
                if callable(request.work):
                    self._perform(request)
                    request.done.release()
                else:
                    writes.append(request)
                if len(writes) == LARGEST_BATCH or self._requests.empty():
                    break
                request = self._requests.get()
            if writes:
                self._commit(writes)
                self._batching = len(writes) > 1 or not self._requests.empty()
        for each in writes:
            each.done.release()
        return request is not None

    def _commit(self, writes: list[_Request]) -> None:
        try:
            self._store.apply([each.work for each in writes], sync=any(w.sync for w in writes))
        except Exception:
            # One by one, so that a task too large for the disk fails alone.
            self._store.reclaim_log()
            for request in writes:
                self._perform(request)

    def _perform(self, request: _Request) -> None:
        try:
            if callable(request.work):
                request.result = request.work(self._store)
            else:
                self._store.apply([request.work], sync=request.sync)
        except Exception as error:
            request.error = error

    def _fail_queued(self) -> None:
        with suppress(Empty):
            while True:
                if (request := self._requests.get_nowait()) is not None:
                    request.error = self._closed_error()
                    request.done.release()

    def _closed_error(self) -> JournalError:
        return JournalError(f"the journal {self._store.path!r} {self._closed_because}")

    def _after_fork(self) -> None:
        self.inherited = True
        self._closed_because = "belongs to the process that opened it, not to a forked child"
        self._requests = SimpleQueue()
