# A participant is a thread that runs ranges of a loop while it waits for it (csrc/native/loop.h).

cdef pwq_spin participant_spin


cdef struct Participant:
    pwq_slot *slot
    pwq_task *awaited


cdef inline bint may_be_participant_of(Pool pool, bint is_python) noexcept:
    """A worker may not, since its waits must count as blocked. A native call's errors would mix
    with the loop's. The function may rely on how the pool sets up its threads. On the main thread,
    a signal handler could run inside a Python function's range and wait for the loop."""
    if is_python and PyThread_get_thread_ident() == main_thread:
        return False
    return this_threads_worker == NULL and this_threads_native == NULL and not pool.has_user_code


cdef cbool attend_and_wait(void *context, uint64_t deadline) noexcept nogil:
    """The last ranges end together, so a poll usually sees the future end."""
    cdef Participant *participant = <Participant *>context
    return pwq_loop_attend(participant.slot, participant.awaited, deadline) and (
        pwq_spin_until(&participant_spin, pwq_task_done, participant.awaited)
        or pwq_task_park(participant.awaited, PWQ_DONE, 0, deadline)
    )


cdef int visit_loop(pwq_loop *loop, FutureBase future, Pool pool) except -1:
    """Returns at once if there is no slot, and otherwise when the future has ended."""
    cdef pwq_hazards *mine = my_hazards()
    cdef uint32_t generation = fork_generation
    cdef Participant participant = Participant(pwq_loop_take_slot(loop, mine), &future.task)
    if participant.slot == NULL:
        return 0
    try:
        while not wait_detached(NULL, attend_and_wait, &participant, NULL, PWQ_FOREVER):
            PyErr_CheckSignals()
            if generation != fork_generation:  # a signal handler has forked
                raise inherited_error()
    finally:
        if generation == fork_generation and pwq_loop_leave_slot(participant.slot, mine):
            grow_for(pool, None)
    # C code that calls back into Python runs signal handlers. What they raise is for this thread.
    if future.failed and isinstance(future.outcome, (KeyboardInterrupt, SystemExit)):
        if PyThread_get_thread_ident() == main_thread:
            raise future.outcome
    return 0
