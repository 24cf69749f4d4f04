import concurrent.futures
import ctypes
import math
import random
import sys
from array import array
from fractions import Fraction

import pytest

import pyworkq

OPERATIONS = {"sum": sum, "min": min, "max": max}
INTEGERS = {"int8_t": "b", "int16_t": "h", "int32_t": "i", "int64_t": "q"}
INTEGERS |= {f"u{name}": code.upper() for name, code in INTEGERS.items()}
CODES = INTEGERS | {"bool": "B", "float": "f", "double": "d"}
LARGEST, INF, NAN = sys.float_info.max, math.inf, math.nan


@pytest.fixture
def first(kernel):
    """A function that returns the first item of its range."""
    return lambda name: kernel(f"first_{name}", f"{name} (int64_t, int64_t, void *)")


@pytest.fixture
def reduced(pool, first):
    def run(name, values, reduce, executor=pool):
        items = array(CODES[name], values)
        return executor.parallel_for(
            first(name), len(items), items, chunk=1, reduce=reduce
        ).result()

    return run


@pytest.mark.parametrize("reduce", OPERATIONS)
@pytest.mark.parametrize("name", INTEGERS)
def test_integers_are_exact_beyond_their_type(reduced, name, reduce):
    span = 256 ** array(CODES[name]).itemsize
    low = 0 if name.startswith("u") else -span // 2
    high = low + span - 1
    mixed = [random.Random(seed).randint(low, high) for seed in range(200)]
    for values in [low], [high], [low] * 999, [high] * 999, [1, low, high, 0], mixed:
        result = reduced(name, values, reduce)
        assert (result, type(result)) == (OPERATIONS[reduce](values), int)


@pytest.mark.parametrize("reduce", OPERATIONS)
def test_bools_combine_as_in_python(reduced, reduce):
    for values in [True] * 300, [False] * 3, [True, False, True]:
        assert repr(reduced("bool", values, reduce)) == repr(OPERATIONS[reduce](values))


@pytest.mark.parametrize("workers", [1, 2, 5])
@pytest.mark.parametrize(("name", "exponents"), [("float", (-149, 127)), ("double", (-1074, 1000))])
def test_reals_are_rounded_once_on_any_number_of_workers(
    make_pool, reduced, name, exponents, workers
):
    pool, rng = make_pool(workers), random.Random(0)
    for low, high in exponents, (-3, 3), (exponents[0], exponents[0] + 60):
        values = array(
            CODES[name],
            [math.ldexp(rng.uniform(-1, 1), rng.randint(low, high)) for _ in range(2000)],
        )
        assert reduced(name, values, "sum", pool) == float(sum(map(Fraction, values)))
        assert reduced(name, values, "min", pool) == min(values)
        assert reduced(name, values, "max", pool) == max(values)


def test_a_sum_of_many_ranges_is_exact(reduced):
    values = [0.1, -1e-9, 1e9 / 3] * 100_000
    assert reduced("double", values, "sum") == math.fsum(values)
    assert reduced("uint64_t", [2**64 - 1] * 300_000, "sum") == 300_000 * (2**64 - 1)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, NAN, 2], (NAN, NAN, NAN)),
        ([-NAN, INF], (NAN, NAN, NAN)),
        ([INF, -INF], (NAN, -INF, INF)),
        ([INF, -LARGEST], (INF, -LARGEST, INF)),
        ([-INF, 1], (-INF, -INF, 1.0)),
        ([0.0, -0.0], (0.0, -0.0, 0.0)),
        ([1e100, 1, -1e100], (1.0, -1e100, 1e100)),
        ([LARGEST, LARGEST, -LARGEST], (LARGEST, -LARGEST, LARGEST)),
        ([LARGEST, 2.0**969], (LARGEST, 2.0**969, LARGEST)),
        ([-LARGEST, -(2.0**970)], (-INF, -LARGEST, -(2.0**970))),
        ([5e-324, 5e-324], (1e-323, 5e-324, 5e-324)),
    ],
)
def test_extreme_reals_combine_alike_in_either_order(reduced, values, expected):
    for order in values, values[::-1]:
        assert repr(tuple(reduced("double", order, each) for each in OPERATIONS)) == repr(expected)


def test_an_empty_loop_has_a_sum_but_no_extreme(reduced):
    assert repr([reduced(name, [], "sum") for name in ("int8_t", "bool", "float")]) == "[0, 0, 0.0]"
    for reduce in "min", "max":
        with pytest.raises(ValueError, match="n must be > 0"):
            reduced("double", [], reduce)


def test_without_it_the_result_is_none(reduced):
    assert reduced("int8_t", [1, 2], None) is None


@pytest.mark.parametrize("chunk", [None, 1, 7])
def test_it_takes_no_memory_for_each_range_and_gives_way_to_a_failure(pool, chunk):
    def length(start, stop):
        if stop > 1000:
            raise KeyError(start)
        return stop - start

    body = pyworkq.native(ctypes.CFUNCTYPE(*[ctypes.c_int64] * 3)(length))
    assert pool.parallel_for(body, 1000, chunk=chunk, reduce="sum").result() == 1000
    assert type(pool.parallel_for(body, 2**62, chunk=chunk, reduce="sum").exception()) is KeyError


@pytest.mark.parametrize("route", ["caller_runs", "pyworkq", "stdlib"])
def test_a_refused_loop_has_the_same_result(make_pool, gate, reduced, route):
    with concurrent.futures.ThreadPoolExecutor(1) as stdlib:
        other = make_pool(3) if route == "pyworkq" else stdlib
        policy = route if route == "caller_runs" else pyworkq.Overflow(other)
        pool = make_pool(2, queue_size=0, policy=policy)
        gate.occupy(pool, 2)
        assert reduced("double", [0.1] * 1000, "sum", pool) == 100.0


def test_bad_reductions_are_refused(pool, kernel):
    for error, message, returned, reduce in [
        (TypeError, r"first_pointer\(\) returns void", "void", "sum"),
        (TypeError, r"first_pointer\(\) returns a pointer", "double *", "max"),
        (ValueError, "reduce must be 'sum', 'min', 'max' or None, not 'mean'", "int", "mean"),
        (TypeError, "reduce must be .* not <built-in function sum>", "int", sum),
    ]:
        body = kernel("first_pointer", f"{returned} (int64_t, int64_t, void *)")
        with pytest.raises(error, match=message):
            pool.parallel_for(body, 1, array("q", [0]), reduce=reduce)
    assert pool.stats().accepted == 0
