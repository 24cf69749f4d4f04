"""What a type checker makes of the installed package."""

import subprocess
import sys

import pyworkq

# Under --strict an ignore that is not needed is an error, so each one asserts that mypy objects.
PROGRAM = """
import asyncio
import concurrent.futures
from collections.abc import Iterator
from typing import assert_type

import pyworkq

def scale(text: str, *, by: int) -> int:
    return len(text) * by

def size(text: str) -> int:
    return len(text)

with pyworkq.ThreadPoolExecutor(4, queue_size=8, policy=pyworkq.Block(1.0)) as pool:
    future = assert_type(pool.submit(scale, "a", by=2), pyworkq.Future[int])
    assert_type(future.result(), int)
    assert_type(pool.map(size, ["a"], buffersize=2), Iterator[int])
    assert_type(next(pyworkq.as_completed([future])).result(), int)
    assert_type(pyworkq.wait([future]).done.pop().result(), int)
    assert_type(pool.stats().wait_time.p99, float)
    assert_type(pyworkq.pools.fixed(2), pyworkq.ThreadPoolExecutor)
    standard_pool: concurrent.futures.ThreadPoolExecutor = pool
    standard_future: concurrent.futures.Future[int] = future

    pool.submit(scale, 1, by=2)  # type: ignore[arg-type]
    pool.submit(scale, "a")  # type: ignore[call-arg]
    pool.execute(scale, "a", by="2")  # type: ignore[arg-type]
    pool.resize(max_workers="4")  # type: ignore[arg-type]

async def main() -> None:
    assert_type(await pool.run(scale, "a", by=2), int)
    await pool.run(scale, "a", by=None)  # type: ignore[arg-type]
    assert_type(await asyncio.wrap_future(future), int)

pyworkq.ThreadPoolExecutor(policy="drop")  # type: ignore[arg-type]
pyworkq.ThreadPool  # type: ignore[attr-defined]
"""


def test_mypy_infers_results_and_catches_wrong_arguments(tmp_path):
    every_name = "".join(f"pyworkq.{name}\n" for name in pyworkq.__all__)
    (tmp_path / "program.py").write_text(PROGRAM + every_name)
    process = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "program.py"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout + process.stderr
