"""A group of tasks that end together."""

from __future__ import annotations

from concurrent.futures import CancelledError

from pyworkq._engine import GroupBase, add_group_methods
from pyworkq._pool.mapping import map_through
from pyworkq._util.coroutines import coroutine_function

TYPE_CHECKING = False
if TYPE_CHECKING:
    import asyncio
    from collections.abc import Callable, Iterable, Iterator
    from typing import Any, Literal, ParamSpec, Self, TypedDict, TypeVar, Unpack, overload

    from pyworkq._engine import Future

    P = ParamSpec("P")
    T = TypeVar("T")

    class MapOptions(TypedDict, total=False):
        timeout: float | None
        chunksize: int
        buffersize: int | None
        ordered: bool
        progress: bool | dict[str, Any]


@add_group_methods
class Group(GroupBase):
    """Tasks that end together. `pool.group()` makes one, for `with` or `async with`.

    Leaving the block waits for every task. The first failure, in a task or in the block, stops the
    group, and the block then raises an `ExceptionGroup` of all the failures.
    """

    __module__ = "pyworkq"

    def __init__(self, *_for_engine: object) -> None:
        pass

    if TYPE_CHECKING:  # add_group_methods supplies these

        def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]: ...
        def execute(
            self, fn: Callable[P, object], /, *args: P.args, **kwargs: P.kwargs
        ) -> None: ...

    if TYPE_CHECKING:

        @overload
        def map(
            self,
            fn: Callable[..., T],
            *iterables: Iterable[Any],
            return_exceptions: Literal[False] = False,
            **options: Unpack[MapOptions],
        ) -> Iterator[T]: ...
        @overload
        def map(
            self,
            fn: Callable[..., T],
            *iterables: Iterable[Any],
            return_exceptions: bool,
            **options: Unpack[MapOptions],
        ) -> Iterator[T | BaseException]: ...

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
        """As the pool's `map`. An exception that `return_exceptions` yields fails no group."""
        submit = self._submit_forgiving if return_exceptions else self.submit
        options = timeout, buffersize, return_exceptions, ordered, progress
        return map_through(self._executor, submit, fn, iterables, *options)

    @coroutine_function
    def run(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> asyncio.Future[T]:
        """As the pool's `run`, in `async with`. It raises at once whatever `submit` would."""
        if self._submission().may_block:
            raise RuntimeError("group.run() needs `async with` on the group, and that event loop")
        return self._block.run(self, fn, args, kwargs)

    def cancel(self) -> None:
        """Stop the group, with no error: cancel its queued tasks, and ask the others to stop."""
        self._state.stop()

    async def __aenter__(self) -> Self:
        from pyworkq._group.on_loop import LoopBlock

        self._block = LoopBlock(self)
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        return self._conclude(*await self._block.leave(error))

    @staticmethod
    def _conclude(failures: list[BaseException], stopped_for_owner: bool) -> bool:
        """Raise what the block should. If nothing, its own exception was an effect of the stop."""
        # An await or a generator passes a task's StopIteration on inside a RuntimeError.
        stops = {id(each) for each in failures if isinstance(each, StopIteration)}
        bare = [each for each in failures if isinstance(each, KeyboardInterrupt | SystemExit)]
        others = [
            each
            for each in failures
            if not isinstance(each, KeyboardInterrupt | SystemExit | GeneratorExit)
            and not (type(each) is RuntimeError and id(each.__cause__) in stops)
        ]
        together = BaseExceptionGroup("failures in a task group", others) if others else None
        if bare:
            if together is None:
                raise bare[0]
            raise bare[0] from together
        if together is not None:
            raise together from None
        if failures:  # a generator is being closed in the block
            raise failures[0]
        if stopped_for_owner:  # the code after the block would take the work for done
            raise CancelledError("the task that opened the group was asked to stop")
        return True
