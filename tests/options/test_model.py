"""Options against a simple model of which task runs when, on one worker.

Each attempt runs until the machine releases it, so the pool is at rest between steps.
"""

from collections import Counter
from queue import SimpleQueue

import pytest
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

pytestmark = pytest.mark.slow

LEVELS = ["high", "normal", "low"]


class Job:
    def __init__(self, priority, key, has_timeout, attempts, listens):
        self.listens = listens
        self.priority, self.key, self.has_timeout = priority, key, has_timeout
        self.attempts_left, self.hours_run, self.has_run = attempts, 0, False
        self.starts, self.verdicts = SimpleQueue(), SimpleQueue()

    @property
    def timed_out(self):
        return self.has_timeout and self.hours_run > 0

    def __call__(self):
        self.starts.put(None)
        if self.verdicts.get(timeout=PATIENCE):
            raise KeyError


class OptionsMachine(RuleBasedStateMachine):
    def __init__(self, room, has_rate):
        super().__init__()
        self.room, self.has_rate = room, has_rate
        rate = 1 / HOUR if has_rate else None
        self.pool = ThreadPoolExecutor(1, queue_size=room - 1, rate_per_key=rate)
        self.pool._pyworkq_pool.retry_pause = lambda retry, attempts: HOUR  # with no random part
        self.running, self.backlog, self.paused, self.jobs = None, [], [], []
        self.turns = {key: [] for key in "ab"}  # the first has the key
        self.alarms = []  # the paused jobs and closed keys, in the order in which they come due
        self.at_closed_key = []
        self.counts = Counter()

    def at_keys(self):
        return self.at_closed_key + [job for jobs in self.turns.values() for job in jobs[1:]]

    def waiting(self):
        return self.backlog + self.paused + self.at_keys()

    def pause(self, job):
        self.paused.append(job)
        self.alarms.append(job)

    def close(self, key):
        if key is not None:
            self.alarms = [each for each in self.alarms if each != key] + [key]

    def release(self, job):
        (self.at_closed_key if job.key in self.alarms else self.backlog).append(job)

    def has_room_for(self, key, delay):
        is_free = not (self.running or delay or self.turns.get(key) or key in self.alarms)
        excused = min(len(self.at_keys()), self.room) if is_free else 0
        return len(self.waiting()) + bool(self.running) < self.room + excused

    def come_due(self, job):
        turns = self.turns.get(job.key, [])
        if job not in turns:
            turns.append(job)
        if turns[0] is job:
            self.release(job)

    def leave(self, job, *counters):
        self.counts.update(counters)
        turns = self.turns.get(job.key, [])
        if job in turns:
            had_key = turns[0] is job
            turns.remove(job)
            if had_key and turns:
                self.release(turns[0])

    def start_next(self):
        if self.running is None and self.backlog:
            self.running = min(self.backlog, key=lambda job: LEVELS.index(job.priority))
            self.backlog.remove(self.running)
            self.running.starts.get(timeout=PATIENCE)
            self.running.attempts_left -= 1
            self.running.hours_run = 0
            self.counts["retried"] += self.running.has_run
            self.running.has_run = True
            if self.has_rate:
                self.close(self.running.key)

    @rule(
        priority=st.sampled_from(LEVELS),
        key=st.sampled_from([None, "a", "b"]),
        has_timeout=st.booleans(),
        delay=st.sampled_from([0, 0, HOUR]),
        attempts=st.integers(1, 2),
        on=st.sampled_from([Exception, lambda error: True]),
        listens=st.booleans(),
    )
    def submit(self, priority, key, has_timeout, delay, attempts, on, listens):
        job = Job(priority, key, has_timeout, attempts, listens)
        after = (lambda error: HOUR) if listens else None
        retry = Retry(attempts, on=on, after=after, backoff=HOUR, max_backoff=HOUR)
        timeout = HOUR if has_timeout else None
        view = self.pool.options(
            priority=priority, key=key, timeout=timeout, delay=delay, retry=retry
        )
        try:
            job.future = view.submit(job)
        except RejectedExecutionError:
            assert not self.has_room_for(key, delay)
            return
        assert self.has_room_for(key, delay)
        self.jobs.append(job)
        self.counts["accepted"] += 1
        self.pause(job) if delay else self.come_due(job)
        self.start_next()

    @precondition(lambda self: self.running)
    @rule(raises=st.booleans())
    def finish(self, raises):
        job, self.running = self.running, None
        job.verdicts.put(raises)
        kind = TimeoutError if job.timed_out else KeyError if raises else None
        if is_retried := kind and job.attempts_left:
            self.pause(job)
        if kind and job.listens and (is_retried or not job.timed_out):
            self.close(job.key)
        if not is_retried:
            assert isinstance(job.future.exception(PATIENCE), kind or type(None))
            self.leave(job, "completed", *["failed"] * bool(kind))
        self.start_next()

    # With the worker free, it would race with the timer for which task starts.
    @precondition(lambda self: self.running or len(self.paused + self.at_closed_key) <= 1)
    @rule()
    def pass_an_hour(self):
        if job := self.running:
            job.hours_run += 1
            # By now the pause and the next attempt would have been over, so the future ends.
            if job.timed_out and job.hours_run == 3:
                job.attempts_left = 0
        pass_time(0)  # without a GIL, a retry counts as queued just before its timer is set
        pass_time(HOUR)
        alarms, self.alarms = self.alarms, []
        for alarm in alarms:
            if alarm in self.paused:
                self.paused.remove(alarm)
                self.come_due(alarm)
            self.backlog += [job for job in self.at_closed_key if job.key == alarm]
            self.at_closed_key = [job for job in self.at_closed_key if job.key != alarm]
        self.start_next()

    @precondition(lambda self: self.waiting())
    @rule(position=st.integers(0, 11))
    def cancel(self, position):
        job = self.waiting()[position % len(self.waiting())]
        assert job.future.cancel()
        for jobs in self.backlog, self.paused, self.at_closed_key:
            jobs[:] = [each for each in jobs if each is not job]
        self.leave(job, "cancelled")
        self.start_next()

    @invariant()
    def the_pool_agrees(self):
        counters = "accepted", "completed", "failed", "cancelled", "retried"
        expected = {name: self.counts[name] for name in counters}
        expected |= {"active": bool(self.running), "queued": len(self.waiting())}
        wait_until(lambda: {n: getattr(self.pool.stats(), n) for n in expected} == expected)
        if not self.running:  # a task that has timed out passes its key on after it is counted
            wait_until(lambda: not any(each.task for each in self.pool._pyworkq_pool.workers()))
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


@pytest.mark.parametrize(("room", "has_rate"), [(6, False), (3, True)])
def test_starts_and_counters_follow_the_model(room, has_rate):
    run_state_machine_as_test(
        seed(3)(lambda: OptionsMachine(room, has_rate)),
        settings=settings(
            max_examples=50,
            stateful_step_count=30,
            deadline=None,
            database=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
