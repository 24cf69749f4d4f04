# Pinning an argument's memory in place until its task has ended.
#
# Exporting a buffer pins it, except in ctypes, whose resize() moves memory that is in use. resize()
# only refuses an object that does not own its memory. So pinning a ctypes object clears the flag
# that marks it as the owner, `_b_needsfree_`, until the object's last pin has gone.

from cpython.buffer cimport PyBUF_FULL_RO, PyBuffer_Release, PyObject_GetBuffer
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.ref cimport Py_XDECREF


cdef struct Pin:
    Py_buffer view  # may be empty
    PyObject *kept  # may be NULL
    int *pinned  # the ownership flag of `kept`, if this pin is counted in `pin_counts`
    Pin *next


cdef dict pin_counts = {}  # by the address of the flag
cdef pwq_mutex pin_lock  # guards the counts and the flags. Its holder never detaches.


cdef Pin *add_pin(Pin **pins) except NULL:
    cdef Pin *pin = <Pin *>PyMem_Calloc(1, sizeof(Pin))
    if pin == NULL:
        raise MemoryError()
    pin.next, pins[0] = pins[0], pin
    return pin


cdef inline void release_pins(Pin **pins) noexcept:
    cdef Pin *pin
    while pins[0] != NULL:
        pin, pins[0] = pins[0], pins[0].next
        if pin.pinned != NULL:
            count_pins(pin.pinned, -1)
        Py_XDECREF(pin.kept)
        PyBuffer_Release(&pin.view)
        PyMem_Free(pin)


cdef bint count_pins(int *owns_memory, int change) except -1:
    """Returns False, and does nothing, for an object that never owned its memory."""
    key = <uintptr_t>owns_memory
    pwq_mutex_lock(&pin_lock)
    try:
        count = pin_counts.get(key, 0)
        if not count and not owns_memory[0]:
            return False
        count += change
        if count:
            pin_counts[key] = count
        else:
            del pin_counts[key]
        owns_memory[0] = not count
        return True
    finally:
        pwq_mutex_unlock(&pin_lock)


cdef Py_buffer *pin_buffer(value, Pin **pins) except NULL:
    if type(value) is not bytes and type(value) is not bytearray:
        owner = viewed_by(value)
        if ownership_flag(owner) != NULL:
            pin_ctypes(owner, False, pins, set())
    cdef Pin *pin = add_pin(pins)
    PyObject_GetBuffer(value, &pin.view, PyBUF_FULL_RO)
    return &pin.view


cdef inline PyObject *class_attribute(value, str name) noexcept:
    return _PyType_Lookup(<PyTypeObject *>Py_TYPE(value), name)


cdef inline int *ownership_flag(value) noexcept:
    """Return the address of a ctypes object's `_b_needsfree_`, or NULL for any other object."""
    return int_member(value, class_attribute(value, "_b_needsfree_"))


cdef viewed_by(value):
    """Return the object under any memoryviews and NumPy views."""
    while True:
        if type(value) is memoryview:
            under = value.obj
        else:
            under = value.base if is_c_property(class_attribute(value, "base")) else None
        if under is None or under is value:
            return value
        value = under


cdef int pin_ctypes(value, bint is_pointer, Pin **pins, set seen) except -1:
    """Pin the owner of a ctypes object's memory or, for a pointer, of its target."""
    while value._b_base_ is not None:  # it is a field, an item or a pointer's contents
        value = value._b_base_
        is_pointer |= is_c_property(class_attribute(value, "contents"))
    cdef Pin *pin = keep(value, pins)
    cdef int *flag = ownership_flag(value)
    with cython.critical_section(value):  # resize() takes the same lock on a free-threaded build
        if count_pins(flag, 1):
            pin.pinned = flag
    if is_pointer or pin.pinned == NULL:
        pin_targets([value._objects], pins, seen)
    return 0


cdef int pin_targets(list targets, Pin **pins, set seen) except -1:
    """Pin what a pointer keeps alive, which it would drop if it were pointed elsewhere."""
    for target in targets:
        if target is None or id(target) in seen:
            continue
        seen.add(id(target))
        keep(target, pins)
        owner = viewed_by(target)
        if type(target) in (dict, tuple):  # ctypes' `_objects` has both
            targets.extend(target.values() if type(target) is dict else target)
        elif ownership_flag(owner) != NULL:
            pin_ctypes(owner, True, pins, seen)
    return 0


cdef Pin *keep(value, Pin **pins) except NULL:
    cdef Pin *pin = add_pin(pins)
    Py_INCREF(value)
    pin.kept = <PyObject *>value
    return pin
