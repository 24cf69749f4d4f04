"""Names what a worker waits for, from its stack, its call and where it sleeps in the kernel."""

from collections.abc import Collection
from itertools import chain
from typing import Literal, NamedTuple

from pyworkq._engine import Future, is_pending, live_pools
from pyworkq._observe.bytecode import Call, call_at
from pyworkq._observe.stacks import THREADING_FILE, Frame, WorkerSample, sample_workers
from pyworkq._pool.pool import Pool

Kind = Literal[
    "lock",
    "logging",
    "file lock",
    "database",
    "semaphore",
    "connection",
    "empty queue",
    "full queue",
    "pool",  # A task in another pool, which has no worker to spare.
    "own pool",  # A task in the queue of the worker's own pool.
    "deferred",  # A task that waits for its key, delay, retry or rate.
    "future",
    "event",
    "timed event",
    "native",  # On a futex inside a C function: a mutex, or another thread's signal.
    "process",
    "sleep",
    "other",  # Mostly the network. A worker that is not waiting at all is also here.
]

# One thread or a few hold each of these, and are expected to release it soon.
LOCK_LIKE: frozenset[Kind] = frozenset(
    {"lock", "logging", "file lock", "database", "semaphore", "connection"}
)
# An added worker would queue for the same resource.
LIMITED_CAPACITY: frozenset[Kind] = LOCK_LIKE | {"empty queue", "full queue", "pool"}
# Nothing shows whether an added worker would queue for the same resource.
UNKNOWN_CAPACITY: frozenset[Kind] = frozenset(
    {"deferred", "future", "event", "timed event", "native", "process"}
)


class Wait(NamedTuple):
    kind: Kind
    pool: str | None = None  # For the kind "pool".

    def __str__(self) -> str:
        return f"the pool {self.pool!r}" if self.kind == "pool" else _WORDS[self.kind]


_WORDS: dict[Kind, str] = {
    "lock": "a lock",
    "logging": "a logging handler",
    "file lock": "a file lock",
    "database": "a locked database",
    "semaphore": "a semaphore",
    "connection": "a connection from a pool",
    "empty queue": "an item from a queue",
    "full queue": "room in a queue",
    "own pool": "a task in this pool's queue",
    "deferred": "a task that waits for its key, a delay, a retry or the rate",
    "future": "a future",
    "event": "another thread's signal",
    "timed event": "an event, with a timeout",
    "native": "a lock or a signal inside a C function",
    "process": "a child process or a pipe",
    "sleep": "a sleep to end",
    "other": "I/O",
}

# The callers of a wait in threading.py show what it is for. The outermost match counts.
_THROUGH_THREADING: dict[str, Kind] = {
    "Condition.wait": "event",
    "Thread.join": "event",
    "Semaphore.acquire": "semaphore",
    "Queue.get": "empty queue",
    "Queue.put": "full queue",
    "Future.result": "future",
    "Future.exception": "future",
    "HTTPConnectionPool._get_conn": "connection",  # urllib3
    "PoolRequest.wait_for_connection": "connection",  # httpcore
    "QueuePool._do_get": "connection",  # SQLAlchemy
}
_CALLS_AROUND = 4
_BY_CALLEE: dict[str, Kind] = {
    "__enter__": "lock",
    "_enter": "lock",  # As ExitStack calls it.
    "acquire": "lock",
    "flock": "file lock",
    "lockf": "file lock",
    "sleep": "sleep",
    "system": "process",
    "waitpid": "process",
}
_QUEUE_METHODS: dict[str, Kind] = {"get": "empty queue", "put": "full queue"}
_STATEMENTS = {"execute", "executemany", "executescript", "commit"}


class WaitNamer:
    """Names the waits in one sample of a pool's workers, following them into any other pool."""

    def __init__(self, pool: Pool, workers: Collection[WorkerSample]) -> None:
        self._pool = pool
        self._pools = live_pools() if any(each.view.waiting_on for each in workers) else []
        others = [sample_workers(other).values() for other in self._pools if other is not pool]
        self._runners = {
            each.view.task.future: each for each in chain(workers, *others) if each.view.task
        }

    def name(self, worker: WorkerSample, kernel_function: str | None) -> Wait:
        """A worker that waits for a running task waits for whatever that task waits for."""
        followed = set()
        while (future := next(filter(is_pending, worker.view.waiting_on), None)) is not None:
            if future in followed:
                return Wait("future")
            if (runner := self._runners.get(future)) is None:
                return self._wait_for_start(future, worker)
            if runner.pool is not self._pool and _is_full(runner.pool):
                return Wait("pool", runner.pool.name)
            worker, kernel_function = runner, None
            followed.add(future)
        if worker.is_in_process:
            return Wait("process" if followed else _of_process(kernel_function))
        if worker.instruction is not None:
            call = call_at(*worker.instruction)
        else:  # The task is itself a C function.
            call = Call(worker.view.task.name.rpartition(".")[2] if worker.view.task else "")
        return Wait(kind_of(worker.stack, call, kernel_function))

    def _wait_for_start(self, future: object, waiter: WorkerSample) -> Wait:
        for pool in self._pools:
            if isinstance(future, Future) and pool.has_queued(future):
                # When the rate allows, a pool gives its own worker a spare, or starts another.
                has_thread = pool is waiter.pool or len(pool.threads) < pool.sizing.max_workers
                if pool.is_deferred(future) or (pool.sizing.rate is not None and has_thread):
                    return Wait("deferred")
                return Wait("own pool") if pool is self._pool else Wait("pool", pool.name)
        return Wait("future")


def _is_full(pool: Pool) -> bool:
    stats = pool.stats()
    return stats.queued > pool.deferred or stats.active >= stats.max_workers


def kind_of(stack: tuple[Frame, ...], call: Call, kernel_function: str | None) -> Kind:
    around = [frame.function for frame in stack[:_CALLS_AROUND]]
    if any(function.startswith("Popen.") for function in around):
        return "process"
    if stack and stack[0].file == THREADING_FILE:
        for function in reversed(around):
            if kind := _THROUGH_THREADING.get(function):
                is_timed = kind == "event" and "Event.wait" in around and call.has_arguments
                return "timed event" if is_timed else kind
    kind = _BY_CALLEE.get(call.name) or _by_kernel(call.name, kernel_function)
    caller = around[0] if around else ""
    if kind == "lock" and caller in ("Handler.acquire", "Handler.handle"):
        return "logging"
    if kind == "sleep" and caller.endswith("acquire"):  # It polls, for a lock file or a token.
        return "lock"
    return kind


def _of_process(function: str | None) -> Kind:
    return "sleep" if function and "nanosleep" in function else _by_kernel("", function)


def _by_kernel(callee: str, function: str | None) -> Kind:
    if function is None:
        return "native" if callee in _QUEUE_METHODS else "other"
    if "futex" in function:
        return _QUEUE_METHODS.get(callee, "native")
    if "nanosleep" in function and callee in _STATEMENTS:  # SQLite sleeps between its tries.
        return "database"
    if "pipe" in function or function == "do_wait":
        return "process"
    return "other"
