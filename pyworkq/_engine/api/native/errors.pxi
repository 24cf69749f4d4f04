# Exceptions raised under a native call, which C has no way to return.
#
# numba, ctypes, cffi and Cython's `noexcept` functions hand theirs to sys.unraisablehook and return
# as if all were well. Other Cython functions leave theirs set on the thread. Either way it becomes
# the error of the native task that the thread is running.

from cpython.dict cimport PyDict_Next

cdef str HOOK_NAME = sys.intern("unraisablehook")
cdef dict sys_attributes = vars(sys)
cdef Py_ssize_t hook_position = 0  # where the hook was last seen in that dict, whose lock guards it


@cython.final
@cython.internal
cdef class UnraisableHook:
    """Takes the exceptions of native calls, and passes any other to the hook that it replaced."""

    cdef object replaced

    def __call__(self, report):
        if this_threads_native != NULL and is_from_called_function(report):
            give_error(this_threads_native, report.exc_value)
        else:
            self.replaced(report)


cdef bint is_from_called_function(report) except -1:
    """Whether the function itself raised, and not a finalizer that ran during the call."""
    if not isinstance(report.exc_value, BaseException):
        return False
    if isinstance(report.object, str):  # numba and Cython give a name in place of an object
        return not report.object.endswith(".__dealloc__")
    message = report.err_msg or ""
    return "ctypes callback" in message or "cffi callback" in message


cdef inline bint is_hook_in_place() noexcept:
    """Find the hook by its position, because a lookup by name would slow a small task."""
    global hook_position
    cdef PyObject *name
    cdef PyObject *value
    cdef Py_ssize_t position
    with cython.critical_section(sys_attributes):
        position = hook_position
        while PyDict_Next(sys_attributes, &position, &name, &value):
            if name == <PyObject *>HOOK_NAME:
                hook_position = position - 1
                return type(<object>value) is UnraisableHook
        hook_position = 0
    return False


cdef inline int ensure_unraisable_hook() except -1:
    """Every call checks, because test runners and error reporters install hooks of their own."""
    if is_hook_in_place():
        return 0
    current = sys_attributes.get(HOOK_NAME)
    if type(current) is not UnraisableHook:
        hook = <UnraisableHook>UnraisableHook.__new__(UnraisableHook)
        hook.replaced = sys.__unraisablehook__ if current is None else current
        sys.unraisablehook = hook
    return 0


cdef pwq_error_slot begin_watch(pwq_native *native) noexcept nogil:
    global this_threads_native
    this_threads_native = native
    return raised_exception_slot()


cdef void end_watch(pwq_native *native, pwq_error_slot raised) noexcept nogil:
    global this_threads_native
    this_threads_native = NULL
    # An interpreter that is exiting frees the states of daemon threads.
    if Py_IsInitialized() and raised[0] != NULL:
        with gil:
            give_error(native, take_raised_exception())
