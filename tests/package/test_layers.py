"""tools/check_layers.py finds each kind of dependency that points up."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CHECK = ROOT / "tools/check_layers.py"
ENGINE = "pyworkq/_engine"

pytestmark = pytest.mark.skipif(not (ROOT / ENGINE).exists(), reason="needs the package's source")


@pytest.mark.parametrize(
    ("file", "added", "complaint"),
    [
        ("csrc/os/posix.c", '#include "pool/task.h"', "not named as in its layer or below"),
        ("csrc/os/spin.c", "#include <Python.h>", "includes Python.h"),
        ("csrc/pool/wake.c", '#include "pool/admission.h"', "include each other"),
        (f"{ENGINE}/future/call.pxi", "grow_for(None, None)", "uses grow_for, which is above it"),
        (f"{ENGINE}/future/call.pxi", "announce(None)", "uses announce, which is above it"),
        (f"{ENGINE}/api/map.pxi", "try_lock(None)", "does not declare"),
        (f"{ENGINE}/pool/pool.pxi", "None.sizing.changed()", "changed, which no hook declares"),
        (f"{ENGINE}/api/map.pxi", "if True:\n    import pyworkq.x", "imports from the package"),
    ],
)
def test_a_planted_dependency_is_found(tmp_path, file, added, complaint):
    for folder in "csrc", "pyworkq":
        shutil.copytree(ROOT / folder, tmp_path / folder)
    with (tmp_path / file).open("a") as source:
        print(added, file=source)
    check = subprocess.run([sys.executable, CHECK, tmp_path], capture_output=True, text=True)
    assert check.returncode == 1
    assert complaint in check.stderr
    assert check.stderr.count("\n") == 1
