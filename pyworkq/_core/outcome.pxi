# How a future ends, and how its end is read.

cdef pwq_spin result_spin
cdef uint64_t processors = stdlib_processor_count()


cdef inline uint32_t phase_of(FutureBase future) except? 0xFF:
    """The phase, once the Python fields have caught up with a finished job or a fork."""
    catch_up_with_fork(future)
    cdef uint32_t state = pwq_task_state(&future.task)
    if state & PWQ_JOB_RAN:
        settle_job(future)
    return state & PWQ_PHASE


cdef inline outcome_of(FutureBase future):
    with cython.critical_section(future):
        return future.outcome


cdef inline exception_of(FutureBase future):
    with cython.critical_section(future):
        return future.outcome if future.failed else None


cdef inline result_of(FutureBase future):
    """For a future that is done."""
    if phase_of(future) == PWQ_CANCELLED:
        raise CancelledError()
    # No critical section: the finisher may still be in its own, and waiting for that is slow.
    if future.failed:
        raise future.outcome
    return future.outcome


cdef int await_future(FutureBase future, uint64_t deadline) except -1:
    """Returns False at the deadline."""
    if phase_of(future) & PWQ_DONE:
        return True
    cdef pwq_spin *spin = NULL if jobs_fill_processors(future) else &result_spin
    return wait_for_end(&future.task, future, spin, deadline)


cdef int await_or_raise(FutureBase future, uint64_t deadline) except -1:
    if not await_future(future, deadline):
        raise TimeoutError()
    return 0


cdef inline bint jobs_fill_processors(FutureBase future) noexcept:
    """Then polling would take a processor from the very work that is awaited."""
    if future.task.job == NULL:
        return False
    with cython.critical_section(future):
        if future.handle is None:
            return False
        return pwq_pool_workers_wanted(future.handle.pool.shared) >= processors


cdef inline int wait_for_end(pwq_task *task, awaited, pwq_spin *spin, uint64_t deadline) except -1:
    """`awaited`, a future or a set of them, is what a diagnosis will see this thread wait on."""
    if this_threads_worker == NULL:
        return wait_while(task, PWQ_DONE, 0, spin, deadline)
    worker = <Worker>this_threads_worker
    outer = worker.note_waiting_on(awaited)
    try:
        return wait_while(task, PWQ_DONE, 0, spin, deadline)
    finally:
        worker.note_waiting_on(outer)


cdef inline int store_outcome(FutureBase future, outcome, bint failed) except -1:
    """In a critical section; the caller keeps the previous outcome alive."""
    future.outcome = outcome
    share_reference(outcome)
    future.failed = failed
    if may_hold_references(outcome):
        show_to_collector(future)
    return 0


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


cdef inline uint32_t record_finish(FutureBase future, outcome, bint failed) except? 0xFF:
    """Finish the future unless it is done, and return its previous state. Tells no listener."""
    cdef uint32_t before
    with cython.critical_section(future):
        before = pwq_task_state(&future.task)
        if not before & PWQ_DONE:
            # Written first, and published by the state. If a cancel or a job wins, it is not read.
            _previous = future.outcome
            store_outcome(future, outcome, failed)
            before = pwq_task_end(&future.task, PWQ_FINISHED)
    return before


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


cdef int finish_by_hand(FutureBase future, outcome, bint failed) except -1:
    withdraw(future)
    if not finish_unstarted(future, outcome, failed):
        raise InvalidStateError(f"{future._state}: {future!r}")
    return 0


cdef int withdraw(FutureBase future) except -1:
    """Take the task back from its pool, still pending. Returns whether it was there to take."""
    cdef pwq_withdrawal result = PWQ_NOT_HELD
    if phase_of(future) != PWQ_PENDING:
        return False
    cdef pwq_hazards *mine = my_hazards()
    # A second canceller waits here, so it cannot end the future before the room is free.
    with cython.critical_section(future):
        if future.handle is not None:
            result = pwq_pool_withdraw(future.handle.pool.shared, mine, &future.task)
    if result == PWQ_WITHDRAWN_AND_OWNED:
        Py_DECREF(future)
    return result != PWQ_NOT_HELD


cdef bint cancel_future(FutureBase future) except -1:
    withdraw(future)
    cdef uint32_t before = pwq_task_change(&future.task, PWQ_PHASE, PWQ_PENDING, 0, PWQ_CANCELLED)
    if before & PWQ_PHASE != PWQ_PENDING:
        return before & PWQ_PHASE == PWQ_CANCELLED
    forget_call(future)
    if before & PWQ_WATCHED:
        announce(future)
    return True


def fail(FutureBase future not None, error):
    """Fail a future that no pool holds, unless it is already done."""
    finish_unstarted(future, error, True)
