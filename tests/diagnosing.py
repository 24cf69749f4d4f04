"""A diagnosis that does not depend on what else the machine is doing."""

from .support import wait_until


def once_asleep(pool):
    """Wait until every worker has reached the place where it blocks, and return the diagnosis."""
    seen = []

    def stayed_asleep():
        seen.append(pool.diagnose(0.02))
        workers = [diagnosis.workers for diagnosis in seen[-2:]]
        return (
            len(seen) > 1
            and len(workers[0]) == seen[-1].stats.pool_size
            and [w.stack for w in workers[0]] == [w.stack for w in workers[1]]
            and not any(w.cpu_share or w.cpu_wait_share for w in workers[0] + workers[1])
        )

    wait_until(stayed_asleep)
    return seen[-1]
