"""The unfinished tasks that are only in the file, at a few bytes each.

They are dormant until `recover` gives them futures, and then due until they are loaded. One thread
changes a backlog, and any may read it.
"""

import math
from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Container, Iterator
from functools import partial
from operator import attrgetter

from pyworkq._engine import Future
from pyworkq._journal.layout import BEFORE_ALL_IDS
from pyworkq._journal.runner import leave_to_parent
from pyworkq._journal.store import Store
from pyworkq._journal.task import JournalFuture, Row
from pyworkq._journal.writer import Writer
from pyworkq._util.after_fork import repair_in_forked_child

PAGE = 500  # tasks that are read at a time


class _Dormant:
    """A page of tasks in order of id, the oldest of which was submitted at `since`."""

    def __init__(self, tasks: list[tuple[int, str]], since: float) -> None:
        self.ids = array("q", [task_id for task_id, _ in tasks])
        codes: dict[str, int] = {}
        self._codes = array("H", [codes.setdefault(name, len(codes)) for _, name in tasks])
        self._names = [*codes]
        self.since = since

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def names(self) -> list[str]:
        return [self._names[code] for code in self._codes]

    def find(self, task_id: int) -> int | None:
        index = bisect_left(self.ids, task_id)
        return index if index < len(self) and self.ids[index] == task_id else None

    def remove(self, index: int) -> None:
        del self.ids[index], self._codes[index]


class _Due:
    """The same with futures, which hold the ids."""

    def __init__(self, ids: list[int], since: float) -> None:
        self.futures = [JournalFuture(task_id) for task_id in ids]
        self.since = since

    def __len__(self) -> int:
        return len(self.futures)

    @property
    def ids(self) -> list[int]:
        return [future.task_id for future in self.futures]

    def find(self, task_id: int) -> int | None:
        index = bisect_left(self.futures, task_id, key=attrgetter("task_id"))
        return index if index < len(self) and self.futures[index].task_id == task_id else None

    def remove(self, index: int) -> None:
        Future.cancel(self.futures.pop(index))


class Backlog:
    """Begins with every task in the file of `writer` that is not dead."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self.dormant: list[_Dormant] = []
        self.due: list[_Due] = []
        self._abandoned: list[_Due] = []
        self._in_hand: list[JournalFuture] = []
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
        return sum(map(len, pages)), min((page.since for page in pages), default=math.inf)

    def upcoming(self) -> list[JournalFuture]:
        """Return some futures that have yet to be loaded, unless there are none."""
        for page in reversed(self.due.copy()):
            if futures := [each for each in page.futures.copy() if not each.done()]:
                return futures
        return [each for each in self._in_hand if not each.done()]

    def dormant_names(self) -> Counter[str]:
        return sum((Counter(page.names) for page in self.dormant), Counter())

    def add(self, tasks: list[tuple[int, str]]) -> None:
        """Take in a page of ids and names as dormant."""
        if tasks:
            self.dormant.append(_Dormant(tasks, self._since([task_id for task_id, _ in tasks])))

    def wake(
        self, names: Container[str], max_attempts: int
    ) -> Iterator[tuple[list[JournalFuture], list[Row]]]:
        """Page by page, make tasks with these `names` due, and drop those with no attempts left.

        Yields the futures of the former and the rows of the latter.
        """
        index = 0
        while index < len(self.dormant):
            page = self.dormant[index]
            ids: list[int] = []
            rest = []
            for task_id, name in zip(page.ids, page.names, strict=True):
                if name in names:
                    ids.append(task_id)
                else:
                    rest.append((task_id, name))
            if not ids:
                index += 1
                continue
            spent = self._writer.call(partial(Store.rows_among, ids=ids, attempts=max_attempts))
            ids = sorted({*ids} - {row.id for row in spent})
            woken = _Due(ids, self._since(ids) if len(ids) < len(page) else page.since)
            others = [_Dormant(rest, self._since([each for each, _ in rest]))] if rest else []
            self.due.append(woken)  # first, so that no reader finds the backlog empty
            self.dormant[index : index + 1] = others
            index += len(others)
            yield woken.futures, spent

    def load(self) -> Iterator[tuple[Row, JournalFuture, float]]:
        """Take the first due page, and yield each of its tasks with its time."""
        page = self.due[0]
        ids = page.ids
        rows = {row.id: row for row in self._writer.call(partial(Store.rows_among, ids=ids))}
        times = dict(zip(ids, self._writer.call(partial(Store.times_of, ids=ids)), strict=True))
        # Whoever takes a task may run a callback that discards or abandons the next.
        while page.futures and self.due and self.due[0] is page:
            future = page.futures[0]
            self._in_hand = [future]
            if (row := rows.get(future.task_id)) is None:  # another program has deleted it
                page.remove(0)
            else:
                yield row, page.futures.pop(0), times[row.id]
        self._in_hand = []
        if self.due and self.due[0] is page:
            del self.due[0]

    def holds(self, task_id: int) -> bool:
        return any(page.find(task_id) is not None for page in self._pages())

    def remove(self, task_id: int) -> None:
        """Drop a task, and cancel its future if it has one."""
        for page in self._pages():
            if (index := page.find(task_id)) is not None:
                page.since = self._since([each for each in page.ids if each != task_id])
                page.remove(index)
                return

    def abandon(self) -> None:
        """Cancel the futures of the due tasks, which stay in the file."""
        while self.due:
            page = self.due[0]
            for future in page.futures.copy():
                Future.cancel(future)
            if self.due and self.due[0] is page:
                self._abandoned.append(self.due.pop(0))

    def _pages(self) -> list[_Dormant | _Due]:
        return [*self.dormant, *self.due, *self._abandoned]

    def _since(self, ids: list[int]) -> float:
        return min(self._writer.call(partial(Store.times_of, ids=ids)), default=math.inf)

    def _fail_inherited(self) -> None:
        while self.due:
            for future in self.due.pop().futures:
                leave_to_parent(future)
