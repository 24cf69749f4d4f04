# What concerns every pool of the process: the list of them, interpreter exit, and fork.

cdef set pool_references = set()
cdef pwq_atomic_u32 interpreter_exiting

# A submitted future records this, and a hand-made one has zero. It rises in a forked child.
cdef uint32_t fork_generation = 1
cdef uint32_t forking_thread

# The top bits of an inherited future's state say in which generation its mutexes were last freed.
cdef uint32_t FREED_IN_SHIFT = 24
cdef object mutex_freeing = object()  # its critical section makes that happen once


cdef int enlist(Pool pool) except -1:
    pool_references.add(weakref.ref(pool, pool_references.discard))
    if pwq_load_u32(&interpreter_exiting):
        pwq_pool_close(pool.shared)  # nobody else will now
    return 0


def live_cores():
    """The core of every pool that has an executor or a worker."""
    cores = [reference() for reference in pool_references.copy()]
    return [core for core in cores if core is not None]


def live_pools():
    """Every executor that has not been freed."""
    executors = [(<Pool>core).executor() for core in live_cores()]
    return [executor for executor in executors if executor is not None]


def begin_exit():
    """Refuse every task from now on."""
    cdef uint32_t running = 0
    pwq_cas_u32(&interpreter_exiting, &running, 1)


def is_exiting():
    return pwq_load_u32(&interpreter_exiting) != 0


def after_fork_in_child():
    global fork_generation, forking_thread, main_thread
    free_inherited_mutex(pool_references)
    free_inherited_mutex(mutex_freeing)
    forking_thread = this_threads_number()
    fork_generation += 1
    main_thread = PyThread_get_thread_ident()
    for core in live_cores():
        (<Pool>core).start_afresh()


cdef inline bint is_inherited(FutureBase future) noexcept:
    return future.task.generation != fork_generation and future.task.generation != 0


cdef inline void make_lockable(FutureBase future) noexcept:
    """Before a critical section on a future that may have been inherited."""
    if not THREADS_TAKE_TURNS and is_inherited(future):
        free_future_mutexes(future)


cdef void free_future_mutexes(FutureBase future) noexcept:
    cdef uint32_t mark = fork_generation % 255 + 1
    with cython.critical_section(mutex_freeing):
        if pwq_task_state(&future.task) >> FREED_IN_SHIFT != mark:
            free_inherited_mutex(future)
            if type(future.waiters) is list:
                free_inherited_mutex(future.waiters)
            pwq_task_change(
                &future.task, 0, 0, <uint32_t>0xFF << FREED_IN_SHIFT, mark << FREED_IN_SHIFT
            )


cdef inherited_error():
    return stdlib_base.BrokenExecutor("the task belongs to the process that this one forked from")


cdef int fail_inherited(FutureBase future) except -1:
    """End a future that was unfinished at the fork. Its listeners belong to the parent."""
    error = inherited_error()
    with cython.critical_section(future):
        _callbacks, _waiters = future.callbacks, future.waiters
        future.callbacks = future.waiters = None
    record_finish(future, error, True)
    return 0


cdef void reset_inherited_lock(FutureBase future) noexcept:
    """For a future that is done. Only the thread that forked can still hold its lock, and the
    waiters not yet told belong to the parent."""
    with cython.critical_section(future):
        if is_inherited(future):
            future.task.generation = fork_generation
            if future.lock_owner != forking_thread:
                future.lock_owner = 0
                pwq_task_change(&future.task, 0, 0, LOCKED, ANNOUNCED)
