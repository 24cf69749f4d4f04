"""Gets jobs that must not be lost onto a pool that may be full, whatever its policy."""

from abc import ABC, abstractmethod
from collections import deque
from concurrent.futures import Future
from functools import partial
from typing import Any

from pyworkq._after_fork import repair_in_forked_child
from pyworkq._errors import RejectedExecutionError
from pyworkq._executor import ThreadPoolExecutor
from pyworkq._interruption import see_through
from pyworkq._policies import discard
from pyworkq._timer import Timer

# How long a place in the window stays empty after the pool has dropped its job.
_PAUSE = 0.05


class Job(ABC):
    """A task for a `Feeder`, which sees to it that `run` or `strand` is called.

    After an interruption either may be called again, so the job must see to it that it acts once.
    """

    due = True  # until it starts or is withdrawn
    queued: Future[Any] | None = None  # while the pool has the job

    def __call__(self) -> None:
        self.due = False
        self.run()

    def withdraw(self) -> None:
        """Give back the job's place in the pool or the backlog."""
        self.due = False
        if (queued := self.queued) is not None:
            queued.cancel()

    @abstractmethod
    def run(self) -> None:
        """Do the work, on the pool."""

    @abstractmethod
    def strand(self) -> None:
        """Learn, on any thread, that the pool will not run this job."""


class Feeder:
    """All that the journal and tickets ask of a pool.

    Jobs that the pool has dropped, or that could fill it, wait in a backlog. The pool has only a
    window of that at a time, so there is room for new work and no queue of ours to expire in.
    """

    def __init__(self, pool: ThreadPoolExecutor, name: str) -> None:
        if not isinstance(pool, ThreadPoolExecutor):
            raise TypeError(f"pool must be a pyworkq.ThreadPoolExecutor, not {type(pool)!r}")
        if pool._core is None:
            raise TypeError(
                "pool must run on pyworkq's own workers, and this one runs the stdlib's code, "
                "as under gevent or in a subclass that builds on the stdlib's workers"
            )
        self._pool = pool  # a pool whose executor is freed shuts down
        self._core = pool._core
        # Not a daemon: the interpreter must not exit over a job that is on its way.
        self.helper = Timer(name, daemon=False)
        self._start_afresh()
        repair_in_forked_child(self, Feeder._start_afresh)

    def _start_afresh(self) -> None:
        # Only the helper changes these, since nothing interrupts its thread.
        self._backlog: deque[Job] = deque()
        self._window: set[Job] = set()

    @property
    def pool_closed(self) -> bool:
        return self._core.closed

    def submit(self, job: Job) -> RejectedExecutionError | None:
        """Offer `job` under the pool's policy. Return the refusal, if that is to discard it."""
        queued = self._pool.submit(job)
        if self._pool._policy is discard and queued.done() and job.due:
            error = _rejection(queued)
            if error is not None and error.reason == "discarded":
                return error
        self._watch(job, queued)
        return None

    def put(self, job: Job) -> bool:
        """Queue `job` now or in its turn for room, without waiting. False if it is stranded."""
        try:
            queued = self._core.submit_in_turn(job)
        except Exception:  # shut down, or no worker could be started
            job.strand()
            return False
        self._watch(job, queued)
        return True

    def put_sparingly(self, job: Job) -> None:
        """As `put`, but leave a bounded pool room for new work."""
        if self._core.sizing.queue_size is None:
            self.put(job)
        else:
            self._pass_to_helper(job, 0)

    def _watch(self, job: Job, queued: Future[Any]) -> None:
        job.queued = queued
        queued.add_done_callback(lambda done: see_through(partial(self._left_pool, job, done)))

    def _left_pool(self, job: Job, queued: Future[Any]) -> None:
        job.queued = None
        if job.due and _rejection(queued) is None:
            job.due = False
            see_through(job.strand)
        if job in self._window:
            self._pass_to_helper(job, _PAUSE if job.due else 0)
        elif job.due:
            self._pass_to_helper(job, 0)

    def _pass_to_helper(self, job: Job, delay: float) -> None:
        try:
            self.helper.call_later(delay, partial(self._refill, job))
        except RuntimeError:  # no thread can start, as at interpreter exit
            self._window.discard(job)
            for each in job, *self._backlog.copy():
                if each.due:
                    each.due = False
                    each.strand()

    def _refill(self, job: Job) -> None:
        """Take in a job that the pool does not have, and fill the window."""
        if job in self._window:
            self._window.discard(job)
            self._backlog.appendleft(job)
        else:
            self._backlog.append(job)
        while self._backlog and len(self._window) < self._window_size():
            job = self._backlog.popleft()
            if job.due:
                self._window.add(job)
                if not self.put(job):
                    self._window.discard(job)

    def _window_size(self) -> float:
        """A job for each worker, but no more than half of the pool's room."""
        workers, queue_size = self._core.sizing.max_workers, self._core.sizing.queue_size
        if queue_size is None or queue_size >= workers:
            return workers
        return (workers + queue_size) / 2


def _rejection(queued: Future[Any]) -> RejectedExecutionError | None:
    error = None if queued.cancelled() else queued.exception()
    return error if isinstance(error, RejectedExecutionError) else None
