"""The ways to submit, which a pool shares with the views that `options` makes of it."""

from __future__ import annotations

from concurrent.futures import Executor
from functools import cache

from pyworkq._compat.patches import yields_to_patch
from pyworkq._engine import ExecutorBase, add_view_methods, make_view, map_tasks, options_of_view
from pyworkq._pool.errors import RejectedExecutionError
from pyworkq._pool.policies import overflow_target
from pyworkq._util import checks
from pyworkq._util.coroutines import coroutine_function

TYPE_CHECKING = False
if TYPE_CHECKING:
    import asyncio
    from collections.abc import Callable, Coroutine, Hashable, Iterable, Iterator
    from types import EllipsisType
    from typing import Any, Literal, ParamSpec, Protocol, TypeVar, Unpack, overload

    from pyworkq._engine import Future
    from pyworkq._group.group import Group, MapOptions
    from pyworkq._options.retry import Retry

    P = ParamSpec("P")
    T = TypeVar("T")

    class Call(asyncio.Future[T], Coroutine[Any, Any, T]):
        """What `run` returns: a future that `create_task` also takes."""

    class MapsWithBuffer(Protocol):
        def map(self, fn: Any, /, *, buffersize: int | None) -> Any: ...

    class MapsWithMore(Protocol):
        def map(self, fn: Any, /, *, ordered: bool) -> Any: ...


_LEVELS = {"high": 0, "normal": 1, "low": 2}
_NO_RETRY = None, 0, (), False


@cache  # an import statement in `run` would cost as much as the submit
def _asyncio_run() -> Callable[..., Any]:
    from pyworkq._aio.run import run

    return run


@cache
def _group_class() -> type[Group]:
    from pyworkq._group.group import Group

    return Group


class Submitter(ExecutorBase, Executor):
    if TYPE_CHECKING:  # the engine supplies these

        def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]: ...
        def execute(
            self, fn: Callable[P, object], /, *args: P.args, **kwargs: P.kwargs
        ) -> None: ...

    @coroutine_function
    def run(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Call[T]:
        """For asyncio: have a worker call `fn(*args, **kwargs)`, and return an awaitable result.

        The task runs in a copy of the caller's context variables. Cancelling the await cancels it,
        unless it has started. Under no policy does this block the loop or run the task on it.
        """
        return _asyncio_run()(self, fn, args, kwargs)  # type: ignore[no-any-return]

    if TYPE_CHECKING:
        # Before 3.14 the stdlib has no `buffersize`, so an override need not take it.
        @overload
        def map(
            self,
            fn: Callable[..., T],
            *iterables: Iterable[Any],
            timeout: float | None = None,
            chunksize: int = 1,
        ) -> Iterator[T]: ...
        @overload
        def map(
            self: MapsWithBuffer,
            fn: Callable[..., T],
            *iterables: Iterable[Any],
            timeout: float | None = None,
            chunksize: int = 1,
            buffersize: int | None = None,
        ) -> Iterator[T]: ...
        @overload
        def map(
            self: MapsWithMore,
            fn: Callable[..., T],
            *iterables: Iterable[Any],
            return_exceptions: Literal[False] = False,
            **options: Unpack[MapOptions],
        ) -> Iterator[T]: ...
        @overload
        def map(
            self: MapsWithMore,
            fn: Callable[..., T],
            *iterables: Iterable[Any],
            return_exceptions: bool,
            **options: Unpack[MapOptions],
        ) -> Iterator[T | BaseException]: ...

    @yields_to_patch
    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
        ordered: bool = True,
        return_exceptions: bool = False,
        progress: bool | dict[str, Any] = False,
    ) -> Iterator[Any]:
        """Submit a call of `fn` for each item now, and return an iterator of the results, in order.

        `timeout` counts from this call. With `buffersize`, at most that many tasks are submitted
        ahead of the results taken. `chunksize` has no effect on threads.

        ordered: if false, yield results as they finish, and read the input only `buffersize`
            ahead, by default four times `max_workers`.
        return_exceptions: yield a task's exception in place of its result, and go on.
        progress: show a tqdm bar. A dict is tqdm's keywords.
        """
        call = self, self.submit, fn, iterables, timeout, buffersize, return_exceptions
        if ordered and progress is False:
            return map_tasks(*call, RejectedExecutionError)
        from pyworkq._pool.mapping import map_through

        return map_through(*call, ordered, progress)

    def group(self) -> Group:
        """Return a group of tasks, for `with` or `async with`, whose block waits for them all.

        The first failure stops the group, and the block raises an `ExceptionGroup` of them all.
        """
        return _group_class()(self)

    def options(
        self,
        *,
        priority: Literal["high", "normal", "low"] | EllipsisType = ...,
        key: Hashable = ...,
        timeout: float | EllipsisType | None = ...,
        delay: float | EllipsisType = ...,
        retry: Retry | EllipsisType | None = ...,
    ) -> PoolView:
        """Return a view of the pool whose tasks have these options. It is cheap to make.

        priority: "high", "normal" or "low". The highest that waits starts first.
        key: tasks with equal keys start in order, and within `per_key` and `rate_per_key`.
        timeout: this many seconds after a task starts, its future fails with `TimeoutError`.
        delay: a task is queued no sooner than this many seconds after its submit.
        retry: a `Retry`, which says when a task that fails is tried again.
        """
        level = None
        if priority is not ...:
            if not isinstance(priority, str):
                raise TypeError(f"priority must be 'high', 'normal' or 'low', not {priority!r}")
            if (level := _LEVELS.get(priority)) is None:
                raise ValueError(f"priority must be 'high', 'normal' or 'low', not {priority!r}")
        if timeout is not ...:
            timeout = checks.positive("timeout", timeout)
        if delay is not ...:
            is_past = isinstance(delay, int | float) and delay < 0  # which means now, as in asyncio
            delay = checks.required_seconds("delay", 0 if is_past else delay)
            if delay == float("inf"):
                raise ValueError("delay must be finite")
        retries: object = _NO_RETRY if retry is None else getattr(retry, "_for_engine", ...)
        if retries is ... and retry is not ...:
            raise TypeError(f"retry must be a pyworkq.Retry or None, not {retry!r}")
        view = make_view(PoolView, self, level, key, timeout, delay, retries)
        if (target := self._pyworkq_handle.overflows_to) is not None:
            overflow_target(target, options_of_view(view))  # now, and not once the pool is full
        return view

    def every(
        self, interval: float, fn: Callable[P, object], /, *args: P.args, **kwargs: P.kwargs
    ) -> Future[None]:
        """Run `fn(*args, **kwargs)` now, and then every `interval` seconds.

        Runs never overlap, and missed ones are skipped. A failure goes to `on_error` or the log.
        Cancelling the future that this returns ends the runs, and so does any shutdown.
        """
        from pyworkq._options.periodic import every

        return every(self, interval, fn, args, kwargs)


@add_view_methods
class PoolView(Submitter):
    """What `options` returns: an executor that submits to its pool with those options."""

    __module__ = "pyworkq"

    def __init__(self) -> None:
        raise TypeError("a PoolView comes only from a pool's options()")

    @property
    def _max_workers(self) -> int:
        return self._pyworkq_pool.sizing.max_workers  # type: ignore[no-any-return]

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Do nothing: the pool stays open."""

    def __repr__(self) -> str:
        names = ", ".join(options_of_view(self))  # a key may be a secret
        return f"<view of pool {self._pyworkq_pool.name!r} with {names or 'no options'}>"
