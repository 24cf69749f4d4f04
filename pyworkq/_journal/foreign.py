"""Tells a journal from another program's file, without opening the file in this process.

On POSIX, closing any descriptor of a file drops all of the process's locks on that file. Reading
the program's own SQLite or LMDB database would let other processes destroy its commits.
"""

import errno
import os
import re
import subprocess
import sys
from contextlib import suppress
from functools import lru_cache

from pyworkq._journal import layout

# The names that `Journal.in_folder` gives to its files.
GENERATED_NAME = re.compile(r"(\d+-\d+-[0-9a-f]{8}\.db)(-lock|-wal|-shm|-journal)?")


def check_safe_to_open(path: str) -> None:
    """Raise unless this process can open and close the files of a journal at `path` harmlessly."""
    if sys.platform == "win32":  # where a lock belongs to one handle
        return
    is_journal = False
    for suffix in "", "-lock", "-wal", "-shm":
        with suppress(FileNotFoundError):
            found = os.stat(path + suffix)
            has_one_name = found.st_nlink == 1 and not os.path.islink(path + suffix)
            if has_one_name and GENERATED_NAME.fullmatch(os.path.basename(path)):
                continue
            if not suffix and os.path.isfile(path) and found.st_size and os.access(path, os.R_OK):
                with suppress(OSError, subprocess.SubprocessError):  # the next check then decides
                    _check_header_in_child(path, (found.st_ino, found.st_size, found.st_ctime_ns))
                    is_journal = True
            if not (is_journal and has_one_name) and _is_open_here(found):
                raise BlockingIOError(errno.EAGAIN, "this process has it open", path + suffix)


@lru_cache
def _check_header_in_child(path: str, version: object) -> None:
    """Raise JournalError for a foreign file. A journal is read once for each `version` of it."""
    # Not Python, because `sys.executable` is something else in a frozen or embedded program.
    command = ["head", "-c", str(layout.HEADER_SIZE), path]
    child = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, env={"PATH": os.defpath}, check=True
    )
    if not child.stdout:  # a program that ignores SIGCHLD sees no exit status
        raise subprocess.SubprocessError
    layout.check_header(path, child.stdout)


def _is_open_here(file: os.stat_result) -> bool:
    """Return whether this process has a descriptor of `file`. Without one, it has no lock on it."""
    with suppress(FileNotFoundError, PermissionError):
        for descriptor in os.listdir("/dev/fd"):
            with suppress(OSError):  # it has been closed since
                if os.path.samestat(os.fstat(int(descriptor)), file):
                    return True
    return False
