"""How arguments and results are converted."""

import ctypes
import datetime
import math
import struct
from array import array

import pytest

from pyworkq import native


@pytest.fixture
def pointer(kernel):
    """A function that returns its one argument, of the given type."""
    return lambda text: kernel("same_pointer", f"void *({text})")


@pytest.mark.parametrize("bits", [8, 16, 32, 64])
@pytest.mark.parametrize("signed", [True, False])
def test_an_integer_has_exactly_its_types_range(pool, kernel, bits, signed):
    name = f"{'' if signed else 'u'}int{bits}_t"
    same = kernel(f"same_{name}", f"{name} ({name})")
    low, high = (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if signed else (0, 2**bits - 1)
    assert list(pool.map(same, [low, 0, 1, high])) == [low, 0, 1, high]
    for number in (low - 1, high + 1, 2**64, -(2**64), 10**5000):
        with pytest.raises(OverflowError, match=rf"1 \({name}\): must be from {low} to {high}"):
            pool.submit(same, number)


def test_a_bool_is_zero_or_one(kernel):
    same = kernel("same_bool", "bool (bool)")
    assert same(1) is True
    assert same(False) is False
    with pytest.raises(OverflowError):
        same(2)


def test_reals_keep_their_values(kernel):
    double, single = kernel("same_double", "double (double)"), kernel("same_float", "float (float)")
    for number in (0.1, -0.0, 1e-45, 3, math.inf):
        assert repr(double(number)) == repr(float(number))
        assert single(number) == struct.unpack("f", struct.pack("f", number))[0]
    assert math.isnan(single(math.nan))
    with pytest.raises(OverflowError, match="too large for a float"):
        single(1e300)


def test_a_wrong_call_raises_at_submit_and_is_not_counted(pool, libm):
    ldexp = native(libm.ldexp, "double (double, int)")
    for args, message in [
        ((1.0,), r"ldexp\(\) takes 2 arguments, not 1"),
        ((1.0, 2, 3), "takes 2 arguments, not 3"),
        (("1", 2), r"argument 1 \(double\): must be real number, not str"),
        ((1.0, 2.0), r"argument 2 \(int\): must be an integer, not float"),
        ((1.0, None), "must be an integer, not NoneType"),
    ]:
        with pytest.raises(TypeError, match=message):
            pool.submit(ldexp, *args)
        with pytest.raises(TypeError, match=message):
            ldexp(*args)
    with pytest.raises(TypeError, match="no keyword arguments"):
        pool.submit(ldexp, 1.0, 2, exp=2)
    assert pool.stats().accepted == 0


def test_a_pointer_takes_none_an_address_or_a_capsule(pointer):
    same = pointer("void *")
    assert same(None) is None
    assert same(2**64 - 1) == 2**64 - 1
    assert same(datetime.datetime_CAPI) > 0
    with pytest.raises(OverflowError):
        same(-1)
    for value in ("text", 1.5, True, [1]):
        with pytest.raises(TypeError, match="must be a buffer, an address"):
            same(value)


def test_a_buffer_is_not_copied(pointer):
    values = array("d", [1, 2])
    address = values.buffer_info()[0]
    assert pointer("double *")(values) == address
    assert pointer("double *")(memoryview(values)[1:]) == address + 8


def test_a_ctypes_pointer_stands_for_its_target(pointer):
    number, numbers = ctypes.c_double(), (ctypes.c_double * 2)()
    address, same = ctypes.addressof(number), pointer("double *")
    for value in (number, ctypes.pointer(number), ctypes.byref(number), ctypes.c_void_p(address)):
        assert same(value) == address
    assert same(numbers) == ctypes.addressof(numbers)
    assert ctypes.string_at(pointer("const char *")(ctypes.c_char_p(b"abc"))) == b"abc"
    for value in (ctypes.pointer(ctypes.c_int()), ctypes.byref(ctypes.c_int()), ctypes.c_int()):
        with pytest.raises(TypeError, match="cannot point to"):
            same(value)


@pytest.mark.parametrize(
    ("text", "accepted"),
    [
        ("void *", "bBiIqfd"),
        ("char *", "bBiIqfd"),
        ("struct thing *", "bBiIqfd"),
        ("uint8_t *", "bB"),
        ("int *", "i"),
        ("unsigned *", "I"),
        ("int64_t *", "q"),
        ("float *", "f"),
        ("double *", "d"),
    ],
)
def test_a_typed_pointer_takes_only_its_own_items(pointer, text, accepted):
    for code in "bBiIqfd":
        items = array(code, [0])
        if code in accepted:
            assert pointer(text)(items) == items.buffer_info()[0]
        else:
            with pytest.raises(TypeError, match=f"cannot point to items of format '{code}'"):
                pointer(text)(items)


def test_a_buffer_must_be_contiguous_and_aligned(pointer):
    memory = memoryview(bytearray(17))
    with pytest.raises(ValueError, match="contiguous"):
        pointer("void *")(memory[::2])
    with pytest.raises(ValueError, match="aligned to 8"):
        pointer("double *")(memory[1:].cast("d"))


def test_a_read_only_buffer_needs_const(pointer):
    for value in (b"abc", memoryview(bytearray(3)).toreadonly()):
        assert pointer("const void *")(value)
        for text in ("void *", "char *", "char *const"):
            with pytest.raises(TypeError, match="must be writable"):
                pointer(text)(value)


def test_where_const_cannot_be_said_only_bytes_may_be_read_only(kernels_path):
    same = ctypes.CDLL(kernels_path).same_pointer
    same.restype, same.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
    assert native(same)(b"abc")
    with pytest.raises(TypeError, match="say const"):
        native(same)(memoryview(b"abc"))
    assert native(same, "void *(const void *)")(memoryview(b"abc"))


def test_a_refused_call_lets_go_of_its_buffers(pool, kernel):
    counter = array("i", [0])
    with pytest.raises(TypeError) as _keeps_the_traceback:
        pool.submit(kernel("await_count", "int (int *, int)"), counter, "1")
    counter.append(0)


def test_numpy_arrays_and_scalars(pointer, kernel):
    numpy = pytest.importorskip("numpy")
    grid, same = numpy.zeros((3, 4)), pointer("double *")
    assert same(grid) == same(grid.ctypes.data) == grid.ctypes.data
    single = numpy.array(7)
    assert pointer("int64_t *")(single) == single.ctypes.data
    assert kernel("same_int8_t", "int8_t (int8_t)")(numpy.int64(-3)) == -3
    for strided in (grid.T, grid[:, 0], grid[::-1]):
        with pytest.raises(ValueError, match="contiguous"):
            same(strided)
    for dtype in ("float32", "int64", ">f8", "complex64"):
        with pytest.raises(TypeError, match="cannot point to items"):
            same(grid.astype(dtype))
    with pytest.raises(TypeError, match="Python objects"):
        pointer("void *")(grid.astype(object))


@pytest.mark.parametrize("text", ["void *", "const void *"])
@pytest.mark.parametrize("dtype", ["int64", "uintp", "uint8", "bool", "float64", "M8[s]"])
def test_a_numpy_scalar_is_neither_an_address_nor_a_buffer(pointer, text, dtype):
    with pytest.raises(TypeError, match=r"cannot point to a \w+ scalar"):
        pointer(text)(pytest.importorskip("numpy").ones(2, dtype)[0])


def test_only_an_int_is_an_address(pointer):
    class Index:
        def __index__(self):
            return 64

    with pytest.raises(TypeError, match="not Index"):
        pointer("void *")(Index())


def test_an_ndpointer_is_a_typed_pointer(kernels_path):
    numpy = pytest.importorskip("numpy")
    bump = ctypes.CDLL(kernels_path).bump
    bump.argtypes = [numpy.ctypeslib.ndpointer(numpy.int32)]
    assert native(bump)(numpy.ones(1, numpy.int32)) == 1
    with pytest.raises(TypeError, match="cannot point to items"):
        native(bump)(numpy.ones(1))


def test_a_task_takes_sixteen_arguments_of_any_mix(pool):
    kinds = [ctypes.c_int64, ctypes.c_float, ctypes.c_void_p, ctypes.c_double] * 4
    values, seen = [-1, 2.5, 3, 4.25, 5, 6.5, 7, 8.25] * 2, []
    function = ctypes.CFUNCTYPE(None, *kinds)(lambda *args: seen.extend(args))
    assert pool.submit(native(function), *values).result() is None
    assert seen == values
