"""Executors that are ours by class, and run the stdlib's code.

That is for threads that are greenlets, and for subclasses that reach into the stdlib's workers.
They stay instances of our class because, after `install()`, asyncio and others check for it.
"""

from concurrent.futures.thread import ThreadPoolExecutor as StdlibExecutor
from functools import cache
from typing import Any, NoReturn

from pyworkq._compat.patches import stdlib_method
from pyworkq._compat.private_attributes import PrivateAttributes
from pyworkq._engine import threads_are_green

_STDLIB_PARAMETERS = ("max_workers", "thread_name_prefix", "initializer", "initargs")


def _refuse(executor: object, feature: str) -> NoReturn:
    if threads_are_green():
        cause = "gevent has monkey-patched threading"
    else:
        cause = f"{type(executor).__name__} builds on the stdlib's own workers"
    raise RuntimeError(f"{cause}, so this pool is the stdlib's and does not support {feature}")


class StdlibMode:
    """Comes between a subclass and our executor, and passes every call to the stdlib's.

    `submit` and `map` are inherited, so that a patch on our class still applies.
    """

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        StdlibExecutor.__init__(self, *args, **kwargs)

    def _submit_indirectly(self, submission: Any, fn: Any, args: Any, kwargs: Any) -> Any:
        return stdlib_method(self, "submit")(fn, *args, **kwargs)

    def _adjust_thread_count(self: Any) -> None:
        StdlibExecutor._adjust_thread_count(self)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        stdlib_method(self, "shutdown")(wait, cancel_futures=cancel_futures)


def unsupported(name: str) -> Any:
    return lambda self, /, *args, **kwargs: _refuse(self, f"{name}()")


@cache
def _stdlib_mode_of(ours: type) -> type[Any]:
    # None hides a property, so that the stdlib can assign the attribute.
    members = {
        name: None for name, each in vars(PrivateAttributes).items() if type(each) is property
    }
    added = [name for name in dir(ours) if name[0] != "_" and not hasattr(StdlibExecutor, name)]
    return type("StdlibMode", (StdlibMode, ours), members | {n: unsupported(n) for n in added})


def in_stdlib_mode(cls: Any, ours: type) -> Any:
    """`cls`, with `StdlibMode` after it. It may be a subclass of `ours` or of the stdlib's."""
    if issubclass(cls, StdlibMode):
        return cls
    if "_in_stdlib_mode" not in vars(cls):
        bases = (_stdlib_mode_of(ours),) if cls is ours else (cls, _stdlib_mode_of(ours))
        names = {"__module__": cls.__module__, "__qualname__": cls.__qualname__}
        cls._in_stdlib_mode = type(cls.__name__, bases, names)
    return cls._in_stdlib_mode


def init_in_stdlib_mode(ours: type[Any], arguments: dict[str, Any]) -> None:
    """Take over from the `__init__` of `ours`, given its arguments by name."""
    executor = arguments["self"]
    for name, default in ours._our_defaults.items():
        if arguments[name] != default:
            _refuse(executor, name)
    executor.__class__ = in_stdlib_mode(type(executor), ours)
    stdlib_arguments = [arguments[name] for name in _STDLIB_PARAMETERS]
    StdlibExecutor.__init__(executor, *stdlib_arguments, **arguments["ctxkwargs"])
