"""When a file's tasks were submitted, to within a second.

A mark gives the time of the tasks from its id up to the next mark. A time for each task would take
a new format, or one more page in every commit.
"""

import sqlite3
import time
from bisect import bisect_right
from collections.abc import Sequence

from pyworkq._journal.layout import BEFORE_ALL_IDS

_SECONDS_PER_MARK = 1.0
_MARKS_PER_SWEEP = 100

_SWEEP = """
DELETE FROM times WHERE id < (SELECT max(id) FROM times) AND NOT EXISTS (
    SELECT * FROM tasks WHERE tasks.id >= times.id
    AND tasks.id < (SELECT min(id) FROM times AS later WHERE later.id > times.id)
)
"""
_COVERING = """
SELECT id, submitted FROM times
WHERE id BETWEEN coalesce((SELECT max(id) FROM times WHERE id <= :first), :first) AND :last
ORDER BY id
"""


class Times:
    """The table `times` of one connection."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._marked_at = 0.0
        self._unswept = _MARKS_PER_SWEEP

    def begin(self) -> None:
        """Count the age of tasks that have no time from now."""
        if not self._db.execute("SELECT id FROM times LIMIT 1").fetchall():
            self._set([(BEFORE_ALL_IDS, time.time())])

    def is_due(self) -> bool:
        return not 0 <= time.time() - self._marked_at < _SECONDS_PER_MARK

    def mark(self, first_id: int) -> None:
        """Note that the tasks from `first_id` on are being submitted."""
        if self._unswept >= _MARKS_PER_SWEEP:
            self._db.execute(_SWEEP)
            self._unswept = 0
        now = time.time()
        self._set([(first_id, now)])
        self._marked_at = now

    def carry_over(self, ids: Sequence[int], times: Sequence[float]) -> None:
        """Note the times of adopted tasks, whose ids rise."""
        changes = [n for n in range(len(ids)) if n == 0 or times[n] != times[n - 1]]
        if changes:
            self._set([*((ids[n], times[n]) for n in changes), (ids[-1] + 1, time.time())])

    def _set(self, marks: list[tuple[int, float]]) -> None:
        self._db.executemany("INSERT OR REPLACE INTO times VALUES (?, ?)", marks)
        self._unswept += len(marks)


def times_of(db: sqlite3.Connection, ids: Sequence[int]) -> list[float]:
    """Return the time of each of `ids`, which rise."""
    if not ids:
        return []
    marks = db.execute(_COVERING, {"first": ids[0], "last": ids[-1]}).fetchall()
    starts = [start for start, _ in marks]
    times = [time.time(), *(submitted for _, submitted in marks)]
    return [times[bisect_right(starts, task_id)] for task_id in ids]
