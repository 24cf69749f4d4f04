"""The executor: the public face of a pool."""

from __future__ import annotations

from concurrent.futures.thread import ThreadPoolExecutor as StdlibExecutor

from pyworkq._compat.patches import yields_to_patch
from pyworkq._engine import (
    ExecutorBase,
    add_native_methods,
    submit_loop,
    threads_are_green,
)
from pyworkq._pool.pool import Handle, Pool
from pyworkq._pool.sizing import Sizing, default_max_workers
from pyworkq._pool.threads import setup_for
from pyworkq._pool_executor import PoolExecutor
from pyworkq._util import checks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from threading import Thread
    from typing import Any, Literal, Self, overload

    from pyworkq._engine import Future, NativeFunction, Task
    from pyworkq._pool.policies import PolicyName
    from pyworkq._pool.sizing import Growth

    Policy = Callable[[Task, "ThreadPoolExecutor"], Future[Any]]

    class PrivateAttributes:
        """They keep the stdlib's types."""

else:
    from pyworkq._compat.private_attributes import PrivateAttributes

_OUR_THREAD_STARTER = PrivateAttributes._adjust_thread_count  # type: ignore[attr-defined]


@add_native_methods
class ThreadPoolExecutor(PrivateAttributes, PoolExecutor, StdlibExecutor):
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
    rate_per_key: the same for the tasks of each key.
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
        rate_per_key: float | None = None,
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
        sizes = max_workers, core_workers, queue_size, keep_alive, growth
        sizing = Sizing(*sizes, per_key, rate, warn_after, rate_per_key)
        name = str(thread_name_prefix or f"ThreadPoolExecutor-{self._counter()}")  # type: ignore[attr-defined]
        pool = self._pyworkq_new_pool(Pool, name, sizing, queue_timeout)
        handle = Handle(pool)
        handle.setup = setup = setup_for(type(self), initializer, initargs, ctxkwargs)
        handle.thread_factory = thread_factory
        pool.copy_context, pool.adapts_tasks = copy_context, setup.adapts_tasks
        pool.has_thread_factory = thread_factory is not None
        pool.has_user_code = pool.has_thread_factory or setup.has_user_code
        self._pyworkq_open(pool, handle, policy, on_error)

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

    shutdown = yields_to_patch(PoolExecutor.shutdown)
