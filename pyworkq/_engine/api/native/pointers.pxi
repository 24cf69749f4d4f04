# Pointer arguments: what may be passed for one.

from cpython.buffer cimport PyBuffer_IsContiguous, PyObject_CheckBuffer
from cpython.number cimport PyNumber_Check
from cpython.pycapsule cimport (
    PyCapsule_CheckExact,
    PyCapsule_GetName,
    PyCapsule_GetPointer,
    PyCapsule_New,
)
from cpython.sequence cimport PySequence_Check


def open_capsule(candidate):
    """A capsule's address and name, or None for anything else."""
    if not PyCapsule_CheckExact(candidate):
        return None
    cdef const char *name = PyCapsule_GetName(candidate)
    address = <uintptr_t>PyCapsule_GetPointer(candidate, name)
    return address, "" if name == NULL else name.decode("utf-8", "replace")


cdef uint64_t pointer_word(const ValueType *wanted, value, Pin **pins, read) except? 0xBAD:
    if value is None:
        return 0
    if PyObject_CheckBuffer(value):
        return buffer_word(wanted, value, pins, read)
    if isinstance(value, int) and type(value) is not bool:
        return integer_word(wanted, value)
    if PyCapsule_CheckExact(value):
        return <uintptr_t>PyCapsule_GetPointer(value, PyCapsule_GetName(value))
    return foreign_word(wanted, value, pins, read)


cdef uint64_t foreign_word(const ValueType *wanted, value, Pin **pins, read) except? 0xBAD:
    address, (text, kind, size, _, _), kept_alive = read(value)
    pin_targets(kept_alive, pins, set())
    if kind != "v" and not items_match(wanted, ord(kind), size):
        raise TypeError(f"cannot point to {text}")
    return address


cdef uint64_t buffer_word(const ValueType *wanted, value, Pin **pins, read) except? 0xBAD:
    cdef Py_buffer *view = pin_buffer(value, pins)
    # A NumPy scalar's buffer is a copy. A NumPy array is a sequence, even with no dimensions.
    if view.readonly and PyNumber_Check(value) and not PySequence_Check(value):
        raise TypeError(
            f"cannot point to a {type(value).__name__} scalar; pass an array, or an address as int"
        )
    cdef const char *format = view.format
    if format == NULL:
        format = b"B"
    # Every supported platform is little-endian.
    cdef const char *code = format + (format[0] in b"@=<")
    if view.ndim == 0 and (code[0] in b"&XPz" or (code[0] == c'Z' and code[1] == 0)):
        return foreign_word(wanted, value, pins, read)  # a ctypes pointer: only an address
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
    """Read a struct format without its byte order. Return zero unless it is one number."""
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
