# Ending a future other than by running its task.


cdef int announce(FutureBase future) except -1:
    """Tell the listeners of a watched future that it has ended."""
    try:
        tell_waiters(future)
        if stdlib_future_is_patched():  # its add_done_callback may be about to append
            lock_condition(future, PWQ_FOREVER)
            unlock_condition(future)
    finally:
        run_callbacks(future)
    return 0


cdef int finish_unstarted(FutureBase future, outcome, bint failed) except -1:
    """For a task that no pool holds. Returns False if the future was already done."""
    cdef uint32_t before = record_finish(future, outcome, failed)
    if before & PWQ_DONE:
        return False
    if before & PWQ_PHASE == PWQ_PENDING:
        forget_call(future)
    if before & PWQ_WATCHED:
        announce(future)
    return True


cdef int withdraw(FutureBase future, pwq_exit exit=PWQ_AS_CANCELLED) except -1:
    """Take the task back from its pool, still pending. Returns whether it was there to take."""
    cdef pwq_withdrawal result = PWQ_NOT_THERE
    if phase_of(future) & PWQ_DONE:
        return False
    cdef pwq_hazards *mine = my_hazards()
    # Pairs with join_wait_queue and defer_for_retry, which would give the task to the pool again.
    if pwq_task_change(&future.task, KEEP_OUT, 0, 0, KEEP_OUT) & PWQ_PHASE != PWQ_PENDING:
        return False
    # A second canceller waits here, so it cannot end the future before the room is free.
    with cython.critical_section(future):
        if future.handle is not None:
            shared = future.handle.pool.shared
            result = pwq_pool_withdraw(shared, mine, &future.task, exit)
    if result == PWQ_WITHDRAWN_AND_OWNED:
        Py_DECREF(future)
    return result != PWQ_NOT_THERE


cdef int finish_by_hand(FutureBase future, outcome, bint failed) except -1:
    withdraw(future)
    if not finish_unstarted(future, outcome, failed):
        raise InvalidStateError(f"{future._state}: {future!r}")
    return 0


cdef bint note_cancel(FutureBase future, bint by_cancel_method) except -1:
    """Tell a drain of it. Returns False if no pool has accepted the task yet."""
    cdef uint32_t phase = phase_of(future)
    if not future.task.queued_at:
        return False
    # A running task cannot be cancelled, but it loses its retries.
    if phase == PWQ_PENDING or (phase == PWQ_RUNNING and pwq_task_state(&future.task) & PWQ_MOVES):
        pool = pool_of_task(future)
        if pool is not None and pool.tracks_unfinished and (task := describe(future)) is not None:
            pool.note_cancel(task, by_cancel_method)
    return True


cdef bint refuse_after_all(FutureBase future) except -1:
    """For a submit that is about to raise, so that no drain hands the task over as well."""
    if not withdraw(future, PWQ_AS_DROPPED):
        return False
    future.task.queued_at = 0
    return cancel_future(future)


cdef bint cancel_future(FutureBase future, bint by_cancel_method=False) except -1:
    cdef bint is_cancelled
    try:
        # First, or a drain could see the pool empty and end before it has heard of the task.
        if not note_cancel(future, by_cancel_method) and withdraw(future):
            note_cancel(future, by_cancel_method)  # it has got room meanwhile
    finally:  # nothing else would end a task that has been evicted
        is_cancelled = withdraw_and_cancel(future)
    return is_cancelled


cdef bint withdraw_and_cancel(FutureBase future) except -1:
    withdraw(future)
    cdef uint32_t before = pwq_task_change(&future.task, PWQ_PHASE, PWQ_PENDING, 0, PWQ_CANCELLED)
    if before & PWQ_PHASE != PWQ_PENDING:
        return before & PWQ_PHASE == PWQ_CANCELLED
    forget_call(future)
    if before & PWQ_WATCHED:
        announce(future)
    return True


cdef int cancel_unwanted(_context, future) except -1:
    """Cancel any kind of future, in such a way that a drain knows that the program did not."""
    if type(future) is future_type and not is_patched("cancel"):
        return cancel_future(<FutureBase>future)
    return bool(future.cancel())


def fail(FutureBase future not None, error):
    """Fail a future that no pool holds, unless it is already done."""
    finish_unstarted(future, error, True)


cdef int assign_outcome(FutureBase future, outcome, bint failed) except -1:
    phase_of(future)
    displaced = []
    with cython.critical_section(future):
        displaced.append(future.outcome)
        store_outcome(future, outcome, failed)
    if displaced[0] is not None and not THREADS_TAKE_TURNS:
        # result_of may be reading it on another thread, so it lives as long as the future.
        vars(future).setdefault("_displaced_outcomes", []).extend(displaced)
    return 0


cdef dict assignable_states = {
    "PENDING": PWQ_PENDING,
    "RUNNING": PWQ_RUNNING,
    "CANCELLED": PWQ_CANCELLED | NOT_YET_NOTIFIED,
    "CANCELLED_AND_NOTIFIED": PWQ_CANCELLED | NOTIFIED | ANNOUNCED,
    "FINISHED": PWQ_FINISHED | ANNOUNCED,
}


cdef int assign_state(FutureBase future, name) except -1:
    """As in the stdlib, telling the waiters is left to whoever assigns."""
    if name not in assignable_states:
        raise ValueError(f"{name!r} is not the state of a future")
    cdef uint32_t bits = assignable_states[name]
    if future.origin != HAND_MADE:
        if bits & PWQ_PHASE == PWQ_PENDING:
            # It could then be cancelled, which would free the arguments under a running task.
            raise InvalidStateError("a submitted future cannot be made pending")
        bits &= ~NOT_YET_NOTIFIED  # no worker will come to tell them
    if withdraw(future):
        forget_call(future)
    pwq_task_change(&future.task, 0, 0, PWQ_PHASE | ANNOUNCED | NOTIFIED | NOT_YET_NOTIFIED, bits)
    return tell_waiters(future)
