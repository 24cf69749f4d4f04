"""Ways to call."""

import concurrent.futures
import threading
from functools import partial

from pyworkq._command.workloads import burst, check_total, identity, round_trips

from ..sides import LEVEL, MODULES, WORKERS, both_pools, on_each, optional, row, timed

TASKS = 20_000


class Service:
    def handle(self, value):
        return value


def results_total(futures):
    return sum([future.result() for future in futures])


def with_keywords(pool, count):
    check_total(results_total([pool.submit(identity, value=i) for i in range(count)]), count)


def with_six_arguments(pool, count):
    def last(a, b, c, d, e, value):
        return value

    check_total(results_total([pool.submit(last, 1, 2, 3, 4, 5, i) for i in range(count)]), count)


def bound_methods(pool, count):
    service = Service()
    check_total(results_total([pool.submit(service.handle, i) for i in range(count)]), count)


def partials(pool, count):
    check_total(results_total([pool.submit(partial(identity, i)) for i in range(count)]), count)


def builtins(pool, count):
    check_total(results_total([pool.submit(abs, i) for i in range(count)]), count)


def raising(pool, count):
    def fail(value):
        raise ValueError(value)

    futures = [pool.submit(fail, i) for i in range(count)]
    check_total(sum([future.exception().args[0] for future in futures]), count)


def with_callbacks(pool, count):
    results, all_done = [], threading.Event()

    def collect(future):
        results.append(future.result())
        if len(results) == count:
            all_done.set()

    for i in range(count):
        pool.submit(identity, i).add_done_callback(collect)
    all_done.wait()
    check_total(sum(results), count)


def cancelling(pool, count):
    gate = threading.Event()
    blockers = [pool.submit(gate.wait) for _ in range(WORKERS)]
    futures = [pool.submit(identity, i) for i in range(count)]
    assert all(future.cancel() for future in futures)
    gate.set()
    assert pool.submit(identity, 1).result() == 1
    assert all(blocker.result() for blocker in blockers)


def batches_of_50(pool, count):
    for _ in range(count // 50):
        burst(pool, 50)


@row(
    ("keyword arguments", with_keywords, 20),
    ("six arguments", with_six_arguments, 1),
    ("bound methods", bound_methods, 1),
    ("partials", partials, 1),
    ("a built-in function", builtins, 1),
    ("tasks that raise", raising, 1),
    ("done callbacks", with_callbacks, 15),
    ("submit, then cancel", cancelling, 1),
    ("batches of 50", batches_of_50, 15),
)
def time_call(compare, title, work, target):
    with both_pools() as pools:
        compare(title, on_each(pools, work, TASKS), targets={"stdlib": target}, rounds=3)


def sliding_window(module, pool, count):
    pending, total = set(), 0
    for i in range(count):
        pending.add(pool.submit(identity, i))
        if len(pending) == 16:
            done, pending = module.wait(pending, return_when=module.FIRST_COMPLETED)
            total += results_total(done)
    check_total(total + results_total(pending), count)


def waiting_for_all(module, pool, count):
    done, _ = module.wait([pool.submit(identity, i) for i in range(count)])
    check_total(results_total(done), count)


@row(("`wait(FIRST_COMPLETED)` in a loop", sliding_window), ("`wait` for all", waiting_for_all))
def time_wait(compare, title, work):
    with both_pools() as pools:
        sides = {
            name: timed(work, TASKS, module, pools[name], TASKS) for name, module in MODULES.items()
        }
        compare(title, sides, targets=LEVEL)


def buffered_map(pool, count):
    if "buffersize" in pool.map.__code__.co_varnames:
        return check_total(sum(pool.map(identity, range(count), buffersize=32)), count)
    # Before 3.14 the stdlib has no buffersize, and this is what people write.
    window, total = [], 0
    for i in range(count):
        window.append(pool.submit(identity, i))
        if len(window) > 32:
            total += window.pop(0).result()
    return check_total(total + results_total(window), count)


@row()
def time_buffered_map(compare):
    with both_pools() as pools:
        compare(
            "`map(buffersize=32)`", on_each(pools, buffered_map, TASKS), targets=LEVEL, rounds=5
        )


def fire_and_forget(pool, count):
    results, all_done = [], threading.Event()

    def record(value):
        results.append(value)
        if len(results) == count:
            all_done.set()

    start = getattr(pool, "execute", pool.submit)
    for i in range(count):
        start(record, i)
    all_done.wait()
    check_total(sum(results), count)


@row()
def time_execute(compare):
    with both_pools() as pools:
        compare("`execute`", on_each(pools, fire_and_forget, TASKS), targets=LEVEL)


@row()
def time_subclass(compare):
    def subclass_of(base):
        class Overriding(base):
            def submit(self, fn, /, *args, **kwargs):
                return super().submit(fn, *args, **kwargs)

        return Overriding(WORKERS)

    pools = {name: subclass_of(module.ThreadPoolExecutor) for name, module in MODULES.items()}
    with pools["pyworkq"], pools["stdlib"]:
        sides = on_each(pools, burst, TASKS)
        compare("a subclass that overrides `submit`", sides, targets=LEVEL)


@row(("burst", burst), ("round trips", round_trips))
def time_telemetry(compare, shape, work):
    instrumentation = optional("opentelemetry.instrumentation.threading")
    if instrumentation is None:
        return
    instrumentor = instrumentation.ThreadingInstrumentor()
    instrumentor.instrument()
    try:
        assert hasattr(concurrent.futures.ThreadPoolExecutor.submit, "__wrapped__")
        with both_pools() as pools:
            sides = on_each(pools, work, TASKS // 2)
            compare(
                f"OpenTelemetry patched in, {shape}",
                sides,
                targets={"stdlib": 4} if work is burst else LEVEL,
            )
    finally:
        instrumentor.uninstrument()
