# Waiting for a future to end, and reading its outcome.

cdef pwq_spin result_spin
cdef uint64_t processors = stdlib_processor_count()


cdef inline result_of(FutureBase future):
    """For a future that is done."""
    if phase_of(future) == PWQ_CANCELLED:
        raise CancelledError()
    # No critical section: the finisher may still be in its own, and waiting for that is slow.
    if future.failed:
        raise future.outcome
    return future.outcome


cdef inline bint native_tasks_fill_processors(FutureBase future) noexcept:
    """Then polling would take a processor from the very work that is awaited."""
    if future.task.native == NULL:
        return False
    with cython.critical_section(future):
        if future.handle is None:
            return False
        return pwq_pool_workers_wanted(future.handle.pool.shared) >= processors


cdef note_waiting_on(ThreadState thread, awaited):
    with cython.critical_section(thread):
        previous, thread.waiting_on = thread.waiting_on, awaited
    return previous


cdef bint is_with_workers_of(FutureBase future, PoolState pool) except -1:
    """Whether the task is yet to be run by a worker of the pool, or is being run by one."""
    if phase_of(future) & PWQ_DONE or pwq_task_state(&future.task) & RUNS_IN_CALLER:
        return False
    with cython.critical_section(future):
        return future.handle is not None and future.handle.pool is pool


cdef inline PoolState this_threads_pool():
    return None if this_threads_worker == NULL else (<ThreadState>this_threads_worker).home


cdef inline int wait_for_end(
    pwq_task *task, awaited, pwq_spin *spin, uint64_t deadline, at_home
) except -1:
    """`awaited`, a future or a set of them, is what a diagnosis will see this thread wait on.

    If only workers of this thread's pool can end the wait, `at_home` is the future, Waiter or
    GroupState that it waits for. Otherwise it is None.
    """
    if this_threads_worker == NULL:
        return wait_while(task, PWQ_DONE, 0, spin, deadline)
    outer = note_waiting_on(<ThreadState>this_threads_worker, awaited)
    try:
        if at_home is not None and deadline == PWQ_FOREVER:
            return (<ThreadState>this_threads_worker).wait_for_home(task, at_home, spin)
        return wait_while(task, PWQ_DONE, 0, spin, deadline)
    finally:
        note_waiting_on(<ThreadState>this_threads_worker, outer)


cdef bint ends_with_our_help(FutureBase future) except -1:
    """For a native task, which may have work for the thread that waits for it."""
    with cython.critical_section(future):
        if future.handle is None:
            return False
        call, pool = <NativeCall>future.context, future.handle.pool
    call.take_part(future, pool)
    return phase_of(future) & PWQ_DONE


cdef int await_future(FutureBase future, uint64_t deadline) except -1:
    """Returns False at the deadline."""
    if phase_of(future) & PWQ_DONE:
        return True
    if future.task.native != NULL and deadline == PWQ_FOREVER and ends_with_our_help(future):
        return True
    give_way(throttling_pool_of(future), deadline)
    cdef pwq_spin *spin = NULL if native_tasks_fill_processors(future) else &result_spin
    is_at_home = this_threads_worker != NULL and is_with_workers_of(future, this_threads_pool())
    return wait_for_end(&future.task, future, spin, deadline, future if is_at_home else None)


cdef int await_or_raise(FutureBase future, uint64_t deadline) except -1:
    if not await_future(future, deadline):
        raise TimeoutError()
    return 0
