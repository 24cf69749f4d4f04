# What is known of the process: whether it has forked or is exiting, and what its threads are.

fork_generation = 1
fork_repairs = object()
main_thread = threading.main_thread().ident


cdef inherited_error():
    return stdlib_base.BrokenExecutor("the task belongs to the process that this one forked from")


def begin_exit():
    """Refuse every task from now on."""
    cdef uint32_t running = 0
    pwq_cas_u32(&interpreter_exiting, &running, 1)


def is_exiting():
    return pwq_load_u32(&interpreter_exiting) != 0


cdef pwq_atomic_u32 draining_generation


def note_refusal_by_drain(error):
    """The drain at SIGTERM has promised to run the other tasks, or to hand them over."""
    vars(error)["_refused_by_drain"] = True
    pwq_store_u32(&draining_generation, fork_generation)


cdef bint drain_has_refused() noexcept:
    return pwq_load_u32(&draining_generation) == fork_generation


cdef object is_finalizing = sys.is_finalizing


def start_thread(thread):
    """Before 3.12, a start from a finalizer at exit would wait for ever, and not raise."""
    if is_finalizing():
        raise RuntimeError("can't create new thread at interpreter shutdown")
    thread.start()


def threads_are_green():
    """Whether gevent has made threads into greenlets, which a native wait would never wake."""
    # A greenlet needs an identity of its own, so patching `threading` always replaces this.
    return not isinstance(threading.get_ident, types.BuiltinFunctionType)


def stdlib_processor_count():
    """As the stdlib's pool counts them on the running version."""
    return getattr(os, "process_cpu_count", os.cpu_count)() or 1
