import concurrent.futures

import pytest

import pyworkq

from .support import FREE_THREADED, run_python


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


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="ThreadPool'"):
        pyworkq.ThreadPool  # noqa: B018


@pytest.mark.skipif(not FREE_THREADED, reason="needs a free-threaded build")
def test_the_import_leaves_the_gil_off():
    assert run_python("import sys, pyworkq; print(sys._is_gil_enabled())").stdout == "False\n"
