"""The `chunksize` of a `map`: several items as one task."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from pyworkq._engine import Future, Task


class Chunks:
    def __init__(self, calls: Iterator[tuple[Any, ...]], size: int) -> None:
        self._calls, self._size = calls, size
        self._unanswered, self._last_size = 0, size

    def __iter__(self) -> Iterator[list[tuple[Any, ...]]]:
        while chunk := [*islice(self._calls, self._size)]:
            self._unanswered, self._last_size = self._unanswered + len(chunk), len(chunk)
            yield chunk

    def flatten(self, results: Any, ordered: bool) -> Iterator[Any]:
        """With `return_exceptions`, an error in place of a chunk stands for each of its items."""
        error = None
        try:
            for chunk in results:
                if not isinstance(chunk, list):
                    # Out of order, it may be the last and shortest chunk. Any others follow below.
                    error, size = chunk, self._size if ordered else self._last_size
                    chunk = [error] * min(size, self._unanswered)
                self._unanswered -= len(chunk)
                yield from chunk
            yield from [error] * self._unanswered
        finally:
            results.close()


class ForEachInChunk:
    def __init__(self, fn: Callable[..., Any], returns_errors: bool) -> None:
        self.fn, self.caught = fn, Exception if returns_errors else ()
        self.__qualname__ = Task(fn, (), {}, Future()).name

    def __call__(self, chunk: list[tuple[Any, ...]]) -> list[Any]:
        results = []
        for arguments in chunk:
            try:
                results.append(self.fn(*arguments))
            except self.caught as error:
                results.append(error)
        return results
