"""Submits one task to a full pool, by one combination, and checks what becomes of that task."""

import asyncio
import contextvars
import functools
import queue
import threading
import time
from contextlib import ExitStack
from typing import NamedTuple

import pyworkq

from ..support import PATIENCE, Gate, wait_until
from .catalogue import Job

origin = contextvars.ContextVar("origin", default="nowhere")
this_thread = threading.local()


class Attempt(NamedTuple):
    """What the task saw as it ran."""

    origin: str
    is_on_loop: bool
    is_in_caller: bool


def allowed_endings(combination):
    """Either "runs", or the reason for a refusal. A short timeout can make that a race."""
    _, _, entry, caller, policy, option = combination
    worker_blocks = caller.is_worker and caller.form not in entry.never_blocks
    timeout = {policy.reason} - {None}
    if policy.action in ("waits", "times out"):
        if worker_blocks and entry.is_group:
            return {"runs"}
        if worker_blocks and caller.is_alone:
            return {"deadlock", *timeout}
        if caller.is_alone and entry.waits:  # the pool lets in a task that its workers wait for
            return {"runs", *timeout}
    if policy.action == "evicts" and (entry.resubmits or option.of_task.get("priority") != "low"):
        return {"runs"}
    return {policy.reason or "runs"}


def runs_in_caller(combination):
    _, _, entry, caller, policy, option = combination
    may_block = caller.form not in entry.never_blocks
    return policy.action == "runs here" and may_block and not option.defers


class Trial:
    def __init__(self, combination, folder):
        self.combination, self.folder = combination, folder
        self.endings = set() if combination.refused_options else allowed_endings(combination)
        self.times_out = "timeout" in combination.option.of_task
        self.is_retried = "retry" in combination.option.of_task
        self.gate = Gate()  # keeps the pool full, and the task from ending
        self.is_full, self.has_acted, self.has_ended = (threading.Event() for _ in range(3))
        self.decisions = queue.SimpleQueue()
        self.attempts, self.errors = [], []

    def task(self, argument):
        is_on_loop = asyncio._get_running_loop() is not None
        self.attempts.append(Attempt(origin.get(), is_on_loop, hasattr(this_thread, "is_caller")))
        self.gate()
        if self.is_retried and len(self.attempts) == 1:
            raise OSError("the first attempt fails")
        if self.times_out:
            wait_until(pyworkq.stop_requested)
            time.sleep(0.0002)  # a group that ends with the future gets its chance to
        self.has_ended.set()
        return argument

    def call(self, pool, cleanup):
        """In the caller. Returns the outcome, and whether the task had ended by then."""
        assert self.is_full.wait(PATIENCE)
        origin.set("caller")
        this_thread.is_caller = True
        try:
            job = Job(self.combination.view_of(pool), self.task, "result", self.folder, cleanup)
            outcome = self.combination.caller.enter(self.combination.entry, job)
        except Exception as error:
            outcome = error
        finally:
            del this_thread.is_caller
        had_ended = self.has_ended.is_set()
        if isinstance(outcome, Exception):
            self.decisions.put(None)
        assert self.has_acted.wait(PATIENCE)  # a worker that returned sooner would make room
        return outcome, had_ended

    def watch_policy(self, pool):
        """No public name tells when a policy has acted, so listen to what the policies call."""
        inner = pool._pyworkq_pool

        def tell_after(method, *args):
            try:
                return method(*args)
            finally:
                self.decisions.put(None)

        def tell_once_waiting(method, task, timeout):
            returned = []
            self.decisions.put(lambda: returned or inner.has_queued(task.future))
            try:
                return method(task, timeout)
            finally:
                returned.append(True)

        watchers = dict.fromkeys(["note_rejection", "force_enqueue", "wait_for_room"], tell_after)
        if self.combination.policy.action != "times out" or len(self.endings) > 1:
            watchers |= {"join_wait_queue": tell_after, "wait_for_room": tell_once_waiting}
        for name, watcher in watchers.items():
            setattr(inner, name, functools.partial(watcher, getattr(inner, name)))

    def fill(self, pool, call):
        """Start the caller, and take the other room. Returns its future and the queued one."""
        caller, started = self.combination.caller, threading.Event()
        called = caller.start(pool, lambda: started.set() or call())
        assert started.wait(PATIENCE)
        if not caller.is_alone:
            self.gate.occupy(pool)
        # The task must wait behind this one for its key too.
        shares_key = self.endings and "key" in self.combination.option.of_task
        return called, (self.combination.view_of(pool) if shares_key else pool).submit(int)

    def run(self):
        combination, caller = self.combination, self.combination.caller
        with ExitStack() as cleanup:
            workers = caller.is_worker + (not caller.is_alone)
            pool = combination.make_pool(
                cleanup, workers, 1, on_error=lambda _, error: self.errors.append(error)
            )
            self.watch_policy(pool)
            try:
                called, queued = self.fill(pool, functools.partial(self.call, pool, cleanup))
                self.is_full.set()
                if (is_waiting := self.decisions.get(timeout=PATIENCE)) is not None:
                    wait_until(is_waiting)
                self.has_acted.set()
                self.gate.open()
                outcome, had_ended = called.result(PATIENCE)
                if "runs" in self.endings and not isinstance(outcome, Exception):
                    assert self.has_ended.wait(PATIENCE), "the task was lost"
            except BaseException:
                self.gate.open()
                cleanup.pop_all()  # a shutdown would hang, and hide the failure
                raise
        if isinstance(outcome, ExceptionGroup):
            [outcome] = outcome.exceptions
        if self.endings == {"runs"} or ("runs" in self.endings and self.attempts):
            self.check_attempts()
            self.check_outcome(outcome, had_ended)
        else:
            self.check_refusal(outcome, pool.stats())
        is_low = combination.option.of_task.get("priority") == "low"
        was_evicted = bool(self.endings) and combination.policy.action == "evicts" and not is_low
        assert isinstance(queued.exception(0), pyworkq.RejectedExecutionError) == was_evicted
        stats = pool.stats()
        assert stats.accepted == stats.completed + stats.cancelled + stats.dropped

    def check_attempts(self):
        _, _, entry, caller, _, option = self.combination
        is_relayed = caller.form == "loop" and entry.submits_on_helper
        is_inline = runs_in_caller(self.combination) and not is_relayed
        is_copied = caller.form in entry.copies_context or "copy_context" in option.of_pool
        expected = Attempt(
            origin="caller" if is_copied or runs_in_caller(self.combination) else "nowhere",
            # The loop's own `submit` is a plain call, in which "caller_runs" does as it says.
            is_on_loop=is_inline and caller.form == "loop",
            is_in_caller=is_inline,
        )
        assert self.attempts == [expected] * (1 + self.is_retried)

    def check_outcome(self, outcome, had_ended):
        entry = self.combination.entry
        if self.times_out:
            [error] = [outcome] if entry.waits else self.errors
            assert isinstance(error, TimeoutError), error
        else:
            assert outcome == ("result" if entry.gives_result else None)
            assert self.errors == []
        if entry.is_group or (entry.waits and not self.times_out):
            assert had_ended, "the caller went on before the task had ended"

    def check_refusal(self, outcome, stats):
        assert self.attempts == []
        if names := self.combination.refused_options:
            assert isinstance(outcome, TypeError), outcome
            assert any(name in str(outcome) for name in names), outcome
            return
        assert stats.rejected == 1
        if self.combination.entry.waits or outcome is not None:
            assert isinstance(outcome, pyworkq.RejectedExecutionError), outcome
            assert outcome.reason in self.endings


def try_all(combinations, folder, kind=Trial):
    """Raise the first few failures together, each with the name of its combination."""
    failures, count = [], 0
    for combination in combinations:
        count += 1
        try:
            kind(combination, str(folder)).run()
        except Exception as failure:
            failure.add_note(f"in the combination: {combination.name}")
            failures.append(failure)
            if len(failures) == 3:
                break
    assert count, "there is no such combination"
    if failures:
        raise ExceptionGroup("some combinations failed", failures)
