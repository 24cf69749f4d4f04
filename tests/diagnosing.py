"""A diagnosis that does not depend on what else the machine is doing."""

import contextlib
import socket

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
            and sum(bool(w.task) for w in workers[0]) >= seen[-1].stats.active
            and [w.stack for w in workers[0]] == [w.stack for w in workers[1]]
            and not any(w.cpu_share or w.cpu_wait_share for w in workers[0] + workers[1])
        )

    wait_until(stayed_asleep)
    return seen[-1]


def headline(diagnosis):
    """The finding and the advice."""
    return " ".join(str(diagnosis).splitlines()[:2])


def assert_more_would_not_help(diagnosis, finding):
    assert (diagnosis.cause, diagnosis.more_workers_help) == ("blocked", False)
    # A wait is called stuck once it is old, which on a busy machine it may be by now.
    young = headline(diagnosis).replace("stuck waiting", "waiting")
    assert finding in headline(diagnosis) or finding in young, str(diagnosis)
    assert "More workers would not help" in headline(diagnosis)


def assert_undecided(diagnosis, finding):
    assert (diagnosis.cause, diagnosis.more_workers_help) == ("blocked", False)
    assert finding in headline(diagnosis), str(diagnosis)
    assert "The evidence does not show whether" in headline(diagnosis)


@contextlib.contextmanager
def silent_server():
    """Yield the port of a server on loopback that lets clients connect, and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]
