/* The few things that Cython cannot express. */
#ifndef PYWORKQ_GLUE_H
#define PYWORKQ_GLUE_H

#include <Python.h>

#include "pool/task.h"

/* The worker that runs on this thread, borrowed, or NULL. */
static _Thread_local PyObject *this_threads_worker;

/* The Submission on whose behalf this thread is running a user's code, borrowed, or NULL. */
static _Thread_local PyObject *this_threads_submission;

/* The innermost task that "caller_runs" is running on this thread, borrowed, and their number. */
static _Thread_local PyObject *this_threads_inline_task;
static _Thread_local uint32_t this_threads_depth;

/* The native task whose function this thread is calling, or NULL. */
static _Thread_local pwq_native *this_threads_native;

/* For Cython's code, which follows. CPython drops an exception if it has no memory to unwind a
 * frame, and from 3.12 it crashes if it is then asked to add to the traceback. */
static inline int add_to_traceback(PyFrameObject *frame) {
    if (!PyErr_Occurred())
        PyErr_NoMemory();
    return PyTraceBack_Here(frame);
}
#define PyTraceBack_Here add_to_traceback

/* Identifies this thread in 32 bits, and is never zero. */
static inline uint32_t this_threads_number(void) {
    static pwq_atomic_u32 numbered;
    static _Thread_local uint32_t number;
    while (number == 0)
        number = pwq_add(&numbered, 1);
    return number;
}

/* Declared to Cython as returning a new reference, so that it takes one over without counting. */
#define take_over(owned) ((PyObject *)(owned))

/* `type.__new__(type)`, without the call through Python. */
static inline PyObject *allocate(PyObject *type, PyObject *no_arguments) {
    return ((PyTypeObject *)type)->tp_new((PyTypeObject *)type, no_arguments, NULL);
}

/* Clears the raised exception and returns it, with its traceback. */
static inline PyObject *take_raised_exception(void) {
#if PY_VERSION_HEX >= 0x030C0000
    return PyErr_GetRaisedException();
#else
    PyObject *type, *exception, *traceback;
    PyErr_Fetch(&type, &exception, &traceback);
    PyErr_NormalizeException(&type, &exception, &traceback);
    if (traceback)
        PyException_SetTraceback(exception, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return exception;
#endif
}

/* Without the GIL, two threads could race to track one object, so there it stays tracked. */
static inline void hide_from_collector(PyObject *object) {
#ifndef Py_GIL_DISABLED
    PyObject_GC_UnTrack(object);
#endif
}

static inline void show_to_collector(PyObject *object) {
#ifndef Py_GIL_DISABLED
    if (!PyObject_GC_IsTracked(object))
        PyObject_GC_Track(object);
#endif
}

/* Cython gives each instance of `type` its __dict__ at once. From 3.12, the interpreter has a fast
 * way to call the methods of an instance that has none yet. */
static inline void defer_dict(PyObject *instance, PyObject *type) {
#if PY_VERSION_HEX >= 0x030C0000
    Py_CLEAR(*(PyObject **)((char *)instance + ((PyTypeObject *)type)->tp_dictoffset));
#endif
}

/* Marks one of this thread's references as one that another thread will drop. Without the GIL, an
 * object's owner counts its references apart, and a drop of one of those by another thread is sent
 * back to the owner through a locked queue. The total, which is all that matters, stays the same.
 */
static inline void share_reference(PyObject *object) {
#ifdef Py_GIL_DISABLED
    if (_Py_IsOwnedByCurrentThread(object) && !_Py_IsImmortal(object)) {
        _Py_atomic_add_ssize(&object->ob_ref_shared, 1 << _Py_REF_SHARED_SHIFT);
        Py_DECREF(object);
    }
#endif
}

/* In a forked child. Without the GIL, an object's mutex can be handed to a sleeping thread while
 * the world is stopped for the fork, and that thread is not there to release it. */
static inline void free_inherited_mutex(PyObject *object) {
#ifdef Py_GIL_DISABLED
    object->ob_mutex = (PyMutex){0};
#endif
}

/* Changes whenever the class or a base of it does. Zero is no version. */
static inline unsigned int version_of(PyObject *type) {
    return pwq_load_relaxed((pwq_atomic_u32 *)&((PyTypeObject *)type)->tp_version_tag);
}

/* Drops a reference and returns true, unless that might free the object. Without the GIL, reading
 * the count would not do: another thread can drop its own reference just afterwards. */
static inline bool release_unless_last(PyObject *object) {
#ifdef Py_GIL_DISABLED
    if (!_Py_IsImmortal(object) && !_Py_IsOwnedByCurrentThread(object)) {
        /* Until the two counts are merged, only the object's owner can free it. */
        Py_ssize_t one = 1 << _Py_REF_SHARED_SHIFT;
        Py_ssize_t shared = _Py_atomic_load_ssize_relaxed(&object->ob_ref_shared);
        while (shared >= one && shared != one + _Py_REF_MERGED)
            if (_Py_atomic_compare_exchange_ssize(&object->ob_ref_shared, &shared, shared - one))
                return true;
        return false;
    }
    bool last = object->ob_ref_local == 1;
#else
    bool last = Py_REFCNT(object) == 1;
#endif
    if (!last)
        Py_DECREF(object);
    return !last;
}

/* A native task keeps its first error. */
static inline void give_error(pwq_native *native, PyObject *error) {
    uintptr_t none = 0;
    if (!pwq_cas(&native->error, &none, (uintptr_t)Py_NewRef(error)))
        Py_DECREF(error);
}

static inline PyObject *take_error(pwq_native *native) {
    return (PyObject *)pwq_exchange(&native->error, 0);
}

static inline int may_hold_references(PyObject *object) {
    return PyType_IS_GC(Py_TYPE(object));
}

/* An object that the collector ignores, such as a NumPy array, may still have a weakref callback.
 */
static inline int freeing_may_run_code(PyObject *object) {
    PyTypeObject *type = Py_TYPE(object);
    return may_hold_references(object) || type->tp_weaklistoffset || type->tp_finalize;
}

#endif
