# Waiting for a future to end, and reading its outcome.

cdef pwq_spin result_spin, remote_result_spin
remote_result_spin.yields = True
cdef uint64_t processors = stdlib_processor_count()


cdef inline result_of(FutureBase future):
    """For a future that is done."""
    if phase_of(future) == PWQ_CANCELLED:
        raise CancelledError()
    # No critical section: the finisher may still be in its own, and waiting for that is slow.
    if future.failed:
        raise future.outcome
    return future.outcome


cdef inline pwq_spin *spin_for(FutureBase future) noexcept:
    """NULL if polling would take a processor from the very native tasks that are awaited."""
    with cython.critical_section(future):
        if future.handle is None:
            return &result_spin
        if future.task.native == NULL:
            return &remote_result_spin if future.handle.pool.has_runners else &result_spin
        if pwq_pool_workers_wanted(future.handle.pool.shared) < processors:
            return &result_spin
    return NULL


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
    if future.origin == HAND_MADE and threads_are_green():  # a native wait would stop them all
        return bool(stdlib_base.wait([future], seconds_until(deadline)).done)
    give_way(throttling_pool_of(future), deadline)
    cdef pwq_spin *spin = spin_for(future)
    if this_threads_worker == NULL:
        return wait_while(&future.task, PWQ_DONE, 0, spin, deadline)
    return sleep_through(wait_for(future, FOR_RESULT), spin, deadline)


cdef int await_or_raise(FutureBase future, uint64_t deadline) except -1:
    if not await_future(future, deadline):
        raise TimeoutError()
    return 0
