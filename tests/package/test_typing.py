"""What a type checker makes of the installed package."""

import subprocess
import sys

import pytest

import pyworkq

pytestmark = pytest.mark.slow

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

with pyworkq.ProcessPoolExecutor(2, name="a", queue_size=8, policy="block") as processes:
    assert_type(processes.submit(scale, "a", by=2), pyworkq.Future[int])
    assert_type(processes.map(size, ["a"], chunksize=2), Iterator[int])
    assert_type(processes.options(timeout=1).submit(size, "a").result(), int)
    assert_type(pyworkq.WorkerDied(1, -9).exitcode, int | None)
    standard_processes: concurrent.futures.ProcessPoolExecutor = processes
    processes.submit(scale, 1, by=2)  # type: ignore[arg-type]

async def main() -> None:
    assert_type(await pool.run(scale, "a", by=2), int)
    await pool.run(scale, "a", by=None)  # type: ignore[arg-type]
    assert_type(await asyncio.wrap_future(future), int)
    call: asyncio.Future[int] = pool.run(size, "a")
    pool.run(size, "a").add_done_callback(lambda done: assert_type(done.result(), int))
    assert_type(asyncio.create_task(pool.run(size, "a")), asyncio.Task[int])
    assert_type(await asyncio.gather(call, pool.run(str)), tuple[int, str])

assert_type(asyncio.run(pool.run(size, "a")), int)

class Subclass(pyworkq.ThreadPoolExecutor): ...

assert_type(Subclass().map(size, ["a"], buffersize=2), Iterator[int])
pool.map(size, ["a"], bufersize=2)  # type: ignore[call-overload]

pyworkq.pools.fixed(2, policy="block", keep_alive=1, thread_name_prefix="a")
pyworkq.pools.blocking(1, 2, keep_alive=1, copy_context=True)
pyworkq.pools.fixed(2, polcy="block")  # type: ignore[call-arg]
pyworkq.pools.fixed(2, policy="blok")  # type: ignore[arg-type]
pyworkq.pools.cached(queue_size=1)  # type: ignore[call-arg]
pyworkq.pools.limited(2, keep_alive=1)  # type: ignore[call-arg]
pyworkq.pools.eager(1, 2, 3, max_workers=4)  # type: ignore[call-arg]
pyworkq.pools.scaling(1, 2, on_eror=print)  # type: ignore[call-arg]
pyworkq.pools.blocking(1, 2, policy="abort")  # type: ignore[call-arg]

pyworkq.ThreadPoolExecutor(policy="drop")  # type: ignore[arg-type]
pyworkq.ThreadPool  # type: ignore[attr-defined]
"""

STDLIB_PROGRAM = """
import asyncio
import concurrent.futures as cf
import queue
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ParamSpec, TypeVar, assert_type

from MODULE import Executor, Future, ThreadPoolExecutor, as_completed, wait

P = ParamSpec("P")
T = TypeVar("T")

class Traced(ThreadPoolExecutor):
    def __init__(self, *args: Any, label: str = "", **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> cf.Future[T]:
        return super().submit(fn, *args, **kwargs)

    if sys.version_info >= (3, 14):
        def map(
            self, fn: Callable[..., T], *iterables: Iterable[Any], timeout: float | None = None,
            chunksize: int = 1, buffersize: int | None = None,
        ) -> Iterator[T]:
            return super().map(fn, *iterables, timeout=timeout, buffersize=buffersize)
    else:
        def map(
            self, fn: Callable[..., T], *iterables: Iterable[Any], timeout: float | None = None,
            chunksize: int = 1,
        ) -> Iterator[T]:
            return super().map(fn, *iterables, timeout=timeout, chunksize=chunksize)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        assert_type(self._broken, bool)
        backlog: queue.SimpleQueue[Any] = self._work_queue
        self._max_workers = len(self._threads) + backlog.qsize()
        super().shutdown(wait, cancel_futures=cancel_futures)

class Mixin: ...
class Mixed(Mixin, ThreadPoolExecutor): ...
class Tagged(Future[T]):
    tag = ""

class Inline(Executor):
    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()
        future.set_result(fn(*args, **kwargs))
        return future

def report(future: Future[int]) -> None: ...

def use(pool: ThreadPoolExecutor, other: cf.ProcessPoolExecutor) -> None:
    ours = [pool.submit(len, "a")]
    ours += [other.submit(len, "a"), Future[int](), Tagged[int]()]
    ours[0].add_done_callback(report)
    theirs: list[cf.Future[int]] = ours
    names = {future: "a" for future in ours}
    print([names[future] for future in as_completed(names, timeout=1)])
    pending = set(ours)
    done, pending = wait(pending, return_when=cf.FIRST_COMPLETED)
    done, pending = cf.wait(done)
    either: list[Future[int] | Future[str]] = [*theirs, pool.submit(str)]
    print([future.result() for future in as_completed(either)])
    assert_type(pool.map(len, ["a"], timeout=1, chunksize=2), Iterator[int])
    mapper: Callable[[Callable[[str], int], list[str]], Iterator[int]] = pool.map
    kind: type[cf.Executor] = ThreadPoolExecutor
    options: dict[str, Any] = {}
    with Traced(**options) as traced, ThreadPoolExecutor(2, "a", print, (1,), **options):
        assert_type(traced, Traced)
    print(mapper, kind)

async def bridge(pool: ThreadPoolExecutor) -> None:
    loop = asyncio.get_running_loop()
    loop.set_default_executor(pool)
    assert_type(await loop.run_in_executor(pool, len, "a"), int)
    assert_type(await asyncio.wrap_future(pool.submit(len, "a")), int)
    report(asyncio.run_coroutine_threadsafe(asyncio.sleep(0, 1), loop))
"""


def assert_mypy_passes(folder, *options):
    command = [sys.executable, "-m", "mypy", "--strict", *options, "."]
    process = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr


def test_mypy_infers_results_and_catches_wrong_arguments(tmp_path):
    every_name = "".join(f"pyworkq.{name}\n" for name in pyworkq.__all__)
    (tmp_path / "program.py").write_text(PROGRAM + every_name)
    assert_mypy_passes(tmp_path)


@pytest.mark.parametrize("version", ["3.11", "3.14"])
def test_what_passes_with_the_stdlibs_import_passes_with_ours(tmp_path, version):
    (tmp_path / "before.py").write_text(STDLIB_PROGRAM.replace("MODULE", "concurrent.futures"))
    (tmp_path / "after.py").write_text(STDLIB_PROGRAM.replace("MODULE", "pyworkq"))
    assert_mypy_passes(tmp_path, "--python-version", version)
