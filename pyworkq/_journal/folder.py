"""Journals that share a folder, and how one adopts the tasks of a file that has no owner.

1. Lock the file that has no owner (the orphan), and finish any adoption that it had begun.
2. Note in the adopter's file that nothing is copied yet, and rename the orphan to that file's name
   plus `ADOPTING`. From here on, only the owner of the adopter's file touches the orphan.
3. Copy the orphan's tasks, and note the last id copied in the same transaction.
4. Delete the orphan.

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
from pyworkq._journal.layout import ADOPTING, SELECT, translating
from pyworkq._journal.store import Store
from pyworkq._journal.task import JournalError, Row
from pyworkq._journal.times import times_of

# Calls a function with the adopter's store, while no other thread uses that store.
WithStore = Callable[[Callable[[Store], Any]], Any]


def new_store(folder: str, tries: int = 10) -> Store:
    """Make a file in `folder` for this process."""
    with translating("open", folder):
        os.makedirs(folder, 0o700, exist_ok=True)
    # The name begins with the time, so that older files are adopted first.
    path = os.path.join(folder, f"{time.time_ns() // 1000}-{os.getpid()}-{os.urandom(4).hex()}.db")
    try:
        # Ids lie far apart, so one given to the wrong process names no task. JSON keeps them exact.
        return Store(path, in_folder=True, first_id=1 + int.from_bytes(os.urandom(6)))
    except JournalError as error:  # an adopter may take it for an orphan before we lock it
        if tries == 1 or not layout.is_in_use(error.__cause__):
            raise
    return new_store(folder, tries - 1)


def journals_in(folder: str) -> list[str]:
    """Return the path of each journal of which any file is in `folder`."""
    names = set()
    with translating("read", folder), os.scandir(folder) as entries:
        for entry in entries:
            name = entry.name.removesuffix(ADOPTING)
            if ours := GENERATED_NAME.fullmatch(name):
                names.add(ours[1])
            elif name.endswith(".db") and entry.is_file(follow_symlinks=False):
                names.add(name)
    return [os.path.join(folder, name) for name in sorted(names)]


def claim(orphan: str, adopter: str, with_store: WithStore) -> bool:
    """Take steps 1 and 2, or just delete a file with no tasks. Return whether there are any."""
    if is_inherited(orphan):
        return False
    try:
        if not _size(orphan) and not os.path.exists(orphan + ADOPTING):
            _delete_leftovers(orphan)
            return False
        store = Store(orphan, in_folder=True)
    except JournalError as error:
        if layout.is_in_use(error.__cause__):
            return False
        raise
    try:
        for _ in copy_tasks(orphan, lambda function: function(store)):
            pass
        if has_tasks := not store.is_empty():
            with_store(Store.adopt)
    except BaseException:
        store.close()
        raise
    store.close(move_to=adopter + ADOPTING if has_tasks else None)
    return has_tasks


def copy_tasks(adopter: str, with_store: WithStore) -> Iterator[list[Row]]:
    """Take steps 3 and 4 if they are due, and yield each page of tasks with their new ids."""
    path = adopter + ADOPTING
    if not os.path.exists(path):
        return
    with translating("adopt", path):
        sync_folder_of(path)  # or after a power cut its tasks could be in two files
        with closing(layout.connect(path, "mode=ro&immutable=1")) as db:
            last = with_store(Store.adopted_up_to)
            query = f"{SELECT} WHERE id > ? ORDER BY id LIMIT ?"
            while rows := [Row(*row) for row in db.execute(query, (last, PAGE))]:
                times = times_of(db, [row.id for row in rows])
                yield with_store(partial(Store.adopt, rows=rows, times=times))
                last = rows[-1].id
        os.unlink(path)
        sync_folder_of(path)  # or a power cut could bring it back, to be adopted again


def _delete_leftovers(path: str) -> None:
    """Delete what a process left that was killed as it made or deleted its file."""
    if GENERATED_NAME.fullmatch(os.path.basename(path)) and not _size(path + "-wal"):
        with translating("delete", path):
            files = Files(path)
            try:
                if not files.header(1):  # asked again, now that nobody can write to it
                    files.rename_or_delete()
            finally:
                files.release()


def _size(path: str) -> int:
    with translating("read", path), suppress(FileNotFoundError):
        return os.path.getsize(path)
    return 0
