"""A drop-in for the thread and process pools of `concurrent.futures`, on a lock-free core."""

import concurrent.futures as _stdlib
import os
import sys
from concurrent.futures import (
    ALL_COMPLETED,
    FIRST_COMPLETED,
    FIRST_EXCEPTION,
    BrokenExecutor,
    CancelledError,
    Executor,
    InvalidStateError,
    TimeoutError,
)
from concurrent.futures.thread import BrokenThreadPool

if os.path.isdir(os.path.join(__path__[0], "_engine")):
    # In a source checkout, this folder hides the installed one, which has the extension.
    import pkgutil

    __path__ = pkgutil.extend_path(__path__, __name__)

from pyworkq._engine import (
    Future,
    HandoffQueue,
    Queue,
    ShutDown,
    Task,
    as_completed,
    stop_requested,
    wait,
)
from pyworkq._executor import ThreadPoolExecutor
from pyworkq._options.view import PoolView
from pyworkq._pool import process_hooks  # noqa: F401
from pyworkq._pool.errors import RejectedExecutionError
from pyworkq._pool.policies import Block, Overflow
from pyworkq._util import lazy_imports  # noqa: F401

TYPE_CHECKING = False  # importing `typing` would take longer than the rest of this package
if TYPE_CHECKING:
    from concurrent.futures import process as process
    from concurrent.futures import thread as thread
    from concurrent.futures.process import BrokenProcessPool

    from pyworkq import pools
    from pyworkq._drain import Drained, drain_all
    from pyworkq._group.group import Group
    from pyworkq._inspect.allow import allow_inspection
    from pyworkq._install import install
    from pyworkq._journal.journal import Journal
    from pyworkq._journal.task import JournalError, JournalStats, JournalTask
    from pyworkq._named.registry import Registry
    from pyworkq._native.wrap import NativeFunction, get_include, native
    from pyworkq._observe.alerts import (
        add_refusal_listener,
        remove_refusal_listener,
        set_refusal_report_interval,
    )
    from pyworkq._observe.diagnosis import Diagnosis
    from pyworkq._observe.evidence import WorkerReport
    from pyworkq._observe.report import report
    from pyworkq._options.retry import Retry
    from pyworkq._process.errors import WorkerDied
    from pyworkq._process.executor import ProcessPoolExecutor
    from pyworkq._signals import drain_on_signal
    from pyworkq._stats import PoolStats
    from pyworkq._tickets import Tickets

    if sys.version_info >= (3, 14):
        from concurrent.futures import InterpreterPoolExecutor as InterpreterPoolExecutor

__version__ = "0.3.0"  # the build reads it from here

__all__ = [
    "ALL_COMPLETED",
    "FIRST_COMPLETED",
    "FIRST_EXCEPTION",
    "Block",
    "BrokenExecutor",
    "BrokenProcessPool",
    "BrokenThreadPool",
    "CancelledError",
    "Diagnosis",
    "Drained",
    "Executor",
    "Future",
    "Group",
    "HandoffQueue",
    "InvalidStateError",
    "Journal",
    "JournalError",
    "JournalStats",
    "JournalTask",
    "NativeFunction",
    "Overflow",
    "PoolStats",
    "PoolView",
    "ProcessPoolExecutor",
    "Queue",
    "Registry",
    "RejectedExecutionError",
    "Retry",
    "ShutDown",
    "Task",
    "ThreadPoolExecutor",
    "Tickets",
    "TimeoutError",
    "WorkerDied",
    "WorkerReport",
    "add_refusal_listener",
    "allow_inspection",
    "as_completed",
    "drain_all",
    "drain_on_signal",
    "get_include",
    "install",
    "native",
    "pools",
    "remove_refusal_listener",
    "report",
    "set_refusal_report_interval",
    "stop_requested",
    "wait",
]

if not TYPE_CHECKING:  # a checker that saw this would accept any misspelt name
    __all__ += [name for name in _stdlib.__all__ if name not in __all__]  # of newer Pythons

    def __getattr__(name: str) -> object:
        # Statements, because Nuitka and PyInstaller bundle only the imports that they can see.
        match name:
            case "pools":
                import pyworkq.pools as pools

                return pools
            case "process" | "thread":  # as in `futures.process.BrokenProcessPool`
                import concurrent.futures.process  # noqa: F401

                module = _stdlib
            case "Drained" | "drain_all":
                import pyworkq._drain as module
            case "Group":
                import pyworkq._group.group as module
            case "allow_inspection":
                import pyworkq._inspect.allow as module
            case "install":
                import pyworkq._install as module
            case "Journal":
                import pyworkq._journal.journal as module
            case "JournalError" | "JournalStats" | "JournalTask":
                import pyworkq._journal.task as module
            case "Registry":
                import pyworkq._named.registry as module
            case "NativeFunction" | "get_include" | "native":
                import pyworkq._native.wrap as module
            case "add_refusal_listener" | "remove_refusal_listener" | "set_refusal_report_interval":
                import pyworkq._observe.alerts as module
            case "Diagnosis":
                import pyworkq._observe.diagnosis as module
            case "WorkerReport":
                import pyworkq._observe.evidence as module
            case "report":
                import pyworkq._observe.report as module
            case "Retry":
                import pyworkq._options.retry as module
            case "BrokenProcessPool" | "WorkerDied":
                import pyworkq._process.errors as module
            case "ProcessPoolExecutor":
                import pyworkq._process.executor as module
            case "drain_on_signal":
                import pyworkq._signals as module
            case "PoolStats":
                import pyworkq._stats as module
            case "Tickets":
                import pyworkq._tickets as module
            case _ if name in _stdlib.__all__:
                module = _stdlib
            case _:
                raise AttributeError(f"module 'pyworkq' has no attribute {name!r}")
        globals()[name] = value = getattr(module, name)
        return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


if os.environ.get("PYWORKQ_INSPECT", "0") not in ("", "0"):
    from pyworkq._inspect.allow import allow_from_environment as _allow_from_environment

    _allow_from_environment(os.environ["PYWORKQ_INSPECT"])
