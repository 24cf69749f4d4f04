# The executor's submit() and execute(). They are hand-written vectorcall entries, because Cython
# builds a tuple and a dict for `*args, **kwargs` on every call.

cdef object stdlib_executor = stdlib_thread.ThreadPoolExecutor
# The stdlib's own submit and its code, once seen. Each is written once.
cdef object genuine_submit = None
cdef PyObject *genuine_code = NULL
cdef object our_submit = None


@cython.no_gc_clear
cdef class Submitter:
    """The native base of the executor. Workers hold its core and not it, so it can be freed."""

    cdef readonly Pool _core
    cdef readonly PoolHandle _handle
    cdef Submitter original  # of a copy, which leaves the closing to it

    def _attach(self, PoolHandle handle not None, Submitter original=None):
        with cython.critical_section(self):
            if self._core is not None:
                raise RuntimeError("an executor can be initialized only once")
            self._handle, self.original = handle, original
            self._core = handle.pool

    def __dealloc__(self):
        if self._core is not None and self.original is None:
            close_pool(self._core)


cdef inline Pool core_of(Submitter executor):
    if executor._core is None:
        raise RuntimeError("the executor's __init__ has not been called")
    return executor._core


cdef inline bint stdlib_submit_is_wrapped() except -1:
    """Whether a tracing library has replaced the stdlib class's submit, or that function's code."""
    if genuine_code == NULL and not find_genuine_submit():
        return True
    return (
        _PyType_Lookup(<PyTypeObject *>stdlib_executor, "submit") != <PyObject *>genuine_submit
        or PyFunction_GET_CODE(genuine_submit) != genuine_code
    )


cdef bint find_genuine_submit() except -1:
    global genuine_submit, genuine_code
    submit = stdlib_executor.__dict__.get("submit")
    if not PyFunction_Check(submit) or submit.__globals__ is not vars(stdlib_thread):
        return False
    code = submit.__code__
    if "_WorkItem" not in code.co_names:
        return False
    with cython.critical_section(stdlib_executor):
        if genuine_code == NULL:
            genuine_submit = submit
            Py_INCREF(code)
            genuine_code = <PyObject *>code
    return True


find_genuine_submit()


cdef inline bint submit_is_overridden(executor) noexcept:
    return _PyType_Lookup(<PyTypeObject *>Py_TYPE(executor), "submit") != <PyObject *>our_submit


cdef tuple unpack_call(PyObject **arguments, Py_ssize_t positional, keywords):
    kwargs = {}
    if keywords is not None:
        kwargs = dict(zip(keywords, tuple_of(arguments + positional, len(keywords))))
    return tuple_of(arguments, positional), kwargs


cdef inline submit_call(
    Submitter executor, fn, PyObject **arguments, Py_ssize_t positional, keywords
):
    pool = executor._core
    if pool is None:
        return executor._submit_without_core(fn, *unpack_call(arguments, positional, keywords))
    if stdlib_submit_is_wrapped():
        return pool.submit_wrapped(executor, fn, *unpack_call(arguments, positional, keywords))
    if pool.adapts_tasks:
        return pool.submit(executor, fn, *unpack_call(arguments, positional, keywords))
    return offer(pool, executor, create_task(executor._handle, fn, arguments, positional, keywords))


cdef submit_entry(Submitter executor, PyObject **arguments, Py_ssize_t count, PyObject *names):
    if count == 0:
        raise TypeError("submit() missing 1 required positional argument: 'fn'")
    keywords = None if names == NULL else <object>names
    return submit_call(executor, <object>arguments[0], arguments + 1, count - 1, keywords)


cdef execute_entry(Submitter executor, PyObject **arguments, Py_ssize_t count, PyObject *names):
    if count == 0:
        raise TypeError("execute() missing 1 required positional argument: 'fn'")
    pool, fn = core_of(executor), <object>arguments[0]
    keywords = None if names == NULL else <object>names
    if pool.adapts_tasks or submit_is_overridden(executor) or stdlib_submit_is_wrapped():
        args, kwargs = unpack_call(arguments + 1, count - 1, keywords)
        executor._handle.execute_through_submit(executor, fn, args, kwargs)
        return
    future = create_task(executor._handle, fn, arguments + 1, count - 1, keywords)
    future.origin = EXECUTED
    if not try_admit(pool, future):
        executor._handle.no_room_to_execute(executor, describe(future))


cdef PyMethodDef submit_definition = PyMethodDef(
    b"submit", <void *>submit_entry, METH_FASTCALL | METH_KEYWORDS,
    b"submit($self, fn, /, *args, **kwargs)\n--\n\n"
    b"Have a worker call `fn(*args, **kwargs)`, and return the `Future` of its result.",
)
cdef PyMethodDef execute_definition = PyMethodDef(
    b"execute", <void *>execute_entry, METH_FASTCALL | METH_KEYWORDS,
    b"execute($self, fn, /, *args, **kwargs)\n--\n\n"
    b"As `submit`, without a future. An exception goes to `on_error`, or else to the log.",
)


def add_native_methods(type executor_class not None):
    """Give the executor class submit() and execute().

    The interpreter calls a C method fastest on an instance of exactly the class that defines it.
    """
    global our_submit
    if not issubclass(executor_class, Submitter):
        raise TypeError("the class must derive from Submitter")
    our_submit = PyDescr_NewMethod(<PyTypeObject *>executor_class, &submit_definition)
    executor_class.submit = our_submit
    executor_class.execute = PyDescr_NewMethod(<PyTypeObject *>executor_class, &execute_definition)
    return executor_class
