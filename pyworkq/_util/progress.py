"""The progress bar of a `map`."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future
from typing import Any


class _Bar:
    """Ticks once for each task that finishes, on the thread that finishes it."""

    def __init__(self, keywords: dict[str, Any]) -> None:
        try:
            from tqdm import tqdm
        except ImportError as error:
            raise ImportError(
                "map(progress=...) needs tqdm: pip install 'pyworkq[progress]'", name="tqdm"
            ) from error
        self._bar = tqdm(**keywords)
        self._lock = threading.RLock()  # tqdm's count is not safe between threads
        self._unticked: set[Future[Any]] = set()

    def watch(self, future: Future[Any]) -> None:
        with self._lock:
            self._unticked.add(future)
        future.add_done_callback(self._tick)

    def _tick(self, future: Future[Any]) -> None:
        with self._lock:
            if future in self._unticked and future.done():
                self._unticked.remove(future)
                if not future.cancelled():
                    self._bar.update()

    def close(self) -> None:
        with self._lock:
            for future in list(self._unticked):  # a result can be read before its callbacks run
                self._tick(future)
            self._unticked.clear()
            self._bar.close()

    def close_after(self, results: Iterator[Any]) -> Iterator[Any]:
        try:
            yield from results
        finally:
            self.close()


def with_progress(
    start: Callable[[Callable[[Future[Any]], None]], Iterator[Any]],
    iterables: tuple[Iterable[Any], ...],
    progress: object,
) -> Iterator[Any]:
    """`start(watch)` begins the map, which calls `watch` with each future."""
    if progress is not True and not isinstance(progress, dict):
        raise TypeError(f"progress must be True, False or a dict for tqdm, not {progress!r}")
    sizes = [len(each) for each in iterables if isinstance(each, Sized)]
    total = min(sizes, default=0) if len(sizes) == len(iterables) else None
    bar = _Bar({"total": total} | (progress if isinstance(progress, dict) else {}))
    try:
        return bar.close_after(start(bar.watch))
    except BaseException:
        bar.close()
        raise
