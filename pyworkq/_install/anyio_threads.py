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
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial, wraps
from typing import Any
from weakref import WeakSet

from pyworkq._engine import (
    Arrival,
    cancel_or_stop,
    monotonic,
    offer_call,
    request_stop,
    threads_are_green,
)
from pyworkq._install.anyio_pool import AnyioExecutor, Backlog, backlog_of
from pyworkq._pool.policies import abort
from pyworkq._util.log import logger

_PARAMETERS = ["cls", "func", "args", "abandon_on_cancel", "limiter"]
_COMMON = "checkpoint current_default_thread_limiter CancelScope copy_context run _parent_scope"
# Until 4.16: the calling task borrows the token, and gives it back when it stops waiting. A worker
# is a daemon only if its loop's thread is.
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
    call_borrows = names == {*_CALL_BORROWS.split()}
    if backend is None or entry is None or not (call_borrows or names == {*_TASK_BORROWS.split()}):
        logger.warning("anyio keeps its own threads: pyworkq does not know this version of it")
        return
    daemons, others = _Threads(module, call_borrows, True), _Threads(module, call_borrows, False)

    @wraps(entry)
    async def run_sync_in_worker_thread(cls: Any, *args: Any, **kwargs: Any) -> Any:
        threads = daemons if call_borrows or threading.current_thread().daemon else others
        try:
            if is_wanted() and threads.can_serve():
                return await threads.run(*args, **kwargs)
        except _PoolClosed:  # a loop can outlive a drain, or the main thread and so every pool
            threads.is_closed = True
        return await entry(cls, *args, **kwargs)

    backend.run_sync_in_worker_thread = classmethod(run_sync_in_worker_thread)


def _names_in(entry: Any, module: Any) -> set[str]:
    """Empty unless it is a coroutine function as we know it, in a module with all that we use."""
    needed = "claim_worker_thread", "threadlocals", "CapacityLimiter", "WouldBlock"
    if not inspect.iscoroutinefunction(entry) or not all(hasattr(module, n) for n in needed):
        return set()
    if list(inspect.signature(entry, follow_wrapped=False).parameters) != _PARAMETERS:
        return set()
    return set(entry.__code__.co_names)


class _PoolClosed(Exception):
    """The call was not made, and anyio's own threads must take it."""


class _Threads:
    def __init__(self, module: Any, call_borrows: bool, daemon: bool) -> None:
        self._anyio, self._backend, self._daemon = module, module.AsyncIOBackend, daemon
        self._call_borrows, self.is_closed = call_borrows, False
        self._set_library = (
            getattr(module, "set_current_async_library", None)
            or module.sniffio.current_async_library_cvar.set
        )
        self._root_tasks: WeakSet[asyncio.Task[Any]] = WeakSet()
        self._pools: dict[str, AnyioExecutor] = {}
        self._latest = Backlog(None)  # so that a process with one loop looks nothing up
        self._note_anyios_pool()
        if hasattr(os, "register_at_fork"):  # after anyio's own hook, which replaces its pool
            os.register_at_fork(after_in_child=self._note_anyios_pool)

    def _note_anyios_pool(self) -> None:
        self._anyios_pool = vars(self._anyio).get("_threadpool")

    def can_serve(self) -> bool:
        """A program that has given anyio another pool means that one to be used."""
        is_replaced = vars(self._anyio).get("_threadpool") is not self._anyios_pool
        return not (is_replaced or self.is_closed or threads_are_green())

    @property
    def _pool(self) -> AnyioExecutor:
        """Not a `cached_property`, whose lock on 3.11 a fork can leave held."""
        if not self._pools:
            # The limiters bound it. A maximum here would let abandoned calls starve the others.
            most: Any = math.inf
            factory = partial(_new_thread, daemon=self._daemon)
            pool = AnyioExecutor(
                most, "anyio", core_workers=0, keep_alive=_KEEP_ALIVE, thread_factory=factory
            )
            self._pools.setdefault("anyio", pool)
        return self._pools["anyio"]

    async def run(
        self, func: Any, args: Any, abandon_on_cancel: bool = False, limiter: Any = None
    ) -> Any:
        await self._backend.checkpoint()
        default = self._backend.current_default_thread_limiter()
        if (backlog := self._latest).limiter is not default:
            backlog = self._latest = backlog_of(asyncio.get_running_loop(), default)
            backlog.pool = self._pool._pyworkq_pool
        limiter = limiter or default
        if self._call_borrows:
            if not await self._borrow_at_once(limiter, borrower := object()):
                await _wait_for_token(limiter.acquire_on_behalf_of(borrower), limiter, backlog)
            give_back = partial(limiter.release_on_behalf_of, borrower)
            return await self._call(func, args, abandon_on_cancel, give_back)
        self._keep_threads_for(self._anyio.find_root_task())
        if not await self._borrow_at_once(limiter, asyncio.current_task()):
            await _wait_for_token(limiter.__aenter__(), limiter, backlog)
        try:
            return await self._call(func, args, abandon_on_cancel, None)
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

    async def _call(self, func: Any, args: Any, abandons: bool, give_back: Any) -> Any:
        """`give_back` returns the token, if that belongs to the call."""
        loop, context = asyncio.get_running_loop(), contextvars.copy_context()
        context.run(self._set_library, None)
        ended = asyncio.Event()

        def settle() -> None:
            if not ended.is_set():
                ended.set()
                if give_back is not None:
                    give_back()

        with self._anyio.CancelScope(shield=not abandons) as scope:
            seen_by_func = scope if abandons or scope._parent_scope is None else scope._parent_scope
            try:
                work = _Work(func, *args)
                work.setting = self._anyio, loop, seen_by_func, context
                source = offer_call(self._pool, abort, None, work, (), {})
            except BaseException as error:
                settle()
                if isinstance(error, RuntimeError) and self._pool._pyworkq_pool.is_stopping:
                    raise _PoolClosed from None
                raise
            try:
                Arrival(source, settle, loop).inbox.poll(True)
                await ended.wait()
                return source.result()
            except asyncio.CancelledError:  # asyncio's own passes through a shield
                while give_back is not None and not (abandons or ended.is_set()):
                    with suppress(asyncio.CancelledError):
                        await ended.wait()
                (cancel_or_stop if give_back is None else request_stop)(source)
                raise
            finally:
                del source  # the traceback of its exception refers to this frame


async def _wait_for_token(acquiring: Awaitable[None], limiter: Any, backlog: Backlog) -> None:
    if limiter is backlog.limiter:
        backlog.waiting_since[acquiring] = monotonic()
    try:
        await acquiring
    finally:
        since = backlog.waiting_since.pop(acquiring, None)
    if since is not None:
        backlog.record_wait(since)


class _Work(partial[Any]):
    """The task. Reports and diagnoses call a partial by the name of the user's function."""

    setting: tuple[Any, asyncio.AbstractEventLoop, Any, contextvars.Context]

    def __call__(self) -> Any:
        anyio, loop, scope, context = self.setting
        with anyio.claim_worker_thread(anyio.AsyncIOBackend, loop):
            anyio.threadlocals.current_cancel_scope = scope
            try:
                return context.run(super().__call__)
            finally:
                del anyio.threadlocals.current_cancel_scope


def _new_thread(**options: Any) -> threading.Thread:
    """It outlives the call that starts it, and must not keep that call's context."""
    if sys.version_info >= (3, 14):
        options["context"] = contextvars.Context()
    return threading.Thread(**options)
