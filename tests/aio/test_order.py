"""An await ends only after what its task has sent to the loop."""

import pytest

from ..support import run_python

PROGRAM = """
import asyncio, importlib, sys, anyio.to_thread, pyworkq

pyworkq.install()
pool = pyworkq.ThreadPoolExecutor(4)

async def in_a_group(fn, *args):
    async with pool.group() as group:
        future = group.submit(fn, *args)
        pyworkq.wait([future])

async def main():
    loop = asyncio.get_running_loop()

    async def note(seen):
        seen.append("coroutine")

    def send(seen):
        loop.call_soon_threadsafe(seen.append, "callback")
        asyncio.run_coroutine_threadsafe(note(seen), loop)

    async def in_turn(name, path, count):
        for _ in range(count):
            await path(send, seen := [])
            assert seen == ["callback", "coroutine"], name

    paths = {
        "run_in_executor": lambda *call: loop.run_in_executor(None, *call),
        "to_thread": asyncio.to_thread,
        "anyio": anyio.to_thread.run_sync,
        "run": pool.run,
        "run as a task": lambda *call: loop.create_task(pool.run(*call)),
        "group": in_a_group,
    }
    for name, path in paths.items():
        await in_turn(name, path, 300)
        await asyncio.gather(*[in_turn(name, path, 30) for _ in range(8)])

with asyncio.Runner(loop_factory=importlib.import_module(sys.argv[1]).new_event_loop) as runner:
    runner.run(main())
"""


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_on_every_path(loop):
    pytest.importorskip(loop)
    assert run_python(PROGRAM, loop).stderr == ""
