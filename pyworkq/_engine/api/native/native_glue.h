/* The few things about native tasks that Cython cannot express. */
#ifndef PYWORKQ_NATIVE_GLUE_H
#define PYWORKQ_NATIVE_GLUE_H

#include <Python.h>
#include <structmember.h>

/* Where the interpreter keeps this thread's raised exception. No other thread writes it, so it can
 * be read without the GIL. */
static inline void *const *raised_exception_slot(void) {
    static void *const nothing = NULL;
    PyThreadState *thread = PyGILState_GetThisThreadState();
    if (!thread)
        return &nothing; /* a daemon thread, after the interpreter has gone */
#if PY_VERSION_HEX >= 0x030C0000
    return (void *const *)&thread->current_exception;
#else
    return (void *const *)&thread->curexc_type;
#endif
}

/* The field behind `descriptor`, or NULL if that is not the descriptor of a C int. */
static inline int *int_member(PyObject *object, PyObject *descriptor) {
    if (!descriptor || !Py_IS_TYPE(descriptor, &PyMemberDescr_Type) ||
        !PyObject_TypeCheck(object, PyDescr_TYPE(descriptor)))
        return NULL;
    PyMemberDef *member = ((PyMemberDescrObject *)descriptor)->d_member;
    return member->type == T_INT ? (int *)((char *)object + member->offset) : NULL;
}

static inline int is_c_property(PyObject *descriptor) {
    return descriptor && Py_IS_TYPE(descriptor, &PyGetSetDescr_Type);
}

/* pin_library keeps the library that has `address` loaded. It returns NULL if there is none. */
#ifdef _WIN32
#include <windows.h>

static inline void *pin_library(uintptr_t address) {
    HMODULE library = NULL;
    GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, (LPCWSTR)address, &library);
    return library;
}

#define release_library(library) FreeLibrary((HMODULE)(library))
#else
#include <dlfcn.h>

static inline void *pin_library(uintptr_t address) {
    Dl_info found;
    return dladdr((void *)address, &found)
               ? dlopen(found.dli_fname, RTLD_LAZY | RTLD_LOCAL | RTLD_NOLOAD)
               : NULL;
}

#define release_library(library) dlclose(library)
#endif

#endif
