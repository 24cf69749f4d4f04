"""What a worker's thread does around the native loop."""

from __future__ import annotations

import concurrent.futures.thread as stdlib_thread
import threading
from concurrent.futures._base import LOGGER

from pyworkq._util import checks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from pyworkq._engine import Runner, Worker


def work(worker: Worker, setup: list[WorkerSetup], break_pool: Callable[[], None]) -> None:
    """The thread's target: the Python frame that profilers and debuggers see under every task.

    `setup` is emptied, since the thread keeps its arguments and one may lead to the executor.
    """
    if not worker.claim():
        return
    try:
        runner, finalize = setup.pop().initialize()
    except BaseException:
        try:
            LOGGER.critical("Exception in initializer:", exc_info=True)
        finally:
            break_pool()
            worker.serve()  # in a broken pool, this fails the queued tasks
        return
    try:
        worker.serve(runner)
    finally:
        if finalize is not None:
            finalize()


def watch_for_early_end(thread: threading.Thread, worker: Worker) -> None:
    """A factory's thread may fail in its own set-up, and never call the target."""
    run = thread.run

    def run_or_give_up(*_self: object) -> None:  # a tracing wrapper may pass the thread
        try:
            run()
        finally:
            vars(thread).pop("run", None)
            worker.give_up(RuntimeError("thread_factory's thread ended without calling target"))

    vars(thread)["run"] = run_or_give_up


class WorkerSetup:
    """Runs the initializer on each new thread."""

    adapts_tasks = False

    def __init__(self, initializer: Any = None, initargs: Any = ()) -> None:
        checks.optional_callable("initializer", initializer)
        self.initializer = initializer
        self.initargs = initargs
        self.has_user_code = initializer is not None

    def initialize(self) -> tuple[Runner | None, Callable[[], object] | None]:
        """Returns what makes the thread's calls, and what to call as it ends. Each may be None."""
        if self.initializer is not None:
            self.initializer(*self.initargs)
        return None, None


class _ContextSetup(WorkerSetup):
    """For a subclass that overrides `prepare_context` (3.14): tasks run through its contexts."""

    adapts_tasks = True

    def __init__(self, create_context: Callable[[], Any], resolve_task: Callable[..., Any]) -> None:
        super().__init__()
        self.has_user_code = True
        self._create_context = create_context
        self._resolve_task = resolve_task
        self._this_thread = threading.local()

    def initialize(self) -> tuple[None, Callable[[], object]]:
        self._this_thread.context = context = self._create_context()
        context.initialize()
        return None, context.finalize

    def adapt(self, fn: Any, args: Any, kwargs: Any) -> tuple[Any, Any, Any]:
        return self._run, (self._resolve_task(fn, args, kwargs),), {}

    def _run(self, task: object) -> object:
        if not hasattr(self._this_thread, "context"):
            raise RuntimeError("a task of a pool with its own prepare_context needs a worker")
        return self._this_thread.context.run(task)


_stdlib_prepare = vars(stdlib_thread.ThreadPoolExecutor).get("prepare_context")


def setup_for(
    executor_class: Any,
    initializer: Callable[..., object] | None,
    initargs: Any,
    context_options: dict[str, Any],
) -> WorkerSetup:
    if _stdlib_prepare is not None:
        prepare = executor_class.prepare_context
        if getattr(prepare, "__func__", None) is not _stdlib_prepare.__func__:
            return _ContextSetup(*prepare(initializer, initargs, **context_options))
    for name in context_options:
        raise TypeError(f"ThreadPoolExecutor() got an unexpected keyword argument {name!r}")
    return WorkerSetup(initializer, initargs)
