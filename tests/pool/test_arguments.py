"""Bad arguments are refused at construction, by name."""

from decimal import Decimal
from fractions import Fraction
from functools import partial

import pytest

from pyworkq import Block, Overflow, ThreadPoolExecutor, pools

from ..support import PATIENCE
from .helpers import assert_stats, echo

NAN, INF = float("nan"), float("inf")


async def never_awaited(task, error):
    pass


BAD_COUNTS = [(-1, ValueError), (NAN, ValueError)] + [
    (value, TypeError) for value in (1.5, INF, "1", True)
]
BAD_TIMES = [(value, ValueError) for value in (-1, -0.001, NAN, -INF, Decimal("NaN"))] + [
    (value, TypeError) for value in ("1", True, [])
]
BAD = {
    "max_workers": [(0, ValueError), (-1, ValueError), (NAN, ValueError), ("1", TypeError)],
    "queue_size": BAD_COUNTS,
    "core_workers": [*BAD_COUNTS, (5, ValueError)],
    "keep_alive": BAD_TIMES,
    "queue_timeout": [*BAD_TIMES, (0, ValueError)],
    "policy": [("Abort", ValueError), (None, TypeError), (3, TypeError), (Block, TypeError)],
    "growth": [("lazy", ValueError), (None, ValueError)],
    "thread_factory": [(3, TypeError)],
    "on_error": [("log", TypeError), (never_awaited, TypeError)],
    "queue_length": [(1, TypeError)],
}


@pytest.mark.parametrize(
    ("name", "value", "error"), [(name, *case) for name in BAD for case in BAD[name]]
)
def test_a_bad_argument_is_refused_by_name(name, value, error):
    with pytest.raises(error, match=name):
        ThreadPoolExecutor(**{"max_workers": 4, name: value})


def test_an_unknown_policy_is_answered_with_the_known_ones():
    with pytest.raises(ValueError, match="abort, caller_runs, discard, discard_oldest, block"):
        ThreadPoolExecutor(policy="caller")


@pytest.mark.parametrize(("value", "error"), BAD_TIMES)
def test_a_bad_time_to_block_is_refused_by_name(value, error):
    with pytest.raises(error, match="timeout"):
        Block(value)
    with pytest.raises(error, match="wait_time"):
        pools.blocking(1, 2, wait_time=value)


@pytest.mark.parametrize("executor", [None, print, ThreadPoolExecutor])
def test_overflow_needs_an_executor(executor):
    with pytest.raises(TypeError, match="executor"):
        Overflow(executor)


def test_a_maximum_that_queue_first_could_never_reach_is_refused():
    with pytest.raises(ValueError, match=r"growth.*never reach max_workers"):
        ThreadPoolExecutor(4, core_workers=2, growth="queue_first")


@pytest.mark.parametrize(
    "options",
    [
        {"growth": "queue_first"},
        {"growth": "queue_first", "core_workers": 2},
        {"core_workers": 0, "keep_alive": 0},
        {"core_workers": 0, "keep_alive": 10**400},
        {"core_workers": 0, "keep_alive": Fraction(1, 2)},
        {"queue_timeout": INF},
        {"queue_timeout": 9e9},
        {"queue_size": 10**30, "core_workers": 1, "growth": "queue_first"},
        {"queue_size": 0, "policy": Block(INF)},
    ],
    ids=lambda options: "-".join(options),
)
def test_values_at_the_edge_work(make_pool, options):
    pool = make_pool(2, **options)
    assert list(pool.map(echo, range(10), timeout=PATIENCE)) == list(range(10))
    assert_stats(pool, completed=10)


@pytest.mark.parametrize(
    ("kind", "args", "name"),
    [
        (pools.fixed, (0,), "size"),
        (pools.fixed, (1, -1), "queue_size"),
        (pools.cached, (-1,), "core"),
        (pools.limited, (NAN,), "max"),
        (pools.eager, (3, 2, 0), "core"),
        (pools.scaling, (1, 2, -1), "keep_alive"),
        (pools.blocking, (-1, 2), "min"),
    ],
)
def test_a_kind_names_the_argument_as_its_caller_wrote_it(kind, args, name):
    with pytest.raises(ValueError, match=f"^{name} "):
        kind(*args)


class AsyncHandler:
    async def __call__(self, task, error):
        pass


@pytest.mark.parametrize("name", ["policy", "on_error"])
@pytest.mark.parametrize("handler", [never_awaited, partial(never_awaited), AsyncHandler()])
def test_an_async_handler_is_refused_in_any_form(name, handler):
    with pytest.raises(TypeError, match=f"{name} must not be an async function"):
        ThreadPoolExecutor(**{name: handler})
