"""Async programs that know nothing of pyworkq, to be run by `python` or by `pyworkq run`.

    python unchanged_async.py PROGRAM LOOP

Prints the microseconds that a call took.
"""

import asyncio
import importlib
import statistics
import sys
import tempfile
import time

ROUNDS = 5
SECONDS_A_ROUND = 0.1


def identity(value):
    return value


async def in_a_loop(call, count):
    assert [await call(identity, number) for number in range(count)] == list(range(count))


async def gathered(call, count, width):
    for _ in range(count // width):
        values = await asyncio.gather(*[call(identity, number) for number in range(width)])
        assert values == list(range(width))


async def to_thread(count):
    await in_a_loop(asyncio.to_thread, count)


async def to_thread_gathered(count):
    await gathered(asyncio.to_thread, count, 100)


async def aiofiles_lines(count):
    import aiofiles

    with tempfile.NamedTemporaryFile("w") as written:
        print("a line of a log\n" * count, end="", file=written, flush=True)
        async with aiofiles.open(written.name) as file:
            assert len([line async for line in file]) == count


async def anyio_run_sync(count):
    import anyio.to_thread

    await in_a_loop(anyio.to_thread.run_sync, count)


async def anyio_twenty_at_a_time(count):
    import anyio.to_thread

    await asyncio.gather(*[in_a_loop(anyio.to_thread.run_sync, count // 20) for _ in range(20)])


async def sync_to_async(count):
    from asgiref.sync import sync_to_async

    call = sync_to_async(identity, thread_sensitive=False)
    await in_a_loop(lambda _, number: call(number), count)


async def measure(program):
    count, costs = 100, []
    await program(count)
    while len(costs) < ROUNDS:
        start = time.perf_counter()
        await program(count)
        seconds = time.perf_counter() - start
        if costs or seconds > SECONDS_A_ROUND:
            costs.append(seconds / count * 1e6)
        else:
            count *= 2
    return statistics.median(costs)


if __name__ == "__main__":
    program, loop = sys.argv[1:]
    with asyncio.Runner(loop_factory=importlib.import_module(loop).new_event_loop) as runner:
        print(runner.run(measure(globals()[program])))
