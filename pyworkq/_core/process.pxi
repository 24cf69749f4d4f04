# What concerns every pool of the process: the list of them, interpreter exit, and fork.

cdef set pool_references = set()
cdef pwq_atomic_u32 interpreter_exiting

# Futures and queues record this. It rises in a forked child.
cdef uint32_t fork_generation = 1
cdef uint32_t forking_thread
cdef object fork_repairs = object()  # its critical section makes each repair happen once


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
    free_inherited_mutex(fork_repairs)
    forking_thread = this_threads_number()
    fork_generation += 1
    main_thread = PyThread_get_thread_ident()
    forget_parents_news()
    for core in live_cores():
        (<Pool>core).start_afresh()


cdef inherited_error():
    return stdlib_base.BrokenExecutor("the task belongs to the process that this one forked from")


cdef inline int catch_up_with_fork(FutureBase future) except -1:
    """Before a critical section on a future that may have been inherited."""
    return pwq_load_u32(&future.task.generation) != fork_generation and repair_future(future)


cdef int repair_future(FutureBase future) except -1:
    """Free the locks that the parent's threads held, and fail a task that was left to them."""
    error = inherited_error()
    with cython.critical_section(fork_repairs):
        if pwq_load_u32(&future.task.generation) != fork_generation:
            free_inherited_mutex(future)
            if type(future.waiters) is list:
                free_inherited_mutex(future.waiters)
            if type(future.callbacks) is list:
                free_inherited_mutex(future.callbacks)
            if future.origin != HAND_MADE and not pwq_task_done(&future.task):
                _callbacks, _waiters = future.callbacks, future.waiters  # the parent's
                future.callbacks = future.waiters = None
                record_finish(future, error, True)
            if future.lock_owner != forking_thread:
                future.lock_owner = 0
                pwq_task_change(&future.task, 0, 0, LOCKED, 0)
                pwq_task_change(&future.task, PWQ_DONE, PWQ_DONE, 0, ANNOUNCED)
            pwq_store_u32(&future.task.generation, fork_generation)
    return 0
