"""How much CPU this process may use: its affinity, capped by its container's quota."""

import math
import os
from collections.abc import Iterator

from pyworkq._engine import read_kernel_file


def processor_count() -> int:
    """Return the usable processors, rounded up: the P of the sizing formulas."""
    return math.ceil(processor_capacity())


def processor_capacity(proc: str = "/proc/self") -> float:
    """Return the CPU seconds that this process can use in one second."""
    return min([_schedulable_processors(), *_quotas(proc)])


def _schedulable_processors() -> int:
    if hasattr(os, "process_cpu_count"):  # From 3.13. It also honours PYTHON_CPU_COUNT.
        return os.process_cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _quotas(proc: str) -> Iterator[float]:
    for folder in _control_groups(proc):
        # cgroup v2 has "QUOTA PERIOD" in one file, v1 in two. No limit is "max" or "-1".
        words = _read(f"{folder}/cpu.max").split() or [
            _read(f"{folder}/cpu.cfs_{part}_us").strip() for part in ("quota", "period")
        ]
        if all(word.isdecimal() for word in words):
            yield int(words[0]) / int(words[1])


def _control_groups(proc: str) -> Iterator[str]:
    """Yield the folders of our CPU cgroup and its ancestors, since each of them can set a limit."""
    # v2 lists no controller, so its group is found under "".
    groups = {}
    for line in _read(f"{proc}/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        groups.update(dict.fromkeys(controllers.split(","), group))

    for line in _read(f"{proc}/mountinfo").splitlines():
        mount, _, filesystem = line.partition(" - ")
        if filesystem.startswith("cgroup2 "):
            controller = ""
        elif filesystem.startswith("cgroup ") and "cpu" in filesystem.split()[-1].split(","):
            controller = "cpu"
        else:
            continue
        root, folder = mount.split()[3:5]
        yield folder
        # A container's mount shows only the tree below `root`.
        root, group = root.rstrip("/") + "/", groups.get(controller, "")
        if group.startswith(root):
            for part in filter(None, group.removeprefix(root).split("/")):
                folder = f"{folder}/{part}"
                yield folder


def _read(path: str) -> str:
    return os.fsdecode(read_kernel_file(os.fsencode(path)))
