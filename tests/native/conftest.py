import ctypes
import ctypes.util
from array import array

import pytest

import pyworkq

from ..support import wait_until
from .building import HERE, compile_shared


@pytest.fixture(scope="session")
def kernels_path(tmp_path_factory):
    return compile_shared(HERE / "kernels.c", tmp_path_factory.mktemp("c") / "kernels.so", "-O1")


@pytest.fixture(scope="session")
def kernel(kernels_path):
    """Wraps a function of kernels.c."""
    library = ctypes.CDLL(kernels_path)
    return lambda name, signature: pyworkq.native(library[name], signature)


@pytest.fixture
def libm():
    return ctypes.CDLL(ctypes.util.find_library("m") or "ucrtbase")


@pytest.fixture
def pool(make_pool):
    return make_pool(2)


@pytest.fixture
def bump(kernel):
    return kernel("bump", "int (int *)")


class NativeGate:
    """As `support.Gate`, but a worker waits at it without the GIL."""

    def __init__(self, kernel):
        self.task = kernel("pass_gate", "int (int *)")
        self.counts = array("i", [0, 0])

    def open(self):
        self.counts[1] = 1

    def await_arrivals(self, count=1):
        wait_until(lambda: self.counts[0] >= count)

    def occupy(self, pool, workers=1):
        futures = [pool.submit(self.task, self.counts) for _ in range(workers)]
        self.await_arrivals(workers)
        return futures


@pytest.fixture
def native_gate(kernel, make_pool):
    gate = NativeGate(kernel)
    yield gate
    gate.open()
