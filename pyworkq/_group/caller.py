"""How a thread submits a group's task to a pool that is full."""

from concurrent.futures import Executor, Future
from functools import partial
from typing import Any

from pyworkq._engine import GroupCaller, Task, call_as
from pyworkq._pool.policies import Caller
from pyworkq._pool.pool import Pool


class MemberCaller(GroupCaller, Caller):
    """What a group's callers share, on a thread and on an event loop."""

    def pass_on(self, task: Task, pool: Pool, target: Executor) -> Future[Any]:
        try:
            return super().pass_on(task, pool, target)
        finally:
            task.future.cancel()  # the group counts it, and the target makes another


class ThreadCaller(MemberCaller):
    """A worker never waits for room, which only workers can make. It runs the task itself or, once
    it is deep in such tasks, queues it past the bound."""

    def submit(self, executor: Any, fn: Any, args: Any, kwargs: Any) -> Future[Any]:
        return self.through(partial(call_as, self, executor.submit, fn, *args, **kwargs))

    def wait_for_room(self, task: Task, pool: Pool, timeout: float | None) -> Future[Any]:
        if self._overfills(task, pool):
            return task.future
        if not pool.may_nest:
            return super().wait_for_room(task, pool, timeout)
        pool.run_nested(task)
        return task.future

    def run_task(self, task: Task, pool: Pool) -> Future[Any]:
        return task.future if self._overfills(task, pool) else super().run_task(task, pool)

    def _overfills(self, task: Task, pool: Pool) -> bool:
        """If not, the task is about to hold this thread up, so a stop must be able to reach it."""
        if pool.is_own_worker and not (pool.may_nest and pool.may_run_here(task)):
            pool.overfill(task)
            return True
        self.tasks.show(task.future)
        return False
