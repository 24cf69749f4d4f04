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


cdef inline int wait_for_end(pwq_task *task, awaited, pwq_spin *spin, uint64_t deadline) except -1:
    """`awaited`, a future or a set of them, is what a diagnosis will see this thread wait on."""
    if this_threads_worker == NULL:
        return wait_while(task, PWQ_DONE, 0, spin, deadline)
    outer = note_waiting_on(<ThreadState>this_threads_worker, awaited)
    try:
        return wait_while(task, PWQ_DONE, 0, spin, deadline)
    finally:
        note_waiting_on(<ThreadState>this_threads_worker, outer)


cdef int await_future(FutureBase future, uint64_t deadline) except -1:
    """Returns False at the deadline."""
    if phase_of(future) & PWQ_DONE:
        return True
    give_way(pacing_pool_of(future), deadline)
    cdef pwq_spin *spin = NULL if native_tasks_fill_processors(future) else &result_spin
    return wait_for_end(&future.task, future, spin, deadline)


cdef int await_or_raise(FutureBase future, uint64_t deadline) except -1:
    if not await_future(future, deadline):
        raise TimeoutError()
    return 0
