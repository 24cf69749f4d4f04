"""Where each worker is in its code. Gives names and lines only: values may be secrets."""

import itertools
import os
import threading
from types import CodeType
from typing import NamedTuple

from pyworkq._engine import WorkerView, thread_stacks
from pyworkq._pool.pool import Pool

# These paths come from code objects, because under PyInstaller `__file__` differs from them.
_PACKAGE = os.path.dirname(os.path.dirname(Pool.join.__code__.co_filename)) + os.sep
THREADING_FILE = threading.Condition.wait_for.__code__.co_filename
_STDLIB = os.path.dirname(threading.__file__) + os.sep


class Frame(NamedTuple):
    """One call in a worker's stack."""

    function: str
    file: str
    line: int | None


class WorkerSample(NamedTuple):
    """It holds the worker's task, and so the task's arguments: keep it only for a moment."""

    pool: Pool
    view: WorkerView
    stack: tuple[Frame, ...]  # Innermost first, without the pool's own frames below the task.
    instruction: tuple[CodeType, int] | None  # The innermost call's code, and the offset in it.
    is_in_process: bool  # Another process runs its task, so it has no stack.
    pid: int | None


def started_workers(pool: Pool) -> dict[threading.Thread, WorkerView]:
    """Return the workers that have a running thread, oldest first."""
    started = {view.thread: view for view in pool.workers() if view.thread and view.thread.ident}
    return dict(sorted(started.items(), key=lambda item: (len(item[0].name), item[0].name)))


def longest_run(pool: Pool) -> float:
    return max((worker.running_for for worker in pool.workers()), default=0.0)


def sample_workers(pool: Pool) -> dict[threading.Thread, WorkerSample]:
    """Return where each of the pool's workers is at one instant."""
    views, pids, found = started_workers(pool), pool.process_ids(), {}
    stacks = thread_stacks([thread.ident for thread in views]) if views else {}
    for thread, view in views.items():
        is_in_process = pids is not None and view.task is not None
        calls = [] if is_in_process else stacks.get(thread.ident, [])
        stack = [Frame(code.co_qualname, code.co_filename, line) for code, line, _ in calls]
        shown = _above_worker_loop(stack)
        instruction = (calls[0][0], calls[0][2]) if shown else None
        pid = pids.get(thread) if pids else None
        found[thread] = WorkerSample(pool, view, shown, instruction, is_in_process, pid)
    return found


def _above_worker_loop(stack: list[Frame]) -> tuple[Frame, ...]:
    from_loop = itertools.dropwhile(lambda frame: not _is_ours(frame), reversed(stack))
    return tuple(itertools.dropwhile(_is_ours, from_loop))[::-1]


def _is_ours(frame: Frame) -> bool:
    return frame.file.startswith(_PACKAGE)


def is_library_frame(frame: Frame) -> bool:
    """Say whether a frame is in pyworkq or the stdlib, so that its caller tells the user more."""
    in_stdlib = frame.file.startswith((_STDLIB, "<frozen ")) and "-packages" not in frame.file
    return in_stdlib or _is_ours(frame)
