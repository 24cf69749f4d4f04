"""Options against a simple model of which task runs when, on one worker.

Each attempt runs until the machine releases it, so the pool is at rest between steps.
"""

from collections import Counter
from queue import SimpleQueue

from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from pyworkq import RejectedExecutionError, Retry, ThreadPoolExecutor

from ..support import PATIENCE, wait_until
from .helpers import HOUR, pass_time

ROOM = 6
LEVELS = ["high", "normal", "low"]


class Job:
    def __init__(self, priority, key, has_timeout, attempts):
        self.priority, self.key, self.has_timeout = priority, key, has_timeout
        self.attempts_left, self.hours_run = attempts, 0
        self.starts, self.verdicts = SimpleQueue(), SimpleQueue()

    @property
    def timed_out(self):
        return self.has_timeout and self.hours_run > 0

    def __call__(self):
        self.starts.put(None)
        if self.verdicts.get(timeout=PATIENCE):
            raise KeyError


class OptionsMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.pool = ThreadPoolExecutor(1, queue_size=ROOM - 1)
        self.running, self.backlog, self.paused, self.jobs = None, [], [], []
        self.turns = {key: [] for key in "ab"}  # the first has the key
        self.counts = Counter()

    def waiting(self):
        at_key = [job for jobs in self.turns.values() for job in jobs[1:]]
        return self.backlog + self.paused + at_key

    def come_due(self, job):
        turns = self.turns.get(job.key, [])
        if job not in turns:
            turns.append(job)
        if turns[0] is job:
            self.backlog.append(job)

    def leave(self, job, *counters):
        self.counts.update(counters)
        turns = self.turns.get(job.key, [])
        if job in turns:
            had_key = turns[0] is job
            turns.remove(job)
            self.backlog += turns[:1] if had_key else []

    def start_next(self):
        if self.running is None and self.backlog:
            self.running = min(self.backlog, key=lambda job: LEVELS.index(job.priority))
            self.backlog.remove(self.running)
            self.running.starts.get(timeout=PATIENCE)
            self.running.attempts_left -= 1
            self.running.hours_run = 0

    @rule(
        priority=st.sampled_from(LEVELS),
        key=st.sampled_from([None, "a", "b"]),
        has_timeout=st.booleans(),
        delay=st.sampled_from([0, 0, HOUR]),
        attempts=st.integers(1, 2),
    )
    def submit(self, priority, key, has_timeout, delay, attempts):
        job = Job(priority, key, has_timeout, attempts)
        retry = Retry(attempts, backoff=HOUR, max_backoff=HOUR)
        timeout = HOUR if has_timeout else None
        view = self.pool.options(
            priority=priority, key=key, timeout=timeout, delay=delay, retry=retry
        )
        try:
            job.future = view.submit(job)
        except RejectedExecutionError:
            assert len(self.waiting()) + bool(self.running) == ROOM
            return
        self.jobs.append(job)
        self.counts["accepted"] += 1
        self.paused.append(job) if delay else self.come_due(job)
        self.start_next()

    @precondition(lambda self: self.running)
    @rule(raises=st.booleans())
    def finish(self, raises):
        job, self.running = self.running, None
        job.verdicts.put(raises)
        kind = TimeoutError if job.timed_out else KeyError if raises else None
        if kind and job.attempts_left:
            self.paused.append(job)
        else:
            assert isinstance(job.future.exception(PATIENCE), kind or type(None))
            self.leave(job, "completed", *["failed"] * bool(kind))
        self.start_next()

    # With the worker free, it would race with the timer for which task starts.
    @precondition(lambda self: self.running or len(self.paused) == 1)
    @rule()
    def pass_an_hour(self):
        if job := self.running:
            job.hours_run += 1
            # By now the pause and the next attempt would have been over, so the future ends.
            if job.timed_out and job.hours_run == 3:
                job.attempts_left = 0
        pass_time(0)  # without a GIL, a retry counts as queued just before its timer is set
        pass_time(HOUR)
        while self.paused:
            self.come_due(self.paused.pop(0))
        self.start_next()

    @precondition(lambda self: self.waiting())
    @rule(position=st.integers(0, ROOM))
    def cancel(self, position):
        job = self.waiting()[position % len(self.waiting())]
        assert job.future.cancel()
        for jobs in self.backlog, self.paused:
            jobs[:] = [each for each in jobs if each is not job]
        self.leave(job, "cancelled")
        self.start_next()

    @invariant()
    def the_pool_agrees(self):
        expected = {name: self.counts[name] for name in ("accepted", "completed", "cancelled")}
        expected |= {"failed": self.counts["failed"], "queued": len(self.waiting())}
        expected["active"] = bool(self.running)
        wait_until(lambda: {n: getattr(self.pool.stats(), n) for n in expected} == expected)
        assert not any(job.future.done() or job.future.running() for job in self.waiting())
        assert all(job.starts.empty() for job in self.jobs)
        if job := self.running:
            assert job.future.done() == (job.timed_out and not job.attempts_left)

    def teardown(self):
        self.pool.shutdown(wait=False, cancel_futures=True)
        if self.running:
            self.running.verdicts.put(True)
        self.pool.shutdown()
        assert all(job.future.done() for job in self.jobs)


def test_starts_and_counters_follow_the_model():
    run_state_machine_as_test(
        seed(3)(lambda: OptionsMachine()),
        settings=settings(
            max_examples=60,
            stateful_step_count=30,
            deadline=None,
            database=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
