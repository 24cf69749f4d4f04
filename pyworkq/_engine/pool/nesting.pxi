# Running a task on a thread that is in the middle of something else.

cdef enum:
    DEEPEST_NESTING = 200  # each takes about 3 kB of the C stack
    DEEPEST_BY_CHOICE = 16  # where the task can be queued instead


cdef call_natively(FutureBase future, bint *failed):
    """The very call that was queued: the helpers of a loop may have joined it."""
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


cdef call_nested(FutureBase future, OptionState option_state, bint *failed, Fate *fate):
    global this_threads_nested_task, this_threads_depth
    cdef PyObject *outer = this_threads_nested_task
    this_threads_nested_task = <PyObject *>future
    this_threads_depth += 1
    try:
        if future.task.native != NULL:
            return call_natively(future, failed)
        if option_state is not None:
            return make_attempt(option_state, future, failed, fate)
        return make_call(future, failed)
    finally:
        this_threads_nested_task = outer
        this_threads_depth -= 1


cdef bint may_run_here(Pool pool, FutureBase future) except -1:
    """Not if it must wait for its key, its delay or the rate, or may have to pause for a retry."""
    option_state = <OptionState>option_state_of(future)
    return not pwq_rate_is_limited(&pool.shared.rate) and (
        option_state is None
        or not (pwq_task_state(&future.task) & PWQ_DEFERRED or option_state.options.retry is not None)
    )


cdef int run_here(Pool pool, FutureBase future) except -1:
    """Run a task that no pool holds."""
    cdef bint failed
    cdef Fate fate = ENDS_NOW
    cdef uint32_t running = PWQ_RUNNING
    if not is_own_worker(pool):
        running |= RUNS_IN_CALLER
    if pwq_task_change(&future.task, PWQ_PHASE, PWQ_PENDING, 0, running) & PWQ_PHASE:
        return 0
    if running & RUNS_IN_CALLER and (overseer := group_callback_of(future)) is not None:
        pwq_task_end(&(<GroupCallback>overseer).tasks.signal, PWQ_DONE)  # a worker may be stalled on it
    pwq_add_u64(&pool.shared.caller_ran, 1)
    option_state = <OptionState>option_state_of(future)
    outcome = call_nested(future, option_state, &failed, &fate)
    if option_state is not None:
        end_attempts(option_state)
    try:
        if failed and fate == ENDS_NOW:
            fail_group(future, outcome)
    finally:
        if fate == ENDS_NOW:
            report_and_announce(future, outcome, failed, record_finish(future, outcome, failed))
        else:
            forget_call(future)
    if failed and isinstance(outcome, KeyboardInterrupt):
        raise outcome  # Ctrl-C is meant for the caller
    return 0


cdef int run_from_queue(Worker worker, FutureBase future) except -1:
    """Returns False if another thread was first to take the task."""
    cdef pwq_nested nested
    cdef bint failed = True
    cdef Fate fate = ENDS_NOW
    cdef Pool pool = worker.pool
    cdef pwq_rate *rate = &pool.shared.rate
    while pwq_rate_is_early(rate) and pwq_task_state(&future.task) & PWQ_QUEUED:
        wait_while(&future.task, PWQ_DONE, 0, NULL, within_a_slice(pwq_rate_next_slot(rate)))
    cdef pwq_step step = pwq_worker_take_nested(&worker.state, &future.task, &nested)
    if nested.has_reference:
        Py_DECREF(future)
    if step == PWQ_STEP_WITHDRAWN:
        return False
    if step != PWQ_STEP_RUN:
        drop_task(pool, future, "expired" if step == PWQ_STEP_EXPIRED else "broken")
        return True
    option_state = <OptionState>option_state_of(future)
    outcome = call_nested(future, option_state, &failed, &fate)
    if fate == WILL_RETRY:
        pwq_worker_set_aside(&worker.state, &nested)
        return True
    if failed and fate == ENDS_NOW:
        fail_group_on_worker(future, outcome)
    if worker.generation == fork_generation:
        pwq_worker_complete_nested(&worker.state, &nested, failed)
    if option_state is not None:
        end_attempts(option_state)
    if fate == FAILED_ALREADY:
        forget_call(future)
        return True
    cdef uint32_t before = 0
    if is_patched("set_exception" if failed else "set_result"):
        finish_through_patch(future, outcome, failed)
    else:
        before = record_finish(future, outcome, failed)
    try:
        report_and_announce(future, outcome, failed, before)
    except BaseException:  # from a callback, and not meant for the task that waits
        report_worker_error()
    return True


cdef int run_apart(Worker worker, FutureBase future, bint is_queued) except -1:
    """Run a task as if the worker were between tasks: it sees nothing of the one around it."""
    global this_threads_caller
    cdef PyObject *caller = this_threads_caller
    context, outer = worker.first_context.copy(), worker.nested
    inner, handled = (*outer, future), handled_exception()
    PyContext_Enter(<PyObject *>context)
    PyErr_SetHandledException(None)
    this_threads_caller = NULL
    with cython.critical_section(worker):
        worker.nested = inner
    awaited = note_waiting_on(worker, None)
    try:
        return run_from_queue(worker, future) if is_queued else run_here(worker.pool, future)
    finally:
        note_waiting_on(worker, awaited)
        with cython.critical_section(worker):
            worker.nested = outer
        this_threads_caller = caller
        PyContext_Exit(<PyObject *>context)
        PyErr_SetHandledException(handled)


cdef bint can_run(Worker worker, FutureBase future) except -1:
    return (
        worker.first_context is not None  # or else it is still in the initializer
        and worker.generation == fork_generation
        and pwq_task_state(&future.task) & (PWQ_QUEUED | PWQ_DEFERRED) == PWQ_QUEUED
        and owns(worker.pool, future)
    )


cdef bint may_go_deeper(Worker worker, uint32_t deepest) noexcept:
    """Of a stack whose size is known, half is left for the innermost task."""
    cdef size_t used = worker.stack_top - stack_position()
    return this_threads_depth < deepest and not 0 < worker.stack_size // 2 < used


cdef bint run_awaited(Worker worker, FutureBase future) except -1:
    if not may_go_deeper(worker, DEEPEST_NESTING):
        raise RecursionError(
            f"tasks that wait for their pool's tasks are nested {this_threads_depth} deep on one "
            "worker; submit them to one group instead of waiting for each"
        )
    return run_apart(worker, future, True)


cdef bint may_nest_by_choice(Pool pool) noexcept:
    return (
        is_own_worker(pool)
        and (<Worker>this_threads_worker).first_context is not None
        and may_go_deeper(<Worker>this_threads_worker, DEEPEST_BY_CHOICE)
    )
