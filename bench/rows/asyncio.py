"""asyncio."""

import asyncio
from functools import partial

from pyworkq._command.workloads import check_total, identity

from ..sides import both_pools, row, timed


async def gathered(start, count):
    check_total(sum(await asyncio.gather(*[start(identity, i) for i in range(count)])), count)


async def one_at_a_time(start, count):
    check_total(sum([await start(identity, i) for i in range(count)]), count)


@row(
    ("`gather` of 8,000 `pool.run`", gathered, 8_000, "run", 6),
    ("`pool.run`, one at a time", one_at_a_time, 3_000, "run", 3),
    ("`gather` of 8,000 `run_in_executor`", gathered, 8_000, "run_in_executor", 1.3),
    ("`run_in_executor`, one at a time", one_at_a_time, 3_000, "run_in_executor", None),
)
def time_against_run_in_executor_on_the_stdlib_pool(compare, title, work, count, method, target):
    with asyncio.Runner() as runner, both_pools() as pools:
        starts = {
            name: partial(runner.get_loop().run_in_executor, pool) for name, pool in pools.items()
        }
        if method == "run":
            starts["pyworkq"] = pools["pyworkq"].run
        sides = {
            name: timed(lambda start: runner.run(work(start, count)), count, start)
            for name, start in starts.items()
        }
        compare(title, sides, targets=target and {"stdlib": target})
