"""What the soak's clients do. Each activity takes the scene and a random generator of its own."""

import asyncio
import concurrent.futures
import contextlib
import gc
import queue
import random
import threading
import time
from collections import Counter
from functools import partial

import pyworkq

from ..pool.helpers import race
from ..pool.waits import ON_FUTURES
from ..support import PATIENCE, wait_until
from .ledger import EntryWithOptions, Planned, means_not_run
from .scene import MOST_PER_KEY, random_sizes, refusal_allowed
from .tally import natives


def submit_some(scene, rng, most, submit=None):
    futures = [(submit or submit_python)(scene, rng) for _ in range(rng.randint(1, most))]
    return [future for future in futures if future is not None]


def submit_python(scene, rng):
    return scene.submit(rng)


def submit_native(scene, rng):
    entry = scene.ledger.open("native")
    return scene.enter(rng, entry, scene.pool.submit, natives().tally, entry.tallies, entry.result)


def submit_loop(scene, rng):
    entry = scene.ledger.open("parallel_for")
    entry.tallies, entry.result = bytearray(rng.choice([1, 5, 3000])), None
    call = natives().tally_range, len(entry.tallies), entry.tallies
    return scene.enter(rng, entry, scene.pool.parallel_for, *call, chunk=rng.choice([None, 1, 64]))


def submit_any(scene, rng):
    return rng.choice([submit_python, submit_python, submit_native, submit_loop])(scene, rng)


def await_end(future):
    with contextlib.suppress(pyworkq.CancelledError):
        future.exception(PATIENCE)


def round_trips(scene, rng):
    for _ in range(20):
        for future in submit_some(scene, rng, 1, submit_any):
            await_end(future)


def burst(scene, rng):
    futures = submit_some(scene, rng, 400, rng.choice([submit_python, submit_native]))
    module = rng.choice([pyworkq, concurrent.futures])
    if rng.random() < 0.5:
        assert Counter(module.as_completed(futures, PATIENCE)) == Counter(futures)
    else:
        module.wait(futures, 0.001, rng.choice([module.FIRST_COMPLETED, module.FIRST_EXCEPTION]))
        assert not module.wait(futures, PATIENCE).not_done


def cancel_own(scene, rng):
    futures = submit_some(scene, rng, 100, submit_any)
    rng.shuffle(futures)
    for future in futures:
        assert future.cancel() == future.cancelled()


def cancel_others(scene, rng):
    for _ in range(10):
        for entry in scene.ledger.entries[-5:]:
            if entry.future is not None:
                entry.future.cancel()
        time.sleep(0.0001)


def chain_callbacks(scene, rng):
    def follow(seed, _future):
        scene.submit(random.Random(seed), "callback")

    for future in submit_some(scene, rng, 30, submit_any):
        future.add_done_callback(partial(follow, rng.random()))


def with_options(scene, rng):
    keys = [] if isinstance(scene.options["policy"], pyworkq.Overflow) else [object(), object()]
    holders = {key: [] for key in keys}

    def attempt(entry, key, pause):
        assert not entry.is_running, "two attempts overlap"
        entry.is_running = True
        entry.calls.append(None)
        holders.get(key, []).append(entry)
        assert len(holders.get(key, [])) <= MOST_PER_KEY
        time.sleep(pause)
        holders.get(key, [entry]).remove(entry)
        entry.is_running = False
        if len(entry.calls) <= entry.failures:
            raise Planned(entry)
        return entry.result

    def submit(scene, rng):
        entry = scene.ledger.open("with options", entry_class=EntryWithOptions)
        entry.failures, entry.attempts_allowed = rng.choice([0, 0, 1, 3]), rng.choice([1, 1, 3])
        asked = rng.choice([None, 0, 0.0005])
        retry = pyworkq.Retry(
            entry.attempts_allowed,
            on=rng.choice([Exception, lambda error: True]),
            after=rng.choice([None, lambda error: asked]),
            backoff=rng.choice([0, 0.001]),
        )
        key = rng.choice([None, *keys])
        view = scene.pool.options(
            priority=rng.choice(["high", "normal", "low"]),
            key=key,
            timeout=rng.choice([None, None, 0.0002, 10]),
            delay=rng.choice([0, 0, 0.00001, 0.003]),
            retry=retry if retry.attempts > 1 else None,
        )
        return scene.enter(rng, entry, view.submit, attempt, entry, key, rng.choice([0, 0, 0.0002]))

    futures = submit_some(scene, rng, 60, submit)
    for future in futures[:: rng.choice([2, 100])]:
        future.cancel()
    assert not pyworkq.wait(futures, PATIENCE).not_done


def execute(scene, rng):
    for _ in range(100):
        if rng.random() < 0.5:
            entry = scene.plan(rng, "execute")
            call = scene.run, entry
        else:
            entry = scene.ledger.open("native execute")
            call = natives().tally, entry.tallies, 0
        with refusal_allowed(entry):
            scene.pool.execute(*call)


def map_items(scene, rng):
    entries = [scene.plan(rng, "map", may_raise=False) for _ in range(rng.randint(1, 100))]
    wanted = entries[: rng.choice([None, None, 3])]
    with refusal_allowed(), contextlib.suppress(pyworkq.CancelledError):
        buffersize = rng.choice([None, 1, 8])
        results = scene.pool.map(scene.run, entries, timeout=PATIENCE, buffersize=buffersize)
        for entry, result in zip(wanted, results, strict=False):
            assert result == entry.result
            entry.must_have_run = True


def map_unordered(scene, rng):
    entries = [scene.plan(rng, "unordered map") for _ in range(rng.randint(1, 100))]
    unseen = {entry.result: entry for entry in entries}
    options = {"buffersize": rng.choice([None, 1, 8]), "ordered": False, "return_exceptions": True}
    with refusal_allowed(), contextlib.suppress(pyworkq.CancelledError):
        for outcome in scene.pool.map(scene.run, entries, timeout=PATIENCE, **options):
            if not means_not_run(outcome):
                number = outcome.args[0].result if isinstance(outcome, Planned) else outcome
                unseen.pop(number).must_have_run = True


def in_a_group(scene, rng):
    entries, raised, may_raise, cancels = [], [], rng.random() < 0.5, rng.random() < 0.2

    def submit(rng, depth):
        entries.append(entry := scene.plan(rng, "group", may_raise))
        with refusal_allowed(entry):
            entry.future = group.submit(run, entry, rng.random(), depth)

    def run(entry, seed, depth):
        with contextlib.suppress(pyworkq.CancelledError):
            for number in range(2 * (depth > 0)):
                submit(random.Random(seed + number), depth - 1)
        return scene.run(entry)

    try:
        with scene.pool.group() as group:
            for _ in range(rng.randint(1, 20)):
                submit(rng, rng.choice([0, 0, 1, 3]))
            if cancels:
                group.cancel()
    except ExceptionGroup as together:
        raised = together.exceptions
    assert all(entry.future.done() for entry in entries if entry.future), "it did not wait"
    failed = Counter(each.args[0] for each in raised if isinstance(each, Planned))
    assert failed == Counter(entry for entry in entries if entry.raises and entry.runs)
    for error in [error for error in raised if not scene.may_lack_spare(error)]:
        assert isinstance(error, Planned | pyworkq.CancelledError) or means_not_run(error), error
    if not raised and not cancels:  # only cancel_others may have left a gap
        assert all(entry.runs or entry.future.cancelled() for entry in entries if entry.future)


def nested_groups(scene, rng):
    def open_group(entry, seed):
        try:
            if not scene.is_in_overflow():
                in_a_group(scene, random.Random(seed))
        except pyworkq.CancelledError:  # a drain has reached its deadline
            assert pyworkq.stop_requested()
        return scene.run(entry)

    entry = scene.plan(rng, "opens a group")
    if future := scene.enter(rng, entry, scene.pool.submit, open_group, entry, rng.random()):
        await_end(future)


def wait_in_tasks(scene, rng):
    """Trees of tasks that wait for their children, which takes spares."""
    this_thread = threading.local()

    def submit(rng, depth):
        entry = scene.plan(rng, "waits for tasks")
        pool = rng.choice([scene.pool, scene.pool, scene.pool.options(priority="low")])
        return scene.enter(rng, entry, pool.submit, run, entry, rng.random(), depth)

    def run(entry, seed, depth):
        assert scene.options["policy"] == "caller_runs" or not vars(this_thread), "it is nested"
        rng, this_thread.entry = random.Random(seed), entry
        try:
            if depth and not scene.is_in_overflow():
                children = [submit(rng, depth - 1) for _ in range(rng.randint(1, 3))]
                await_children([each for each in children if each is not None], rng)
            return scene.run(entry)
        finally:
            vars(this_thread).clear()

    async def on_a_loop(rng):
        entries = [scene.plan(rng, "loop on a worker") for _ in range(rng.randint(1, 5))]
        calls = [scene.pool.run(scene.run, entry) for entry in entries]
        await asyncio.gather(*calls, return_exceptions=True)

    def await_children(children, rng):
        if rng.random() < 0.1:
            asyncio.run(on_a_loop(rng))
        try:
            ON_FUTURES[way := rng.choice(list(ON_FUTURES))](children)
        except (Exception, pyworkq.CancelledError) as error:
            is_childs = isinstance(error, Planned | pyworkq.CancelledError) or means_not_run(error)
            assert is_childs or scene.may_lack_spare(error), error
        else:
            assert "first exception" in way or all(child.done() for child in children)

    for future in [submit(rng, rng.randint(1, 4)) for _ in range(rng.randint(1, 8))]:
        if future is not None:
            await_end(future)


def await_from_asyncio(scene, rng):
    async def await_one(entry, cancels):
        call = asyncio.ensure_future(scene.pool.run(scene.run, entry))
        if cancels:
            asyncio.get_running_loop().call_soon(call.cancel)
        try:
            assert await call == entry.result
            entry.must_have_run = True
        except asyncio.CancelledError:
            pass  # it may have started
        except Exception as error:
            assert isinstance(error, Planned) or means_not_run(error), error
            entry.must_have_run = isinstance(error, Planned)

    async def await_all():
        async with asyncio.timeout(PATIENCE), asyncio.TaskGroup() as group:
            for _ in range(rng.choice([1, 5, 100])):
                group.create_task(await_one(scene.plan(rng, "asyncio"), rng.random() < 0.2))

    asyncio.run(await_all())


def pass_through_a_queue(scene, rng):
    size = rng.choice([None, 0, 1, 16])
    channel = pyworkq.HandoffQueue() if size is None else pyworkq.Queue(size)
    # How much of an interrupted put_many got in cannot be told.
    in_batches = size is not None and rng.random() < 0.5
    timeout = rng.choice([None, 0, 0.0001])

    def produce(producer):
        sent = []
        with contextlib.suppress(pyworkq.ShutDown):
            for number in range(0, 120, 4):
                items = [(producer, number + i) for i in range(4 if in_batches else 1)]
                with contextlib.suppress(queue.Full):
                    channel.put_many(items) if in_batches else channel.put(*items, timeout=timeout)
                    sent += items
        if not in_batches:
            channel.shutdown()
        return sent

    def consume(rng):
        taken = []
        with contextlib.suppress(pyworkq.ShutDown):
            while True:
                with contextlib.suppress(queue.Empty):
                    wait = rng.choice([None, 0.0001])
                    taken += channel.get_many(3, wait) if in_batches else [channel.get(True, wait)]
                    scene.submit(rng, "queue")
        assert sorted(taken, key=lambda item: item[0]) == sorted(taken), "out of order"
        return taken

    def produce_all():
        try:
            return race(*(partial(produce, producer) for producer in range(2)))
        finally:
            channel.shutdown()

    consumers = [partial(consume, random.Random(rng.random())) for _ in range(2)]
    sent, *taken = race(produce_all, *consumers)
    assert sorted(sent[0] + sent[1]) == sorted(taken[0] + taken[1])


def race_for_tickets(scene, rng):
    scene.has_foreign_tasks = True  # the callbacks run on the pool
    endings = []
    with pyworkq.Tickets(scene.pool, timeout=rng.choice([0.001, PATIENCE])) as tickets:
        opened = dict(tickets.open() for _ in range(rng.randint(1, 50)))
        for future in opened.values():
            future.add_done_callback(endings.append)
        resolved, failed, cancelled = race(
            lambda: {number for number in opened if tickets.resolve(number, number)},
            lambda: {number for number in reversed(opened) if tickets.fail(number, Planned())},
            lambda: {number for number in list(opened)[::3] if opened[number].cancel()},
        )
        wait_until(lambda: len(endings) >= len(opened))
    assert Counter(endings) == Counter(opened.values())
    for number, future in opened.items():
        assert future.cancelled() == (number in cancelled)
        outcome = None if future.cancelled() else future.exception(0) or future.result()
        assert (outcome == number) == (number in resolved)
        assert isinstance(outcome, Planned) == (number in failed)


def resize(scene, rng):
    for _ in range(5):
        scene.pool.resize(**random_sizes(rng, scene.most_workers))
        if rng.random() < 0.1:
            with refusal_allowed():
                scene.pool.prestart()
        time.sleep(0.0005)


def observe(scene, rng):
    earlier = scene.pool.stats()
    assert str(scene.pool.diagnose(0.002))
    gc.collect(rng.choice([0, 0, 1]))
    later = scene.pool.stats()
    assert later.largest <= scene.most_workers, later
    for name in ("accepted", "completed", "failed", "cancelled", "dropped", "rejected"):
        assert getattr(later, name) >= getattr(earlier, name), (earlier, later)


ACTIVITIES = [
    round_trips,
    burst,
    cancel_own,
    cancel_others,
    chain_callbacks,
    with_options,
    execute,
    map_items,
    map_unordered,
    in_a_group,
    nested_groups,
    wait_in_tasks,
    await_from_asyncio,
    pass_through_a_queue,
    race_for_tickets,
    resize,
    observe,
]
