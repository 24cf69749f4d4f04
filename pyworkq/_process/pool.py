"""A pool whose workers each have a process."""

import math
import os
import sys
import threading
import weakref
from collections import Counter
from collections.abc import Callable
from multiprocessing.util import Finalize
from typing import Any

from pyworkq._engine import (
    CURSOR_COUNT,
    Runner,
    Task,
    WorkerView,
    cancel_queued,
    is_exiting,
    live_pools,
    monotonic,
)
from pyworkq._pool import process_hooks
from pyworkq._pool.pool import Pool
from pyworkq._pool.threads import WorkerSetup
from pyworkq._process.batches import BatchedMap
from pyworkq._process.child import Settings
from pyworkq._process.launcher import Launcher
from pyworkq._process.worker import ProcessWorker
from pyworkq._util.after_fork import repair_in_forked_child

_BEFORE_QUEUES_CLOSE = 20  # among multiprocessing's finalizers


class ProcessPool(Pool):
    launcher: Launcher
    settings: Settings
    max_tasks_per_child: int

    def open(self) -> None:
        self.has_runners = self.has_user_code = True
        self._opened_in = os.getpid()
        self._start_afresh()
        repair_in_forked_child(self, ProcessPool._start_afresh)
        super().open()

    def _start_afresh(self) -> None:
        self.adapts_tasks = True  # so that the first submit calls `adapt`
        self.is_interrupted = False
        self.maps: set[BatchedMap] = set()
        self.free_cursors = [*range(CURSOR_COUNT)]
        self.workers_by_thread: dict[threading.Thread, ProcessWorker] = {}
        self.items: Counter[str] = Counter()  # of the maps, to add to the engine's counters
        self.maps_lock = threading.RLock()  # guards the maps and those counts

    # Starting.

    def launch(self) -> None:
        """Start the first processes, before the pool has any thread."""
        if not self.adapts_tasks or self.closed or is_exiting():
            return
        settings = self.settings._replace(outlives_sigterm=process_hooks.drains_at_sigterm)
        core = (
            self.sizing.max_workers
            if self.sizing.core_workers is None
            else self.sizing.core_workers
        )
        if self.launcher.begin(settings, max(core, 1)):
            # A child of multiprocessing joins its own children first, and would wait for ever.
            arguments = weakref.ref(self), self.launcher
            Finalize(self, _close_and_join, arguments, exitpriority=_BEFORE_QUEUES_CLOSE)
        self.adapts_tasks = False

    def adapt(self, handle: Any, fn: Any, args: Any, kwargs: Any) -> Any:
        self.launch()
        return fn, args, kwargs

    def prestart(self, handle: Any) -> int:
        self.launch()
        return super().prestart(handle)

    def cancel_at_close(self, future: Any) -> None:
        self.launch()  # a periodic task is submitted by another thread
        super().cancel_at_close(future)

    def resize(self, changes: dict[str, Any]) -> None:
        super().resize(changes)
        for each in self.maps.copy():
            each.recall_workers()
            each.use_every_worker()

    def note_urgent_task(self) -> None:
        for each in self.maps.copy():
            each.recall_workers()

    def has_more_tasks(self) -> bool:
        return not (self.broken or self.launcher.is_closed) and (
            not self.closed or self.stats().queued > 0
        )

    def fail_initializer(self) -> None:
        self.close(broken=True)

    def break_for(self, cause: BaseException) -> Exception:
        self.broken = self.broken or f"the process pool is not usable any more: {cause}"
        self.close(broken=True)
        return self.closed_error()

    # Stopping.

    def close(self, broken: bool = False) -> None:
        if is_exiting() and isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
            self._cancel_and_interrupt()
        super().close(broken)
        if self.terminated:
            self.launcher.dismiss()

    def interrupt(self) -> None:
        """Ctrl-C has reached the running tasks too, and queued ones must not take their place."""
        self.stop_intake()
        self._cancel_and_interrupt()

    def _cancel_and_interrupt(self) -> None:
        self.is_interrupted = True
        cancel_queued([self])
        self.request_stop()

    def join(self, timeout: float = math.inf) -> None:
        try:
            super().join(timeout)
        except KeyboardInterrupt:
            for pool in live_pools() if is_exiting() else ():  # each will be joined once more
                if isinstance(pool, ProcessPool):
                    pool.interrupt()
            raise
        if timeout == math.inf or not any(each.is_alive() for each in self.threads.copy()):
            self.release_processes()

    def release_processes(self) -> None:
        if self.terminated:
            self.launcher.close()

    @property
    def is_unused_copy(self) -> bool:
        return self.adapts_tasks and self._opened_in != os.getpid()

    def process_ids(self) -> dict[threading.Thread, int]:
        workers = self.workers_by_thread.copy().items()
        return {thread: link.process.pid for thread, each in workers if (link := each.channel)}

    # The items of a batched map, which the engine does not see.

    def counts(self) -> tuple[Any, ...]:
        with self.maps_lock:
            workers, active, largest, queued, *counters = super().counts()
            for place, name in enumerate(("accepted", "completed", "failed", "cancelled")):
                counters[place] += self.items[name]
            queued += sum(each.waiting for each in self.maps.copy())
        return workers, active, largest, max(queued, 0), *counters

    def workers(self) -> list[WorkerView]:
        """To the engine, all that a worker does for a map is one task, as old as the map."""
        views = super().workers()
        for place, view in enumerate(views):
            worker = view.thread and self.workers_by_thread.get(view.thread)
            if worker and view.task and isinstance(view.task.fn, BatchedMap):
                age = min(monotonic() - worker.batch_began, view.running_for)
                views[place] = view._replace(running_for=age)
        return views

    def cancel_unqueued(self) -> None:
        for each in self.maps.copy():
            each.cancel()

    def running_tasks(self) -> list[Task]:
        tasks = [
            task.fn.running_task(task.future) if isinstance(task.fn, BatchedMap) else task
            for task in super().running_tasks()
        ]
        return [task for task in tasks if task is not None]

    def note_unfinished(self, task: Task, has_started: bool) -> None:
        if not isinstance(task.fn, BatchedMap):
            super().note_unfinished(task, has_started)
        elif has_started and (item := task.fn.running_task(task.future)) is not None:
            super().note_unfinished(item, True)


def _close_and_join(reference: Callable[[], ProcessPool | None], launcher: Launcher) -> None:
    """At exit, or once the pool has been freed."""
    if (pool := reference()) is not None:
        pool.close()
        pool.join()
    launcher.close()


class ProcessSetup(WorkerSetup):
    """Gives each worker's thread a process."""

    def __init__(self, pool: ProcessPool) -> None:
        super().__init__()
        self._pool = pool

    def initialize(self) -> tuple[Runner, Callable[[], object]]:
        pool, thread = self._pool, threading.current_thread()
        pool.workers_by_thread[thread] = worker = ProcessWorker(pool)

        def finalize() -> None:
            pool.workers_by_thread.pop(thread, None)
            if pool.terminated:
                pool.launcher.dismiss()  # so that those processes end meanwhile
            worker.close()
            pool.release_processes()

        return worker, finalize
