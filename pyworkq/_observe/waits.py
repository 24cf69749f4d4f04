"""Names what a worker waits for, from its stack, its call and where it sleeps in the kernel."""

import threading
from types import CodeType
from typing import Literal, NamedTuple

from pyworkq._observe.bytecode import Call, call_at
from pyworkq._observe.snapshot import PoolSnapshot, WorkerSample
from pyworkq._observe.stacks import THREADING_FILE, Frame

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


def describe_wait(wait: Wait) -> str:
    return f"the pool {wait.pool!r}" if wait.kind == "pool" else _WORDS[wait.kind]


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
    """Caches the calls that it reads from bytecode, since most workers are in the same few."""

    def __init__(self) -> None:
        self._calls: dict[tuple[CodeType, int], Call] = {}

    def name(
        self, snapshot: PoolSnapshot, thread: threading.Thread, kernel_function: str | None = None
    ) -> Wait:
        """A worker that waits for a running task waits for whatever that task does."""
        worker, followed = snapshot.workers[thread], {thread}
        while worker.awaited:
            future = next(iter(worker.awaited))
            if snapshot.is_deferred(future, worker):
                return Wait("deferred")
            runner = snapshot.runner_of(future)
            pool = snapshot.workers[runner].pool if runner else snapshot.queue_of(future)
            if pool is None or runner in followed:
                return Wait("future")
            if pool is not snapshot.pool:
                stats = pool.stats()
                if (
                    runner is None
                    or stats.queued > pool.deferred
                    or stats.active >= stats.max_workers
                ):
                    return Wait("pool", pool.name)
            if runner is None:
                return Wait("own pool")
            worker, kernel_function = snapshot.workers[runner], None
            followed.add(runner)
        return Wait(kind_of(worker.position.stack, self._call(worker), kernel_function))

    def _call(self, worker: WorkerSample) -> Call:
        instruction, task = worker.position.instruction, worker.view.task
        if instruction is None:  # The task is itself a C function.
            return Call(task.name.rpartition(".")[2] if task else "")
        if instruction not in self._calls:
            self._calls[instruction] = call_at(*instruction)
        return self._calls[instruction]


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
