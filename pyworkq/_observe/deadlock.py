"""Detects a pool in which every worker waits for something that needs one of its workers."""

from pyworkq._engine import Future, nap
from pyworkq._observe.stacks import positions, started_workers
from pyworkq._pool.pool import Pool

_SECONDS_BETWEEN_LOOKS = 0.01


def is_deadlocked(pool: Pool) -> bool:
    # One look is not taken at one instant, so it can show a deadlock that never was.
    completed = pool.stats().completed
    if not _all_wait_for_own_pool(pool):
        return False
    nap(_SECONDS_BETWEEN_LOOKS)
    return _all_wait_for_own_pool(pool) and pool.stats().completed == completed


def _all_wait_for_own_pool(pool: Pool) -> bool:
    workers = started_workers(pool)
    running = {view.task.future for view in workers.values() if view.task}
    if not 0 < len(running) == pool.stats().pool_size:
        return False
    running |= {task.future for view in workers.values() for task in view.nested}

    def needs_a_worker(future: object) -> bool:
        return isinstance(future, Future) and (future in running or pool.holds(future))

    where = positions(workers)
    stuck = pool.blocked_workers  # They wait for room, not for a future.
    for thread, view in workers.items():
        awaited = view.waiting_on or where[thread].awaited
        # Not done(): on a stdlib future it takes a lock, which a stuck thread may hold.
        pending = [future for future in awaited if future._state in ("PENDING", "RUNNING")]
        stuck += bool(pending) and all(map(needs_a_worker, pending))
    return stuck >= len(workers)
