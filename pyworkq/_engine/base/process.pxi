# What is known of the process: whether it has forked or is exiting, and what its threads are.

fork_generation = 1
fork_repairs = object()
main_thread = threading.main_thread().ident


cdef inherited_error():
    return stdlib_base.BrokenExecutor("the task belongs to the process that this one forked from")


def begin_exit():
    """Close every pool that is made from now on."""
    cdef uint32_t running = 0
    pwq_cas_u32(&interpreter_exiting, &running, 1)


def is_exiting():
    return pwq_load_u32(&interpreter_exiting) != 0


def call_uninterrupted(step, *args):
    """Return `step(*args)`, which must be safe to repeat. If it raises, repeat it and then raise.

    Ctrl-C can interrupt Python code anywhere, even before its first `try`. It cannot interrupt
    this.
    """
    try:
        return step(*args)
    except BaseException:
        step(*args)
        raise


cdef int call_for_each(list items, step_for_item step, context) except -1:
    """Take the step for every item, even if one raises. Then raise the first exception."""
    first_error = None
    for item in items:
        try:
            step(context, item)
        except BaseException as error:
            first_error = error if first_error is None else first_error
    if first_error is not None:
        raise first_error
    return 0


cdef object is_finalizing = sys.is_finalizing


cdef int refuse_thread_if_finalizing() except -1:
    """Before 3.12, a start from a finalizer at exit would wait for ever, and not raise."""
    if is_finalizing():
        raise RuntimeError("can't create new thread at interpreter shutdown")
    return 0


def start_thread(thread):
    """Start a thread of our own, which must not keep its starter's context variables alive."""
    refuse_thread_if_finalizing()
    empty_context().run(thread.start)


cpdef bint threads_are_green() except -1:
    """Whether gevent has made threads into greenlets, which a native wait would never wake."""
    # A greenlet needs an identity of its own, so patching `threading` always replaces this.
    return not isinstance(threading.get_ident, types.BuiltinFunctionType)


def stdlib_processor_count():
    """As the stdlib's pool counts them on the running version."""
    return getattr(os, "process_cpu_count", os.cpu_count)() or 1
