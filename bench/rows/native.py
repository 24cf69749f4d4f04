"""Native tasks.

The C peers are Debian's libtbb-dev and libpthreadpool-dev, and GCC's OpenMP.
"""

import ctypes
import math
import os
import subprocess
import sysconfig
from array import array
from ctypes import c_double, c_int, c_int64, c_void_p
from functools import partial
from pathlib import Path

import pyworkq
from pyworkq._command.workloads import check_total, nanoseconds_each

from ..sides import both_pools, busy_neighbour, goals, peer, row, timed

SOURCES = Path(__file__).parents[1] / "native"
CORES = os.cpu_count()


def build(name, *flags):
    """Compiles a file of native/, once, and returns the library's path, or None if that fails."""
    compiler, target = "c++" if name.endswith(".cpp") else "cc", Path(f"{name}.so").absolute()
    if not target.exists():
        work = [] if name == "work.c" else [build("work.c")]
        command = [compiler, "-O2", "-shared", "-fPIC", SOURCES / name, "-o", target, *work, *flags]
        subprocess.run(command)
    return str(target) if target.exists() else None


def load_work():
    library = ctypes.CDLL(build("work.c"))
    library.identity.restype, library.identity.argtypes = c_int64, [c_int64]
    library.churn.restype, library.churn.argtypes = c_double, [c_int64]
    return library


def steps_in_50_microseconds(work):
    """Measured once, so that every side does the same work."""
    kept, steps = Path("steps-in-50-microseconds"), 1_000_000
    if not kept.exists():
        fastest = min(timed(work.churn, steps, steps)() for _ in range(5))
        kept.write_text(str(round(50_000 / fastest)))
    return int(kept.read_text())


def burst(pool, function, count):
    futures = [pool.submit(function, i) for i in range(count)]
    check_total(sum([future.result() for future in futures]), count)


def churns(pool, function, steps, count):
    futures = [pool.submit(function, steps) for _ in range(count)]
    assert {future.result() for future in futures} == {function(steps)}


@row()
def time_tiny_task(compare):
    work = load_work()
    count, functions = 40_000, {"pyworkq": pyworkq.native(work.identity), "stdlib": work.identity}
    with both_pools() as pools:
        sides = {name: timed(burst, count, pools[name], functions[name], count) for name in pools}
        compare("tiny C function, submitted from Python", sides, targets={"stdlib": 25})


@row()
def time_beside_a_busy_thread(compare):
    work = load_work()
    steps = steps_in_50_microseconds(work)
    count, functions = 1_000, {"pyworkq": pyworkq.native(work.churn), "stdlib": work.churn}

    def side(pool, function):
        with busy_neighbour():
            return timed(churns, count, pool, function, steps, count)()

    with both_pools() as pools:
        sides = {name: partial(side, pools[name], functions[name]) for name in pools}
        targets = goals({"stdlib": 10})
        compare("50 µs tasks beside a busy Python thread", sides, targets=targets, rounds=3)


@row()
def time_two_workers(compare):
    work = load_work()
    steps = steps_in_50_microseconds(work)
    count, churn = 4_000, pyworkq.native(work.churn)
    with pyworkq.ThreadPoolExecutor(2) as two, pyworkq.ThreadPoolExecutor(1) as one:
        sides = {
            name: timed(churns, count, pool, churn, steps, count)
            for name, pool in {"pyworkq": two, "one worker": one}.items()
        }
        compare("50 µs tasks on 2 workers", sides, targets={"one worker": 1.85})


@row(1, 2)
def time_c_api(compare, workers):
    count = 200_000
    includes = f"-I{pyworkq.get_include()}", f"-I{sysconfig.get_path('include')}"
    ours, tbb = ctypes.PyDLL(build("with_pyworkq.c", *includes)), build("with_tbb.cpp", "-ltbb")

    def side(library, threads):
        flags = ctypes.create_string_buffer(count)
        cost = nanoseconds_each(partial(library.set_flags, threads, flags, c_int64(count)), count)
        assert flags.raw == b"\1" * count
        return cost

    with pyworkq.ThreadPoolExecutor(workers) as pool:
        sides = {
            "pyworkq": partial(side, ours, ctypes.py_object(pool)),
            "oneTBB": tbb and partial(side, ctypes.CDLL(tbb), workers + 1),
        }
        title = f"the C API, on a pool of {workers}"
        compare(title, sides, targets={"oneTBB": 2})


def loop_peers():
    """By name, what makes a function of (chunk, steps, results), or None."""

    def from_c(path):
        run_loop = ctypes.CDLL(path).run_loop
        run_loop.argtypes = [c_int, c_int64, c_int64, c_void_p, c_void_p]
        return lambda chunk, steps, results: run_loop(
            CORES, chunk, len(steps), steps.buffer_info()[0], results.buffer_info()[0]
        )

    openmp = build("with_openmp.c", "-fopenmp")
    pthreadpool = build("with_pthreadpool.c", "-lpthreadpool")
    return {
        "OpenMP": openmp and partial(from_c, openmp),
        "pthreadpool": pthreadpool and partial(from_c, pthreadpool),
        "numba": peer("numba", from_numba),
    }


def from_numba(numba):
    import numpy

    @numba.njit(parallel=True)
    def churn_each(steps, results):
        for i in numba.prange(len(steps)):
            value = 0.0
            for _ in range(steps[i]):
                value = value * 0.999 + 1
            results[i] = value

    def run_loop(chunk, steps, results):
        with numba.parallel_chunksize(chunk):
            churn_each(numpy.asarray(steps), numpy.asarray(results))

    return run_loop


LOOPS = {
    "even": lambda: [100] * 100_000,
    "cost rising with the index": lambda: range(5_000),
    "cost piled at the start": lambda: [100_000] * 100 + [10] * 99_900,
    "short and even": lambda: [100] * 2_000,
}


@row(*LOOPS)
def time_parallel_for(compare, shape):
    work, peers = load_work(), loop_peers()
    steps = array("q", LOOPS[shape]())
    body = pyworkq.native(work.churn_each, "void (int64_t, int64_t, const int64_t *, double *)")
    expected = array("d", bytes(8 * len(steps)))
    body(0, len(steps), steps, expected)
    repeats = max(2, 20_000_000 // sum(steps))

    def microseconds(run_loop):
        results = array("d", bytes(8 * len(steps)))
        run_loop(steps, results)
        cost = nanoseconds_each(lambda: [run_loop(steps, results) for _ in range(repeats)], repeats)
        assert math.isclose(results[0], expected[0]) and math.isclose(sum(results), sum(expected))
        return cost / 1000

    def at_its_best_chunk(make):
        run_loop = make()
        return min(microseconds(partial(run_loop, chunk)) for chunk in (0, 16, 256))

    with pyworkq.ThreadPoolExecutor(CORES) as pool:

        def ours(steps, results):
            pool.parallel_for(body, len(steps), steps, results).result()

        sides = {"pyworkq": partial(microseconds, ours)} | {
            name: make and partial(at_its_best_chunk, make) for name, make in peers.items()
        }
        targets = dict.fromkeys(peers, 0.95)
        compare(f"`parallel_for`, {shape}", sides, targets=targets, unit="µs a loop", rounds=3)
