"""docs/architecture.md lists what is used of CPython's internals."""

import re
from fnmatch import fnmatchcase

import pytest

from ..examples import ROOT

pytestmark = pytest.mark.skipif(
    not (ROOT / "pyworkq/_engine").exists(), reason="needs the package's source"
)

PRIVATE_NAME = re.compile(
    r"\b_Py\w+|\bob_\w+|\b(?:asyncio|_futures|multiprocessing|os|runpy|sys|threading)\.(_[a-z]\w+)"
)
DOCUMENTED_BY_CPYTHON = {"_current_frames", "_exit", "_getframe", "_is_gil_enabled"}


def test_every_private_name_is_listed():
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    listed = re.findall(r"`(?:\w+\.)?([\w*]+)`", page.partition("## CPython's internals")[2])
    used = {
        found[1] or found[0]
        for path in (ROOT / "pyworkq").rglob("*")
        if path.suffix in {".py", ".pyx", ".pxi", ".pxd", ".c", ".h"}
        for found in PRIVATE_NAME.finditer(path.read_text(encoding="utf-8"))
    }
    assert "_PyType_Lookup" in used
    unlisted = {name for name in used if not any(fnmatchcase(name, each) for each in listed)}
    assert unlisted <= DOCUMENTED_BY_CPYTHON
