"""`pyworkq run` against `python` itself, on the same programs."""

import multiprocessing
import py_compile
import subprocess
import sys
import zipapp

import pytest

from ..support import PATIENCE

DESCRIBE = """
import atexit, pickle, sys
class Local: pass
def describe():
    print(sys.argv, sys.path, __name__, __package__, type(__loader__).__name__)
    print(__spec__ and __spec__.name, type(pickle.loads(pickle.dumps(Local()))))
print(__file__)
describe()
atexit.register(describe)
"""

ENDINGS = {
    "status": "raise SystemExit(7)",
    "message": "raise SystemExit('gave up')",
    "chained_error": "def f():\n try: 1 / 0\n except Exception: {}['key']\nf()",
    "syntax_error": "def (",
    "interrupt": "raise KeyboardInterrupt",
    "own_hook": (
        "import sys, traceback\n"
        "sys.excepthook = lambda *error: print(traceback.format_exception(*error))\n1 / 0"
    ),
    "stdin_and_encoding": "# coding: latin-1\nprint(ascii('\xe9'), input())",
}


@pytest.fixture
def python(tmp_path):
    def run(*words):
        process = subprocess.run(
            [sys.executable, *words],
            cwd=tmp_path,
            input="typed\n",
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        return process.returncode, process.stdout, process.stderr

    return run


@pytest.mark.parametrize(
    "program", ["app/main.py", "-m app.main", "-m app", "app", "app.pyz", "main.pyc"]
)
def test_a_program_sees_what_python_would_show_it(program, python, tmp_path):
    (tmp_path / "app").mkdir()
    for name in "main.py", "__main__.py":
        (tmp_path / "app" / name).write_text(DESCRIBE)
    zipapp.create_archive(tmp_path / "app")
    py_compile.compile(tmp_path / "app/main.py", tmp_path / "main.pyc")
    words = [*program.split(), "--", "-m", "--help", "", "a b"]
    expected = python(*words)
    assert expected[0] == 0
    assert python("-m", "pyworkq", "run", *words) == expected


def test_a_safe_path_stays_safe(python, tmp_path):
    (tmp_path / "main.py").write_text(DESCRIBE)
    assert python("-P", "-m", "pyworkq", "run", "main.py") == python("-P", "main.py")


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_exit_status_and_traceback_are_unchanged(ending, python, tmp_path):
    (tmp_path / "main.py").write_text(ENDINGS[ending], encoding="latin-1")
    assert python("-m", "pyworkq", "run", "main.py") == python("main.py")


@pytest.mark.parametrize("module", ["main", "missing"])
def test_a_module_fails_as_it_would_under_python(module, python, tmp_path):
    (tmp_path / "main.py").write_text(ENDINGS["chained_error"])
    assert python("-m", "pyworkq", "run", "-m", module) == python("-m", module)


def test_the_program_gets_our_pool_and_its_queued_tasks_finish(python, tmp_path):
    (tmp_path / "main.py").write_text(
        "from concurrent.futures import ThreadPoolExecutor\n"
        "pool = ThreadPoolExecutor()\npool.submit(print, type(pool).__module__)"
    )
    assert python("-m", "pyworkq", "run", "main.py") == (0, "pyworkq\n", "")


@pytest.mark.parametrize(
    ("words", "complaint"),
    [([], "required"), (["-m"], "required"), (["missing.py"], "can't open file")],
)
def test_a_missing_program_is_a_usage_error(words, complaint, python):
    status, output, errors = python("-m", "pyworkq", "run", *words)
    assert (status, output) == (2, "")
    assert complaint in errors and "Traceback" not in errors


def test_a_module_may_be_joined_to_its_option(python, tmp_path):
    (tmp_path / "program.py").write_text(DESCRIBE)
    assert python("-m", "pyworkq", "run", "-mprogram", "-x") == python("-mprogram", "-x")


FAMILY = """
import concurrent.futures, multiprocessing, subprocess, sys

WHOSE = "import concurrent.futures as f; print(f.ThreadPoolExecutor.__module__, flush=True)"

class DefinedOnImport(concurrent.futures.ThreadPoolExecutor):
    pass

def descend(generations):
    print(DefinedOnImport(1, "p").stats().name, flush=True)
    if generations:
        context = multiprocessing.get_context(sys.argv[1])
        child = context.Process(target=descend, args=[generations - 1])
        child.start()
        child.join()
    else:
        subprocess.run([sys.executable, "-c", WHOSE])

if __name__ == "__main__":
    descend(2)
"""


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_multiprocessings_children_get_the_pool_and_other_programs_do_not(tmp_path, method):
    (tmp_path / "family.py").write_text(FAMILY)
    command = [sys.executable, "-m", "pyworkq", "run", "family.py", method]
    output = subprocess.check_output(command, cwd=tmp_path, text=True, timeout=PATIENCE)
    assert output.split() == ["p", "p", "p", "concurrent.futures.thread"]
