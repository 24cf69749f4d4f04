"""Making our executor the one that the whole process gets."""

import concurrent.futures
import gc
from concurrent.futures.thread import ThreadPoolExecutor as StdlibExecutor
from typing import Any

from pyworkq._compat.stdlib_mode import in_stdlib_mode
from pyworkq._executor import ThreadPoolExecutor
from pyworkq._install.imports import when_imported
from pyworkq._util.log import logger

_done: set[object] = set()
_serves_anyio = True


def install(*, anyio: bool = True, processes: bool = False) -> None:
    """Make `concurrent.futures.ThreadPoolExecutor` ours, and with it asyncio's default executor.

    Modules that have already imported the name get our pool too. Pools that exist stay as they
    are. `run_in_executor` and `to_thread` take the path of `pool.run`. Unless `anyio` is false,
    anyio's worker threads become a pool of that name. A second call changes only that choice.

    With `processes`, `concurrent.futures.ProcessPoolExecutor` becomes ours too, for good.
    """
    global _serves_anyio
    _serves_anyio = anyio
    if anyio and _is_first("anyio"):
        when_imported("anyio._backends._asyncio", _adapt_anyio)
    if processes and _is_first("processes"):
        _replace_process_pool()
    if not _is_first("stdlib"):
        return
    _warn_of_existing_pools()
    # `concurrent.futures.thread` keeps the stdlib's class: ddtrace looks there for a `submit` that
    # has bytecode to rewrite.
    concurrent.futures.ThreadPoolExecutor = ThreadPoolExecutor  # type: ignore[misc]
    StdlibExecutor.__new__ = staticmethod(_new_executor)  # type: ignore[method-assign, assignment]
    when_imported("asyncio", _adapt_asyncio)
    when_imported("uvloop", _adapt_uvloop)


def _is_first(key: object) -> bool:
    if key in _done:
        return False
    _done.add(key)
    return True


def _new_executor(cls: type[Any], /, *args: Any, **kwargs: Any) -> ThreadPoolExecutor:
    """A subclass of the stdlib's class keeps its behaviour, but must pass for the new name's."""
    if cls is StdlibExecutor:
        return ThreadPoolExecutor.__new__(ThreadPoolExecutor)
    _warn_of_subclass(cls)
    chosen: type[ThreadPoolExecutor] = in_stdlib_mode(cls, ThreadPoolExecutor)
    return ThreadPoolExecutor.__new__(chosen)


def _replace_process_pool() -> None:
    """Import nothing yet: the stdlib's pool hangs if it is imported before gevent's patch."""
    names = vars(concurrent.futures)
    stdlib_getattr = names.get("__getattr__")

    def get_attribute(name: str) -> object:
        if name == "ProcessPoolExecutor":
            from pyworkq._process.executor import ProcessPoolExecutor

            return names.setdefault(name, ProcessPoolExecutor)
        if stdlib_getattr is None:
            raise AttributeError(f"module 'concurrent.futures' has no attribute {name!r}")
        return stdlib_getattr(name)

    names["__getattr__"] = get_attribute
    names.pop("ProcessPoolExecutor", None)
    when_imported("concurrent.futures.process", _adapt_process_module)


def _adapt_process_module(process: Any) -> None:
    process.ProcessPoolExecutor.__new__ = staticmethod(_new_process_executor)


def _new_process_executor(cls: type[Any], /, *args: Any, **kwargs: Any) -> object:
    from pyworkq._process import stdlib_mode
    from pyworkq._process.executor import ProcessPoolExecutor

    if cls is concurrent.futures.process.ProcessPoolExecutor:
        return ProcessPoolExecutor.__new__(ProcessPoolExecutor)
    _warn_of_subclass(cls)
    return ProcessPoolExecutor.__new__(stdlib_mode.in_stdlib_mode(cls, ProcessPoolExecutor))


def _warn_of_subclass(cls: type) -> None:
    name = f"{cls.__module__}.{cls.__qualname__}"
    if _is_first(name) and not name.startswith("concurrent.futures."):
        logger.warning(
            "%r runs the stdlib's pool, because it derives from the stdlib's class: call "
            "pyworkq.install() before it is imported, or use `pyworkq run`",
            name,
        )


def _warn_of_existing_pools() -> None:
    classes = [StdlibExecutor]
    for cls in classes:
        classes += [each for each in cls.__subclasses__() if each is not ThreadPoolExecutor]
    pools = [each for each in gc.get_referrers(*classes) if type(each) in classes]
    if names := [
        vars(each).get("_thread_name_prefix")
        for each in pools
        if vars(each).get("_shutdown") is False
    ]:
        logger.warning("pools made before pyworkq.install() stay the stdlib's: %.500r", names)


def _adapt_asyncio(asyncio: Any) -> None:
    from pyworkq._aio.in_executor import speed_up_wrap_future, submit_as_loop

    speed_up_wrap_future()
    submit_as_loop(asyncio.BaseEventLoop)


def _adapt_uvloop(uvloop: Any) -> None:
    from pyworkq._aio.in_executor import submit_as_loop

    submit_as_loop(uvloop.Loop)


def _adapt_anyio(backend: Any) -> None:
    from pyworkq._install.anyio_threads import take_over_threads

    take_over_threads(backend, lambda: _serves_anyio)
