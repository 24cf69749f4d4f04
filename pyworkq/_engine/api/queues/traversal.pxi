# Showing a Queue's items to the collector. Cython knows only of the fields, so this file extends
# the type's tp_traverse and tp_clear.

cdef extern from "Python.h":
    ctypedef int (*visitproc)(PyObject *, void *) noexcept nogil
    ctypedef int (*traverseproc)(PyObject *, visitproc, void *) noexcept
    ctypedef int (*inquiry)(PyObject *) noexcept
    ctypedef struct CollectorSlots "PyTypeObject":
        traverseproc tp_traverse
        inquiry tp_clear

cdef struct Visit:
    visitproc visit
    void *argument

cdef CollectorSlots *queue_slots = <CollectorSlots *><PyObject *>Queue
cdef traverseproc traverse_queue_fields = queue_slots.tp_traverse
cdef inquiry clear_queue_fields = queue_slots.tp_clear


cdef int visit_item(uintptr_t item, void *context) noexcept nogil:
    return (<Visit *>context).visit(<PyObject *>item, (<Visit *>context).argument)


cdef int traverse_queue(PyObject *queue, visitproc visit, void *argument) noexcept:
    cdef Visit context = Visit(visit, argument)
    cdef int result = traverse_queue_fields(queue, visit, argument)
    if result == 0 and (<Queue>queue).ring.slots != NULL:
        result = pwq_ring_visit(&(<Queue>queue).ring, visit_item, &context)
    return result or pwq_queue_visit(&(<Queue>queue).linked, visit_item, &context)


cdef int clear_queue(PyObject *queue) noexcept:
    release_items(<Queue>queue)
    return clear_queue_fields(queue)


queue_slots.tp_traverse = traverse_queue
queue_slots.tp_clear = clear_queue
