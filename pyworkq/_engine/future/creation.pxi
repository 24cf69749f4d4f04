# Making the future of a submitted call.

cdef enum:
    SUBMITS_BETWEEN_COLLECTIONS = 64


cdef inline FutureBase create_task(
    PoolHandle handle, bint in_context, fn, PyObject **arguments, Py_ssize_t positional, keywords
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
    if not PyFunction_Check(fn) and isinstance(fn, NativeCallable) and not handle.pool.has_runners:
        future.context = (<NativeCallable>fn).prepare(arguments, positional, keywords)
        future.task.native = (<NativeCall>future.context).native
        # In batches, to keep off the workers' cache line, unless much memory may be waiting.
        if (
            (<NativeCallable>fn).takes_pointers
            or pwq_load_u64(&handle.pool.shared.accepted) % SUBMITS_BETWEEN_COLLECTIONS == 0
        ):
            collect_finished(handle.pool)
    elif in_context:
        future.context = PyContext_CopyCurrent()
    return future
