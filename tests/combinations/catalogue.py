"""Every way to give a pool a task: entry point, policy, option and caller.

Each table maps a name to one choice, and `combinations` gives their product. A new policy, option
or kind of pool is one more row. This module imports no test framework, so a subprocess can use it.
"""

import asyncio
import concurrent.futures
import contextvars
import functools
import itertools
import os
import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import NamedTuple

import pyworkq

FOR_EVER = 3600


class Job(NamedTuple):
    """What an entry point submits: `fn(argument)`. The argument must survive JSON."""

    executor: object  # a pool, or a view of one
    fn: Callable
    argument: object
    folder: str  # for a journal's file
    cleanup: ExitStack  # closed once the task has ended, before the pool shuts down


# Entry points. Each submits the job's one task, and returns its result or raises its error.


def submit(job):
    return job.executor.submit(job.fn, job.argument).result()


async def submit_on_loop(job):
    return await asyncio.wrap_future(job.executor.submit(job.fn, job.argument))


def execute(job):
    job.executor.execute(job.fn, job.argument)


def map_one(job, **keywords):
    [result] = job.executor.map(job.fn, [job.argument], **keywords)
    return result


async def run(job):
    return await job.executor.run(job.fn, job.argument)


async def run_in_executor(job):
    return await asyncio.get_running_loop().run_in_executor(job.executor, job.fn, job.argument)


def group_submit(job):
    with job.executor.group() as group:
        future = group.submit(job.fn, job.argument)
    return future.result(0)


async def group_submit_on_loop(job):
    async with job.executor.group() as group:
        future = group.submit(job.fn, job.argument)
    return future.result(0)


def group_execute(job):
    with job.executor.group() as group:
        group.execute(job.fn, job.argument)


async def group_execute_on_loop(job):
    async with job.executor.group() as group:
        group.execute(job.fn, job.argument)


def group_map(job):
    with job.executor.group() as group:
        results = group.map(job.fn, [job.argument])
    return next(results)


async def group_map_on_loop(job):
    async with job.executor.group() as group:
        results = group.map(job.fn, [job.argument])
    return next(results)


async def group_run(job):
    async with job.executor.group() as group:
        call = group.run(job.fn, job.argument)
    return await call


def every(job):
    job.cleanup.callback(job.executor.every(FOR_EVER, job.fn, job.argument).cancel)


_journal_numbers = itertools.count()


def open_journal(job):
    path = os.path.join(job.folder, f"{os.getpid()}-{next(_journal_numbers)}.db")
    journal = pyworkq.Journal(path, job.executor, max_attempts=1)
    job.cleanup.callback(journal.close, 0)
    journal.register("task", job.fn)
    return journal


def journal_submit(job):
    return open_journal(job).submit("task", job.argument).result()


async def journal_submit_on_loop(job):
    return await asyncio.wrap_future(await open_journal(job).asubmit("task", job.argument))


def on_loop(call):
    """For an entry point that does not wait for its task, and so suits a coroutine as it is."""

    async def call_on_loop(job):
        return call(job)

    return call_on_loop


@dataclass(frozen=True)
class Entry:
    on_thread: Callable | None = None
    on_loop: Callable | None = None  # a coroutine function
    waits: bool = True  # until the task's future has ended
    gives_result: bool = True
    is_group: bool = False
    never_blocks: tuple[str, ...] = ()  # its forms, "thread" or "loop", that never wait for room
    copies_context: tuple[str, ...] = ()  # its forms that do so on any pool
    await_lends_place: bool = False  # so a loop on a pool's only worker can use it
    resubmits: bool = False  # a task that "discard_oldest" has dropped
    submits_on_helper: bool = False  # its "loop" form has another thread follow the policy
    refused_options: tuple[str, ...] = ()


LOOP, BOTH = ("loop",), ("thread", "loop")
_FOR_ASYNCIO = {"never_blocks": LOOP, "copies_context": LOOP, "await_lends_place": True}

ENTRIES = {
    "submit": Entry(submit, submit_on_loop),
    "execute": Entry(execute, on_loop(execute), waits=False, gives_result=False),
    "map": Entry(map_one),
    "unordered map": Entry(functools.partial(map_one, ordered=False)),
    "run": Entry(None, run, **_FOR_ASYNCIO),
    "run_in_executor": Entry(None, run_in_executor),
    "group.submit": Entry(group_submit, group_submit_on_loop, is_group=True, **_FOR_ASYNCIO),
    "group.execute": Entry(
        group_execute, group_execute_on_loop, gives_result=False, is_group=True, **_FOR_ASYNCIO
    ),
    "group.map": Entry(group_map, group_map_on_loop, is_group=True, **_FOR_ASYNCIO),
    "group.run": Entry(None, group_run, is_group=True, **_FOR_ASYNCIO),
    "every": Entry(every, on_loop(every), waits=False, gives_result=False, never_blocks=BOTH),
    "journal": Entry(
        journal_submit,
        journal_submit_on_loop,
        resubmits=True,
        submits_on_helper=True,
        refused_options=("timeout", "retry"),
    ),
}
# These hold after `pyworkq.install()`, which cannot be undone.
INSTALLED_ENTRIES = {
    "installed run_in_executor": Entry(None, run_in_executor, never_blocks=LOOP),
}


# Policies.


@dataclass(frozen=True)
class Policy:
    make: Callable  # of an ExitStack, which shuts down whatever else the policy needs
    action: str  # "refuses", "waits", "times out", "runs here", "evicts" or "overflows"
    reason: str | None = None  # of its RejectedExecutionError
    refused_options: tuple[str, ...] = ()


def named(name):
    return lambda cleanup: name


def overflow_to(module):
    def make(cleanup):
        other = cleanup.enter_context(module.ThreadPoolExecutor(1, "other"))
        other.submit(int).result()  # a new thread of the stdlib's may inherit its starter's context
        return pyworkq.Overflow(other)

    return make


def own_policy_that_blocks(task, pool):
    return pyworkq.Block()(task, pool)


POLICIES = {
    "abort": Policy(named("abort"), "refuses", "full"),
    "discard": Policy(named("discard"), "refuses", "discarded"),
    "discard_oldest": Policy(named("discard_oldest"), "evicts", "discarded"),
    "caller_runs": Policy(named("caller_runs"), "runs here"),
    "block": Policy(named("block"), "waits"),
    "Block(timeout)": Policy(named(pyworkq.Block(0.0005)), "times out", "timeout"),
    "own policy": Policy(named(own_policy_that_blocks), "waits"),
    "Overflow": Policy(overflow_to(pyworkq), "overflows", refused_options=("key",)),
    "Overflow to the stdlib": Policy(
        overflow_to(concurrent.futures),
        "overflows",
        refused_options=("key", "timeout", "delay", "retry"),
    ),
}


# Options.


@dataclass(frozen=True)
class Option:
    of_task: dict = field(default_factory=dict)  # for `pool.options`
    of_pool: dict = field(default_factory=dict)
    defers: bool = False  # the task may have to wait for something other than a worker


_LISTENING_RETRY = pyworkq.Retry(2, on=lambda _: True, after=lambda _: 0.0001, backoff=0)

OPTIONS = {
    "none": Option(),
    "priority": Option({"priority": "low"}),
    "key": Option({"key": "shared"}, defers=True),
    "timeout": Option({"timeout": 0.0005}),
    "delay": Option({"delay": 0.0005}, defers=True),
    "retry": Option({"retry": pyworkq.Retry(2, backoff=0.0001)}, defers=True),
    "retry after": Option({"retry": _LISTENING_RETRY, "key": "shared"}, defers=True),
    "rate": Option(of_pool={"rate": 5000}, defers=True),
    "rate_per_key": Option({"key": "shared"}, {"rate_per_key": 5000}, defers=True),
    "copy_context": Option(of_pool={"copy_context": True}),
}


# Callers.


@dataclass(frozen=True)
class Caller:
    form: str  # which form of the entry point it uses: "thread" or "loop"
    is_worker: bool = False  # of the same pool
    is_alone: bool = False  # the pool has no other worker

    def start(self, pool, call):
        """Have this caller run `call()` in an empty context. Returns the future of that call."""
        if self.is_worker:
            return pool.submit(contextvars.Context().run, call)
        future = concurrent.futures.Future()

        def settle():
            try:
                future.set_result(contextvars.Context().run(call))
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=settle, daemon=True).start()
        return future

    def enter(self, entry, job):
        """Use the entry point, from inside the call that `start` has made."""
        if self.form == "thread":
            return entry.on_thread(job)
        loop = asyncio.new_event_loop()
        try:
            return loop.run_until_complete(entry.on_loop(job))
        finally:
            loop.close()

    def can_use(self, entry):
        if self.form == "thread":
            return entry.on_thread is not None
        return entry.on_loop is not None and (entry.await_lends_place or not self.is_alone)


CALLERS = {
    "thread": Caller("thread"),
    "loop": Caller("loop"),
    "worker": Caller("thread", is_worker=True),
    "only worker": Caller("thread", is_worker=True, is_alone=True),
    "loop on the only worker": Caller("loop", is_worker=True, is_alone=True),
}

POOLS = {"threads": pyworkq.ThreadPoolExecutor}


class Combination(NamedTuple):
    name: str
    pool: Callable
    entry: Entry
    caller: Caller
    policy: Policy
    option: Option

    def make_pool(self, cleanup, workers, queue_size, **keywords):
        """Return the pool, which `cleanup` shuts down."""
        policy = self.policy.make(cleanup)
        keywords |= self.option.of_pool
        pool = self.pool(workers, queue_size=queue_size, policy=policy, **keywords)
        cleanup.callback(pool.shutdown)
        return pool

    def view_of(self, pool):
        return pool.options(**self.option.of_task) if self.option.of_task else pool

    @property
    def refused_options(self):
        """The options that cannot work here. Using one raises a TypeError that names it."""
        refused = self.policy.refused_options + self.entry.refused_options
        return [name for name in self.option.of_task if name in refused]


def combinations(pools=POOLS, entries=ENTRIES, callers=CALLERS, policies=POLICIES, options=OPTIONS):
    tables = pools, entries, callers, policies, options
    for rows in itertools.product(*[table.items() for table in tables]):
        names, choices = zip(*rows, strict=True)
        combination = Combination(", ".join(names), *choices)
        if combination.caller.can_use(combination.entry):
            yield combination
