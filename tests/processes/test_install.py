"""`install(processes=True)` and `pyworkq run --processes`."""

import multiprocessing
import subprocess
import sys

import pytest

from ..support import PATIENCE, run_python


def test_the_process_pool_is_replaced_only_on_request():
    run_python("""
        import concurrent.futures as futures, pyworkq

        pyworkq.install()
        assert type(futures.ProcessPoolExecutor(1)).__module__ == "concurrent.futures.process"
        pyworkq.install(processes=True)
        pyworkq.install()
        assert futures.ProcessPoolExecutor is pyworkq.ProcessPoolExecutor
        assert type(futures.process.ProcessPoolExecutor(1)) is pyworkq.ProcessPoolExecutor
        assert not hasattr(futures, "ProcessPool")
    """)


def test_a_name_that_was_imported_earlier_gives_our_pool():
    run_python("""
        import concurrent.futures as futures, pyworkq
        from concurrent.futures import ProcessPoolExecutor

        pyworkq.install(processes=True)
        with ProcessPoolExecutor(1) as pool:
            assert pool.submit(abs, -1).result() == 1 == pool.stats().accepted
        assert isinstance(pool, ProcessPoolExecutor)
        assert isinstance(pool, futures.ProcessPoolExecutor)
    """)


SUBCLASS = """
import concurrent.futures as futures, pyworkq
{before}

class Counting(futures.ProcessPoolExecutor):
    def __init__(self, *, size):
        super().__init__(size)
        self.calls = 0

    def submit(self, fn, /, *args):
        self.calls += 1
        return super().submit(fn, *args)

    {extra}

pyworkq.install(processes=True)
with Counting(size=1) as pool:
    assert list(pool.map(abs, range(-5, 0))) == [5, 4, 3, 2, 1] and pool.calls == 5
assert isinstance(pool, Counting) and isinstance(pool, futures.ProcessPoolExecutor)
try:
    print(pool.stats().completed)
except RuntimeError as error:
    print(error)
"""
INSTALL = "pyworkq.install(processes=True)"


def test_a_later_subclass_runs_our_pool():
    process = run_python(SUBCLASS.format(before=INSTALL, extra=""))
    assert (process.stdout, process.stderr) == ("5\n", "")


def test_an_earlier_subclass_runs_the_stdlibs_pool_and_says_so():
    process = run_python(SUBCLASS.format(before="", extra=""))
    assert "this pool is the stdlib's and does not support stats()" in process.stdout
    assert "'__main__.Counting' runs the stdlib's pool" in process.stderr


def test_a_subclass_that_builds_on_the_stdlibs_workers_keeps_them():
    extra = "def _spawn_process(self): print('spawning'); super()._spawn_process()"
    process = run_python(SUBCLASS.format(before=INSTALL, extra=extra))
    assert process.stdout.startswith("spawning\n")
    assert "Counting builds on the stdlib's own workers" in process.stdout


NESTED = """
import multiprocessing, sys
from concurrent.futures import ProcessPoolExecutor

def descend(method, generations):
    names = [ProcessPoolExecutor.__module__]
    if generations:
        with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
            names += pool.submit(descend, method, generations - 1).result()
    return names

if __name__ == "__main__":
    print(*descend(sys.argv[1], 2))
"""


def run_command(folder, *words):
    (folder / "nested.py").write_text(NESTED)
    command = [sys.executable, "-m", "pyworkq", "run", *words]
    return subprocess.check_output(command, cwd=folder, text=True, timeout=PATIENCE * 2).split()


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_the_command_gives_our_pool_to_a_program_and_its_workers(tmp_path, method):
    assert run_command(tmp_path, "--processes", "nested.py", method) == ["pyworkq"] * 3


@pytest.mark.parametrize(
    ("words", "module"),
    [
        ("--processes -m whose", "pyworkq"),
        ("--processes -mwhose", "pyworkq"),
        ("--processes -- whose.py", "pyworkq"),
        ("whose.py", "concurrent.futures.process"),
    ],
)
def test_the_option_is_ours_only_before_the_program(tmp_path, words, module):
    (tmp_path / "whose.py").write_text(
        "import sys, concurrent.futures as f; print(f.ProcessPoolExecutor.__module__, sys.argv[1])"
    )
    assert run_command(tmp_path, *words.split(), "--processes") == [module, "--processes"]
