"""Native tasks.

The C peers are Debian's libtbb-dev and libpthreadpool-dev, and GCC's OpenMP.
"""

import ctypes
import os
import subprocess
import sysconfig
import time
from array import array
from ctypes import c_double, c_int, c_int64, c_void_p
from functools import partial
from pathlib import Path

import pytest

import pyworkq
from pyworkq._command.workloads import check_total, nanoseconds_each

from .sides import both_pools, busy_neighbour, goals, optional, timed

SOURCES = Path(__file__).parent / "native"
CORES = os.cpu_count()


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    """Compiles a file of native/ and returns the library's path, or None if it does not build."""
    folder = tmp_path_factory.mktemp("native")

    def build(name, *flags):
        compiler, target = "c++" if name.endswith(".cpp") else "cc", folder / f"{name}.so"
        work = [] if name == "work.c" else [folder / "work.c.so"]
        command = [compiler, "-O2", "-shared", "-fPIC", SOURCES / name, "-o", target, *work, *flags]
        return None if subprocess.run(command).returncode else str(target)

    return build


@pytest.fixture(scope="module", autouse=True)
def work(build):
    library = ctypes.CDLL(build("work.c"))
    library.identity.restype, library.identity.argtypes = c_int64, [c_int64]
    library.churn.restype, library.churn.argtypes = c_double, [c_int64]
    return library


@pytest.fixture(scope="module")
def steps_in_50_microseconds(work):
    steps = 1_000_000
    return round(50_000 / min(timed(work.churn, steps, steps)() for _ in range(5)))


def burst(pool, function, count):
    futures = [pool.submit(function, i) for i in range(count)]
    check_total(sum([future.result() for future in futures]), count)


def churns(pool, function, steps, count):
    futures = [pool.submit(function, steps) for _ in range(count)]
    assert {future.result() for future in futures} == {function(steps)}


def test_tiny_task(compare, work):
    count, functions = 40_000, {"pyworkq": pyworkq.native(work.identity), "stdlib": work.identity}
    with both_pools() as pools:
        sides = {name: timed(burst, count, pools[name], functions[name], count) for name in pools}
        compare("tiny C function, submitted from Python", sides, targets={"stdlib": 25})


def test_beside_a_busy_thread(compare, work, steps_in_50_microseconds):
    count, functions = 1_000, {"pyworkq": pyworkq.native(work.churn), "stdlib": work.churn}

    def side(pool, function):
        with busy_neighbour():
            return timed(churns, count, pool, function, steps_in_50_microseconds, count)()

    with both_pools() as pools:
        sides = {name: partial(side, pools[name], functions[name]) for name in pools}
        targets = goals({"stdlib": 10})
        compare("50 µs tasks beside a busy Python thread", sides, targets=targets, rounds=3)


def test_two_workers(compare, work, steps_in_50_microseconds):
    count, churn = 4_000, pyworkq.native(work.churn)
    with pyworkq.ThreadPoolExecutor(2) as two, pyworkq.ThreadPoolExecutor(1) as one:
        sides = {
            name: timed(churns, count, pool, churn, steps_in_50_microseconds, count)
            for name, pool in {"pyworkq": two, "one worker": one}.items()
        }
        compare("50 µs tasks on 2 workers", sides, targets={"one worker": 1.85})


@pytest.fixture(scope="module")
def submitters(build):
    includes = f"-I{pyworkq.get_include()}", f"-I{sysconfig.get_path('include')}"
    return ctypes.PyDLL(build("with_pyworkq.c", *includes)), build("with_tbb.cpp", "-ltbb")


@pytest.mark.parametrize("workers", [1, 2])
def test_c_api(compare, submitters, workers):
    count = 200_000
    ours, tbb = submitters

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
        title = f"empty task through the C API, a submitter and a pool of {workers}"
        compare(title, sides, targets={"oneTBB": 2})


@pytest.fixture(scope="module")
def loop_peers(build):
    """By name, a function of (chunk, steps, results), or None."""

    def from_c(path):
        run_loop = ctypes.CDLL(path).run_loop
        run_loop.argtypes = [c_int, c_int64, c_int64, c_void_p, c_void_p]
        return lambda chunk, steps, results: run_loop(
            CORES, chunk, len(steps), steps.buffer_info()[0], results.buffer_info()[0]
        )

    openmp = build("with_openmp.c", "-fopenmp")
    pthreadpool = build("with_pthreadpool.c", "-lpthreadpool")
    numba = optional("numba")
    return {
        "OpenMP": openmp and from_c(openmp),
        "pthreadpool": pthreadpool and from_c(pthreadpool),
        "numba prange": numba and from_numba(numba),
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


@pytest.mark.parametrize("shape", LOOPS)
def test_parallel_for(compare, work, loop_peers, shape):
    steps = array("q", LOOPS[shape]())
    body = pyworkq.native(work.churn_each, "void (int64_t, int64_t, const int64_t *, double *)")
    expected = array("d", bytes(8 * len(steps)))
    body(0, len(steps), steps, expected)
    repeats = max(2, 20_000_000 // sum(steps))

    def microseconds(run_loop):
        results = array("d", bytes(8 * len(steps)))
        time.sleep(0.05)  # the previous side's threads may still be spinning
        run_loop(steps, results)
        cost = nanoseconds_each(lambda: [run_loop(steps, results) for _ in range(repeats)], repeats)
        assert (results[0], sum(results)) == pytest.approx((expected[0], sum(expected)))
        return cost / 1000

    def at_its_best_chunk(peer):
        return min(microseconds(partial(peer, chunk)) for chunk in (0, 16, 256))

    with pyworkq.ThreadPoolExecutor(CORES) as pool:

        def ours(steps, results):
            pool.parallel_for(body, len(steps), steps, results).result()

        sides = {"pyworkq": partial(microseconds, ours)} | {
            name: peer and partial(at_its_best_chunk, peer) for name, peer in loop_peers.items()
        }
        targets = dict.fromkeys(loop_peers, 0.95)
        compare(f"`parallel_for`, {shape}", sides, targets=targets, unit="µs a loop", rounds=5)
