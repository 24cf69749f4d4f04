"""What the installed wheel holds."""

import importlib.metadata

import pyworkq

from ..support import run_python

DISTRIBUTION = importlib.metadata.distribution("pyworkq")
FILES = [
    file
    for file in DISTRIBUTION.files
    if file.parts[0] != ".." and file.suffix != ".pyc" and not file.parts[0].endswith(".dist-info")
]


def test_the_wheel_holds_the_stubs_and_the_c_api():
    names = {file.as_posix().removeprefix("pyworkq/") for file in FILES}
    assert {"py.typed", "_engine.pyi", "include/pyworkq.h", "include/pyworkq_api.pxd"} <= names


def test_the_wheel_holds_one_extension_and_no_build_debris():
    assert {file.parts[0] for file in FILES} == {"pyworkq"}
    compiled = [
        file.name
        for file in FILES
        if file.suffix not in {".py", ".pyi", ".typed"} and file.parent.name != "include"
    ]
    assert len(compiled) == 1 and compiled[0].startswith("_engine."), compiled


def test_nothing_is_required_at_run_time():
    assert all("extra ==" in requirement for requirement in DISTRIBUTION.requires)


def test_the_package_the_command_and_the_metadata_give_one_version():
    assert pyworkq.__version__ == DISTRIBUTION.version
    command = run_python("import runpy; runpy.run_module('pyworkq', None, '__main__')", "--version")
    assert command.stdout == f"pyworkq {DISTRIBUTION.version}\n"
