"""A pool against a simple model of room, counters, spares and a group.

Each task runs until the machine releases it, so the pool is at rest between steps.
"""

import threading
from collections import Counter
from queue import SimpleQueue

import pytest
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from pyworkq import (
    Block,
    CancelledError,
    RejectedExecutionError,
    ThreadPoolExecutor,
    stop_requested,
    wait,
)

from ..support import PATIENCE, wait_until
from .helpers import assert_at_rest, assert_stats, drop_reason
from .test_stats import COUNTERS
from .waits import await_waiting, is_on_spare

pytestmark = pytest.mark.slow

POLICIES = {name: name for name in ("abort", "caller_runs", "discard", "discard_oldest")}
POLICIES["timeout"] = Block(0)

worker_counts = st.integers(1, 3)
queue_sizes = st.sampled_from([0, 1, 2, 3, None])


class Job:
    def __init__(self, raises):
        self.raises = raises
        self.submitter = threading.current_thread()
        self.started = threading.Event()
        self.orders = SimpleQueue()  # a future to wait for, or None to return
        self.runs = self.expected_runs = 0
        self.group = self.awaited = None
        self.is_on_spare = False

    def __call__(self):
        self.runs += 1
        self.found_spare = is_on_spare()
        self.started.set()
        if threading.current_thread() is not self.submitter:
            while future := self.orders.get(timeout=PATIENCE):
                wait([future])
        self.saw_stop = stop_requested()
        if self.raises:
            raise KeyError

    def assert_ran(self, timeout):
        assert isinstance(self.future.exception(timeout), KeyError if self.raises else type(None))


class GroupModel:
    def __init__(self, pool):
        self.real = pool.group().__enter__()
        self.stopped, self.failures = False, []

    def leave(self):
        """Returns the types of what the block raises."""
        try:
            self.real.__exit__(None, None, None)
        except ExceptionGroup as together:
            return [type(each) for each in together.exceptions]
        return []


class PoolMachine(RuleBasedStateMachine):
    def __init__(self, policy):
        super().__init__()
        self.policy, self.pool, self.closed = policy, None, False
        self.jobs, self.running, self.queued = [], [], []
        self.counts = Counter()
        self.group, self.pool_stopped = None, False

    @initialize(workers=worker_counts, queue_size=queue_sizes, retires=st.booleans())
    def create(self, workers, queue_size, retires):
        self.workers, self.queue_size = workers, queue_size
        self.pool = ThreadPoolExecutor(
            workers,
            queue_size=queue_size,
            policy=POLICIES[self.policy],
            core_workers=0 if retires else None,
            keep_alive=0,
        )
        self.group = GroupModel(self.pool)

    def way_in(self, job):
        return job.group.real if job.group else self.pool

    def stop(self, group):
        group.stopped = True
        for job in [job for job in self.queued if job.group is group]:
            self.queued.remove(job)
            assert job.future.cancelled()
            self.counts["cancelled"] += 1

    def note_failure(self, job, kind):
        if job.group:
            job.group.failures.append(kind)
            self.stop(job.group)

    def has_room(self):
        held = len(self.running) + len(self.queued)
        return self.queue_size is None or held < self.workers + self.queue_size

    def on_workers(self):
        return [job for job in self.running if not job.is_on_spare]

    def is_waiting(self, job):
        return job.awaited in self.running + self.queued

    def awake(self):
        return [job for job in self.running if not self.is_waiting(job)]

    def start(self, job, is_on_spare):
        self.queued.remove(job)
        self.running.append(job)
        job.expected_runs, job.is_on_spare = 1, is_on_spare
        assert job.started.wait(PATIENCE)
        assert job.found_spare == is_on_spare

    def start_what_can_start(self):
        while self.queued and len(self.on_workers()) < self.workers:
            self.start(self.queued[0], is_on_spare=False)
        if all(map(self.is_waiting, self.on_workers())):
            for job in [job for job in self.running if job.awaited in self.queued]:
                self.start(job.awaited, is_on_spare=True)
        # A worker above a lowered maximum leaves in its own time.
        most = max(self.workers, len(self.on_workers()))
        wait_until(lambda: self.pool.stats().pool_size <= most)

    def accept(self, job):
        job.future = self.way_in(job).submit(job)
        self.counts["accepted"] += 1
        self.queued.append(job)
        self.start_what_can_start()

    def replace_oldest(self, job):
        oldest = self.queued.pop(0)
        try:
            self.accept(job)
        except CancelledError:  # dropping the oldest has stopped the group of both
            assert job.group is oldest.group is self.group
            self.counts.update(accepted=1, cancelled=1)
        assert drop_reason(oldest.future) == "discarded"
        self.counts["dropped"] += 1
        self.note_failure(oldest, RejectedExecutionError)

    def refuse(self, job):
        self.counts["rejected"] += 1
        if self.policy == "caller_runs":
            job.future, job.expected_runs = self.way_in(job).submit(job), 1
            job.assert_ran(timeout=0)
            self.counts["caller_ran"] += 1
            if job.raises:
                self.note_failure(job, KeyError)
        elif self.policy.startswith("discard"):
            assert drop_reason(self.way_in(job).submit(job)) == "discarded"
            self.note_failure(job, RejectedExecutionError)
        else:
            with pytest.raises(RejectedExecutionError) as caught:
                self.way_in(job).submit(job)
            assert caught.value.reason == ("full" if self.policy == "abort" else "timeout")

    @rule(burst=st.lists(st.booleans(), min_size=1, max_size=4), in_group=st.booleans())
    def submit(self, burst, in_group):
        for job in map(Job, burst):
            self.jobs.append(job)
            job.group = self.group if in_group else None
            if in_group and self.group.stopped:
                with pytest.raises(CancelledError):
                    self.group.real.submit(job)
            elif self.closed:
                with pytest.raises(RuntimeError, match="after shutdown"):
                    self.way_in(job).submit(job)
            elif self.has_room():
                self.accept(job)
            elif self.policy == "discard_oldest" and self.queued:
                self.replace_oldest(job)
            else:
                self.refuse(job)

    def unawaited(self):
        return [job for job in self.queued if all(job is not j.awaited for j in self.running)]

    @precondition(lambda self: self.awake() and self.unawaited())
    @rule(waiter=st.integers(0, 5), position=st.integers(0, 5))
    def wait_for_a_queued_task(self, waiter, position):
        job = self.awake()[waiter % len(self.awake())]
        job.awaited = self.unawaited()[position % len(self.unawaited())]
        job.orders.put(job.awaited.future)
        self.start_what_can_start()

    @precondition(lambda self: self.awake())
    @rule(position=st.integers(0, 5))
    def finish(self, position):
        self.running.remove(job := self.awake()[position % len(self.awake())])
        assert not job.future.cancel()
        job.orders.put(None)
        job.assert_ran(PATIENCE)
        self.counts.update(completed=1, failed=job.raises)
        assert job.saw_stop == (self.pool_stopped or bool(job.group and job.group.stopped))
        if job.raises:
            self.note_failure(job, KeyError)
        self.start_what_can_start()

    @precondition(lambda self: self.queued)
    @rule(position=st.integers(0, 5))
    def cancel(self, position):
        assert self.queued.pop(position % len(self.queued)).future.cancel()
        self.counts["cancelled"] += 1

    @rule()
    def cancel_group(self):
        self.group.real.cancel()
        self.stop(self.group)

    @precondition(lambda self: all(j.group is not self.group for j in self.running + self.queued))
    @rule()
    def replace_group(self):
        assert Counter(self.group.leave()) == Counter(self.group.failures)
        self.group = GroupModel(self.pool)

    @rule(workers=worker_counts, queue_size=queue_sizes)
    def resize(self, workers, queue_size):
        self.workers, self.queue_size = workers, queue_size
        self.pool.resize(max_workers=workers, queue_size=queue_size)
        self.start_what_can_start()

    @precondition(lambda self: len(self.jobs) > 15)
    @rule(cancel_futures=st.booleans())
    def shutdown(self, cancel_futures):
        self.closed = True
        self.pool.shutdown(wait=False, cancel_futures=cancel_futures)
        self.pool_stopped |= cancel_futures
        while cancel_futures and self.queued:
            job = self.queued.pop()
            assert job.future.cancelled()
            self.counts["cancelled"] += 1
            self.note_failure(job, CancelledError)

    @invariant()
    def the_pool_agrees(self):
        counts = {name: self.counts[name] for name in COUNTERS}
        await_waiting(self.pool, len(self.running) - len(self.awake()))
        assert_stats(self.pool, active=len(self.on_workers()), queued=len(self.queued), **counts)
        assert all(job.future.running() for job in self.running)
        assert not any(job.future.done() for job in self.queued)
        assert all(job.runs == job.expected_runs for job in self.jobs)

    def teardown(self):
        for job in self.jobs:
            job.orders.put(None)
        if self.pool is not None:
            self.pool.shutdown()
            assert_at_rest(self.pool)
            self.group.leave()
            for job in self.jobs:
                # A failure that was released just now may have stopped its group.
                ran_late = job in self.queued and not (job.group and job.future.cancelled())
                assert job.runs == job.expected_runs + ran_late


@pytest.mark.parametrize("policy", POLICIES)
def test_room_and_counters_follow_the_model(policy):
    run_state_machine_as_test(
        seed(3)(lambda: PoolMachine(policy)),
        settings=settings(
            max_examples=40,
            stateful_step_count=30,
            deadline=None,
            database=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
