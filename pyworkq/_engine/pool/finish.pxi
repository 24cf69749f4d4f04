# Ending the future of a task that has run, or that the timer has failed.
#
# The first step records the outcome, which waiters then see, and runs no user code. The second step
# may run some. `finish` in worker_loop.pxi takes both, and the timer leaves the second to a helper.

cdef enum:
    LEFT_TO_PATCH = 1 << 30  # no flag of a task


cdef inline uint32_t record_outcome(FutureBase future, outcome, bint failed) except? 0xFF:
    """Returns the task's previous state, or LEFT_TO_PATCH if a test's patch must be called."""
    if is_patched("set_exception" if failed else "set_result"):
        return LEFT_TO_PATCH
    return record_finish(future, outcome, failed)


cdef int conclude(
    FutureBase future, outcome, bint failed, uint32_t before, report=None, bint still_runs=False
) except -1:
    """Report a failure, let go of the call, and tell the listeners."""
    try:
        if before & LEFT_TO_PATCH:
            finish_through_patch(future, outcome, failed)
        if report is not None:
            report()
        elif failed and is_reported(future.handle, future):
            future.handle.pool.task_failed(future.handle, describe(future), outcome)
    finally:
        if not still_runs:
            forget_call(future)
        if before & (PWQ_WATCHED | PWQ_DONE) == PWQ_WATCHED:
            announce(future)
    return 0


cdef void finish_through_patch(FutureBase future, outcome, bint failed) noexcept:
    patch_of(future, "set_exception" if failed else "set_result")(outcome)


cdef bint is_meant_for_caller(error) noexcept:
    """A signal's handler raises in whichever task the main thread is running."""
    return isinstance(error, KeyboardInterrupt) or (
        isinstance(error, SystemExit) and PyThread_get_thread_ident() == main_thread
    )


cdef inline bint is_reported(PoolHandle handle, FutureBase future) noexcept:
    return (<Pool>handle.pool).reports_errors or future.origin == EXECUTED


cdef int fail_group(FutureBase future, error) except -1:
    """Call it before a failure can be seen, so that whoever sees it finds the group stopped."""
    callback = group_callback_of(future)
    if callback is not None and not callback.forgives:
        callback.group.fail(error)
    return 0
