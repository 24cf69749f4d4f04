"""Gets jobs that must not be lost onto a pool that may be full, whatever its policy."""

from abc import ABC, abstractmethod
from concurrent.futures import Future
from functools import partial
from typing import Any

from pyworkq._errors import RejectedExecutionError
from pyworkq._executor import ThreadPoolExecutor
from pyworkq._timer import Timer


class Job(ABC):
    """A task for a `Feeder`, which sees to it that `run` or `strand` is called."""

    started = False
    queued: Future[Any] | None = None  # while the pool has the job

    def __call__(self) -> None:
        self.started = True
        self.run()

    @abstractmethod
    def run(self) -> None:
        """Do the work, on the pool."""

    @abstractmethod
    def strand(self) -> None:
        """Learn, on any thread, that the pool will not run this job."""


class Feeder:
    """Puts jobs in the pool's line for room. It never blocks, or runs anyone's code."""

    def __init__(self, pool: ThreadPoolExecutor, name: str) -> None:
        if not isinstance(pool, ThreadPoolExecutor):
            raise TypeError(f"pool must be a pyworkq.ThreadPoolExecutor, not {type(pool)!r}")
        self._pool = pool  # a pool whose executor is freed shuts down
        self._core = pool._core
        # Not a daemon: the interpreter must not exit over a job that is on its way.
        self.helper = Timer(name, daemon=False)

    def put(self, job: Job) -> None:
        """Queue `job` on the pool, now or in its turn for room."""
        try:
            queued = self._core.submit_in_turn(job)
        except Exception:  # shut down, or no worker could be started
            job.strand()
        else:
            self.watch(job, queued)

    def watch(self, job: Job, queued: Future[Any]) -> None:
        """Take charge of a job that the pool has accepted as `queued`."""
        job.queued = queued
        queued.add_done_callback(partial(self._left_pool, job))

    def _left_pool(self, job: Job, queued: Future[Any]) -> None:
        job.queued = None
        if job.started:
            return
        if not queued.cancelled() and isinstance(queued.exception(), RejectedExecutionError):
            self._put_from_helper(job)  # evicted or expired, perhaps in the middle of a submit
        else:
            job.strand()

    def _put_from_helper(self, job: Job) -> None:
        try:
            self.helper.call_later(0, partial(self.put, job))
        except RuntimeError:  # no thread can start, as at interpreter exit
            job.strand()
