"""Compiles the C that the native tests call."""

import importlib.util
import os
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

HERE = Path(__file__).parent


def compile_shared(source, target, *flags):
    compiler = os.environ.get("CC") or sysconfig.get_config_var("CC")
    if compiler is None:
        pytest.skip("needs CC to name a compiler with a Unix command line")
    if sys.platform == "darwin":
        flags = (*flags, "-undefined", "dynamic_lookup")
    command = [*shlex.split(compiler), "-shared", "-fPIC", source, "-o", target, *flags]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return str(target)


def build_extension(source, folder, *flags):
    """Compile and import the extension module in a C file of the same name."""
    target = folder / (source.stem + sysconfig.get_config_var("EXT_SUFFIX"))
    if sys.platform == "win32":
        flags = (*flags, Path(sys.base_prefix, f"python{sys.winver.replace('.', '')}.dll"))
    compile_shared(source, target, f"-I{sysconfig.get_path('include')}", *flags)
    spec = importlib.util.spec_from_file_location(source.stem, target)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def build_cython(name, folder, *flags):
    """Compile and import the module in this folder's `name`.pyx."""
    pytest.importorskip("Cython")
    source = folder / f"{name}.c"
    command = [sys.executable, "-m", "cython", *flags, HERE / f"{name}.pyx", "-o", source]
    subprocess.run(command, check=True)
    return build_extension(source, folder, *flags)
