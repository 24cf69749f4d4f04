"""The code and the memory that a task uses stay where they are."""

import ctypes
import gc
import os
import platform
import shutil
import sys
import weakref
from ctypes import POINTER, c_int, c_void_p

import pytest

from pyworkq import native

IS_MUSL = sys.platform == "linux" and platform.libc_ver()[0] != "glibc"  # it never unloads


class Record(ctypes.Structure):
    _fields_ = (("numbers", c_int * 16), ("elsewhere", POINTER(c_int)))


def in_a_field(numbers):
    return Record(elsewhere=numbers).elsewhere


WAYS_TO_PASS = {
    "itself": lambda numbers: numbers,
    "byref": ctypes.byref,
    "pointer": ctypes.pointer,
    "contents": lambda numbers: ctypes.pointer(numbers).contents,
    "cast": lambda numbers: ctypes.cast(numbers, c_void_p),
    "pointer field": in_a_field,
    "from_buffer": c_int.from_buffer,
    "field": lambda numbers: Record.from_buffer(numbers).numbers,
    "memoryview": lambda numbers: memoryview(numbers)[:2],
    "numpy": lambda numbers: pytest.importorskip("numpy").frombuffer(numbers, "i")[:2],
    "cffi": lambda numbers: pytest.importorskip("cffi").FFI().from_buffer(numbers),
}


@pytest.fixture
def held_pool(make_pool, gate):
    pool = make_pool(1)
    gate.occupy(pool)
    return pool


def can_be_resized(value):
    try:
        ctypes.resize(value, ctypes.sizeof(value) + 2**20)
    except (ValueError, BufferError):
        return False
    return True


@pytest.mark.parametrize("way", WAYS_TO_PASS)
def test_ctypes_memory_cannot_move_under_a_task(held_pool, gate, kernel, way):
    numbers = (c_int * 64)(4)
    future = held_pool.submit(kernel("bump", "int (void *)"), WAYS_TO_PASS[way](numbers))
    assert not can_be_resized(numbers)
    gate.open()
    assert (future.result(), numbers[0]) == (4, 5)
    held_pool.shutdown()
    gc.collect()
    assert can_be_resized(numbers)


def test_ctypes_memory_is_held_until_its_last_task_ends(held_pool, bump, kernel):
    number = c_int()
    first = held_pool.submit(bump, number)
    loop = held_pool.parallel_for(kernel("mark", "void (int64_t, int64_t, int *)"), 1, number)
    assert first.cancel()
    assert not can_be_resized(number)
    assert loop.cancel()
    assert can_be_resized(number)


def test_a_refused_argument_is_not_held(pool, bump):
    number = ctypes.c_double()
    with pytest.raises(TypeError):
        pool.submit(bump, number)
    assert can_be_resized(number)


def test_borrowed_memory_does_not_become_owned(bump):
    borrower = c_int.from_buffer(bytearray(4))
    bump(borrower)
    assert not borrower._b_needsfree_


def test_a_target_outlives_the_pointer_being_changed(held_pool, gate, bump):
    pointer = ctypes.pointer(c_int(4))
    target = weakref.ref(pointer._objects["1"])
    future = held_pool.submit(bump, pointer)
    pointer.contents = c_int(9)
    assert target() is not None
    gate.open()
    assert future.result() == 4


def is_loaded(path):
    import _ctypes

    if os.name == "nt":
        return bool(ctypes.windll.kernel32.GetModuleHandleW(path))
    try:
        _ctypes.dlclose(_ctypes.dlopen(path, os.RTLD_NOLOAD))
    except OSError:
        return False
    return True


@pytest.mark.parametrize("closed", [False, True])
def test_a_cffi_library_stays_loaded_as_long_as_its_wrapper(kernels_path, tmp_path, closed):
    path = str(shutil.copy(kernels_path, tmp_path / "private.so"))
    ffi = pytest.importorskip("cffi").FFI()
    ffi.cdef("int same_int32_t(int);")
    library = ffi.dlopen(path)
    same = native(library.same_int32_t)
    if closed:
        ffi.dlclose(library)
    del ffi, library
    gc.collect()
    assert is_loaded(path)
    assert same(7) == 7
    del same
    assert not is_loaded(path) or IS_MUSL
