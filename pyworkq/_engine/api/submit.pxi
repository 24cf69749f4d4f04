# The one way in, for submit(), execute(), run(), map() and the journal.
#
# The two methods are hand-written vectorcall entries, because Cython builds a tuple and a dict for
# `*args, **kwargs` on every call.

cdef object stdlib_executor = stdlib_thread.ThreadPoolExecutor
# The stdlib's own submit and its code, once seen. Each is written once.
cdef object genuine_submit = None
cdef PyObject *genuine_code = NULL
cdef object our_submit = None, our_process_submit = None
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
    submit = _PyType_Lookup(<PyTypeObject *>Py_TYPE(executor), "submit")
    return submit != <PyObject *>our_submit and submit != <PyObject *>our_process_submit


cdef tuple unpack_call(PyObject **arguments, Py_ssize_t positional, keywords):
    kwargs = {}
    if keywords is not None:
        kwargs = dict(zip(keywords, tuple_of(arguments + positional, len(keywords))))
    return tuple_of(arguments, positional), kwargs


cdef ask_policy(ExecutorBase executor, policy, Submission submission, FutureBase future):
    task = describe(future)
    task._submission = FROM_THREAD if submission is None else submission
    if submission is None or submission.group is None:
        return policy(task, executor._pyworkq_pool, executor)
    return submission.group.adopt(policy, task, executor._pyworkq_pool, executor)


cdef offer_in_group(ExecutorBase executor, policy, Submission submission, FutureBase future):
    group = submission.group.group
    submission.group.enroll(future)
    try:
        if admit(executor._pyworkq_pool, future):
            group.publish(future)
            return future
        chosen = ask_policy(executor, policy, submission, future)
        if chosen is future:
            group.publish(future)
    except BaseException:
        cancel_future(future)  # which counts it out, unless it has started
        raise
    if pwq_load_u32(&group.is_stopped) and chosen.cancelled():
        raise CancelledError("the group has stopped")
    return chosen


cdef inline offer(ExecutorBase executor, policy, Submission submission, FutureBase future):
    """Return the future for submit to return: this one or, if there is no room, the policy's."""
    if submission is not None and submission.group is not None:
        return offer_in_group(executor, policy, submission, future)
    if admit(executor._pyworkq_pool, future):
        return future
    return ask_policy(executor, policy, submission, future)


cdef inline create_and_offer(
    ExecutorBase executor, policy, Submission submission, uint8_t origin,
    fn, PyObject **arguments, Py_ssize_t positional, keywords,
):
    cdef bint in_context = executor._pyworkq_pool.copy_context
    cdef PyObject *view = <PyObject *>executor
    if submission is not None:
        in_context |= submission.copies_context
        origin = UNREAD if submission.discards_result and origin == SUBMITTED else origin
        if submission.view is not None and executor.task_options is None:
            if submission.view._pyworkq_pool is executor._pyworkq_pool:
                view = <PyObject *>submission.view
    future = create_task(executor._pyworkq_handle, in_context, fn, arguments, positional, keywords)
    future.origin = origin
    if (<ExecutorBase>view).task_options is None:
        return offer(executor, policy, submission, future)
    return offer_with_options(<ExecutorBase>view, policy, submission, future)


cdef offer_with_options(ExecutorBase view, policy, Submission submission, FutureBase future):
    apply_options(view._pyworkq_pool, future, view.task_options)
    try:
        chosen = offer(view.original, policy, submission, future)
        if view._pyworkq_pool.has_runners and view.task_options.level == PWQ_HIGH:
            view._pyworkq_pool.note_urgent_task()
        return chosen
    except BaseException:
        cancel_future(future)  # or the exception would keep its key, and its slot at the timer
        raise


def offer_call(
    ExecutorBase executor not None, policy, Submission submission, fn, tuple args, dict kwargs
):
    """Submit past any wrapper or override."""
    pool = pool_of(executor)
    if pool.adapts_tasks:
        fn, args, kwargs = pool.adapt(executor._pyworkq_handle, fn, args, kwargs)
    values, keywords = (args + tuple(kwargs.values()), tuple(kwargs)) if kwargs else (args, None)
    return create_and_offer(
        executor, policy, submission, SUBMITTED, fn, items_of(values), len(args), keywords
    )


cdef submit_unpacked(ExecutorBase executor, Submission submission, fn, tuple call):
    if executor._pyworkq_pool is None or stdlib_submit_is_wrapped():
        if executor.task_options is not None:
            executor, submission = executor.original, through_view(submission, executor)
        return executor._submit_indirectly(submission, fn, call[0], call[1])
    return offer_call(executor, executor._pyworkq_policy, submission, fn, call[0], call[1])


cdef inline submit_call(
    ExecutorBase executor, Submission submission, uint8_t origin,
    fn, PyObject **arguments, Py_ssize_t positional, keywords,
):
    pool = executor._pyworkq_pool
    if pool is None or pool.adapts_tasks or stdlib_submit_is_wrapped():
        call = unpack_call(arguments, positional, keywords)
        return submit_unpacked(executor, submission, fn, call)
    return create_and_offer(
        executor, executor._pyworkq_policy, submission, origin, fn, arguments, positional, keywords
    )


cdef submit_for_outer_caller(
    ExecutorBase executor, uint8_t origin, fn, PyObject **arguments, Py_ssize_t positional, keywords
):
    """The callbacks that run meanwhile submit for themselves."""
    global this_threads_submission
    submission, this_threads_submission = <Submission>this_threads_submission, NULL
    try:
        return submit_call(executor, submission, origin, fn, arguments, positional, keywords)
    finally:
        this_threads_submission = <PyObject *>submission


cdef inline submit_for_this_thread(
    ExecutorBase executor, uint8_t origin, fn, PyObject **arguments, Py_ssize_t positional, keywords
):
    if pwq_load_u32(&call_as_is_in_use) and this_threads_submission != NULL:
        return submit_for_outer_caller(executor, origin, fn, arguments, positional, keywords)
    return submit_call(executor, None, origin, fn, arguments, positional, keywords)


cpdef submit_as(Submission submission, ExecutorBase executor, fn, tuple args, dict kwargs):
    """As the executor's `submit`, which its class may have overridden."""
    if submit_is_overridden(executor):
        call = pool_of(executor).submit_overridden, submission, executor, fn, args, kwargs
        return call[0](*call[1:]) if submission.group is None else submission.group.adopt(*call)
    values, keywords = (args + tuple(kwargs.values()), tuple(kwargs)) if kwargs else (args, None)
    return submit_call(executor, submission, SUBMITTED, fn, items_of(values), len(args), keywords)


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
    return call_as(through_view(current_submission(), view), view.original.submit, *args, **kwargs)


cdef execute_entry(ExecutorBase executor, PyObject **arguments, Py_ssize_t count, PyObject *names):
    if count == 0:
        raise TypeError("execute() missing 1 required positional argument: 'fn'")
    pool = pool_of(executor)
    fn, keywords = <object>arguments[0], None if names == NULL else <object>names
    if submit_is_overridden(executor):
        args, kwargs = unpack_call(arguments + 1, count - 1, keywords)
        submission = current_submission().replace(discards_result=True)
        future = call_as(submission, executor.submit, fn, *args, **kwargs)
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


cdef type add_methods(type owner, type base, PyMethodDef *submit, PyMethodDef *execute):
    """The interpreter calls a C method fastest on an instance of exactly the class that has it."""
    if not issubclass(owner, base):
        raise TypeError(f"the class must derive from {base.__name__}")
    owner.submit = PyDescr_NewMethod(<PyTypeObject *>owner, submit)
    owner.execute = PyDescr_NewMethod(<PyTypeObject *>owner, execute)
    return owner


def add_native_methods(type executor_class not None):
    global our_submit
    add_methods(executor_class, ExecutorBase, &submit_definition, &execute_definition)
    our_submit = executor_class.submit
    return executor_class


def add_process_methods(type executor_class not None):
    global our_process_submit
    add_methods(executor_class, ExecutorBase, &submit_definition, &execute_definition)
    our_process_submit = executor_class.submit
    return executor_class


def add_view_methods(type view_class not None):
    return add_methods(view_class, ExecutorBase, &view_submit_definition, &execute_definition)
