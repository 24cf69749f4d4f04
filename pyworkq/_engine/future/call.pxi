# The call that a future carries: making it, describing it and letting it go.


cdef tuple tuple_of(PyObject **items, Py_ssize_t count):
    cdef tuple result = PyTuple_New(count)
    cdef Py_ssize_t i
    for i in range(count):
        Py_INCREF(<object>items[i])
        PyTuple_SET_ITEM(result, i, <object>items[i])
    return result


cdef inline bint has_option_state(FutureBase future) noexcept:
    """For a thread that has claimed the task, or is in its critical section."""
    return future.keywords is not None and type(future.keywords) is not tuple


cdef inline BaseOptionState option_state_of(FutureBase future):
    """None if the task has none, or has been let go of."""
    with cython.critical_section(future):
        return <BaseOptionState>future.keywords if has_option_state(future) else None


cdef inline PyObject *keywords_of(FutureBase future) noexcept:
    """Borrowed."""
    if has_option_state(future):
        return <PyObject *>(<BaseOptionState>future.keywords).keywords
    return <PyObject *>future.keywords


def lazy_result_error(result):
    """Return a TypeError if `result` is a coroutine or a generator, whose body has not run."""
    if not isinstance(result, (types.CoroutineType, types.GeneratorType, types.AsyncGeneratorType)):
        return None
    if type(result) is types.CoroutineType and result.cr_frame is not None:
        if not (result.cr_suspended or result.cr_running):
            result.close()  # which spares the user a second warning
    kind = type(result).__name__
    return TypeError(f"the task returned a {kind} object, which nothing would await or iterate")


cdef fail_if_lazy(result, bint *failed):
    try:
        error = lazy_result_error(result)
    except MemoryError as shortage:
        error = shortage
    failed[0] = error is not None
    return error if failed[0] else result


cdef inline make_call(FutureBase future, bint *failed):
    """Run a task that this thread has claimed, and return its result or its exception."""
    # Borrowed. The spare first slot lets a bound method add its `self` without copying.
    cdef PyObject *slots[1 + INLINE_ARGUMENTS]
    slots[1], slots[2] = <PyObject *>future.arg0, <PyObject *>future.arg1
    slots[3] = <PyObject *>future.arg2
    cdef PyObject **arguments = &slots[1]
    cdef size_t spare = PY_VECTORCALL_ARGUMENTS_OFFSET
    cdef Py_ssize_t count = future.inline_arguments
    cdef PyObject *keywords = NULL
    cdef PyObject *context = NULL
    cdef PyObject *returned = NULL
    if count > INLINE_ARGUMENTS:
        arguments, spare = items_of(future.arg0), 0
        count = PyTuple_GET_SIZE(future.arg0)
    if keywords_of(future) != <PyObject *>None:
        keywords = keywords_of(future)
        count -= PyTuple_GET_SIZE(<object>keywords)
    if future.context is not None and future.task.native == NULL:
        context = <PyObject *>future.context

    if context == NULL or PyContext_Enter(context) == 0:
        returned = PyObject_Vectorcall(<PyObject *>future.fn, arguments, count | spare, keywords)
        if context != NULL:
            PyContext_Exit(context)
    if future.origin >= UNREAD and returned != NULL and returned != <PyObject *>None:
        return fail_if_lazy(take_over(returned), failed)
    failed[0] = returned == NULL
    return take_raised_exception() if returned == NULL else take_over(returned)


cdef inline int take_call(FutureBase future, PyObject **held) noexcept:
    """Move the references of the call into `held`, and return how many there are."""
    cdef PyObject **fields = <PyObject **>(&future.task + 1)
    cdef int i, count = 0
    with cython.critical_section(future):
        if future.handle is None:
            return 0
        for i in range(REFERENCES_OF_A_CALL - (future.task.native != NULL)):
            if fields[i] != <PyObject *>None:
                Py_INCREF(None)
                held[count], fields[i] = fields[i], <PyObject *>None
                count += 1
        if future.task.native != NULL:
            # In the section, so that no other thread has the result while a buffer is still held.
            call = <NativeCall>future.context
            call.release()
    return count


cdef inline int forget_call(FutureBase future) except -1:
    """Let go of the function, its arguments and the pool."""
    cdef PyObject *held[REFERENCES_OF_A_CALL]
    if (option_state := option_state_of(future)) is not None:
        option_state.end()
    release_all(held, take_call(future, held))
    return 0


cdef inline void release_all(PyObject **held, int count) noexcept:
    cdef int i
    for i in range(count):
        Py_DECREF(<object>held[i])


@cython.final
@cython.trashcan(True)
cdef class Task:
    """Task(fn, args, kwargs, future)\n--\n\nA submitted call, and its future."""

    def __init__(self, fn, args, kwargs, future):
        self.fn, self.args, self.kwargs, self.future = fn, args, kwargs, future

    @property
    def name(self):
        """The function's name, for logs. It never shows an argument."""
        fn = self.fn
        while isinstance(fn, functools.partial):
            fn = fn.func
        try:
            name = fn.__qualname__
        except Exception:  # an RPC proxy answers any attribute, with an object or an error
            name = None
        return name if isinstance(name, str) else type(fn).__qualname__

    def __repr__(self):
        return f"<Task {self.name!r}>"


cdef Task describe(FutureBase future):
    """None if the future has let go of its call."""
    with cython.critical_section(future):
        if future.handle is None:
            return None
        fn, keywords = future.fn, <object>keywords_of(future)
        arg0, arg1, arg2 = future.arg0, future.arg1, future.arg2
    cdef Py_ssize_t count = future.inline_arguments
    cdef tuple values = arg0 if count > INLINE_ARGUMENTS else (arg0, arg1, arg2)[:count]
    cdef Task task = Task.__new__(Task)
    task.fn, task.args, task.kwargs, task.future = fn, values, {}, future
    if keywords is not None:
        count = len(values) - len(keywords)
        task.args, task.kwargs = values[:count], dict(zip(keywords, values[count:]))
    show_to_collector(future)
    return task


cdef PoolState pool_of_task(FutureBase future):
    """None if the future has let go of its call, or was made by hand."""
    with cython.critical_section(future):
        return None if future.handle is None else future.handle.pool


cdef int tell_pool_unfinished(FutureBase future, bint has_started) except -1:
    pool = pool_of_task(future)
    if pool is not None and pool.tracks_unfinished and (task := describe(future)) is not None:
        pool.note_unfinished(task, has_started)
    return 0


(<PyTypeObject *>Task).tp_name = b"pyworkq.Task"
