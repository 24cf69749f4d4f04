# Declarations of the CPython API that Cython's own do not cover, and of gil.h and glue.h.
from cpython.object cimport PyObject
from libc.stdint cimport uint32_t, uint64_t

from csrc cimport pwq_gauge, pwq_native

cdef extern from "Python.h":
    ctypedef struct PyThreadState:
        pass
    const unsigned long Py_Version
    PyThreadState *PyEval_SaveThread()
    unsigned long PyThread_get_thread_ident()

    ctypedef struct PyMethodDef:
        const char *ml_name
        void *ml_meth
        int ml_flags
        const char *ml_doc
    enum:
        METH_FASTCALL, METH_KEYWORDS
    ctypedef struct PyTypeObject:
        const char *tp_name
    object PyDescr_NewMethod(PyTypeObject *owner, PyMethodDef *definition)
    PyObject *_PyType_Lookup(PyTypeObject *owner, object name)  # borrowed

    const size_t PY_VECTORCALL_ARGUMENTS_OFFSET
    PyObject *PyObject_Vectorcall(
        PyObject *function, PyObject **arguments, size_t positional, PyObject *keywords)
    PyObject **items_of "PySequence_Fast_ITEMS" (object a_tuple)
    Py_ssize_t Py_REFCNT(object obj)
    Py_ssize_t PyNumber_AsSsize_t(object number, PyObject *overflow_error) except? -1  # NULL clips
    bint PyFunction_Check(object candidate)
    PyObject *PyFunction_GET_CODE(object function)  # borrowed
    int Py_EnterRecursiveCall(const char *where) except -1
    void Py_LeaveRecursiveCall()

    object PyContext_CopyCurrent()
    object empty_context "PyContext_New" ()
    int PyContext_Enter(PyObject *context)
    int PyContext_Exit(PyObject *context)

cdef extern from "gil.h":
    const bint THREADS_TAKE_TURNS
    void gil_locate()
    pwq_gauge gil_gauge()
    void gil_take_politely(PyThreadState *thread)

cdef extern from "fair_gil.h":
    ctypedef struct fair_worker:
        pass
    ctypedef struct fair_totals:
        uint64_t computing, shortened
        double intervals
    fair_totals fair_read_totals()
    uint64_t fair_time_rested(unsigned long ident)
    void fair_set_up()
    void fair_turn_off()
    void fair_register(fair_worker *worker)
    void fair_unregister(fair_worker *worker)
    void fair_note_task_event()
    void fair_begin_run(fair_worker *worker)
    void fair_end_run(fair_worker *worker)

cdef extern from "glue.h" nogil:
    PyObject *this_threads_worker

cdef extern from "glue.h":
    PyObject *this_threads_submission
    PyObject *this_threads_inline_task
    uint32_t this_threads_depth
    pwq_native *this_threads_native
    uint32_t this_threads_number()
    object take_over(PyObject *owned)
    object allocate(object kind, tuple no_arguments)
    object take_raised_exception()
    void hide_from_collector(object obj)
    void show_to_collector(object obj)
    void defer_dict(object instance, object kind)
    void share_reference(object obj)
    void free_inherited_mutex(object obj)
    unsigned int version_of(object kind)
    bint release_unless_last(PyObject *owned)
    void give_error(pwq_native *native, object error)
    object take_error(pwq_native *native)
    bint may_hold_references(object obj)
    bint freeing_may_run_code(object obj)
