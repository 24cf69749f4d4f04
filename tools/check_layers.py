"""Fail if C or Cython code depends on something above it. import-linter does this for Python."""

import ast
import asyncio
import atexit
import collections
import concurrent.futures
import os
import re
import sys
import threading
import time
import types
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

C_LAYERS = ["os", "containers", "pool", "native"]
ENGINE_PARTS = ["base", "future", "group", "pool", "api"]

COMMENT_OR_STRING = re.compile(r'""".*?"""|(?<!f)"(?:\\.|[^"\\\n])*"|#[^\n]*', re.DOTALL)
TOP_LEVEL_NAME = re.compile(
    r"^(?:cp?def|ctypedef|def|class) (?!extern|enum:)[^(=:\n]*?"
    r"(?:\(\*)?(\w+)(?:\)| *[=:\n]| *\((?!\*))",
    re.M,
)
USED_NAME = re.compile(r"(?<![.\w])(?<!def )\w++(?!\(self)")
LOCAL_NAME = re.compile(r"(?:^ +|\b[A-Z]\w+ )(\w+)(?: =|[,)])", re.M)


DECLARATION = re.compile(r"^    c?p?def [^(\n]*|^cdef (?:struct|extern).*(?:\n    .*|\n)*", re.M)

# The engine may use the attributes of these, and NumPy's `base`.
STDLIB = [list, dict, set, str, bytes, BaseException, collections.deque, types.FunctionType]
STDLIB += [threading.Thread(), threading.Event(), threading.Condition(), threading.Lock()]
STDLIB += [concurrent.futures, concurrent.futures.Future(), concurrent.futures.Executor]
STDLIB += [
    asyncio.Future,
    asyncio.AbstractEventLoop,
    types.CoroutineType,
    atexit,
    os,
    sys,
    threading,
    time,
]
FOREIGN_ATTRIBUTES = {"base", *(name for each in STDLIB for name in dir(each))}


def c_faults(csrc: Path) -> Iterator[str]:
    """A header and its source file count as one."""
    needs: dict[str, set[str]] = {}
    for path in sorted(csrc.glob("*/*.[ch]")):
        text, unit = path.read_text(), f"{path.parent.name}/{path.stem}"
        if "Python.h" in re.findall(r"#include [<\"](.*)[>\"]", text):
            yield f"{path} includes Python.h"
        for folder, name in re.findall(r'#include "(?:(.*)/)?(\w+)\.h"', text):
            if folder not in C_LAYERS[: C_LAYERS.index(path.parent.name) + 1]:
                yield f"{path} includes {name}.h, which is not named as in its layer or below"
            needs.setdefault(unit, set()).update({f"{folder}/{name}"} - {unit})
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        yield f"these include each other: {error.args[1]}"


def engine_faults(package: Path) -> Iterator[str]:
    """The engine is one unit to the compiler, so this follows names and not only cimports."""
    main, root = package / "_engine.pyx", package / "_engine"
    files = [package / name for name in re.findall(r'^include "(.*)"', main.read_text(), re.M)]
    if unlisted := set(root.rglob("*.pxi")) - set(files):
        yield f"{main} does not include {unlisted}"
    surfaces = [root / part / f"{part}.pxd" for part in ENGINE_PARTS]
    level = {path: ENGINE_PARTS.index(path.relative_to(root).parts[0]) for path in surfaces + files}
    if sorted(files, key=level.__getitem__) != files:
        yield f"{main} must include the parts in the order {ENGINE_PARTS}"
    code = {path: COMMENT_OR_STRING.sub("", path.read_text()) for path in [*surfaces, *files]}
    declared = {name: path for path in surfaces for name in TOP_LEVEL_NAME.findall(code[path])}
    defined = {name: path for path in files for name in TOP_LEVEL_NAME.findall(code[path])}
    # A class's layout is in its .pxd, so it can be used before its methods are written.
    for name in re.findall(r"^cdef class (\w+)", "".join(map(code.__getitem__, surfaces)), re.M):
        del defined[name]
    python_visible = re.findall(r"^def (\w+)", "".join(code.values()), re.M)

    for path, text in (code | {main: main.read_text()}).items():
        if re.search(r"^\s*(from|c?import) (pyworkq\b|\.)", text, re.M):
            yield f"{path} imports from the package, which is above the engine"
    for path, text in code.items():
        for name in sorted({*USED_NAME.findall(text)} - {*LOCAL_NAME.findall(text)}):
            home = defined.get(name) or declared.get(name) or path
            later = path in files and home in files and files.index(home) > files.index(path)
            if level[home] > level[path] or later:
                yield f"{path} uses {name}, which is above it in {home}"
            elif level[home] < level[path] and name not in [*declared, *python_visible]:
                yield f"{path} uses {name}, which {surfaces[level[home]]} does not declare"


def python_members(package: Path) -> Iterator[str]:
    """The methods and attributes that the package's Python classes define."""
    for path in package.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
                yield node.attr
            for member in node.body if isinstance(node, ast.ClassDef) else ():
                if isinstance(member, ast.FunctionDef | ast.AsyncFunctionDef):
                    yield member.name
                elif isinstance(member, ast.Assign | ast.AnnAssign):
                    yield re.split(r"\W", ast.unparse(member))[0]


def attribute_faults(package: Path) -> Iterator[str]:
    """An attribute that only the Python layer defines is a call upward that no hook declares."""
    paths = sorted((package / "_engine").rglob("*.px[id]"))
    code = {path: COMMENT_OR_STRING.sub("", path.read_text()) for path in paths}
    declarations = [text for path, text in code.items() if path.suffix == ".pxd"]
    declarations += DECLARATION.findall("".join(code.values()))
    known = {*re.findall(r"\w+", " ".join(declarations)), *FOREIGN_ATTRIBUTES}
    upward = set(python_members(package)) - known
    for path, text in code.items():
        for name in sorted(upward.intersection(re.findall(r"\.(\w+)", text))):
            yield f"{path} uses the attribute {name}, which no hook declares"


if __name__ == "__main__":
    top = Path(sys.argv[1] if sys.argv[1:] else ".")
    package = top / "pyworkq"
    faults = [*c_faults(top / "csrc"), *engine_faults(package), *attribute_faults(package)]
    sys.exit("\n".join(faults) or None)
