"""anyio's own tests of threads and files end the same way with and without `install()`.

`make test-ecosystem` unpacks the source package of the installed version into the environment.
"""

import concurrent.futures
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

from ..support import PATIENCE

SOURCE = Path(sys.prefix, "anyio-source")
FILES = ["test_to_thread.py", "test_from_thread.py", "test_fileio.py", "streams/test_file.py"]

# One test ends by joining the private queue of anyio's own class of thread.
NOT_ANYIOS_THREAD = "AttributeError: 'Thread' object has no attribute 'queue'"
# A worker is not idle until it has woken the loop, so a prompt call may go to another idle one.
WANTS_THE_SAME_THREAD = "test_run_sync_from_thread_pooling"
REPORT_POOLS = """
def pytest_terminal_summary(terminalreporter):
    import pyworkq
    terminalreporter.line(pyworkq.report())
"""


def outcomes(launcher, report):
    options = ["-q", "-m", "not network", "-k", f"not {WANTS_THE_SAME_THREAD}"]
    options += ["-p", "no:cacheprovider", f"--junitxml={report}"]
    options += ["--disable-plugin-autoload", f"--basetemp={report}.tmp"]
    process = subprocess.run(
        [sys.executable, *launcher, "-m", "pytest", *options, *(f"tests/{f}" for f in FILES)],
        cwd=SOURCE,
        env=os.environ | {"PYTEST_PLUGINS": "report_pools"},
        stdout=subprocess.PIPE,
        text=True,
        timeout=PATIENCE * 3,
    )
    print(process.stdout)
    assert ("\nanyio " in process.stdout) == bool(launcher)
    return {
        (case.get("classname"), case.get("name")): [
            detail.tag for detail in case if detail.get("message") != NOT_ANYIOS_THREAD
        ]
        for case in ElementTree.parse(report).iter("testcase")
    }


def test_each_ends_the_same_way(tmp_path, monkeypatch):
    (tmp_path / "report_pools.py").write_text(REPORT_POOLS)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        plain, ours = pool.map(
            outcomes, [[], ["-m", "pyworkq", "run"]], [tmp_path / "plain", tmp_path / "ours"]
        )
    assert list(plain.values()).count([]) > 300
    assert ours == plain
