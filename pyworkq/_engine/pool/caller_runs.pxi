# The "caller_runs" policy: the one case in which a task runs inside its submitter.

cdef enum:
    DEEPEST_INLINE = 16  # a worker queues a group's task past the bound instead of going deeper


cdef bint may_run_here(Pool pool, FutureBase future) except -1:
    """It may not if it must wait for its key, its delay or the rate, or may pause for a retry."""
    state = <OptionState>option_state_of(future)
    cdef uint32_t flags = pwq_task_state(&future.task)
    if flags & IN_GROUP and this_threads_depth >= DEEPEST_INLINE and is_own_worker(pool):
        return False
    return not pwq_rate_is_limited(&pool.shared.rate) and (
        state is None or not (flags & PWQ_DEFERRED or state.options.retry is not None)
    )


cdef call_natively(FutureBase future, bint *failed):
    """Make the very call that was prepared, since the helpers of a loop may have joined it."""
    cdef pwq_native *native = future.task.native
    call = <NativeCall>future.context
    call.call_now()
    failed[0] = pwq_native_failed(native)
    call.release()
    try:
        return take_error(native) if failed[0] else call.result()
    except MemoryError as error:
        failed[0] = True
        return error


cdef call_inline(FutureBase future, OptionState state, bint *failed, Fate *fate):
    global this_threads_inline_task, this_threads_depth
    cdef PyObject *outer = this_threads_inline_task
    this_threads_inline_task = <PyObject *>future
    this_threads_depth += 1
    try:
        if future.task.native != NULL:
            return call_natively(future, failed)
        if state is not None:
            return make_attempt(None, state, future, failed, fate)
        return make_call(future, failed)
    finally:
        this_threads_inline_task = outer
        this_threads_depth -= 1


cdef int run_here(Pool pool, FutureBase future) except -1:
    """Run a task that no pool has taken."""
    cdef bint failed
    cdef Fate fate = ENDS_NOW
    cdef uint32_t running = PWQ_RUNNING | (0 if is_own_worker(pool) else RUNS_IN_CALLER)
    if (callback := group_callback_of(future)) is not None:
        callback.group.publish(future)  # so that a stop of the group reaches it
    worker = None if this_threads_worker == NULL else <object>this_threads_worker
    in_callers = pool.in_callers
    in_callers[future] = PyThread_get_thread_ident(), worker
    try:
        if pwq_task_change(&future.task, PWQ_PHASE, PWQ_PENDING, 0, running) & PWQ_PHASE:
            return 0
        # A drain closes the pool and then lists the running tasks, so it may have missed this one.
        if pwq_pool_closed(pool.shared) and pwq_load_u32(&pool.is_draining):
            refuse_as_closed(pool, future)
            forget_call(future)
            raise exception_of(future) or pool.closed_error()
        pwq_add_u64(&pool.shared.caller_ran, 1)
        state = <OptionState>option_state_of(future)
        outcome = call_inline(future, state, &failed, &fate)
        if state is not None:
            end_attempts(state)
        try:
            if failed and fate == ENDS_NOW:
                fail_group(future, outcome)
        finally:
            if fate == ENDS_NOW:
                finish(None, future, outcome, failed)
            else:
                forget_call(future)
    finally:
        del in_callers[future]
    if failed and is_meant_for_caller(outcome):
        raise outcome
    return 0
