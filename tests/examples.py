"""Finding and running the Python examples in the docs."""

import ast
import importlib.util
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from .support import PATIENCE

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/**/*.md"))]
ECOSYSTEM_PAGE = ROOT / "docs/ecosystem.md"
RECIPES_PAGE = ROOT / "docs/recipes.md"

# Packages that an example may use, and that some supported Python or environment lacks.
OPTIONAL = {"cffi", "Cython", "numba", "numpy", "prometheus_client", "scipy", "uvloop", "yaml"}


def examples_in(pages):
    examples = []
    for page in pages:
        text = page.read_text(encoding="utf-8")
        for block in re.finditer(r"^( *)```python\n(.*?)^\1```$", text, re.MULTILINE | re.DOTALL):
            line = text.count("\n", 0, block.start()) + 1
            examples.append(pytest.param(textwrap.dedent(block[2]), id=f"{page.name}:{line}"))
    assert examples, "found no example"
    return examples


def recipe(file_name: str) -> str:
    """Return the recipe whose first line is a comment with that name."""
    sources = [example.values[0] for example in examples_in([RECIPES_PAGE])]
    [source] = [source for source in sources if source.startswith(f"# {file_name}\n")]
    return source


def imported_packages(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.partition(".")[0]


def run_example(source, folder):
    for package in OPTIONAL.intersection(imported_packages(source)):
        if importlib.util.find_spec(package) is None:
            pytest.skip(f"needs {package}")
    (folder / "example.py").write_text(source, encoding="utf-8")
    process = subprocess.run(
        [sys.executable, "example.py"],
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=PATIENCE * 2,
    )
    assert process.returncode == 0, process.stdout + process.stderr
