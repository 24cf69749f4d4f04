# The call that a future carries: storing it, making it, describing it and letting it go.

cdef enum:
    SUBMITS_BETWEEN_COLLECTIONS = 64
    REFERENCES_OF_A_CALL = 7


cdef class NativeCall:
    """One call of a native function, with its arguments converted: a job for a worker."""

    cdef pwq_job *job  # lives as long as this object

    cdef result(self):
        """What the job returned. Runs no user code and allocates no container."""
        raise NotImplementedError

    cdef void release(self) noexcept:
        """Let go of the arguments, once the job has run or never will. May be repeated."""


cdef class NativeCallable:
    """A callable that workers run without the GIL."""

    cdef bint takes_pointers

    cdef NativeCall prepare(self, PyObject **arguments, Py_ssize_t positional, keywords):
        raise NotImplementedError


cdef inline FutureBase create_task(
    PoolHandle handle, fn, PyObject **arguments, Py_ssize_t positional, keywords
):
    """`arguments` and `keywords` are as in a vectorcall, but `keywords` is None for none."""
    cdef FutureBase future = <FutureBase>allocate(future_type, ())
    cdef Py_ssize_t count = positional
    hide_from_collector(future)
    if keywords is not None:
        count += PyTuple_GET_SIZE(keywords)
        future.keywords = keywords
        share_reference(keywords)
    if count > INLINE_ARGUMENTS:
        future.arg0 = tuple_of(arguments, count)
        future.inline_arguments = INLINE_ARGUMENTS + 1
    else:
        future.inline_arguments = <uint8_t>count
        if count > 0:
            future.arg0 = <object>arguments[0]
        if count > 1:
            future.arg1 = <object>arguments[1]
        if count > 2:
            future.arg2 = <object>arguments[2]
    share_reference(future.arg0)
    share_reference(future.arg1)
    share_reference(future.arg2)
    future.fn = fn
    share_reference(fn)
    future.handle = handle
    share_reference(handle)
    future.origin = SUBMITTED
    if handle.pool.has_user_code:
        handle.stay_known()
    if not PyFunction_Check(fn) and isinstance(fn, NativeCallable):
        future.context = (<NativeCallable>fn).prepare(arguments, positional, keywords)
        future.task.job = (<NativeCall>future.context).job
        # In batches, to keep off the workers' cache line, unless much memory may be waiting.
        if (
            (<NativeCallable>fn).takes_pointers
            or pwq_load_u64(&handle.pool.shared.accepted) % SUBMITS_BETWEEN_COLLECTIONS == 0
        ):
            collect_spent(handle.pool)
    elif handle.pool.copy_context or submits_for_awaiter():
        future.context = PyContext_CopyCurrent()
    return future


cdef FutureBase create_task_from(PoolHandle handle, fn, tuple args, dict kwargs):
    values = args + tuple(kwargs.values()) if kwargs else args
    return create_task(handle, fn, items_of(values), len(args), tuple(kwargs) if kwargs else None)


cdef tuple tuple_of(PyObject **items, Py_ssize_t count):
    cdef tuple result = PyTuple_New(count)
    cdef Py_ssize_t i
    for i in range(count):
        Py_INCREF(<object>items[i])
        PyTuple_SET_ITEM(result, i, <object>items[i])
    return result


cdef extern from "Python.h":
    PyObject **items_of "PySequence_Fast_ITEMS" (object a_tuple)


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
    if future.keywords is not None:
        keywords = <PyObject *>future.keywords
        count -= PyTuple_GET_SIZE(future.keywords)
    if future.context is not None and future.task.job == NULL:
        context = <PyObject *>future.context

    if context == NULL or PyContext_Enter(context) == 0:
        returned = PyObject_Vectorcall(<PyObject *>future.fn, arguments, count | spare, keywords)
        if context != NULL:
            PyContext_Exit(context)
    failed[0] = returned == NULL
    return take_raised_exception() if returned == NULL else take_over(returned)


cdef inline int take_call(FutureBase future, PyObject **held) noexcept:
    """Move the references of the call into `held`, and return how many there are."""
    cdef PyObject **fields = <PyObject **>(&future.task + 1)
    cdef int i, count = 0
    with cython.critical_section(future):
        if future.handle is None:
            return 0
        for i in range(REFERENCES_OF_A_CALL - (future.task.job != NULL)):
            if fields[i] != <PyObject *>None:
                Py_INCREF(None)
                held[count], fields[i] = fields[i], <PyObject *>None
                count += 1
        if future.task.job != NULL:
            # In the section, so that no other thread has the result while a buffer is still held.
            call = <NativeCall>future.context
            call.release()
    return count


cdef inline int forget_call(FutureBase future) except -1:
    """Let go of the function, its arguments and the pool."""
    cdef PyObject *held[REFERENCES_OF_A_CALL]
    release_all(held, take_call(future, held))
    return 0


cdef inline void release_all(PyObject **held, int count) noexcept:
    cdef int i
    for i in range(count):
        Py_DECREF(<object>held[i])


cdef inline int take_job_result(FutureBase future) except -1:
    with cython.critical_section(future):
        if pwq_task_state(&future.task) & PWQ_JOB_RAN:
            _previous = future.outcome
            store_outcome(future, (<NativeCall>future.context).result(), False)
            pwq_task_change(&future.task, 0, 0, PWQ_JOB_RAN, 0)
    return 0


cdef int settle_job(FutureBase future) except -1:
    """Let go of a finished job's arguments, and turn its result into the future's."""
    with cython.critical_section(future):
        handle = future.handle
    forget_call(future)
    take_job_result(future)
    # Spares a worker the wait for the GIL.
    return 0 if handle is None else collect_spent(handle.pool)


cdef int collect_spent(Pool pool) except -1:
    """Drop the pool's references to the jobs that workers have finished."""
    cdef pwq_task *task = pwq_pool_take_spent(pool.shared)
    while task != NULL:
        future = adopt(task)
        task = task.job.next_spent
        forget_call(future)
        try:
            take_job_result(future)
        except MemoryError:
            continue  # whoever asks for the result tries again
        # The next call reuses its memory. From here on, `task.job` only says that it was a job.
        with cython.critical_section(future):
            _call, future.context = future.context, None
    return 0


@cython.final
cdef class Task:
    """Task(fn, args, kwargs, future)\n--\n\nA submitted call, and its future."""

    cdef readonly object fn, args, kwargs, future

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
        fn, keywords = future.fn, future.keywords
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
