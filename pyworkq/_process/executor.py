"""The process pool's executor."""

import itertools
import multiprocessing
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures.process import BrokenProcessPool
from concurrent.futures.process import ProcessPoolExecutor as StdlibExecutor
from multiprocessing.context import BaseContext
from typing import TYPE_CHECKING, Any, NoReturn, Self

from pyworkq._engine import (
    ExecutorBase,
    Future,
    Task,
    add_process_methods,
    monotonic,
    offer_call,
    pool_of,
    stdlib_processor_count,
    threads_are_green,
)
from pyworkq._pool.mapping import map_through
from pyworkq._pool.pool import Handle
from pyworkq._pool.sizing import Sizing
from pyworkq._pool_executor import PoolExecutor
from pyworkq._process.batches import BatchedMap
from pyworkq._process.child import Settings
from pyworkq._process.chunks import Chunks, ForEachInChunk
from pyworkq._process.launcher import Launcher
from pyworkq._process.pool import ProcessPool, ProcessSetup
from pyworkq._process.stdlib_mode import in_stdlib_mode, needs_stdlib_mode
from pyworkq._util import checks

if TYPE_CHECKING:
    from pyworkq._pool.policies import PolicyName
    from pyworkq._pool.sizing import Growth

_ONLY_FOR_THREADS = {
    "thread_name_prefix": "use name",
    "thread_factory": "use mp_context to choose how processes start",
    "copy_context": "context variables cannot be sent to another process",
}
_STDLIBS_KEYWORDS = {"max_workers", "mp_context", "initializer", "initargs", "max_tasks_per_child"}
_MOST_WORKERS_ON_WINDOWS = 61  # as in the stdlib
_FEWEST_BATCHED_FOR_A_WORKER = 4
_numbers = itertools.count()


@add_process_methods
class ProcessPoolExecutor(PoolExecutor, StdlibExecutor):
    """A pool of processes. With the first five arguments alone, it is the stdlib's, only faster.

    If a worker dies, only its task fails, with `WorkerDied`. A task that passes its `timeout` has
    its worker killed. Either way, another process takes that worker's place.

    name: the pool's name in reports and metrics.

    The other keywords are those of `ThreadPoolExecutor`.
    """

    __module__ = "pyworkq"
    _pyworkq_pool: ProcessPool
    BROKEN = BrokenProcessPool

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        has_our_keywords = cls is ProcessPoolExecutor and not kwargs.keys() <= _STDLIBS_KEYWORDS
        if needs_stdlib_mode(cls) and not has_our_keywords:
            cls = in_stdlib_mode(cls, ProcessPoolExecutor)
        return ExecutorBase.__new__(cls)

    def __init__(
        self,
        max_workers: int | None = None,
        mp_context: BaseContext | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: tuple[Any, ...] = (),
        *,
        max_tasks_per_child: int | None = None,
        name: str = "",
        queue_size: int | None = None,
        policy: "PolicyName | Callable[[Task, ProcessPoolExecutor], Future[Any]]" = "abort",
        core_workers: int | None = None,
        keep_alive: float | None = 60.0,
        growth: "Growth" = "eager",
        queue_timeout: float | None = None,
        on_error: Callable[[Task, BaseException], object] | None = None,
        per_key: int = 1,
        rate: float | None = None,
        rate_per_key: float | None = None,
        warn_after: float | None = None,
        **others: NoReturn,
    ) -> None:
        for keyword in others:
            hint = f": {_ONLY_FOR_THREADS[keyword]}" if keyword in _ONLY_FOR_THREADS else ""
            raise TypeError(f"ProcessPoolExecutor() does not take the keyword {keyword!r}{hint}")
        if threads_are_green():
            raise RuntimeError(
                "gevent has monkey-patched threading, so only the stdlib's pool works"
            )
        if max_workers is None:
            most = _MOST_WORKERS_ON_WINDOWS if sys.platform == "win32" else sys.maxsize
            max_workers = min(stdlib_processor_count(), most)
        sizes = max_workers, core_workers, queue_size, keep_alive, growth
        sizing = Sizing(*sizes, per_key, rate, warn_after, rate_per_key)
        checks.count("max_workers", max_workers)
        checks.optional_callable("initializer", initializer)
        if mp_context is None:
            mp_context = multiprocessing.get_context("spawn" if max_tasks_per_child else None)
        launcher = Launcher(mp_context)
        if max_tasks_per_child is not None:
            checks.positive_count("max_tasks_per_child", max_tasks_per_child)
            if launcher.forks:
                raise ValueError("max_tasks_per_child is incompatible with the 'fork' start method")
        name = str(name or f"ProcessPoolExecutor-{next(_numbers)}")
        pool = self._pyworkq_new_pool(ProcessPool, name, sizing, queue_timeout)
        pool.launcher, pool.settings = launcher, Settings(initializer, initargs, False)
        pool.max_tasks_per_child = max_tasks_per_child or sys.maxsize
        handle = Handle(pool)
        handle.setup = ProcessSetup(pool)
        self._mp_context, self._max_tasks_per_child = mp_context, max_tasks_per_child
        vars(self).update(_initializer=initializer, _initargs=initargs)
        self._pyworkq_open(pool, handle, policy, on_error)

    if TYPE_CHECKING:
        map = PoolExecutor.map  # for its overloads, which give the type of the results

    def map(  # type: ignore[no-redef]
        self,
        fn: Callable[..., Any],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
        ordered: bool = True,
        return_exceptions: bool = False,
        progress: bool | dict[str, Any] = False,
    ) -> Iterator[Any]:
        """As the thread pool's `map`. A plain one needs no `chunksize`: it finds a size itself.

        With `chunksize`, so many items are one task, for `buffersize`, `progress` and the counters.
        """
        if chunksize < 1:
            raise ValueError("chunksize must be >= 1.")
        if chunksize > 1:
            chunks = Chunks(zip(*iterables, strict=False), chunksize)
            fn, iterables = ForEachInChunk(fn, return_exceptions), (chunks,)
        results = None
        if ordered and buffersize is None and progress is False and self._may_batch():
            deadline = monotonic() + (float("inf") if timeout is None else timeout)
            has_tuples = len(iterables) != 1
            items = list(zip(*iterables, strict=False) if has_tuples else iterables[0])
            if len(items) >= _FEWEST_BATCHED_FOR_A_WORKER * self._max_workers:
                (batched := BatchedMap(self, fn, items, has_tuples)).start()
                results = batched.results(deadline, return_exceptions)
            iterables = tuple(zip(*items, strict=True)) if has_tuples and not results else (items,)
        if results is None:
            options = timeout, buffersize, return_exceptions, ordered, progress
            results = map_through(self, self.submit, fn, iterables, *options)
        return results if chunksize == 1 else chunks.flatten(results, ordered)

    def _may_batch(self) -> bool:
        """Whether nothing needs a future for each item."""
        pool, submit = pool_of(self), getattr(self.submit, "__self__", None)
        return (
            type(self).submit is _OUR_SUBMIT
            and submit is self
            and pool.sizing.queue_size is pool.sizing.rate is pool.sizing.warn_after is None
            and not (pool.reports_errors or pool.expires)
        )

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> Any:
        if error is not None and _asyncio_has_had_ctrl_c():
            self._pyworkq_pool.interrupt()
        return super().__exit__(kind, error, traceback)

    def terminate_workers(self) -> None:
        """Shut down, cancel the queued tasks, and send SIGTERM to every worker."""
        self.shutdown(wait=False, cancel_futures=True)
        self._pyworkq_pool.launcher.signal_all("terminate")

    def kill_workers(self) -> None:
        """As `terminate_workers`, with SIGKILL."""
        self.shutdown(wait=False, cancel_futures=True)
        self._pyworkq_pool.launcher.signal_all("kill")

    def parallel_for(self, *args: object, **kwargs: object) -> NoReturn:
        """Raise TypeError. A native function needs no process, since it runs without the GIL."""
        raise TypeError("a process pool has no parallel_for: use a ThreadPoolExecutor")

    def _submit_indirectly(self, submission: Any, fn: Any, args: Any, kwargs: Any) -> Any:
        """A wrapper around the stdlib's thread pool is not meant for this one."""
        return offer_call(self, self._pyworkq_policy, submission, fn, args, kwargs)

    # The stdlib's private attributes that other code reads.

    @property
    def _max_workers(self) -> int:
        return self._pyworkq_pool.sizing.max_workers

    @_max_workers.setter
    def _max_workers(self, max_workers: int) -> None:
        self._pyworkq_pool.resize({"max_workers": max_workers})

    @property
    def _processes(self) -> dict[int, Any]:  # type: ignore[override]
        """A snapshot. As in the stdlib, it has the process that the last submit asked for."""
        pool = self._pyworkq_pool
        return pool.launcher.at_least(0 if pool.closed else pool.stats().pool_size)

    @property
    def _pending_work_items(self) -> Sized:  # type: ignore[override]
        """Programs take its length, as the number of unfinished tasks."""
        stats = self._pyworkq_pool.stats()
        return range(stats.queued + stats.active)

    def _adjust_process_count(self) -> None:
        """PyTorch calls this and the next to warm its pool up."""
        self.prestart()

    _start_executor_manager_thread = _launch_processes = _adjust_process_count

    @property
    def _broken(self) -> str | bool:  # type: ignore[override]
        return self._pyworkq_pool.broken or False

    @property
    def _shutdown_thread(self) -> bool:  # type: ignore[override]
        return self._pyworkq_pool.shut_down


def _asyncio_has_had_ctrl_c() -> bool:
    """`asyncio.run` cancels its main task, and raises KeyboardInterrupt only once that ends."""
    method = getattr(signal.getsignal(signal.SIGINT), "func", None)
    return bool(getattr(getattr(method, "__self__", None), "_interrupt_count", 0))


_OUR_SUBMIT = ProcessPoolExecutor.submit
