"""Journals that share a folder, and how one adopts the tasks of a file that has no owner.

1. Own the orphan, and finish any adoption that it had begun.
2. Note in the heir that nothing is copied yet, and rename the orphan to the heir's name plus
   `ADOPTING`. From here on, only whoever owns the heir touches it.
3. Copy its tasks, with the last id copied in the same transaction.
4. Delete it.

So wherever a process is killed, each task belongs to exactly one file. No name is used twice.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from typing import Any

from pyworkq._journal import layout
from pyworkq._journal.backlog import PAGE
from pyworkq._journal.files import Files, is_inherited, sync_folder_of
from pyworkq._journal.foreign import GENERATED_NAME
from pyworkq._journal.layout import ADOPTING, SELECT, Translating
from pyworkq._journal.store import Store
from pyworkq._journal.task import JournalError, Row
from pyworkq._journal.times import times_of

# Calls a function of the heir's store, in its turn.
Lend = Callable[[Callable[[Store], Any]], Any]

_TRIES = 10


def new_store(folder: str) -> Store:
    """Make a file in `folder` for this process."""
    with Translating("open", folder):
        os.makedirs(folder, 0o700, exist_ok=True)
    for _ in range(_TRIES - 1):
        try:
            return _new_store(folder)
        except JournalError as error:  # an adopter may take it for an orphan before we lock it
            if not layout.is_in_use(error.__cause__):
                raise
    return _new_store(folder)


def _new_store(folder: str) -> Store:
    # The time comes first, so that older files are adopted first.
    path = os.path.join(folder, f"{time.time_ns() // 1000}-{os.getpid()}-{os.urandom(4).hex()}.db")
    # Far apart, so that an id given to the wrong process names no task. Exact as a JSON number.
    return Store(path, transient=True, first_id=1 + int.from_bytes(os.urandom(6)))


def journals_in(folder: str) -> list[str]:
    """Return the path of each journal of which any file is in `folder`."""
    names = set()
    with Translating("read", folder), os.scandir(folder) as entries:
        for entry in entries:
            name = entry.name.removesuffix(ADOPTING)
            if ours := GENERATED_NAME.fullmatch(name):
                names.add(ours[1])
            elif name.endswith(".db") and entry.is_file(follow_symlinks=False):
                names.add(name)
    return [os.path.join(folder, name) for name in sorted(names)]


def claim(orphan: str, heir: str, lend: Lend) -> bool:
    """Take steps 1 and 2, or just delete a file with no tasks. Return whether there are any."""
    if is_inherited(orphan):
        return False
    try:
        if not _size(orphan) and not os.path.exists(orphan + ADOPTING):
            _sweep(orphan)
            return False
        store = Store(orphan, transient=True)
    except JournalError as error:
        if layout.is_in_use(error.__cause__):
            return False
        raise
    try:
        for _ in take_over(orphan, lambda function: function(store)):
            pass
        if has_tasks := not store.is_empty():
            lend(Store.begin_adoption)
    except BaseException:
        store.close()
        raise
    store.close(move_to=heir + ADOPTING if has_tasks else None)
    return has_tasks


def take_over(heir: str, lend: Lend) -> Iterator[list[Row]]:
    """Take steps 3 and 4 if they are due, and yield each page of tasks as the heir now has it."""
    path = heir + ADOPTING
    if not os.path.exists(path):
        return
    with Translating("adopt", path):
        sync_folder_of(path)  # or after a power cut its tasks could be in two files
        with closing(layout.connect(path, "mode=ro&immutable=1")) as db:
            last, query = lend(Store.adopted_up_to), f"{SELECT} WHERE id > ? ORDER BY id LIMIT ?"
            while rows := [Row(*row) for row in db.execute(query, (last, PAGE))]:
                times = times_of(db, [row.id for row in rows])
                yield lend(partial(Store.adopt, rows=rows, times=times))
                last = rows[-1].id
        os.unlink(path)
        sync_folder_of(path)  # or it could return once the heir has forgotten it


def _sweep(path: str) -> None:
    """Delete what a process left that was killed as it made or deleted its file."""
    if GENERATED_NAME.fullmatch(os.path.basename(path)) and not _size(path + "-wal"):
        with Translating("delete", path):
            files = Files(path)
            try:
                if not files.header(1):  # asked again, now that nobody can write to it
                    files.vacate()
            finally:
                files.release()


def _size(path: str) -> int:
    with Translating("read", path), suppress(FileNotFoundError):
        return os.path.getsize(path)
    return 0
