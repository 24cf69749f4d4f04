# Python values to and from the words of csrc/native/function.h. Pointers are in pointers.pxi.

from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.number cimport PyIndex_Check, PyNumber_Index
from libc.math cimport isinf
from libc.stdint cimport int64_t, uintptr_t

from native cimport *

# The letters of pyworkq._native.c_types.
cdef enum:
    KIND_VOID = 118  # v
    KIND_BOOL = 98  # b
    KIND_SIGNED = 105  # i
    KIND_UNSIGNED = 117  # u
    KIND_REAL = 102  # f
    KIND_POINTER = 112  # p
    ACCESS_CONST = 99  # c
    ACCESS_UNDECLARED = 117  # u


cdef struct ValueType:
    char kind
    uint8_t size
    uint64_t largest  # of an integer
    # What a pointer points to.
    char item_kind
    uint8_t item_size
    char access


cdef union Word:
    uint64_t bits
    double as_double
    float as_float


cdef ValueType value_type_of(described) except *:
    """From a tuple whose fields are those of pyworkq._native.c_types.CType."""
    _, kind, size, item, access = described
    cdef ValueType result = ValueType(ord(kind), size, 1, KIND_VOID, 0, ord(access[0]))
    if result.kind == KIND_POINTER:
        result.item_kind, result.item_size = ord(item[1]), item[2]
    if result.kind != KIND_BOOL:
        result.largest = (1 << (8 * size)) - 1 >> (result.kind == KIND_SIGNED)
    return result


cdef inline uint64_t integer_word(const ValueType *wanted, value) except? 0xBAD:
    cdef int overflow
    if type(value) is not int:
        if not PyIndex_Check(value):
            raise TypeError(f"must be an integer, not {type(value).__name__}")
        value = PyNumber_Index(value)
    cdef int64_t number = PyLong_AsLongLongAndOverflow(value, &overflow)
    cdef int64_t smallest = -<int64_t>wanted.largest - 1 if wanted.kind == KIND_SIGNED else 0
    if overflow:
        if 0 <= value <= wanted.largest:
            return value
    elif number >= smallest and (number < 0 or <uint64_t>number <= wanted.largest):
        return <uint64_t>number
    raise OverflowError(f"must be from {smallest} to {wanted.largest}")


cdef inline uint64_t real_word(const ValueType *wanted, value) except? 0xBAD:
    cdef double number = value
    cdef Word word
    if wanted.size == sizeof(double):
        word.as_double = number
        return word.bits
    word.bits = 0
    word.as_float = <float>number
    if isinf(word.as_float) and not isinf(number):
        raise OverflowError("is too large for a float")
    return word.bits


cdef inline value_of_word(char kind, uint8_t size, uint64_t bits):
    cdef Word word
    cdef int unused = 64 - 8 * size
    if kind == KIND_REAL:
        word.bits = bits
        return word.as_double if size == sizeof(double) else <double>word.as_float
    if kind == KIND_VOID or (kind == KIND_POINTER and bits == 0):
        return None
    if kind == KIND_SIGNED:
        return <int64_t>(bits << unused) >> unused
    if kind == KIND_BOOL:
        return bits & 1 != 0
    return bits << unused >> unused
