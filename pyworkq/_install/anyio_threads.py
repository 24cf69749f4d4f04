"""anyio's `to_thread.run_sync`, on a pool of ours.

Its asyncio back end has one private entry to its threads. That has had two contracts, which are
told apart by the names that its code uses. Code with any other name is left alone.
"""

import asyncio
import contextvars
import inspect
import math
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial, wraps
from typing import Any
from weakref import WeakSet

from pyworkq._engine import (
    Future,
    Task,
    cancel_or_stop,
    inbox_of,
    is_exiting,
    offer_call,
    request_stop,
    threads_are_green,
)
from pyworkq._executor import ThreadPoolExecutor
from pyworkq._pool.policies import abort
from pyworkq._util.log import logger

_PARAMETERS = ["cls", "func", "args", "abandon_on_cancel", "limiter"]
_COMMON = "checkpoint current_default_thread_limiter CancelScope copy_context run _parent_scope"
# Until 4.16: the calling task borrows the token, and gives it back when it stops waiting.
_TASK_BORROWS = f"""{_COMMON} _threadpool_idle_workers _threadpool_workers get set LookupError deque
    asyncio Future find_root_task WorkerThread start add add_done_callback stop pop current_time
    idle_since MAX_IDLE_TIME popleft root_task remove_done_callback queue put_nowait"""
# From 4.17: the call borrows it until the function returns, only an abandoned call is left running,
# and the threads are daemons.
_CALL_BORROWS = f"""{_COMMON} object acquire_on_behalf_of release_on_behalf_of _threadpool submit
    BaseException add_done_callback asyncio wait result CancelledError done"""
_INCIDENTAL = """T_Retval Context contextvars sniffio current_async_library_cvar
    set_current_async_library"""
_KEEP_ALIVE = 10.0  # as anyio's


def take_over_threads(module: Any, is_wanted: Callable[[], bool]) -> None:
    backend = getattr(module, "AsyncIOBackend", None)
    entry = getattr(getattr(backend, "run_sync_in_worker_thread", None), "__func__", None)
    names = _names_in(entry, module) - {*_INCIDENTAL.split()}
    task_borrows, call_borrows = (
        names == {*_TASK_BORROWS.split()},
        names == {*_CALL_BORROWS.split()},
    )
    if backend is None or entry is None or not (task_borrows or call_borrows):
        logger.warning("anyio keeps its own threads: pyworkq does not know this version of it")
        return
    threads = _Threads(module, daemon=True if call_borrows else None)
    ours = threads.run_for_task if task_borrows else threads.run_for_call

    @wraps(entry)
    async def run_sync_in_worker_thread(cls: Any, *args: Any, **kwargs: Any) -> Any:
        run = ours if is_wanted() and threads.can_serve() else partial(entry, cls)
        return await run(*args, **kwargs)

    backend.run_sync_in_worker_thread = classmethod(run_sync_in_worker_thread)


def _names_in(entry: Any, module: Any) -> set[str]:
    """Empty unless it is a coroutine function as we know it, in a module with all that we use."""
    needed = "claim_worker_thread", "threadlocals", "CapacityLimiter", "WouldBlock"
    if not inspect.iscoroutinefunction(entry) or not all(hasattr(module, n) for n in needed):
        return set()
    if list(inspect.signature(entry, follow_wrapped=False).parameters) != _PARAMETERS:
        return set()
    return set(entry.__code__.co_names)


class _Call:
    """A function on its way through the pool, as the loop sees it."""

    __slots__ = ("ended", "on_end", "source", "waiter")

    def __init__(self, source: Future[Any], on_end: Callable[[], object] | None) -> None:
        self.source, self.on_end = source, on_end
        self.waiter: asyncio.Future[None] | None = None
        self.ended = False

    def settle(self) -> None:
        on_end, self.on_end, self.ended = self.on_end, None, True
        if self.waiter is not None and not self.waiter.done():
            self.waiter.set_result(None)
        if on_end is not None:
            on_end()

    def end(self) -> asyncio.Future[None]:
        self.waiter = asyncio.Future()
        return self.waiter


class _Threads:
    def __init__(self, module: Any, daemon: bool | None) -> None:
        self._anyio, self._backend, self._daemon = module, module.AsyncIOBackend, daemon
        self._set_library = (
            getattr(module, "set_current_async_library", None)
            or module.sniffio.current_async_library_cvar.set
        )
        self._root_tasks: WeakSet[asyncio.Task[Any]] = WeakSet()
        self._note_anyios_pool()
        if hasattr(os, "register_at_fork"):  # after anyio's own hook, which replaces its pool
            os.register_at_fork(after_in_child=self._note_anyios_pool)

    def _note_anyios_pool(self) -> None:
        self._anyios_pool = vars(self._anyio).get("_threadpool")

    def can_serve(self) -> bool:
        """A program that has given anyio another pool means that one to be used."""
        return vars(self._anyio).get("_threadpool") is self._anyios_pool and not threads_are_green()

    @cached_property
    def _pool(self) -> ThreadPoolExecutor:
        # The limiters bound it. A maximum here would let abandoned calls starve the others.
        most: Any = math.inf
        return ThreadPoolExecutor(
            most, "anyio", core_workers=0, keep_alive=_KEEP_ALIVE, thread_factory=self._new_thread
        )

    def _new_thread(self, target: Callable[[], object], name: str) -> threading.Thread:
        """It outlives the call that starts it, and must not keep that call's context."""
        options: Any = {"context": contextvars.Context()} if sys.version_info >= (3, 14) else {}
        return threading.Thread(target=target, name=name, daemon=self._daemon, **options)

    async def run_for_task(
        self, func: Any, args: Any, abandon_on_cancel: bool = False, limiter: Any = None
    ) -> Any:
        await self._backend.checkpoint()
        limiter = limiter or self._backend.current_default_thread_limiter()
        self._keep_threads_for(self._anyio.find_root_task())
        if not await self._borrow_at_once(limiter, asyncio.current_task()):
            await limiter.__aenter__()
        try:
            with self._anyio.CancelScope(shield=not abandon_on_cancel) as scope:
                call = self._start(func, args, scope, abandon_on_cancel, None)
                try:
                    if not call.ended:
                        await call.end()
                    return call.source.result()
                except asyncio.CancelledError:
                    cancel_or_stop(call.source)
                    raise
                finally:
                    del call  # the traceback of its exception refers to this frame
        finally:
            await limiter.__aexit__(*sys.exc_info())

    def _keep_threads_for(self, root_task: asyncio.Task[Any]) -> None:
        """These versions end their threads with the loop's first task, and tests check for that."""
        if root_task not in self._root_tasks:
            self._root_tasks.add(root_task)
            root_task.add_done_callback(self._forget_root_task, context=contextvars.Context())
            self._pool.resize(keep_alive=_KEEP_ALIVE)

    def _forget_root_task(self, root_task: asyncio.Task[Any]) -> None:
        self._root_tasks.discard(root_task)
        if not self._root_tasks:
            self._pool.resize(keep_alive=0)
        if self._root_tasks:  # another loop may have come meanwhile
            self._pool.resize(keep_alive=_KEEP_ALIVE)

    async def run_for_call(
        self, func: Any, args: Any, abandon_on_cancel: bool = False, limiter: Any = None
    ) -> Any:
        await self._backend.checkpoint()
        limiter, borrower = limiter or self._backend.current_default_thread_limiter(), object()
        if not await self._borrow_at_once(limiter, borrower):
            await limiter.acquire_on_behalf_of(borrower)
        give_back = partial(limiter.release_on_behalf_of, borrower)
        with self._anyio.CancelScope(shield=not abandon_on_cancel) as scope:
            call = self._start(func, args, scope, abandon_on_cancel, give_back)
            try:
                if not call.ended:
                    await call.end()
                return call.source.result()
            except asyncio.CancelledError:  # asyncio's own passes through a shield
                while not (abandon_on_cancel or call.ended):
                    with suppress(asyncio.CancelledError):
                        await call.end()
                request_stop(call.source)
                raise
            finally:
                del call

    async def _borrow_at_once(self, limiter: Any, borrower: object) -> bool:
        """Without the turn that the limiter gives the loop, which has just had one."""
        if type(limiter) is not self._anyio.CapacityLimiter:
            return False
        await self._backend.checkpoint_if_cancelled()
        try:
            limiter.acquire_on_behalf_of_nowait(borrower)
        except self._anyio.WouldBlock:
            return False
        return True

    def _start(self, func: Any, args: Any, scope: Any, abandons: bool, on_end: Any) -> _Call:
        loop, context = asyncio.get_running_loop(), contextvars.copy_context()
        context.run(self._set_library, None)
        seen_by_func = scope if abandons or scope._parent_scope is None else scope._parent_scope
        try:
            source = self._submit(_Work(self._anyio, loop, seen_by_func, context, func, args))
        except BaseException:
            if on_end is not None:
                on_end()
            raise
        call, inbox = _Call(source, on_end), inbox_of(loop)
        inbox.expect(call.settle, source)
        if inbox.poll(source):
            inbox.deliver()
        return call

    def _submit(self, work: "_Work") -> Future[Any]:
        try:
            return offer_call(self._pool, abort, None, work, (), {})
        except RuntimeError:
            if self._pool.stats().state == "running" and not is_exiting():
                raise
        # A loop on another thread can outlive the main one, and so every pool.
        future: Future[Any] = Future()
        self._new_thread(partial(_run_into, future, work), "anyio").start()
        return future


class _Work:
    """The task. Reports and diagnoses call it by the name of the user's function."""

    __slots__ = ("_anyio", "_args", "_context", "_func", "_loop", "_scope")

    def __init__(self, anyio: Any, loop: Any, scope: Any, context: Any, func: Any, args: Any):
        self._anyio, self._loop, self._scope = anyio, loop, scope
        self._context, self._func, self._args = context, func, args

    def __getattr__(self, name: str) -> str:
        if name != "__qualname__":
            raise AttributeError(name)
        return Task(self._func, (), {}, None).name  # type: ignore[arg-type]

    def __call__(self) -> Any:
        anyio = self._anyio
        with anyio.claim_worker_thread(anyio.AsyncIOBackend, self._loop):
            anyio.threadlocals.current_cancel_scope = self._scope
            try:
                return self._context.run(self._func, *self._args)
            finally:
                del anyio.threadlocals.current_cancel_scope


def _run_into(future: Future[Any], work: _Work) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)
