# A participant is a thread that runs ranges of a loop while it waits for it (csrc/native/loop.h).


cdef inline bint may_be_participant_of(Pool pool, bint is_python) noexcept:
    """Whether this thread may run ranges of a loop.

    A worker may not, because its waits must count as blocked. A thread in a native call may not,
    because that call's errors would mix with the loop's. Nor may any thread if the pool sets up its
    own, because the function may rely on that. The main thread may not run a Python function,
    because a signal handler could run inside a range and wait for the loop.
    """
    if is_python and PyThread_get_thread_ident() == main_thread:
        return False
    return this_threads_worker == NULL and this_threads_native == NULL and not pool.has_user_code


cdef int participate(pwq_loop *loop, FutureBase future, Pool pool) except -1:
    """Returns at once if there is no slot, and otherwise when the future has ended."""
    cdef pwq_hazards *mine = my_hazards()
    cdef uint32_t generation = fork_generation
    cdef pwq_slot *slot = pwq_loop_take_slot(loop, mine, &future.task)
    if slot == NULL:
        return 0
    try:
        while not wait_detached(NULL, pwq_loop_participate, slot, NULL, PWQ_FOREVER):
            PyErr_CheckSignals()
            if generation != fork_generation:  # a signal handler has forked
                raise inherited_error()
    finally:
        if generation == fork_generation and pwq_loop_leave_slot(slot, mine):
            grow_for(pool, None)
    # C code that calls back into Python runs signal handlers. What they raise is for this thread.
    if future.failed and isinstance(future.outcome, (KeyboardInterrupt, SystemExit)):
        if PyThread_get_thread_ident() == main_thread:
            raise future.outcome
    return 0
