# Pointer arguments: what may be passed for one, and holding its memory in place.

from cpython.buffer cimport (
    PyBUF_FULL_RO,
    PyBuffer_IsContiguous,
    PyBuffer_Release,
    PyObject_CheckBuffer,
    PyObject_GetBuffer,
)
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.pycapsule cimport (
    PyCapsule_CheckExact,
    PyCapsule_GetName,
    PyCapsule_GetPointer,
    PyCapsule_New,
)
from cpython.sequence cimport PySequence_Check


cdef struct HeldBuffer:
    Py_buffer view
    HeldBuffer *next


cdef void release_buffers(HeldBuffer **held) noexcept:
    cdef HeldBuffer *first
    while held[0] != NULL:
        first, held[0] = held[0], held[0].next
        PyBuffer_Release(&first.view)
        PyMem_Free(first)


cdef Py_buffer *hold_buffer(value, HeldBuffer **held) except NULL:
    cdef HeldBuffer *buffer = <HeldBuffer *>PyMem_Malloc(sizeof(HeldBuffer))
    if buffer == NULL:
        raise MemoryError()
    try:
        PyObject_GetBuffer(value, &buffer.view, PyBUF_FULL_RO)
    except BaseException:
        PyMem_Free(buffer)
        raise
    buffer.next, held[0] = held[0], buffer
    return &buffer.view


def open_capsule(candidate):
    """A capsule's address and name, or None for anything else."""
    if not PyCapsule_CheckExact(candidate):
        return None
    cdef const char *name = PyCapsule_GetName(candidate)
    address = <uintptr_t>PyCapsule_GetPointer(candidate, name)
    return address, "" if name == NULL else name.decode("utf-8", "replace")


cdef uint64_t pointer_word(const ValueType *wanted, value, HeldBuffer **held) except? 0xBAD:
    if value is None:
        return 0
    if PyObject_CheckBuffer(value) and not is_integer_scalar(value):
        return buffer_word(wanted, value, hold_buffer(value, held))
    if PyIndex_Check(value) and type(value) is not bool:
        return integer_word(wanted, value)
    if PyCapsule_CheckExact(value):
        return <uintptr_t>PyCapsule_GetPointer(value, PyCapsule_GetName(value))
    return foreign_word(wanted, value)


cdef inline bint is_integer_scalar(value) noexcept:
    """NumPy's integers have a buffer, but stand for addresses. Its arrays are sequences."""
    return PyIndex_Check(value) and not PySequence_Check(value)


cdef uint64_t foreign_word(const ValueType *wanted, value) except? 0xBAD:
    from pyworkq._native.sources import foreign_pointer

    address, item = foreign_pointer(value)
    if item.kind != "v" and not items_match(wanted, ord(item.kind), item.size):
        raise TypeError(f"cannot point to {item.text}")
    return address


cdef uint64_t buffer_word(const ValueType *wanted, value, Py_buffer *view) except? 0xBAD:
    cdef const char *format = view.format
    if format == NULL:
        format = b"B"
    # Every supported platform is little-endian.
    cdef const char *code = format + (format[0] in b"@=<")
    if view.ndim == 0 and (code[0] in b"&XPz" or (code[0] == c'Z' and code[1] == 0)):
        return foreign_word(wanted, value)  # a ctypes pointer, whose buffer holds only an address
    if code[0] == c'O':
        raise TypeError("cannot point to Python objects, which need the GIL")
    if not items_match(wanted, kind_of_code(code), view.itemsize):
        raise TypeError(f"cannot point to items of format {format.decode('ascii', 'replace')!r}")
    if not PyBuffer_IsContiguous(view, c'C'):
        raise ValueError("must be a C-contiguous buffer")
    if wanted.item_size > 1 and view.len and <uintptr_t>view.buf & (wanted.item_size - 1):
        raise ValueError(f"must be aligned to {wanted.item_size} bytes")
    if view.readonly and wanted.access != ACCESS_CONST:
        if not (wanted.access == ACCESS_UNDECLARED and isinstance(value, bytes)):
            raise TypeError(
                f"must be writable, but this {type(value).__name__} is read-only; "
                "if the function only reads it, say const in native()'s signature"
            )
    return <uintptr_t>view.buf


cdef char kind_of_code(const char *code) noexcept:
    """For a format of the struct module, less its byte order. Zero unless it is one number."""
    if code[0] == 0 or code[1] != 0:
        return 0
    if code[0] in b"efdg":
        return KIND_REAL
    if code[0] in b"cbhilqn":
        return KIND_SIGNED
    if code[0] in b"BHILQN":
        return KIND_UNSIGNED
    return KIND_BOOL if code[0] == c'?' else 0


cdef inline bint items_match(const ValueType *wanted, char kind, Py_ssize_t size) noexcept:
    if wanted.item_kind == KIND_VOID:
        return True
    if size != wanted.item_size:
        return False
    return kind == wanted.item_kind or (size == 1 and wanted.item_kind != KIND_BOOL)
