"""One round's pool, with random settings, and the tasks that go into it."""

import contextlib
import contextvars
import random
import statistics
import threading
import time
import timeit

from pyworkq import Block, Overflow, ThreadPoolExecutor

from ..pool.waits import is_on_spare
from .ledger import Ledger, NoThread, Planned, means_not_run

submitted_entry = contextvars.ContextVar("submitted_entry")

MOST_PER_KEY = 2


def start_a_thread():
    thread = threading.Thread()
    thread.start()
    thread.join()


# Many tasks wait longer than this, but not all: a pool that drops every one never runs a callback.
SHORT_WAIT = max(0.0005, 2 * statistics.median(timeit.repeat(start_a_thread, repeat=9, number=1)))


def random_sizes(rng, most_workers):
    workers = rng.choice([most_workers, rng.randint(1, most_workers)])
    return {
        "max_workers": workers,
        "core_workers": rng.choice([None, 0, rng.randint(0, workers)]),
        "queue_size": rng.choice([0, 1, 7, 64, 2000]),
        "keep_alive": rng.choice([None, 0, 0.0002, 0.005]),
        "per_key": rng.choice([1, MOST_PER_KEY]),
        "rate": rng.choice([None] * 7 + [50_000]),
        "rate_per_key": rng.choice([None] * 3 + [5000]),
        "warn_after": rng.choice([None, None, 0.01]),
    }


@contextlib.contextmanager
def refusal_allowed(entry=None):
    try:
        yield
    except Exception as error:
        if not means_not_run(error):
            raise
        if entry is not None:
            entry.must_have_run = False


class Scene:
    def __init__(self, rng):
        self.ledger = Ledger()
        self.has_foreign_tasks = False  # tasks that the ledger does not know of
        self.most_workers = rng.choice([1, 2, 2, 3, 4, 8, 8, 32, 32, 300])
        self.overflow = ThreadPoolExecutor(2, "overflow", queue_size=rng.choice([None, 4]))
        self._thread_luck = random.Random(rng.random())
        policies = ["abort", "caller_runs", "discard", "discard_oldest", "block", Block(0.001)]
        self.options = random_sizes(rng, self.most_workers) | {
            "policy": rng.choice([*policies, Overflow(self.overflow), self._wait_briefly]),
            "growth": rng.choice(["eager", "eager", "queue_first"]),
            "queue_timeout": rng.choice([None, None, None, SHORT_WAIT, 10]),
            "thread_factory": rng.choice([None] * 5 + [self._unreliable_thread]),
            "copy_context": rng.random() < 0.3,
            "on_error": rng.choice([None, self._on_error]),
        }
        if self.options["growth"] == "eager" and rng.random() < 0.35:
            self.options["queue_size"] = None
        self.pool = ThreadPoolExecutor(thread_name_prefix="soak", **self.options)

    @staticmethod
    def _wait_briefly(task, pool):
        return Block(0.0001)(task, pool)

    def _unreliable_thread(self, **options):
        if self._thread_luck.random() < 0.3:
            raise NoThread
        return threading.Thread(**options)

    @staticmethod
    def _on_error(task, error):
        assert isinstance(error, Planned | TimeoutError), error
        entry = error.args[0] if isinstance(error, Planned) else task.args[0]
        entry.reports.append(task.name)

    def may_lack_spare(self, error):
        return isinstance(error, RecursionError) and isinstance(error.__cause__, NoThread)

    def is_in_overflow(self):
        """A task there must not wait for the pool: two pools that wait for each other deadlock."""
        return threading.current_thread().name.startswith("overflow")

    def plan(self, rng, kind, may_raise=True):
        """Enter a Python task in the ledger. `run(entry)` is that task."""
        entry = self.ledger.open(kind, raises=may_raise and rng.random() < 0.1)
        entry.pause = rng.choice([0] * 12 + [0.00001, 0.002 if self.most_workers < 300 else 0.05])
        entry.child_seed = rng.random() if rng.random() < 0.05 else None
        entry.checks_context = False
        return entry

    def run(self, entry):
        entry.calls.append(None)
        if is_on_spare():
            entry.kind = "on a spare"
        if entry.checks_context:
            assert submitted_entry.get() is entry
        if entry.pause:
            time.sleep(entry.pause)
        if entry.child_seed is not None:
            self.submit(random.Random(entry.child_seed), "nested")
        if entry.raises:
            raise Planned(entry)
        return entry.result

    def submit(self, rng, kind="submit"):
        """Returns the future, or None if the submit raised."""
        entry = self.plan(rng, kind)
        entry.checks_context = self.options["copy_context"]
        token = submitted_entry.set(entry)
        try:
            return self.enter(rng, entry, self.pool.submit, self.run, entry)
        finally:
            submitted_entry.reset(token)  # this may be a callback, in the middle of another submit

    def enter(self, rng, entry, way_in, *args, **kwargs):
        with refusal_allowed(entry):
            entry.future = way_in(*args, **kwargs)
        if entry.future is not None and rng.random() < 0.3:
            entry.watch()
        return entry.future
