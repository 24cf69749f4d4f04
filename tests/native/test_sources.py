"""What native() wraps, and what it refuses."""

import ctypes
import ctypes.util
import datetime
import gc
import math
import weakref
import zlib
from array import array
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_double, c_int, c_uint, c_ulong, c_void_p

import pytest

from pyworkq import native

from ..support import run_python
from .building import build_extension


def declared(function, restype, *argtypes):
    function.restype, function.argtypes = restype, argtypes
    return function


def test_a_ctypes_function_carries_its_signature(pool, libm):
    ldexp = native(declared(libm.ldexp, c_double, c_double, c_int))
    signature = f"double (double, {'long' if c_int is ctypes.c_long else 'int'})"
    assert ldexp.signature == signature
    assert repr(ldexp) == f"<native function ldexp: {signature}>"
    assert pool.submit(ldexp, 1.5, 4).result() == 24.0
    assert native(ldexp) is ldexp


@pytest.mark.parametrize("pointer", [c_char_p, c_void_p, POINTER(ctypes.c_ubyte)])
def test_zlibs_crc32_reads_bytes(pool, pointer):
    libz = ctypes.CDLL(ctypes.util.find_library("z") or "zlib")
    crc32 = native(declared(libz.crc32, c_ulong, c_ulong, pointer, c_uint))
    data = bytes(range(256)) * 100
    assert pool.submit(crc32, 0, data, len(data)).result() == zlib.crc32(data)


def test_without_argtypes_a_signature_is_needed(libm):
    with pytest.raises(ValueError, match=r"cos has no argtypes: give native\(\) a signature"):
        native(libm.cos)
    assert native(libm.cos, "double (double)")(0.0) == 1.0


def test_a_signature_may_not_contradict_the_functions_own(libm):
    with pytest.raises(ValueError, match="contradicts"):
        native(declared(libm.cos, c_double, c_double), "float (float)")


def test_a_bare_address_goes_in_a_generic_function_pointer(libm):
    address = ctypes.cast(libm.cos, c_void_p).value
    assert native(CFUNCTYPE(None)(address), "double (double)")(0.0) == 1.0


def test_the_function_lives_until_its_task_ends(make_pool, gate):
    pool = make_pool(1)
    gate.occupy(pool)
    callback = CFUNCTYPE(c_int, c_int)(lambda number: number + 1)
    alive = weakref.ref(callback)
    future = pool.submit(native(callback), 1)
    del callback
    gc.collect()
    assert alive() is not None
    gate.open()
    assert future.result() == 2
    pool.shutdown()
    assert alive() is None


@pytest.mark.parametrize("obj", [None, 1234, math.cos, lambda: 0, "cos", c_void_p(8)])
def test_other_objects_are_refused(obj):
    with pytest.raises(TypeError, match="takes a ctypes or cffi function"):
        native(obj, "void (void)")


def test_a_null_function_is_refused():
    with pytest.raises(ValueError, match="null"):
        native(CFUNCTYPE(c_int)())


@pytest.mark.parametrize("signature", [None, "int (void *)"])
def test_a_function_that_needs_the_gil_is_refused(libm, signature):
    checked = declared(libm["cos"], c_int, c_void_p)
    checked.errcheck = lambda result, *_: result
    for function in (
        ctypes.pythonapi["PyObject_IsTrue"],
        declared(libm["cos"], c_int, ctypes.py_object),
        declared(libm["cos"], c_int, POINTER(ctypes.py_object)),
        declared(libm["cos"], ctypes.py_object, c_void_p),
        declared(libm["cos"], lambda result: result, c_void_p),
        checked,
    ):
        with pytest.raises(TypeError, match="needs the GIL"):
            native(function, signature)


def test_a_struct_or_long_double_by_value_is_refused(libm):
    class Pair(ctypes.Structure):
        _fields_ = (("a", c_int), ("b", c_int))

    for each in (Pair, ctypes.c_longdouble):
        if ctypes.sizeof(each) > 8 or each is Pair:
            with pytest.raises(ValueError, match="passed by value"):
                native(declared(libm["cos"], None, each))
    assert native(declared(libm["cos"], None, POINTER(Pair))).signature == "void (Pair *)"


def test_a_capsule_of_data_is_not_taken_for_a_function():
    with pytest.raises(ValueError, match="not a signature"):
        native(datetime.datetime_CAPI)


def test_no_library_is_imported_on_its_behalf():
    source = """
        import sys, pyworkq
        assert "pyworkq._native.wrap" not in sys.modules
        pyworkq.native
        print({"ctypes", "cffi", "numba", "numpy", "scipy"} & set(sys.modules))
    """
    assert run_python(source).stdout == "set()\n"


def test_a_cffi_function_takes_buffers_and_cffi_pointers(pool, kernels_path):
    ffi = pytest.importorskip("cffi").FFI()
    ffi.cdef("int bump(int *); enum sign {LOW = -1}; enum sign same_int32_t(enum sign);")
    library = ffi.dlopen(kernels_path)
    bump = native(library.bump)
    for counter in (array("i", [4]), ffi.new("int *", 4), ffi.new("int[]", [4])):
        assert pool.submit(bump, counter).result() == 4
        assert counter[0] == 5
    with pytest.raises(TypeError, match="cannot point to double"):
        bump(ffi.new("double *"))
    assert native(library.same_int32_t)(-1) == -1


def test_a_compiled_cffi_module_works_too(pool, tmp_path):
    ffi = pytest.importorskip("cffi").FFI()
    ffi.cdef("long twice(long);")
    ffi.set_source("doubling", "static long twice(long x) { return 2 * x; }", py_limited_api=False)
    ffi.emit_c_code(str(tmp_path / "doubling.c"))
    module = build_extension(tmp_path / "doubling.c", tmp_path, "-D_CFFI_NO_LIMITED_API")
    assert pool.submit(native(module.lib.twice), 21).result() == 42


def test_cffi_objects_that_cannot_be_called_are_refused():
    ffi = pytest.importorskip("cffi").FFI()
    with pytest.raises(ValueError, match="null"):
        native(ffi.cast("int (*)(int)", 0))
    with pytest.raises(ValueError, match="variadic"):
        native(ffi.cast("int (*)(char *, ...)", 8), "int (char *)")
    with pytest.raises(TypeError, match="takes a function"):
        native(ffi.new("int *"))


@pytest.mark.slow
def test_a_numba_kernel_runs_as_a_task_and_as_a_loop(pool):
    numba, numpy = pytest.importorskip("numba"), pytest.importorskip("numpy")

    @numba.cfunc("void(intp, intp, CPointer(float64), float32)")
    def scale(start, stop, values, factor):
        for i in range(start, stop):
            values[i] *= factor

    values = numpy.arange(1000.0)
    pool.submit(native(scale), 0, 1000, values, 2).result()
    pool.parallel_for(native(scale), 1000, values, 1.5).result()
    assert (values == 3 * numpy.arange(1000.0)).all()
    assert native(scale).__name__ == "scale"


def test_cythons_dispatch_flag_may_be_left_out(pool):
    special = pytest.importorskip("scipy.special.cython_special")
    capsule = special.__pyx_capi__["gammaln"]
    for signature in (None, "double (double)", "double (double, int)"):
        gammaln = native(capsule, signature)
        assert pool.submit(gammaln, 5.0).result() == pytest.approx(math.log(24))
        assert pool.submit(gammaln, 5.0, 0).result() == pytest.approx(math.log(24))


def test_a_capsule_with_thirteen_pointers_multiplies_matrices(pool):
    blas = pytest.importorskip("scipy.linalg.cython_blas")
    two, one, zero = array("i", [2]), array("d", [1]), array("d", [0])
    a, b, c = array("d", [1, 2, 3, 4]), array("d", [5, 6, 7, 8]), array("d", [0] * 4)
    plain = bytearray(b"N")
    dgemm = native(blas.__pyx_capi__["dgemm"])
    pool.submit(dgemm, plain, plain, two, two, two, one, a, two, b, two, zero, c, two).result()
    assert list(c) == [23, 34, 31, 46]


def test_a_low_level_callable_brings_its_signature(pool, libm):
    scipy = pytest.importorskip("scipy")
    special = pytest.importorskip("scipy.special.cython_special")
    for callback, expected in (
        (scipy.LowLevelCallable(declared(libm.sqrt, c_double, c_double)), 2.0),
        (scipy.LowLevelCallable.from_cython(special, "exp2"), 16.0),
    ):
        assert pool.submit(native(callback), 4.0).result() == expected


def test_a_low_level_callables_user_data_is_its_last_argument(pool, kernels_path):
    scipy = pytest.importorskip("scipy")
    same = declared(ctypes.CDLL(kernels_path).same_pointer, c_void_p, c_void_p)
    function = native(scipy.LowLevelCallable(same, c_void_p(64)))
    assert pool.submit(function).result() == 64
    assert pool.submit(function, 128).result() == 128


def test_a_wrapped_function_takes_no_second_signature():
    wrapped = native(ctypes.CFUNCTYPE(ctypes.c_int)(int))
    with pytest.raises(TypeError, match="wrapped already"):
        native(wrapped, "int (void)")
