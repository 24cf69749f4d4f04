"""The thread that uses a journal's store, and shares each commit among all who wait for one.

A thread of its own, rather than a leader among the callers, so that the main thread never holds
what the others need: Ctrl-C or a signal handler can interrupt it at any point. Any other thread
commits for itself while there is nobody to share with, which saves two hand-overs.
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

_spare_turns: list[Any] = []  # reused, since a fork's hooks cannot be removed


def _new_turn() -> Any:
    """Return a lock for using a store. A fork waits for it, or could inherit SQLite's own held."""
    with suppress(IndexError):
        return _spare_turns.pop()
    turn: Any = threading.RLock()
    if hasattr(os, "register_at_fork"):  # methods in C, so that no signal comes in between
        os.register_at_fork(
            before=turn.acquire, after_in_parent=turn.release, after_in_child=turn._at_fork_reinit
        )
    return turn


class _Request:
    """A change to commit or a function of the store to call, and then its outcome."""

    __slots__ = ("answered", "error", "result", "sync", "work")

    def __init__(self, work: Any, sync: bool) -> None:
        self.work = work
        self.sync = sync
        self.result: Any = None
        self.error: Exception | None = None
        self.answered = threading.Lock()
        self.answered.acquire()


class Writer:
    """Lends a `Store` to any number of threads, and closes it in the end."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._requests: SimpleQueue[_Request | None] = SimpleQueue()
        self._turn = _new_turn()
        self._shared = False  # whether the last commit had company
        self._main_thread = threading.main_thread().ident
        self._refusal: str | None = None
        self._released: Future[None] = Future()
        self.inherited = False
        # A daemon, because it has to outlive the pools, which drain at interpreter exit.
        self._thread = threading.Thread(target=self._serve, name="pyworkq-journal", daemon=True)
        start_thread(self._thread)
        repair_in_forked_child(self, Writer._disown)

    def write(self, change: Change, *, sync: bool) -> None:
        """Return once `change` is committed; see `Store.apply`."""
        request = _Request(change, sync)
        if self._shared or threading.get_ident() == self._main_thread or not self._try(request):
            self._ask(request)

    def call(self, function: Callable[[Store], T]) -> T:
        """Return `function(store)`."""
        result: T = self._ask(_Request(function, False))
        return result

    def close(self) -> None:
        """Answer what was asked so far, and close the store."""
        self._requests.put(None)
        # A collection can run this on any thread.
        if not self.inherited and threading.current_thread() is not self._thread:
            self._released.result()  # before 3.13, a join after an interrupted one does not wait
            self._thread.join()

    def check_open(self) -> None:
        if self._refusal is not None:
            raise self._refused()

    def _try(self, request: _Request) -> bool:
        """Commit on this thread, unless somebody else is using the store or waiting for it."""
        if not self._requests.empty() or not self._turn.acquire(blocking=False):
            return False
        try:
            self.check_open()
            self._commit([request])
        finally:
            self._turn.release()
        if request.error is not None:
            raise request.error
        return True

    def _ask(self, request: _Request) -> Any:
        self.check_open()
        self._requests.put(request)
        # Read after the put: either the thread's last sweep sees the request, or we see this.
        if self._refusal is not None and request.answered.locked():
            raise self._refused()
        request.answered.acquire()
        if request.error is not None:
            raise request.error
        return request.result

    def _serve(self) -> None:
        try:
            while self._serve_batch():
                pass
        finally:
            self._refusal = "is closed"
            self._refuse_waiting()
            try:
                with self._turn:
                    self._store.close()
            except JournalError as error:  # every task is still in the file
                logger.warning("%s", error)
            finally:
                _spare_turns.append(self._turn)
                self._released.set_result(None)

    def _serve_batch(self) -> bool:
        """Answer the requests that gathered during the last commit. Return False to stop.

        Waiting for more would make larger batches, but was slower on a fast disk: the callers'
        own work then no longer overlaps the commits.
        """
        writes = []
        request = self._requests.get()
        with self._turn:
            while request is not None:
                if callable(request.work):
                    self._perform(request)
                    request.answered.release()
                else:
                    writes.append(request)
                if len(writes) == LARGEST_BATCH or self._requests.empty():
                    break
                request = self._requests.get()
            if writes:
                self._commit(writes)
                self._shared = len(writes) > 1 or not self._requests.empty()
        for each in writes:
            each.answered.release()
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

    def _refuse_waiting(self) -> None:
        with suppress(Empty):
            while True:
                if (request := self._requests.get_nowait()) is not None:
                    request.error = self._refused()
                    request.answered.release()

    def _refused(self) -> JournalError:
        return JournalError(f"the journal {self._store.path!r} {self._refusal}")

    def _disown(self) -> None:
        self.inherited = True
        self._refusal = "belongs to the process that opened it, not to a forked child"
        self._requests = SimpleQueue()
