"""The six kinds in pyworkq.pools."""

import inspect

import pytest

from pyworkq import ThreadPoolExecutor, pools

from ..support import PATIENCE, wait_until
from .helpers import assert_stats, echo, fill, refusal, results

# Each kind, its arguments, and the core, maximum, queue and keep-alive that result.
KINDS = [
    (pools.fixed, (3,), (3, 3, 0, 60)),
    (pools.cached, (), (0, 4096, 0, 60)),
    (pools.limited, (3,), (0, 3, 0, None)),
    (pools.eager, (1, 3, 5), (1, 3, 5, 60)),
    (pools.scaling, (1, 3), (1, 3, None, 300)),
    (pools.blocking, (1, 3), (1, 3, 1000, 60)),
]


@pytest.mark.parametrize(("kind", "args", "sizes"), KINDS)
def test_each_kind_is_a_plain_pool_with_its_defaults(kind, args, sizes):
    with kind(*args, thread_name_prefix="named") as pool:
        assert type(pool) is ThreadPoolExecutor
        stats, keep_alive = pool.stats(), pool._pyworkq_pool.sizing.keep_alive
        assert (stats.core_workers, stats.max_workers, stats.queue_size, keep_alive) == sizes
        assert stats.name == "named"
        assert pool.submit(echo, 1).result(PATIENCE) == 1


@pytest.mark.parametrize(
    ("kind", "arguments", "shrinks_to"),
    [
        (pools.fixed, {"size": 3, "queue_size": 1, "keep_alive": 0}, 3),
        (pools.cached, {"core": 1, "max": 3, "keep_alive": 0.01}, 1),
        (pools.limited, {"max": 3, "core": 1, "queue_size": 1}, 3),
        (pools.eager, {"core": 1, "max": 3, "queue_size": 2, "keep_alive": 0.01}, 1),
    ],
)
def test_a_bounded_kind_grows_queues_refuses_and_then_settles(gate, kind, arguments, shrinks_to):
    with kind(**arguments) as pool:
        running, queued = fill(pool, gate)
        error = refusal(pool)
        gate.open()
        assert (error.stats.active, error.stats.queued) == (3, arguments.get("queue_size", 0))
        results(running + queued)
        wait_until(lambda: pool.stats().pool_size == shrinks_to)


def test_scaling_grows_before_it_queues_and_then_shrinks(gate):
    with pools.scaling(1, 3, keep_alive=0.01) as pool:
        gate.occupy(pool, 3)
        queued = [pool.submit(echo) for _ in range(2000)]
        gate.open()
        results(queued)
        wait_until(lambda: pool.stats().pool_size == 1)
        assert_stats(pool, largest=3, rejected=0)


def test_blocking_makes_the_submitter_wait_for_wait_time(gate):
    assert inspect.signature(pools.blocking).parameters["wait_time"].default == 60
    with pools.blocking(min=1, size=2, queue_size=1, wait_time=0.01) as pool:
        fill(pool, gate)
        error = refusal(pool)
        gate.open()
    assert error.reason == "timeout"


@pytest.mark.parametrize(
    ("kind", "args", "name"),
    [
        (pools.fixed, (3,), "core_workers"),
        (pools.cached, (), "queue_size"),
        (pools.limited, (3,), "keep_alive"),
        (pools.eager, (1, 3, 5), "max_workers"),
        (pools.scaling, (1, 3), "queue_size"),
        (pools.blocking, (1, 3), "policy"),
    ],
)
def test_a_keyword_that_the_kind_sets_is_refused_in_the_kinds_name(kind, args, name):
    with pytest.raises(TypeError, match=rf"{kind.__name__}\(\) sets {name} itself"):
        kind(*args, **{name: 1})
