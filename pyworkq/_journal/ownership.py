"""Builds the parts that serve one open journal file, and closes them in order."""

import weakref
from collections.abc import Callable

from pyworkq._engine import call_uninterrupted, call_when_done, wait
from pyworkq._journal.folder import copy_tasks
from pyworkq._journal.recovery import Recovery
from pyworkq._journal.runner import Runner
from pyworkq._journal.store import Store
from pyworkq._journal.writer import Writer
from pyworkq._observe.metrics import journals
from pyworkq._pool.resubmit import Resubmitter
from pyworkq._util.after_fork import repair_in_forked_child
from pyworkq._util.backoff import Backoff


class Ownership:
    def __init__(
        self,
        open_store: Callable[[], Store],
        functions: dict[str, Callable[..., object]],
        resubmitter: Resubmitter,
        max_attempts: int,
        backoff: Backoff,
    ) -> None:
        self.store = store = open_store()
        try:
            for _ in copy_tasks(store.path, lambda function: function(store)):
                pass
            self.writer = writer = Writer(store)
        except BaseException:
            store.close()
            raise
        try:
            self.runner = Runner(functions, resubmitter, writer, store.path, max_attempts, backoff)
            self.recovery = Recovery(store, self.writer, self.runner, resubmitter)
        except BaseException:
            self.writer.close()
            raise
        # Attempts hold the runner, so the file stays open for them if the journal is dropped.
        self._finalizer = weakref.finalize(self.runner, self.writer.close)
        self._successor: dict[None, Ownership] = {}
        repair_in_forked_child(self.recovery, lambda _: journals.clear())
        journals[id(self.recovery)] = self.recovery

    def successor(self, make: Callable[[], "Ownership"]) -> "Ownership":
        """In a forked child, return the same new ownership to every thread."""
        if not self._successor:
            made = make()
            if self._successor.setdefault(None, made) is not made:
                made.close(0)
        return self._successor[None]

    def close(self, timeout: float, *, starts_more: bool = True) -> None:
        if not self.writer.inherited:
            try:
                if starts_more:
                    self.recovery.wait(timeout)
                else:
                    self._stop_starting()
                    wait(self.runner.unsettled())
            finally:
                call_uninterrupted(self._stop)

    def _stop_starting(self) -> None:
        self.runner.closing = True
        self.runner.stop()
        self.recovery.stop()
        self.runner.stop()  # for the tasks that the recovery was loading

    def _stop(self) -> None:
        journals.pop(id(self.recovery), None)
        try:
            self._stop_starting()
        finally:
            # In a folder, another process would adopt a task that is still running here.
            running = self.runner.unsettled() if self.store.in_folder else []
            for future in running:
                call_when_done(future, self._release_if_idle)
            if not running:
                self._release()

    def _release_if_idle(self, ended: object) -> None:
        if not self.runner.unsettled():
            self._release()

    def _release(self) -> None:
        self.writer.close()
        self._finalizer.detach()
