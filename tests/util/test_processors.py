import os
import sys

import pytest

from pyworkq._util import processors

from ..support import run_python

V1 = "37 36 0:33 {root} {folder} rw,relatime - cgroup cgroup rw,cpu,cpuacct"
V2 = "46 36 0:42 {root} {folder} rw,relatime shared:9 - cgroup2 cgroup2 rw"
CPUSET = "39 36 0:35 {root} {folder} rw,relatime - cgroup cgroup rw,cpuset"


def v1_quota(folder, quota):
    return {f"{folder}cpu.cfs_quota_us": f"{quota}\n", f"{folder}cpu.cfs_period_us": "100000\n"}


CASES = {
    "v2 container": (V2, "/", "0::/", {"cpu.max": "150000 100000\n"}, 1.5),
    "v2 without a limit": (V2, "/", "0::/", {"cpu.max": "max 100000\n"}, 16),
    "v2 above the affinity": (V2, "/", "0::/", {"cpu.max": "6400000 100000\n"}, 16),
    "v2 with a tighter parent": (
        V2,
        "/",
        "0::/pod/app",
        {"pod/cpu.max": "200000 100000\n", "pod/app/cpu.max": "400000 100000\n"},
        2,
    ),
    "v2 with a colon in the name": (V2, "/", "0::/a:b", {"a:b/cpu.max": "50000 100000\n"}, 0.5),
    "v1 container": (V1, "/docker/1", "3:cpu,cpuacct:/docker/1", v1_quota("", 300000), 3),
    "v1 below the container": (V1, "/d", "3:cpu,cpuacct:/d/e", v1_quota("e/", 200000), 2),
    "v1 host": (V1, "/", "4:memory:/m\n3:cpu,cpuacct:/job", v1_quota("job/", 50000), 0.5),
    "v1 without a limit": (V1, "/", "3:cpu,cpuacct:/", v1_quota("", -1), 16),
    "another controller": (CPUSET, "/", "3:cpuset:/", v1_quota("", 100000), 16),
    "no cgroups": ("", "/", "", {}, 16),
}


@pytest.mark.parametrize(
    ("mount", "root", "cgroup", "files", "expected"), CASES.values(), ids=CASES
)
def test_the_tightest_quota_caps_the_processors(
    tmp_path, monkeypatch, mount, root, cgroup, files, expected
):
    if sys.platform == "win32" and ":" in "".join(files):
        pytest.skip("needs a colon in a file's name")
    monkeypatch.setattr(processors, "_schedulable_processors", lambda: 16)
    (tmp_path / "cgroup").write_text(cgroup)
    # Longer than one read, as on a host with many containers.
    others = "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n" * 300
    (tmp_path / "mountinfo").write_text(others + mount.format(root=root, folder=tmp_path / "fs"))
    for name, content in files.items():
        path = tmp_path / "fs" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
    assert processors.processor_capacity(str(tmp_path)) == expected


@pytest.mark.parametrize(("capacity", "count"), [(0.1, 1), (1.5, 2), (4, 4)])
def test_a_part_of_a_processor_counts_as_one(monkeypatch, capacity, count):
    monkeypatch.setattr(processors, "processor_capacity", lambda: capacity)
    assert processors.processor_count() == count


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_affinity_limits_the_processors():
    program = (
        "import os, pyworkq; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);"
        "print(pyworkq.Registry().processors)"
    )
    assert run_python(program).stdout == "1\n"
