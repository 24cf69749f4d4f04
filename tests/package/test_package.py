import ast
import concurrent.futures
import inspect
from pathlib import Path

import pytest

import pyworkq

from ..support import FREE_THREADED, run_python


@pytest.mark.parametrize("name", pyworkq.__all__)
def test_every_exported_name_exists(name):
    assert getattr(pyworkq, name) is not None
    assert name in dir(pyworkq)


@pytest.mark.parametrize(
    "name",
    [
        "ALL_COMPLETED",
        "FIRST_COMPLETED",
        "FIRST_EXCEPTION",
        "BrokenExecutor",
        "CancelledError",
        "Executor",
        "InvalidStateError",
        "TimeoutError",
    ],
)
def test_exceptions_and_constants_are_the_stdlibs_own(name):
    assert getattr(pyworkq, name) is getattr(concurrent.futures, name)


def test_the_package_has_every_public_name_of_the_stdlibs():
    assert set(concurrent.futures.__all__) <= set(pyworkq.__all__)
    run_python("""
        import pyworkq as futures
        assert futures.process.BrokenProcessPool is futures.BrokenProcessPool
        assert futures.thread.BrokenThreadPool is futures.BrokenThreadPool
    """)


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="ThreadPool'"):
        pyworkq.ThreadPool  # noqa: B018


@pytest.mark.skipif(not FREE_THREADED, reason="needs a free-threaded build")
def test_the_import_leaves_the_gil_off():
    assert run_python("import sys, pyworkq; print(sys._is_gil_enabled())").stdout == "False\n"


def imported_by(node):
    """The names that import statements give. Nuitka drops those under `if TYPE_CHECKING`."""
    match node:
        case ast.Import(names=names):
            return {alias.name for alias in names}
        case ast.ImportFrom(module=module, names=names):
            return {module, *(f"{module}.{alias.name}" for alias in names)}
        case ast.If(test=ast.Name(id="TYPE_CHECKING"), orelse=children):
            return set().union(*map(imported_by, children))
    return set().union(*map(imported_by, ast.iter_child_nodes(node)))


def test_a_bundler_finds_every_module_by_following_import_statements():
    root = Path(pyworkq._engine.__file__).parent
    unreached = {
        ".".join(path.relative_to(root.parent).with_suffix("").parts).removesuffix(
            ".__init__"
        ): path
        for path in root.rglob("*.py")
        if path.stem != "__main__" and "_command" not in path.parts
    }
    reached = {"pyworkq", "pyworkq.asgi", "pyworkq.prometheus", "pyworkq.opentelemetry"}  # public
    while found := reached & unreached.keys():
        for name in found:
            reached.add(name.rpartition(".")[0])
            reached |= imported_by(ast.parse(unreached.pop(name).read_bytes()))
    assert list(unreached) == []

    # No bundler sees into the extension, so Python code must import whatever it does.
    of_the_extension = filter(inspect.ismodule, vars(pyworkq._engine).values())
    assert {module.__name__ for module in of_the_extension} - {"builtins"} <= reached


def test_the_bench_command_times_each_side_in_a_process_of_its_own(monkeypatch, capsys):
    from pyworkq._command import bench, main

    rows_for = bench.rows_for
    monkeypatch.setattr(bench, "ROUNDS", 1)
    monkeypatch.setattr(bench, "rows_for", lambda *arguments: rows_for(*arguments)[:1])
    assert main.main(["bench"]) == 0
    assert "os.stat, 32 workers" in capsys.readouterr().out.splitlines()[-1]
