"""What the executors of threads and of processes have in common."""

from __future__ import annotations

from functools import partial

from pyworkq._engine import cancel_queued
from pyworkq._options.view import Submitter
from pyworkq._pool import policies
from pyworkq._util import checks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from threading import Thread
    from types import EllipsisType
    from typing import Any, TypeVar

    from pyworkq._drain import Drained
    from pyworkq._engine import Task
    from pyworkq._observe.diagnosis import Diagnosis
    from pyworkq._pool.pool import Handle, Pool
    from pyworkq._pool.sizing import Sizing
    from pyworkq._stats import PoolStats

    AnyPool = TypeVar("AnyPool", bound=Pool)


def _report_refusal(pool: Pool) -> None:
    from pyworkq._observe.alerts import report_refusal

    report_refusal(pool)


def _report_long_runs(pool: Pool, threads: list[Thread]) -> None:
    from pyworkq._observe.long_runs import warn_of_long_runs

    warn_of_long_runs(pool, threads)


class PoolExecutor(Submitter):
    """An executor that owns a pool, as a view does not."""

    _pyworkq_pool: Pool

    def _pyworkq_new_pool(
        self, kind: type[AnyPool], name: str, sizing: Sizing, queue_timeout: float | None
    ) -> AnyPool:
        if queue_timeout == 0:
            raise ValueError("queue_timeout must be greater than 0; for no queue, use queue_size=0")
        return kind(
            self,
            sizing,
            sizing.limits(),
            checks.seconds("queue_timeout", queue_timeout),
            name=name,
            report_refusal=_report_refusal,
            report_long_runs=_report_long_runs,
        )

    def _pyworkq_open(
        self,
        pool: Pool,
        handle: Handle,
        policy: Any,
        on_error: Callable[[Task, BaseException], object] | None,
    ) -> None:
        checks.optional_handler("on_error", on_error)
        decide, handle.on_error = policies.resolve(policy), on_error
        if isinstance(policy, policies.Overflow):
            handle.overflows_to = policy.executor
        pool.reports_errors, pool.discards = on_error is not None, decide is policies.discard
        pool.blocks = policy == "block" or isinstance(policy, policies.Block)
        if pool.sizing.queue_size is not None:
            # Now, since in an overloaded process the first refusal could wait seconds for it.
            import pyworkq._observe.alerts  # noqa: F401
        pool.open()
        self._attach(handle, partial(policies.after_expiry, decide) if pool.expires else decide)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Refuse new tasks. Queued ones still run, unless `cancel_futures` is true.

        With `wait`, return once every task and callback has run and the threads have ended.
        """
        self._pyworkq_pool.stop_intake()
        if cancel_futures:
            try:
                cancel_queued([self._pyworkq_pool])
            finally:  # not sooner, or a worker would come free and start a queued task
                self._pyworkq_pool.request_stop()
        if wait:
            self._pyworkq_pool.join()
            if self._pyworkq_pool.report_due > 0:  # it has refused a task
                from pyworkq._observe.alerts import wait_for_report

                wait_for_report(self._pyworkq_pool)

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> Any:
        pool = self._pyworkq_pool
        try:
            if pool is not None and isinstance(error, KeyboardInterrupt):
                pool.interrupt()
            return super().__exit__(kind, error, traceback)
        except KeyboardInterrupt:
            if pool is not None:
                pool.interrupt()
            raise

    def drain(self, timeout: float | None) -> Drained:
        """Wait up to `timeout` seconds for the tasks, cancel what has not started, and shut down.

        Meanwhile only the pool's own tasks may submit. Returns the cancelled tasks as `.unstarted`,
        and the ones that are still running as `.running`.
        """
        from pyworkq._drain import drain_pools

        return drain_pools([self._pyworkq_pool], timeout)

    def resize(
        self,
        *,
        max_workers: int | EllipsisType = ...,
        core_workers: int | EllipsisType | None = ...,
        queue_size: int | EllipsisType | None = ...,
        keep_alive: float | EllipsisType | None = ...,
        per_key: int | EllipsisType = ...,
        rate: float | EllipsisType | None = ...,
        rate_per_key: float | EllipsisType | None = ...,
        warn_after: float | EllipsisType | None = ...,
    ) -> None:
        """Change the given settings of a live pool: all of them or, on an error, none.

        Queued tasks stay. Workers above a lower maximum leave as they finish their tasks.
        """
        given = {
            "max_workers": max_workers,
            "core_workers": core_workers,
            "queue_size": queue_size,
            "keep_alive": keep_alive,
            "per_key": per_key,
            "rate": rate,
            "rate_per_key": rate_per_key,
            "warn_after": warn_after,
        }
        self._pyworkq_pool.resize(
            {name: value for name, value in given.items() if value is not ...}
        )

    def prestart(self) -> int:
        """Start the core workers now, and return how many that was."""
        return self._pyworkq_pool.prestart(self._pyworkq_handle)

    def stats(self) -> PoolStats:
        """Return the pool's sizes, counters and timings at this moment."""
        return self._pyworkq_pool.stats()

    def diagnose(self, interval: float = 0.2) -> Diagnosis:
        """Watch the workers for `interval` seconds and say why they are busy, even if all hang."""
        from pyworkq._observe.diagnosis import diagnose

        return diagnose(self._pyworkq_pool, interval)
