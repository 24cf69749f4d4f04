# Storing the outcome of a future.


cdef inline exception_of(FutureBase future):
    with cython.critical_section(future):
        return future.outcome if future.failed else None


cdef inline int store_outcome(FutureBase future, outcome, bint failed) except -1:
    """In a critical section; the caller keeps the previous outcome alive."""
    future.outcome = outcome
    share_reference(outcome)
    future.failed = failed
    if may_hold_references(outcome):
        show_to_collector(future)
    return 0


cdef inline uint32_t record_finish(FutureBase future, outcome, bint failed) except? 0xFF:
    """Finish the future unless it is done, and return its previous state. Tells no listener."""
    cdef uint32_t before
    with cython.critical_section(future):
        before = pwq_task_state(&future.task)
        if not before & PWQ_DONE:
            # Published by the state, so if a cancel or a native task wins, it is not read.
            _previous = future.outcome
            store_outcome(future, outcome, failed)
            before = pwq_task_end(&future.task, PWQ_FINISHED)
    return before
