"""The functions of tally.c, compiled on first use."""

import ctypes
import functools
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pyworkq

from ..native.building import compile_shared


@functools.cache
def natives():
    source = Path(__file__).with_suffix(".c")
    # Windows cannot delete a library that is loaded.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        library = ctypes.CDLL(compile_shared(source, Path(folder, "tally.so")))
    return SimpleNamespace(
        tally=pyworkq.native(library.tally, "int64_t (void *, int64_t)"),
        tally_range=pyworkq.native(library.tally_range, "void (int64_t, int64_t, void *)"),
    )
