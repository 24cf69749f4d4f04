"""A drop-in `concurrent.futures.ThreadPoolExecutor` on a native lock-free core."""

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
from importlib import import_module

try:
    import_module("pyworkq._engine")
except ModuleNotFoundError:
    # Started in a source checkout, this folder hides the installed one, which has the extension.
    __path__ = import_module("pkgutil").extend_path(__path__, __name__)

from pyworkq import _process_hooks  # noqa: F401
from pyworkq._engine import Future, HandoffQueue, Queue, ShutDown, Task, as_completed, wait
from pyworkq._errors import RejectedExecutionError
from pyworkq._executor import ThreadPoolExecutor
from pyworkq._policies import Block, Overflow

TYPE_CHECKING = False  # importing `typing` would take longer than the rest of this package
if TYPE_CHECKING:
    from pyworkq import pools
    from pyworkq._drain import Drained
    from pyworkq._install import install
    from pyworkq._journal.journal import Journal
    from pyworkq._journal.task import JournalError, JournalTask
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
    from pyworkq._signals import drain_on_signal
    from pyworkq._stats import PoolStats
    from pyworkq._tickets import Tickets

# Names that load on first use, and their modules.
_LAZY = {
    "Diagnosis": "_observe.diagnosis",
    "Drained": "_drain",
    "Journal": "_journal.journal",
    "JournalError": "_journal.task",
    "JournalTask": "_journal.task",
    "NativeFunction": "_native.wrap",
    "PoolStats": "_stats",
    "Registry": "_named.registry",
    "Tickets": "_tickets",
    "WorkerReport": "_observe.evidence",
    "add_refusal_listener": "_observe.alerts",
    "drain_on_signal": "_signals",
    "get_include": "_native.wrap",
    "install": "_install",
    "native": "_native.wrap",
    "pools": "pools",
    "remove_refusal_listener": "_observe.alerts",
    "report": "_observe.report",
    "set_refusal_report_interval": "_observe.alerts",
}

__all__ = [
    "ALL_COMPLETED",
    "FIRST_COMPLETED",
    "FIRST_EXCEPTION",
    "Block",
    "BrokenExecutor",
    "BrokenThreadPool",
    "CancelledError",
    "Diagnosis",
    "Drained",
    "Executor",
    "Future",
    "HandoffQueue",
    "InvalidStateError",
    "Journal",
    "JournalError",
    "JournalTask",
    "NativeFunction",
    "Overflow",
    "PoolStats",
    "Queue",
    "Registry",
    "RejectedExecutionError",
    "ShutDown",
    "Task",
    "ThreadPoolExecutor",
    "Tickets",
    "TimeoutError",
    "WorkerReport",
    "add_refusal_listener",
    "as_completed",
    "drain_on_signal",
    "get_include",
    "install",
    "native",
    "pools",
    "remove_refusal_listener",
    "report",
    "set_refusal_report_interval",
    "wait",
]

if not TYPE_CHECKING:  # a checker that saw this would accept any misspelt name

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'pyworkq' has no attribute {name!r}")
        module = import_module(f"pyworkq.{_LAZY[name]}")
        globals()[name] = value = module if name == _LAZY[name] else getattr(module, name)
        return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})
