"""`pyworkq run`: starting a program in this process, the way `python` itself would."""

import builtins
import os
import pkgutil
import runpy
import sys
from collections.abc import Callable
from functools import partial
from importlib.machinery import SourceFileLoader, SourcelessFileLoader
from types import ModuleType, TracebackType

# What `python -m` calls. Unlike `runpy.run_module`, it leaves `__main__` and `sys.argv` in place
# for the threads and exit handlers that outlive the program's last line.
_run_as_main: Callable[..., object] = runpy._run_module_as_main  # type: ignore[attr-defined]


def run_module(name: str, arguments: list[str]) -> int:
    _set_program_folder(os.getcwd())
    return _run(["-m", *arguments], partial(_run_as_main, name))


def run_script(script: str, arguments: list[str]) -> int:
    path = os.path.join(os.getcwd(), script)
    if sys.platform == "win32" and not os.path.isabs(script):
        path = os.path.abspath(script)  # only there does `python` normalise it
    if pkgutil.get_importer(path) is not None:  # a folder or a zip file
        _set_program_folder(path, even_with_safe_path=True)
        return _run([script, *arguments], partial(_run_as_main, "__main__", False))
    try:
        with open(path, "rb") as file:
            contents = file.read()
    except OSError as error:
        print(f"pyworkq run: can't open file {path!r}: {error.strerror}", file=sys.stderr)
        return 2
    _set_program_folder(os.path.dirname(os.path.realpath(path)))
    return _run([script, *arguments], partial(_run_file, path, contents))


def _set_program_folder(folder: str, even_with_safe_path: bool = False) -> None:
    if not sys.flags.safe_path:
        sys.path[0] = folder  # in place of this command's own
    elif even_with_safe_path:
        sys.path.insert(0, folder)


def _run_file(path: str, contents: bytes) -> None:
    main = sys.modules["__main__"]
    compiled = path.endswith(".pyc")
    loader = (SourcelessFileLoader if compiled else SourceFileLoader)("__main__", path)
    vars(main).update(__file__=path, __cached__=None, __loader__=loader)
    code = loader.get_code("__main__") if compiled else compile(contents, path, "exec")
    assert code is not None
    exec(code, vars(main))


def _run(argv: list[str], program: Callable[[], object]) -> int:
    sys.argv = argv
    sys.modules["__main__"] = main = ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    try:
        program()
    except SystemExit:
        raise
    except BaseException:
        # The interpreter reports it and picks the exit status, which for Ctrl-C is a signal.
        sys.excepthook = partial(_report_without_our_frames, sys.excepthook)
        raise
    return 0


def _report_without_our_frames(
    hook: Callable[..., object],
    kind: type[BaseException],
    error: BaseException,
    traceback: TracebackType | None,
) -> None:
    sys.excepthook = hook
    while traceback is not None and traceback.tb_frame.f_globals is not globals():
        traceback = traceback.tb_next
    while traceback is not None and traceback.tb_frame.f_globals is globals():
        traceback = traceback.tb_next
    hook(kind, error.with_traceback(traceback), traceback)
