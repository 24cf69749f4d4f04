"""A program that keeps some combinations busy until SIGTERM, and the check of what it logged.

Its seed chooses the combinations, the drain's timeout, the handler, and the moment of the signal.
"""

import asyncio
import concurrent.futures
import faulthandler
import itertools
import logging
import os
import random
import signal
import sys
import threading
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import pyworkq
from pyworkq._engine import live_pools

from ..combinations.catalogue import POLICIES, Job, combinations

COMBINATIONS_AT_ONCE, CLIENTS_OF_EACH = 10, 4
CANCELLED = asyncio.CancelledError, concurrent.futures.CancelledError


def seeds(in_ci):
    """PYWORKQ_SIGTERM_SEEDS=100-600 asks for a longer run."""
    first, last = os.environ.get("PYWORKQ_SIGTERM_SEEDS", f"1-{in_ci}").split("-")
    return range(int(first), int(last) + 1)


def write_program(folder, seed):
    """Write `stopped.py`, which runs as a script, and has `asgi` and `wsgi` for a server."""
    (folder / "stopped.py").write_text(
        f"import sys; sys.path.append({str(Path(__file__).parents[2])!r})\n"
        "from tests.drain.random_stop import Program\n"
        f"program = Program({seed})\n"
        "asgi, wsgi = program.asgi, program.wsgi\n"
        "if __name__ == '__main__':\n"
        "    getattr(program, sys.argv[1])()\n"
    )


def terminate_at_random(process, seed):
    assert process.stdout.readline() == "busy\n"
    time.sleep(random.Random(seed).uniform(0, 0.05))
    process.terminate()


class Program:
    def __init__(self, seed):
        self.random = random.Random(seed)
        # No drain reaches a pool of the stdlib's.
        policies = {name: each for name, each in POLICIES.items() if "stdlib" not in name}
        usable = [each for each in combinations(policies=policies) if not each.refused_options]
        self.combinations = self.random.sample(usable, COMBINATIONS_AT_ONCE)
        self.lag = self.random.uniform(0, 0.03)  # for which the host goes on after the signal
        self.file = os.open("events", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        self.numbers, self.failed, self.cleanup = itertools.count(), set(), ExitStack()
        faulthandler.dump_traceback_later(25)  # to explain a hang
        logging.disable(logging.CRITICAL)
        pyworkq.set_refusal_report_interval(None)
        pyworkq.drain_on_signal(self.random.choice([0, 0.002, 0.02, 1000]), self.hand_over)
        # Its task is always left, so `hand_over` is always called.
        self.witness = pyworkq.ThreadPoolExecutor(1)
        self.witness.options(delay=10_000).execute(int)

    def log(self, event, name="-"):
        os.write(self.file, f"{event} {name}\n".encode())

    def hand_over(self, left):
        for event, tasks in left._asdict().items():
            for task in tasks:
                is_ours = task.args and isinstance(task.args[0], str)
                self.log(event, task.args[0] if is_ours else "-")
                if "journal task" in repr(task.fn):
                    self.log("journalled")
        if self.witness.stats().state == "running":  # the host has outlasted the timeout
            self.witness.options(delay=10_000).execute(int)
            return
        self.log("drained")
        while not all(pool.terminated and not pool.running_tasks() for pool in self.pools):
            time.sleep(0.001)
        stats = [pool.stats() for pool in self.pools]
        self.log("cancelled", sum(each.cancelled for each in stats))
        self.log("missing", sum(s.accepted - s.completed - s.cancelled - s.dropped for s in stats))

    def task(self, name):
        combination = self.combinations[int(name.partition("/")[0])]
        self.log("began", name)
        time.sleep(int(name[-1]) % 4 / 1000)
        # "discard_oldest" may drop a task between its attempts.
        is_retried = "retry" in combination.option.of_task and combination.policy.action != "evicts"
        if is_retried and name not in self.failed:
            self.failed.add(name)
            raise OSError("the first attempt fails")
        self.log("ended", name)

    # Clients, which submit one job after another until the pool refuses them as outsiders.

    def job(self, index, pool, cleanup):
        combination = self.combinations[index]
        # To clean up after an entry point that does not wait would cancel its task.
        cleanup = cleanup if combination.entry.waits else self.cleanup
        name = f"{index}/{next(self.numbers)}"
        return Job(combination.view_of(pool), self.task, name, ".", cleanup)

    def client(self, index, pool):
        _, _, entry, caller, _, _ = self.combinations[index]

        def enter(job):
            # A caller that has overflowed could make the two pools wait for each other.
            if not threading.current_thread().name.startswith("other"):
                caller.enter(entry, job)

        while pool.stats().state == "running":
            with ExitStack() as cleanup, suppress(Exception, *CANCELLED):
                call = partial(enter, self.job(index, pool, cleanup))
                caller.start(pool, call).result() if caller.is_worker else call()
            time.sleep(0.001)

    async def client_on_loop(self, index, pool):
        """It lets the drain's refusal out, so `gather` ends and the other awaits are cancelled."""
        while not asyncio.current_task().cancelling():
            with ExitStack() as cleanup:
                try:
                    await self.combinations[index].entry.on_loop(self.job(index, pool, cleanup))
                except Exception:
                    if pool.stats().state != "running":
                        raise
                except asyncio.CancelledError:  # by the host, or by a sweep past the deadline
                    pass
            await asyncio.sleep(0.001)

    def start_clients(self, *, has_loop=False):
        """Return the coroutines of those that belong on the host's event loop."""
        pools = [
            each.make_pool(self.cleanup, 1 if each.caller.is_alone else 2, 1)
            for each in self.combinations
        ]
        self.pools, coroutines = live_pools(), []
        for index, (each, pool) in enumerate(zip(self.combinations, pools, strict=True)):
            self.log("combination", f"{index}: {each.name}")
            for _ in range(CLIENTS_OF_EACH):
                if has_loop and each.caller.form == "loop" and not each.caller.is_worker:
                    coroutines.append(self.client_on_loop(index, pool))
                else:
                    threading.Thread(target=self.client, args=(index, pool), daemon=True).start()
        os.write(1, b"busy\n")
        return coroutines

    # Hosts.

    def script(self):
        heard = []
        handlers = signal.SIG_DFL, lambda *_: heard.append(True), lambda *_: sys.exit()
        signal.signal(signal.SIGTERM, self.random.choice(handlers))
        self.start_clients()
        while not heard:
            time.sleep(0.001)
        time.sleep(self.lag)

    def asyncio_run(self):
        async def main():
            loop = asyncio.get_running_loop()
            if self.random.random() < 0.5:
                cancel = asyncio.current_task().cancel
                loop.add_signal_handler(signal.SIGTERM, loop.call_later, self.lag, cancel)
            await asyncio.gather(*self.start_clients(has_loop=True), asyncio.Event().wait())

        with suppress(Exception, *CANCELLED):
            asyncio.run(main())

    async def asgi(self, scope, receive, send):
        self.background = asyncio.gather(*self.start_clients(has_loop=True))
        await asyncio.sleep(self.lag)
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body"})

    def wsgi(self, environ, start_response):
        self.start_clients()
        time.sleep(self.lag)
        start_response("200 OK", [])
        return []


def check_account(folder):
    """The program itself cancels nothing, so every task must have run or been handed over."""
    before, after = defaultdict(list), defaultdict(list)
    events = before
    for line in (folder / "events").read_text().splitlines():
        event, name = line.split(" ", 1)
        events = after if event == "drained" else events
        events[event].append(name)
    print(*before["combination"], sep="\n")
    assert after["missing"] == ["0"]
    assert after["cancelled"] == [str(len(before["unstarted"]))]
    assert not after["unstarted"] + after["running"], "these came after the deadline"

    ended, handed = before["ended"] + after["ended"], before["unstarted"] + before["running"]
    for names in ended, handed, ended + before["unstarted"]:
        assert not [name for name, times in Counter(names).items() if times > 1 and name != "-"]
    # A journal's task is handed over without its arguments.
    journals = tuple(
        f"{line.split(':')[0]}/" for line in before["combination"] if "journal" in line
    )
    cut_short = {*before["began"], *after["began"]} - {*before["ended"], *handed}
    assert not [name for name in cut_short if not name.startswith(journals)]
    assert len(cut_short) <= len(before["journalled"])
