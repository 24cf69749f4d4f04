"""The work that `pyworkq bench` and the benchmark suite time. Each checks its own results."""

import json
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from typing import Any

STEPS_IN_A_MILLISECOND = 40_000  # about; every side takes the same number


def identity(value: int) -> int:
    return value


def nanoseconds_each(work: Callable[[], object], count: int) -> float:
    """Run `work`, which does `count` things, and return the time that each took."""
    start = time.perf_counter_ns()
    work()
    return (time.perf_counter_ns() - start) / count


def on_a_new_pool(
    module: Any, workers: int, work: Callable[[Any, int], object], count: int
) -> float:
    """Nanoseconds a task, with the pool's start and stop."""
    executor_class = module.ThreadPoolExecutor  # which the stdlib imports on first use

    def start_work_and_stop() -> None:
        with executor_class(workers) as pool:
            work(pool, count)

    return nanoseconds_each(start_work_and_stop, count)


def check_total(total: int, count: int) -> None:
    """`total` must be the sum of `identity` over `range(count)`."""
    if total != count * (count - 1) // 2:
        raise AssertionError(f"{count} tasks gave the wrong total, {total}")


def burst(pool: Executor, count: int) -> None:
    futures = [pool.submit(identity, i) for i in range(count)]
    check_total(sum([future.result() for future in futures]), count)


def round_trips(pool: Executor, count: int) -> None:
    check_total(sum([pool.submit(identity, i).result() for i in range(count)]), count)


def mapped(pool: Executor, count: int) -> None:
    check_total(sum(pool.map(identity, range(count))), count)


def in_completion_order(pool: Executor, count: int, as_completed: Callable[..., Any]) -> None:
    futures = [pool.submit(identity, i) for i in range(count)]
    check_total(sum([future.result() for future in as_completed(futures)]), count)


def from_threads(pool: Executor, count: int, threads: int = 6) -> None:
    finished = []

    def submit_share() -> None:
        burst(pool, count // threads)
        finished.append(True)

    submitters = [threading.Thread(target=submit_share) for _ in range(threads)]
    for thread in submitters:
        thread.start()
    for thread in submitters:
        thread.join()
    if len(finished) != threads:
        raise AssertionError("a submitting thread failed")


def sleeps(pool: Executor, count: int, seconds: float = 0.001) -> None:
    if list(pool.map(time.sleep, [seconds] * count)) != [None] * count:
        raise AssertionError("a sleeping task was lost")


@contextmanager
def small_files(count: int = 200) -> Iterator[list[str]]:
    """The paths of JSON files of about 600 bytes, whose `n` counts up."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [os.path.join(folder, f"{number}.json") for number in range(count)]
        for number, path in enumerate(paths):
            with open(path, "w") as file:
                json.dump({f"field{i}": f"{i:016}" for i in range(20)} | {"n": number}, file)
        yield paths


def size_of(path: str) -> int:
    return os.stat(path).st_size


def parse_json(path: str) -> Any:
    with open(path) as file:
        return json.load(file)["n"]


def for_files(pool: Executor, count: int, task: Callable[[str], int], paths: list[str]) -> None:
    values = list(pool.map(task, paths * (count // len(paths))))
    if values != [*map(task, paths)] * (count // len(paths)):
        raise AssertionError("a task gave the wrong result")


def pure_python(milliseconds: float = 20) -> None:
    steps, total = int(milliseconds * STEPS_IN_A_MILLISECOND), 0
    for number in range(steps):
        total += number & 1
    if total != steps // 2:
        raise AssertionError("a computation gave the wrong result")


@contextmanager
def always_waiting(pool: Executor, count: int, work: Callable[[], object]) -> Iterator[list[float]]:
    """Keep `count` heavy tasks in the pool. Yields a list that gets the time at which each ends."""
    ends: list[float] = []
    stop, stopped = threading.Event(), threading.Semaphore(0)

    def task() -> None:
        try:
            work()
            ends.append(time.perf_counter())
        finally:
            if stop.is_set():
                stopped.release()
            else:
                pool.submit(task)

    for _ in range(count):
        pool.submit(task)
    try:
        yield ends
    finally:
        stop.set()
        for _ in range(count):
            stopped.acquire()


def read_in_turn(pool: Executor, number: int, paths: list[str]) -> None:
    """Have the pool read one of `small_files`, and wait for it."""
    if pool.submit(parse_json, paths[number % len(paths)]).result() != number % len(paths):
        raise AssertionError("a task gave the wrong result")


def beside_computing(pool: Executor, count: int, paths: list[str]) -> None:
    with always_waiting(pool, 1, pure_python):
        for number in range(count):
            read_in_turn(pool, number, paths)
