"""CPython's own tests of asyncio's executors and threads, with and without `install()`."""

import importlib.util
import subprocess
import sys

import pytest

from ..support import PATIENCE

pytestmark = pytest.mark.slow

MODULES = ["threads", "futures", "futures2", "base_events", "events", "runners", "tasks"]
ABOUT_THREADS = ["executor", "Executor", "Thread", "wrap_future", "threadsafe", "ChainFuture"]


def interpreter_has_the_tests():
    try:
        return importlib.util.find_spec("test.test_asyncio") is not None
    except ModuleNotFoundError:
        return False


@pytest.mark.skipif(not interpreter_has_the_tests(), reason="this Python lacks its own tests")
def test_each_ends_the_same_way(tmp_path):
    def outcomes(*launcher):
        names = [f"test.test_asyncio.test_{name}" for name in MODULES]
        chosen = [f"-k{word}" for word in ABOUT_THREADS]
        program = (
            "import unittest\n"
            "result = unittest.main(None, exit=False).result\n"
            "print(result.testsRun, [str(t) for t, _ in result.errors + result.failures])"
        )
        (tmp_path / "run.py").write_text(program)
        command = [sys.executable, *launcher, "run.py", *chosen, *names]
        return subprocess.check_output(command, cwd=tmp_path, text=True, timeout=PATIENCE * 3)

    plain = outcomes()
    assert int(plain.split()[0]) > 40
    assert outcomes("-m", "pyworkq", "run") == plain
