"""Executors that are ours by class, and run the stdlib's code.

That is for threads that are greenlets, and for subclasses that reach into the stdlib's workers.
They stay instances of our class because, after `install()`, asyncio and others check for it.
"""

from concurrent.futures import Future
from concurrent.futures.thread import ThreadPoolExecutor as StdlibExecutor
from typing import Any, NoReturn

from pyworkq._executor import ThreadPoolExecutor
from pyworkq._green_threads import threads_are_green
from pyworkq._private_attributes import PrivateAttributes
from pyworkq._stdlib_patches import stdlib_method

_STDLIB_PARAMETERS = ("max_workers", "thread_name_prefix", "initializer", "initargs")
_OUR_DEFAULTS = dict(ThreadPoolExecutor.__init__.__kwdefaults__ or {})


def _refuse(executor: object, feature: str) -> NoReturn:
    if threads_are_green():
        cause = "gevent has monkey-patched threading"
    else:
        cause = f"{type(executor).__name__} builds on the stdlib's own workers"
    raise RuntimeError(f"{cause}, so this pool is the stdlib's and does not support {feature}")


class StdlibMode(ThreadPoolExecutor):
    """Comes between a subclass and our executor, and passes every call to the stdlib's.

    `submit` and `map` are inherited, so that a patch on our class still applies.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        StdlibExecutor.__init__(self, *args, **kwargs)

    def _submit_without_core(self, fn: Any, args: Any, kwargs: Any) -> Future[Any]:
        return stdlib_method(self, "submit")(fn, *args, **kwargs)  # type: ignore[no-any-return]

    def _adjust_thread_count(self) -> None:
        StdlibExecutor._adjust_thread_count(self)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        stdlib_method(self, "shutdown")(wait, cancel_futures=cancel_futures)


def _unsupported(name: str) -> Any:
    return lambda self, /, *args, **kwargs: _refuse(self, f"{name}()")


for _name, _member in vars(PrivateAttributes).items():
    if isinstance(_member, property):
        setattr(StdlibMode, _name, None)  # hides the property, so the stdlib can assign it
for _name in dir(ThreadPoolExecutor):
    if not _name.startswith("_") and not hasattr(StdlibExecutor, _name):
        setattr(StdlibMode, _name, _unsupported(_name))


def in_stdlib_mode(cls: type[Any]) -> type[StdlibMode]:
    """`cls`, with `StdlibMode` after it. It may be a subclass of our executor or the stdlib's."""
    if issubclass(cls, StdlibMode):
        return cls
    if "_in_stdlib_mode" not in vars(cls):
        bases = (StdlibMode,) if cls is ThreadPoolExecutor else (cls, StdlibMode)
        names = {"__module__": cls.__module__, "__qualname__": cls.__qualname__}
        cls._in_stdlib_mode = type(cls.__name__, bases, names)
    derived: type[StdlibMode] = cls._in_stdlib_mode
    return derived


def init_in_stdlib_mode(arguments: dict[str, Any]) -> None:
    """Take over from `ThreadPoolExecutor.__init__`, given its arguments by name."""
    executor = arguments["self"]
    for name, default in _OUR_DEFAULTS.items():
        if arguments[name] != default:
            _refuse(executor, name)
    executor.__class__ = in_stdlib_mode(type(executor))
    stdlib_arguments = [arguments[name] for name in _STDLIB_PARAMETERS]
    StdlibExecutor.__init__(executor, *stdlib_arguments, **arguments["ctxkwargs"])
