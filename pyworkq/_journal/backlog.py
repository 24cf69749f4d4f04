"""The unfinished tasks whose arguments are only in the file.

They are dormant until `recover` gives them futures, and then due until they are loaded. One thread
changes a backlog, and any may read it.
"""

import math
import sys
from collections import Counter
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from pyworkq._engine import Future
from pyworkq._journal.layout import BEFORE_ALL_IDS
from pyworkq._journal.runner import leave_to_parent
from pyworkq._journal.store import Store
from pyworkq._journal.task import JournalFuture, Row
from pyworkq._journal.writer import Writer
from pyworkq._util.after_fork import repair_in_forked_child

PAGE = 500  # tasks that are read at a time

T = TypeVar("T")


@dataclass(eq=False)
class _Page(Generic[T]):
    tasks: dict[int, T]  # in order of id: each dormant task's name, or each due task's future
    since: float  # when the oldest was submitted


class Backlog:
    """Begins with every task in the file of `writer` that is not dead."""

    def __init__(self, writer: Writer, new_future: Callable[[int], JournalFuture]) -> None:
        self._new_future = new_future
        self._writer = writer
        self.dormant: list[_Page[str]] = []
        self.due: list[_Page[JournalFuture]] = []
        self._abandoned: list[_Page[JournalFuture]] = []
        self._loading: list[JournalFuture] = []
        repair_in_forked_child(self, Backlog._fail_inherited)
        last = BEFORE_ALL_IDS
        while tasks := writer.call(partial(Store.names, after=last, limit=PAGE)):
            self.add(tasks)
            last = tasks[-1][0]

    def __bool__(self) -> bool:
        return bool(self.dormant or self.due or self._abandoned)

    def count(self) -> tuple[int, float]:
        """Return how many tasks there are, and when the oldest was submitted."""
        pages = self._pages()
        since = min((page.since for page in pages), default=math.inf)
        return sum(len(page.tasks) for page in pages), since

    def upcoming(self) -> list[JournalFuture]:
        """Return some futures that have yet to be loaded, unless there are none."""
        for page in reversed(self.due.copy()):
            if futures := [each for each in page.tasks.copy().values() if not each.done()]:
                return futures
        return [each for each in self._loading if not each.done()]

    def dormant_names(self) -> Counter[str]:
        return Counter(name for page in self.dormant for name in page.tasks.values())

    def add(self, tasks: list[tuple[int, str]]) -> None:
        """Take in a page of ids and names as dormant."""
        if tasks:
            self.dormant.append(self._page({task_id: sys.intern(name) for task_id, name in tasks}))

    def wake(
        self, names: Container[str], max_attempts: int
    ) -> Iterator[tuple[list[JournalFuture], list[Row]]]:
        """Page by page, make tasks with these `names` due, and drop those with no attempts left.

        Yields the futures of the former and the rows of the latter.
        """
        for page in self.dormant.copy():
            if ids := [task_id for task_id, name in page.tasks.items() if name in names]:
                spent = self._writer.call(partial(Store.rows_among, ids=ids, attempts=max_attempts))
                ids = sorted({*ids} - {row.id for row in spent})
                due = self._page({task_id: self._new_future(task_id) for task_id in ids})
                rest = {task_id: name for task_id, name in page.tasks.items() if name not in names}
                others = [self._page(rest)] if rest else []
                self.due.append(due)  # first, so that no reader finds the backlog empty
                index = self.dormant.index(page)
                self.dormant[index : index + 1] = others
                yield [*due.tasks.values()], spent

    def load(self) -> Iterator[tuple[Row, JournalFuture, float]]:
        """Take the first due page, and yield each of its tasks with its time."""
        page = self.due[0]
        ids = [*page.tasks]
        rows = {row.id: row for row in self._writer.call(partial(Store.rows_among, ids=ids))}
        times = self._writer.call(partial(Store.times_of, ids=ids))
        for task_id, since in zip(ids, times, strict=True):
            # Starting the previous task may run a callback that discards or abandons this one.
            if task_id in page.tasks and self.due[:1] == [page]:
                self._loading = [page.tasks[task_id]]
                if task_id in rows:
                    yield rows[task_id], page.tasks.pop(task_id), since
                else:  # another program has deleted it
                    Future.cancel(page.tasks.pop(task_id))
        self._loading = []
        if self.due[:1] == [page]:
            del self.due[0]

    def has(self, task_id: int) -> bool:
        return any(task_id in page.tasks for page in self._pages())

    def remove(self, task_id: int) -> None:
        """Drop a task, and cancel its future if it has one."""
        for page in self._pages():
            if task_id in page.tasks:
                page.since = self._since([each for each in page.tasks if each != task_id])
                if isinstance(future := page.tasks.pop(task_id), JournalFuture):
                    Future.cancel(future)

    def abandon(self) -> None:
        """Cancel the futures of the due tasks, which stay in the file."""
        while self.due:
            page = self.due[0]
            for future in page.tasks.copy().values():
                Future.cancel(future)
            if self.due[:1] == [page]:
                self._abandoned.append(self.due.pop(0))

    def _pages(self) -> list[_Page[Any]]:
        return [*self.dormant, *self.due, *self._abandoned]

    def _page(self, tasks: dict[int, T]) -> _Page[T]:
        return _Page(tasks, self._since([*tasks]))

    def _since(self, ids: list[int]) -> float:
        return min(self._writer.call(partial(Store.times_of, ids=ids)), default=math.inf)

    def _fail_inherited(self) -> None:
        while self.due:
            for future in self.due.pop().tasks.values():
                leave_to_parent(future)
