# The one way in, for submit(), execute(), run(), map() and the journal.
#
# A call comes with its caller, which tells a policy how to wait, and whether the task runs in a
# copy of its context. None is an ordinary thread. The two methods are hand-written vectorcall
# entries, because Cython builds a tuple and a dict for `*args, **kwargs` on every call.

cdef pwq_atomic_u32 call_as_is_in_use  # until then, submit is spared the thread-local read

cdef object stdlib_executor = stdlib_thread.ThreadPoolExecutor
# The stdlib's own submit and its code, once seen. Each is written once.
cdef object genuine_submit = None
cdef PyObject *genuine_code = NULL
cdef object our_submit = None
# The version of the stdlib's class at which it last had that submit.
cdef pwq_atomic_u64 unwrapped_version
pwq_store_u64(&unwrapped_version, <uint64_t>-1)


cdef inline bint stdlib_submit_is_wrapped() except -1:
    """Whether a tracing library has replaced the stdlib class's submit, or that function's code."""
    if version_of(stdlib_executor) != pwq_load_u64(&unwrapped_version) and submit_is_replaced():
        return True
    return PyFunction_GET_CODE(genuine_submit) != genuine_code


cdef bint submit_is_replaced() except -1:
    if genuine_code == NULL and not find_genuine_submit():
        return True
    cdef uint64_t version = version_of(stdlib_executor)  # first, so that it cannot be too new
    if _PyType_Lookup(<PyTypeObject *>stdlib_executor, "submit") != <PyObject *>genuine_submit:
        return True
    if version != 0:
        pwq_store_u64(&unwrapped_version, version)
    return False


def is_genuine_submit(function):
    """Whether this is the stdlib's own submit, with its own code."""
    if not PyFunction_Check(function) or function.__globals__ is not stdlib_thread.__dict__:
        return False
    return "_WorkItem" in function.__code__.co_names


cdef bint find_genuine_submit() except -1:
    global genuine_submit, genuine_code
    submit = stdlib_executor.__dict__.get("submit")
    if not is_genuine_submit(submit):
        return False
    code = submit.__code__
    with cython.critical_section(stdlib_executor):
        if genuine_code == NULL:
            genuine_submit = submit
            Py_INCREF(code)
            genuine_code = <PyObject *>code
    return True


find_genuine_submit()


cdef inline bint submit_is_overridden(ExecutorBase executor) noexcept:
    if executor.task_options is not None:
        executor = executor.original
    return _PyType_Lookup(<PyTypeObject *>Py_TYPE(executor), "submit") != <PyObject *>our_submit


cdef tuple unpack_call(PyObject **arguments, Py_ssize_t positional, keywords):
    kwargs = {}
    if keywords is not None:
        kwargs = dict(zip(keywords, tuple_of(arguments + positional, len(keywords))))
    return tuple_of(arguments, positional), kwargs


cdef inline bint runs_in_context(Pool pool, caller) except -1:
    if pool.copy_context or caller is None:
        return pool.copy_context
    if isinstance(caller, GroupCaller):
        return (<GroupCaller>caller).copies_context  # without a lookup
    return caller.copies_context


cdef inline offer(ExecutorBase executor, policy, caller, FutureBase future):
    """Return the future for submit to return: this one or, if there is no room, the policy's."""
    if caller is not None and isinstance(caller, GroupCaller):
        return (<GroupCaller>caller).offer(executor, policy, future)
    if admit(executor._pyworkq_pool, future):
        return future
    if caller is None:
        return policy(describe(future), executor._pyworkq_pool, executor)
    return policy(describe(future), executor._pyworkq_pool, executor, caller)


cdef offer_with_options(
    ExecutorBase executor, policy, caller, uint8_t origin,
    fn, PyObject **arguments, Py_ssize_t positional, keywords,
):
    """As the last lines of submit_call, for a task that may have come through a view."""
    pool, options = executor._pyworkq_pool, executor.task_options
    if options is not None:
        executor = executor.original
    while type(caller) is ThroughView:
        view, caller = (<ThroughView>caller).view, (<ThroughView>caller).caller
        if options is None and view._pyworkq_pool is pool:
            options = view.task_options
    cdef bint in_context = runs_in_context(pool, caller)
    future = create_task(executor._pyworkq_handle, in_context, fn, arguments, positional, keywords)
    future.origin = origin
    if options is None:
        return offer(executor, policy, caller, future)
    apply_options(pool, future, options)
    try:
        return offer(executor, policy, caller, future)
    except BaseException:
        cancel_future(future)  # or the exception would keep its key, and its place at the timer
        raise


def offer_call(ExecutorBase executor not None, policy, caller, fn, tuple args, dict kwargs):
    """Submit past any wrapper or override."""
    pool = pool_of(executor)
    if pool.adapts_tasks:
        fn, args, kwargs = pool.adapt(executor._pyworkq_handle, fn, args, kwargs)
    values, keywords = (args + tuple(kwargs.values()), tuple(kwargs)) if kwargs else (args, None)
    return offer_with_options(
        executor, policy, caller, SUBMITTED, fn, items_of(values), len(args), keywords
    )


cdef submit_unpacked(ExecutorBase executor, caller, fn, tuple call):
    if executor._pyworkq_pool is None or stdlib_submit_is_wrapped():
        if executor.task_options is not None:
            executor, caller = executor.original, ThroughView(caller, executor)
        return executor._submit_indirectly(caller, fn, call[0], call[1])
    return offer_call(executor, executor._pyworkq_policy, caller, fn, call[0], call[1])


cdef inline submit_call(
    ExecutorBase executor, caller, uint8_t origin,
    fn, PyObject **arguments, Py_ssize_t positional, keywords,
):
    pool = executor._pyworkq_pool
    if pool is None or pool.adapts_tasks or stdlib_submit_is_wrapped():
        return submit_unpacked(executor, caller, fn, unpack_call(arguments, positional, keywords))
    if executor.task_options is not None or type(caller) is ThroughView:
        return offer_with_options(
            executor, executor._pyworkq_policy, caller, origin, fn, arguments, positional, keywords
        )
    cdef bint in_context = runs_in_context(pool, caller)
    future = create_task(executor._pyworkq_handle, in_context, fn, arguments, positional, keywords)
    future.origin = origin
    return offer(executor, executor._pyworkq_policy, caller, future)


cdef submit_for_outer_caller(
    ExecutorBase executor, uint8_t origin, fn, PyObject **arguments, Py_ssize_t positional, keywords
):
    """Callbacks that run meanwhile submit for themselves."""
    global this_threads_caller
    caller, this_threads_caller = <object>this_threads_caller, NULL
    try:
        return submit_call(executor, caller, origin, fn, arguments, positional, keywords)
    finally:
        this_threads_caller = <PyObject *>caller


cdef inline submit_for_this_thread(
    ExecutorBase executor, uint8_t origin, fn, PyObject **arguments, Py_ssize_t positional, keywords
):
    if pwq_load_u32(&call_as_is_in_use) and this_threads_caller != NULL:
        return submit_for_outer_caller(executor, origin, fn, arguments, positional, keywords)
    return submit_call(executor, None, origin, fn, arguments, positional, keywords)


def call_as(caller, fn, /, *args, **kwargs):
    """Call a user's code, which cannot pass `caller` on to the submits that it makes."""
    global this_threads_caller
    outer, this_threads_caller = this_threads_caller, NULL
    if caller is not None:
        pwq_store_u32(&call_as_is_in_use, 1)
        this_threads_caller = <PyObject *>caller
    try:
        return fn(*args, **kwargs)
    finally:
        this_threads_caller = outer


def current_caller():
    return None if this_threads_caller == NULL else <object>this_threads_caller


def submit_as(caller, ExecutorBase executor not None, fn, tuple args, dict kwargs):
    """As the executor's submit. Returns None if its class has overridden that."""
    if submit_is_overridden(executor):
        return None
    values, keywords = (args + tuple(kwargs.values()), tuple(kwargs)) if kwargs else (args, None)
    return submit_call(executor, caller, SUBMITTED, fn, items_of(values), len(args), keywords)


cdef submit_entry(ExecutorBase executor, PyObject **arguments, Py_ssize_t count, PyObject *names):
    if count == 0:
        raise TypeError("submit() missing 1 required positional argument: 'fn'")
    fn, keywords = <object>arguments[0], None if names == NULL else <object>names
    return submit_for_this_thread(executor, SUBMITTED, fn, arguments + 1, count - 1, keywords)


cdef view_submit_entry(ExecutorBase view, PyObject **arguments, Py_ssize_t count, PyObject *names):
    pool_of(view)
    if not submit_is_overridden(view):
        return submit_entry(view, arguments, count, names)
    args, kwargs = unpack_call(arguments, count, None if names == NULL else <object>names)
    return call_as(ThroughView(current_caller(), view), view.original.submit, *args, **kwargs)


cdef execute_entry(ExecutorBase executor, PyObject **arguments, Py_ssize_t count, PyObject *names):
    if count == 0:
        raise TypeError("execute() missing 1 required positional argument: 'fn'")
    pool = pool_of(executor)
    fn, keywords = <object>arguments[0], None if names == NULL else <object>names
    if submit_is_overridden(executor):
        args, kwargs = unpack_call(arguments + 1, count - 1, keywords)
        future = executor.submit(fn, *args, **kwargs)
    else:
        future = submit_for_this_thread(executor, EXECUTED, fn, arguments + 1, count - 1, keywords)
    if type(future) is not future_type or (<FutureBase>future).origin != EXECUTED:
        args, kwargs = unpack_call(arguments + 1, count - 1, keywords)
        pool.report_if_it_fails(executor._pyworkq_handle, Task(fn, args, kwargs, future))


cdef PyMethodDef submit_definition = PyMethodDef(
    b"submit", <void *>submit_entry, METH_FASTCALL | METH_KEYWORDS,
    b"submit($self, fn, /, *args, **kwargs)\n--\n\n"
    b"Have a worker call `fn(*args, **kwargs)`, and return the `Future` of its result.",
)
cdef PyMethodDef view_submit_definition = submit_definition
view_submit_definition.ml_meth = <void *>view_submit_entry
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
    if not issubclass(executor_class, ExecutorBase):
        raise TypeError("the class must derive from ExecutorBase")
    our_submit = PyDescr_NewMethod(<PyTypeObject *>executor_class, &submit_definition)
    executor_class.submit = our_submit
    executor_class.execute = PyDescr_NewMethod(<PyTypeObject *>executor_class, &execute_definition)
    return executor_class


def add_view_methods(type view_class not None):
    """The same for the class of views."""
    if not issubclass(view_class, ExecutorBase):
        raise TypeError("the class must derive from ExecutorBase")
    view_class.submit = PyDescr_NewMethod(<PyTypeObject *>view_class, &view_submit_definition)
    view_class.execute = PyDescr_NewMethod(<PyTypeObject *>view_class, &execute_definition)
    return view_class
