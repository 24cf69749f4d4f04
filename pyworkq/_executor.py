"""The executor: the public face of a pool."""

from __future__ import annotations

from concurrent.futures.thread import ThreadPoolExecutor as StdlibExecutor
from functools import partial

from pyworkq._compat.patches import yields_to_patch
from pyworkq._engine import (
    ExecutorBase,
    add_native_methods,
    cancel_queued,
    submit_loop,
    threads_are_green,
)
from pyworkq._options.view import Submitter
from pyworkq._pool import policies
from pyworkq._pool.pool import Handle, Pool
from pyworkq._pool.sizing import Sizing, default_max_workers
from pyworkq._pool.threads import setup_for
from pyworkq._util import checks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from threading import Thread
    from types import EllipsisType
    from typing import Any, Literal, Self, overload

    from pyworkq._drain import Drained
    from pyworkq._engine import Future, NativeFunction, Task
    from pyworkq._observe.diagnosis import Diagnosis
    from pyworkq._pool.policies import PolicyName
    from pyworkq._pool.sizing import Growth
    from pyworkq._stats import PoolStats

    Policy = Callable[[Task, "ThreadPoolExecutor"], Future[Any]]

    class PrivateAttributes:
        """They keep the stdlib's types."""

else:
    from pyworkq._compat.private_attributes import PrivateAttributes

_OUR_THREAD_STARTER = PrivateAttributes._adjust_thread_count  # type: ignore[attr-defined]


def _report_refusal(pool: Pool) -> None:
    from pyworkq._observe.alerts import report_refusal

    report_refusal(pool)


def _report_long_runs(pool: Pool, threads: list[Thread]) -> None:
    from pyworkq._observe.long_runs import warn_of_long_runs

    warn_of_long_runs(pool, threads)


@add_native_methods
class ThreadPoolExecutor(PrivateAttributes, Submitter, StdlibExecutor):
    """A pool of threads. With the first four arguments alone, it is the stdlib's, only faster.

    queue_size: how many tasks may wait. None is unbounded, and 0 is direct handoff.
    policy: what `submit` does when there is no room: "abort", "caller_runs", "discard",
        "discard_oldest", "block", `Block(timeout)`, `Overflow(executor)`, or a callable
        `(task, pool)` that returns a future.
    core_workers: idle workers above this number retire. None means that none do.
    keep_alive: how many seconds such a worker idles first. None is for ever.
    growth: "eager" starts threads and then queues. "queue_first" fills the core, then the
        queue, and only then grows to `max_workers`.
    queue_timeout: a task that has waited this many seconds is failed instead of started.
    thread_factory: makes each thread; called like `threading.Thread(target=..., name=...)`.
    copy_context: run each task in a copy of its submitter's context variables.
    on_error: called with `(task, exception)` for every task that raises.
    per_key: how many tasks with equal keys may run at a time. See `options`.
    rate: at most this many tasks start in a second, evenly spaced.
    warn_after: a task that has run for this many seconds is logged once, with its stack.
    """

    __module__ = "pyworkq"
    _pyworkq_pool: Pool

    def __init__(
        self,
        max_workers: int | None = None,
        thread_name_prefix: str = "",
        initializer: Callable[..., object] | None = None,
        initargs: tuple[Any, ...] = (),
        *,
        queue_size: int | None = None,
        policy: PolicyName | Policy = "abort",
        core_workers: int | None = None,
        keep_alive: float | None = 60.0,
        growth: Growth = "eager",
        queue_timeout: float | None = None,
        thread_factory: Callable[..., Thread] | None = None,
        copy_context: bool = False,
        on_error: Callable[[Task, BaseException], object] | None = None,
        per_key: int = 1,
        rate: float | None = None,
        warn_after: float | None = None,
        **ctxkwargs: Any,
    ) -> None:
        if threads_are_green() or type(self)._adjust_thread_count is not _OUR_THREAD_STARTER:
            from pyworkq._compat.stdlib_mode import init_in_stdlib_mode

            init_in_stdlib_mode(ThreadPoolExecutor, locals())
            return
        if max_workers is None:
            max_workers = default_max_workers()
        checks.optional_callable("thread_factory", thread_factory)
        checks.optional_handler("on_error", on_error)
        if queue_timeout == 0:
            raise ValueError("queue_timeout must be greater than 0; for no queue, use queue_size=0")
        decide = policies.resolve(policy)
        sizing = Sizing(
            max_workers, core_workers, queue_size, keep_alive, growth, per_key, rate, warn_after
        )
        timeout = checks.seconds("queue_timeout", queue_timeout)
        name = str(thread_name_prefix or f"ThreadPoolExecutor-{self._counter()}")  # type: ignore[attr-defined]
        pool = Pool(
            self,
            sizing,
            sizing.limits(),
            timeout,
            name=name,
            report_refusal=_report_refusal,
            report_long_runs=_report_long_runs,
        )
        handle = Handle(pool)
        handle.setup = setup = setup_for(type(self), initializer, initargs, ctxkwargs)
        handle.thread_factory, handle.on_error = thread_factory, on_error
        if isinstance(policy, policies.Overflow):
            handle.overflows_to = policy.executor
        pool.copy_context, pool.adapts_tasks = copy_context, setup.adapts_tasks
        pool.reports_errors, pool.discards = on_error is not None, decide is policies.discard
        pool.blocks = policy == "block" or isinstance(policy, policies.Block)
        pool.has_thread_factory = thread_factory is not None
        pool.has_user_code = pool.has_thread_factory or setup.has_user_code
        if queue_size is not None:
            # Now, since in an overloaded process the first refusal could wait seconds for it.
            import pyworkq._observe.alerts  # noqa: F401
        pool.open()
        self._attach(handle, decide if timeout is None else partial(policies.after_expiry, decide))

    _our_defaults = __init__.__kwdefaults__  # as they are before any patch

    def __copy__(self) -> Self:
        """Another executor for the same pool."""
        duplicate = ExecutorBase.__new__(type(self))
        vars(duplicate).update(vars(self))
        if self._pyworkq_pool is not None:
            duplicate._attach(self._pyworkq_handle, self._pyworkq_policy, self)
        return duplicate

    if TYPE_CHECKING:

        @overload
        def parallel_for(
            self,
            native_fn: NativeFunction,
            n: int,
            *args: object,
            chunk: int | None = None,
            reduce: None = None,
        ) -> Future[None]: ...
        @overload
        def parallel_for(
            self,
            native_fn: NativeFunction,
            n: int,
            *args: object,
            chunk: int | None = None,
            reduce: Literal["sum", "min", "max"],
        ) -> Future[Any]: ...

    def parallel_for(
        self,
        native_fn: NativeFunction,
        n: int,
        *args: object,
        chunk: int | None = None,
        reduce: str | None = None,
    ) -> Future[Any]:
        """Have the workers call `native_fn(start, stop, *args)` over `range(n)`, without the GIL.

        Returns one future, and counts as one task. `chunk` fixes the length of each range.
        With `reduce`, the result is the sum, least or greatest of what the calls return.
        """
        if chunk is not None and checks.count("chunk", chunk) == 0:
            raise ValueError("chunk must be None or > 0")
        return submit_loop(self, native_fn, (checks.count("n", n), *args), chunk or 0, reduce)

    @yields_to_patch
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
