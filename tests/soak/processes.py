"""The soak of the process pool: random mixes of its features, while its workers are killed.

    python -m tests.soak.processes --seconds 600 --seed 1

Each task counts its starts in memory that the forked workers share, so a kill loses no count.
"""

import argparse
import contextlib
import faulthandler
import itertools
import logging
import os
import random
import signal
import threading
import time
import warnings
from collections import Counter
from concurrent.futures import CancelledError
from functools import partial

from pyworkq import Drained, Retry, WorkerDied

from ..pool.helpers import race
from ..processes.support import board, clear_board, forked_pool, mark, resources
from ..support import PATIENCE, wait_until
from .ledger import Planned, means_not_run

ATTEMPTS = 3


def task(place, padding=b"", answer=0, pause=0):
    mark(place)
    if pause:
        time.sleep(pause)
    if place % 17 == 0:
        raise Planned(place)
    return (place, len(padding), bytes(answer)) if answer or padding else place


def item(call):
    return task(*call)


class Round:
    def __init__(self, rng):
        self.pool = forked_pool(
            workers := rng.randint(1, 4),
            core_workers=rng.choice([None, None, rng.randint(0, workers)]),
            keep_alive=rng.choice([None, 0.002]),
            queue_size=rng.choice([None, None, None, 0, 8]),
            policy=rng.choice(["abort", "block", "discard_oldest"]),
        )
        self.places = itertools.count()
        self.lock = threading.Lock()
        self.outcomes = []  # of each task: its call, its future or outcome, and its most starts
        self.killed = set()
        self.left = Drained([], [])

    def plan(self, rng, rarity):
        sizes = [0] * rarity + [100, 29_950, 1_000_000]
        with self.lock:
            place = next(self.places)
        return (
            place,
            bytes(rng.choice(sizes)),
            rng.choice(sizes),
            rng.choice([0] * rarity + [0.008]),
        )

    def submit_some(self, rng):
        retry = Retry(ATTEMPTS, on=WorkerDied, backoff=0)
        ways = {}, {}, {"priority": "high"}, {"key": 1}, {"timeout": 0.004}, {"retry": retry}
        for _ in range(rng.randint(1, 30)):
            call, options = self.plan(rng, 10), rng.choice(ways)
            future = self.pool.options(**options).submit(task, *call)
            self.outcomes.append((call, future, ATTEMPTS if "retry" in options else 1))
            if rng.random() < 0.1:
                future.cancel()

    def map_some(self, rng):
        calls = [self.plan(rng, 200) for _ in range(rng.choice([3, 40, 600]))]
        fn = rng.choice([item, item, partial(item)])
        with contextlib.closing(self.pool.map(fn, calls, return_exceptions=True)) as results:
            read = calls[: rng.choice([None, None, len(calls) // 2])]
            for call, outcome in zip(read, results, strict=False):
                self.check(call, outcome, 1)

    def resize(self, rng):
        workers = rng.randint(1, 4)
        self.pool.resize(
            max_workers=workers, core_workers=None, rate=rng.choice([None] * 3 + [5e4])
        )

    def client(self, rng):
        for activity in rng.choices([self.submit_some, self.map_some, self.resize], [3, 3, 1], k=3):
            try:
                activity(rng)
            except CancelledError:
                pass
            except Exception as error:
                if not means_not_run(error):
                    raise

    def kill(self, rng):
        """Four kills at most, since five in a row of processes that are starting break the pool."""
        for _ in range(4):
            time.sleep(rng.uniform(0, 0.02))
            if pids := sorted(self.pool._processes):
                self.killed.add(pid := rng.choice(pids))
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)

    def stop(self, rng):
        time.sleep(rng.uniform(0, 0.05))
        if rng.random() < 0.5:
            self.pool.shutdown(wait=False, cancel_futures=rng.random() < 0.5)
        else:
            self.left = self.pool.drain(rng.choice([0, 0.005]))

    def check(self, call, outcome, most_starts):
        place, padding, answer, _ = call
        if isinstance(outcome, WorkerDied):
            assert outcome.pid in self.killed and outcome.exitcode == -signal.SIGKILL, outcome
        elif isinstance(outcome, CancelledError) or means_not_run(outcome):
            assert board[place] < most_starts, f"task {place} ran, though its future denies it"
        elif not isinstance(outcome, TimeoutError):
            assert board[place], f"task {place} has the outcome {outcome!r}, but never ran"
            if place % 17 == 0:
                assert type(outcome) is Planned and outcome.args == (place,), outcome
            else:
                expected = (place, len(padding), bytes(answer)) if answer or padding else place
                assert outcome == expected, f"task {place} has a wrong outcome: {outcome!r:.200}"

    def audit(self):
        count, repeated, deaths = next(self.places), {}, []
        for call, future, most_starts in self.outcomes:
            assert future.done(), f"task {call[0]} was left pending"
            error = CancelledError() if future.cancelled() else future.exception()
            self.check(call, error or future.result(), most_starts)
            repeated[call[0]] = most_starts
            deaths += [error.pid] if isinstance(error, WorkerDied) else []
        assert len(deaths) == len(set(deaths)), "one death failed two tasks"
        for place in range(count):
            assert board[place] <= repeated.get(place, 1), f"task {place} ran twice"
        for each in self.left.unstarted:
            place = each.args[0] if each.fn is task else each.args[0][0]
            assert board[place] < repeated.get(place, 1), f"task {place} ran and was handed over"
        assert all(each.future.done() for each in self.left.running)
        stats = self.pool.stats()
        assert (stats.state, stats.active, stats.queued) == ("terminated", 0, 0), stats
        assert stats.accepted == stats.completed + stats.cancelled + stats.dropped, repr(stats)
        return Counter(tasks=count, kills=len(self.killed), handed_over=len(self.left.unstarted))


def play(rng):
    before = resources()
    clear_board()
    game = Round(rng)
    game.pool.submit(int).result()  # the first fork comes before the clients' threads
    players = [game.client] * rng.randint(1, 3) + [game.kill] + [game.stop] * (rng.random() < 0.4)
    race(*[partial(player, random.Random(rng.random())) for player in players])
    game.pool.shutdown()
    totals = game.audit()

    def nothing_is_left():
        processes, descriptors, mappings = resources()
        return processes <= before[0] and descriptors <= before[1] and mappings <= before[2]

    wait_until(nothing_is_left)
    return totals


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=600, help="start no round after this")
    parser.add_argument(
        "--seed", type=int, default=random.randrange(10**6), help="of the first round"
    )
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
    deadline, totals = time.monotonic() + arguments.seconds, Counter()
    for seed in itertools.count(arguments.seed):
        faulthandler.dump_traceback_later(PATIENCE * 2, exit=True)
        try:
            totals += play(random.Random(seed)) + Counter(rounds=1)
        except BaseException as error:
            error.add_note(f"To try it again: --seed {seed} --seconds 0")
            raise
        if time.monotonic() > deadline:
            break
    print("Accounted for", dict(totals))


if __name__ == "__main__":
    main()
