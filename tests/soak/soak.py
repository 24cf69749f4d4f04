"""Random mixes of every feature, accounting for each task exactly once.

    python -m tests.soak.soak --seconds 600 --seed 1

The seed and a round's number fix that round's settings and what each client tries. They do not fix
the schedule, so a failure may need many tries: see --repeat.
"""

import argparse
import faulthandler
import itertools
import logging
import os
import random
import sys
import threading
import time
import traceback
from collections import Counter
from functools import partial

from ..pool.helpers import in_thread, race
from ..support import PATIENCE
from .activities import ACTIVITIES
from .ledger import Planned
from .scene import Scene
from .tally import natives


class Alarms(logging.Handler):
    """Collects the errors that no caller would see."""

    def __init__(self):
        super().__init__(logging.ERROR)
        self.heard = []
        logging.getLogger().addHandler(self)
        threading.excepthook = sys.unraisablehook = self.hear_uncaught

    def emit(self, record):
        if not (record.exc_info and isinstance(record.exc_info[1], Planned)):
            self.heard.append(self.format(record))

    def hear_uncaught(self, report):
        self.heard.append("".join(traceback.format_exception(report.exc_value)))


def client(scene, activities, rng):
    for activity in activities:
        activity(scene, rng)


def stop(pool, rng):
    if rng.random() < 0.6:
        pool.shutdown(wait=rng.random() < 0.5, cancel_futures=rng.random() < 0.5)
        return
    drained = pool.drain(rng.choice([0, 0.001, None]))
    unstarted = [task.future for task in drained.unstarted]
    assert all(future.cancelled() for future in unstarted), unstarted
    everything = unstarted + [task.future for task in drained.running]
    assert len(set(everything)) == len(everything), "drain listed a task twice"


def stop_soon(pool, rng):
    time.sleep(rng.uniform(0, 0.02))
    stop(pool, rng)


def play(scene, rng):
    sys.setswitchinterval(rng.choice([0.005, 0.0005, 0.00002]))
    mix = rng.sample(ACTIVITIES, rng.randint(1, len(ACTIVITIES)))
    calls = [
        partial(client, scene, rng.choices(mix, k=4), random.Random(rng.random()))
        for _ in range(rng.randint(1, 24 if scene.most_workers == 300 else 6))
    ]
    if rng.random() < 0.3:
        calls.append(partial(stop_soon, scene.pool, random.Random(rng.random())))
    race(*calls)
    stop(scene.pool, rng)
    pools = scene.pool, scene.overflow
    for pool in pools:
        pool.shutdown()
    if scene.options["on_error"] and scene.overflow.stats().accepted == 0:
        for entry in scene.ledger.entries:
            assert len(entry.reports) == entry.has_failed, f"on_error missed {entry}"
    return scene.ledger.audit(pools, has_foreign_tasks=scene.has_foreign_tasks)


def soak(seed, numbers, seconds):
    alarms, totals, largest = Alarms(), Counter(), 0
    deadline = time.monotonic() + seconds
    for played, number in enumerate(numbers, 1):
        # For a hang that holds the GIL. Any other ends sooner, with a fuller report.
        faulthandler.dump_traceback_later(PATIENCE * 4, exit=True)
        rng = random.Random(f"{seed}/{number}")
        scene = Scene(rng)
        try:
            totals += in_thread(play, scene, rng).result(PATIENCE * 3)
            assert not alarms.heard, "\n".join(alarms.heard)
        except BaseException:
            traceback.print_exc()
            faulthandler.dump_traceback()
            print(scene.options, repr(scene.pool.stats()), *alarms.heard, sep="\n")
            print(f"Failed. To try it again: --seed {seed} --repeat {number}", flush=True)
            os._exit(1)  # an ordinary exit would wait for a pool that may be stuck
        largest = max(largest, scene.pool.stats().largest)
        if played % 200 == 0:
            print(f"{played} rounds, {totals.total():,} tasks", flush=True)
        if time.monotonic() > deadline:
            break
    faulthandler.dump_traceback_later(PATIENCE, exit=True)  # for a hang at exit
    for kind in sorted({kind for kind, _ in totals}):
        print(f"{kind:16}{totals[kind, 'run']:12,} run{totals[kind, 'not run']:12,} not run")
    print(f"Accounted for {totals.total():,} tasks in {played} rounds, on up to {largest} workers.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=600, help="start no round after this")
    parser.add_argument("--rounds", type=int, help="stop after this many rounds")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--repeat", type=int, metavar="ROUND", help="play only this round")
    arguments = parser.parse_args()
    if arguments.rounds is not None and arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    print(f"Seed {arguments.seed}, Python {sys.version}", flush=True)
    faulthandler.enable()
    natives()
    numbers = itertools.count() if arguments.repeat is None else itertools.repeat(arguments.repeat)
    soak(arguments.seed, itertools.islice(numbers, arguments.rounds), arguments.seconds)


if __name__ == "__main__":
    main()
