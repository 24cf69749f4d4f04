"""The tasks that will not finish, which are noted as they are given up, for a drain to hand over.

A pool notes them while it drains, and every pool does once `track_every_pool` has been called.
"""

from __future__ import annotations

import os
import threading

from pyworkq._engine import live_pools, submitters_pool, this_task

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, Literal, TypeAlias, TypeVar

    from pyworkq._engine import Future, Task

    T = TypeVar("T")
    Pool: TypeAlias = Any  # its module imports this one
    # Only a "running" task is handed over even if it succeeds. A "refused" one lost a follow-up.
    Fate: TypeAlias = Literal["unstarted", "running", "refused"]

notes: dict[tuple[Future[Any], Fate], tuple[Pool, Task]] = {}
tracks_every_pool = False


def track_every_pool() -> None:
    global tracks_every_pool
    tracks_every_pool = True
    for pool in live_pools():
        pool.tracks_unfinished = True


def note(pool: Pool, task: Task, fate: Fate) -> None:
    if tracks_every_pool or pool.drains:
        notes.setdefault((task.future, fate), (pool, task))


def note_this_task() -> None:
    if (task := this_task()) and (pool := submitters_pool()):
        note(pool, task, "running")


class _ThisThread(threading.local):
    acts_for: Pool | None = None


this_thread = _ThisThread()


def as_follow_up(call: Callable[[], T]) -> Callable[[], T]:
    """Wrap a call that a helper thread will make, so that a drain takes it for this task's."""
    pool = submitters_pool()

    def act_for_task() -> T:
        this_thread.acts_for = pool
        try:
            return call()
        finally:
            this_thread.acts_for = None

    return call if pool is None else act_for_task


def _forget() -> None:
    global tracks_every_pool
    tracks_every_pool = False
    notes.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
