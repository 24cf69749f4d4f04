# Running a task that has a option_state: its timeout, and whether it is tried again.


cdef timeout_error(Options options):
    return TimeoutError(f"the task ran for longer than its timeout of {options.timeout / 1e9:g} s")


cdef bint may_retry(OptionState option_state, FutureBase future, error) except -1:
    retry = option_state.options.retry
    return (
        retry is not None
        and option_state.attempts < retry.attempts
        and PyErr_GivenExceptionMatches(error, retry.on)
        and not pwq_task_state(&future.task) & (KEEP_OUT | STOP_REQUESTED)
        and not group_has_stopped(future)
        and not pwq_load_u32(&option_state.pool.stopping)
    )


cdef int time_out(OptionState option_state, FutureBase future, uint32_t attempt) except -1:
    """On the timer. Tell the task to stop and, unless it will be tried again, fail its future."""
    cdef GroupState group = None
    pool, task = option_state.pool, describe(future)
    if task is None:
        return 0
    aftermath = owe_aftermath(pool, task, option_state, timeout_error(option_state.options))
    with cython.critical_section(future):
        aftermath.handle = future.handle
    cdef bint is_last = not may_retry(option_state, future, aftermath.error)
    cdef GroupCallback overseer = group_callback_of(future) if is_last else None
    if overseer is not None and overseer.tasks.count_again(option_state, future):
        group = overseer.tasks  # whose block waits until the task has returned
    with cython.critical_section(timer_lock):
        is_running = option_state.phase == RUNNING and option_state.attempts == attempt
        if is_running:
            option_state.phase = ABANDONED_LATE if is_last else OVERDUE
            option_state.group = group
            pwq_task_change(&future.task, 0, 0, 0, TIMED_OUT)
            opened = groups_opened_by(future)
    if not is_running:
        return 0 if group is None else group.count_out(option_state)
    for tasks in opened:
        aftermath.unwanted += (<GroupState>tasks).stop_for_owner()
    return aftermath.fail() if is_last else 0


cdef bint defer_for_retry(OptionState option_state, FutureBase future) except -1:
    cdef uint64_t pause = as_nanoseconds(option_state.options.retry._pause_after(option_state.attempts))
    with cython.critical_section(timer_lock):
        if option_state.pool.gate_is_shut or not pwq_pool_defer_again(
            option_state.pool.shared, &future.task, KEEP_OUT | STOP_REQUESTED
        ):
            return False
        Py_INCREF(future)
        pause_until(option_state, pwq_deadline_after(timer_now(), pause))
    return True


cdef make_attempt(OptionState option_state, FutureBase future, bint *failed, Fate *fate):
    """As make_call. After WILL_RETRY the task is no longer this thread's."""
    cdef uint64_t timeout = option_state.options.timeout
    cdef uint8_t phase
    with cython.critical_section(timer_lock):
        option_state.future, option_state.phase = future, RUNNING
        option_state.attempts += 1
        option_state.accepted_at = option_state.accepted_at or future.task.queued_at
        if timeout == PWQ_FOREVER:
            disarm(option_state)
        else:
            option_state.deadline = pwq_deadline_after(timer_now(), timeout)
            arm(option_state, option_state.deadline)
        has_followers = option_state.key is not None and give_turns(option_state.key)
    if has_followers:
        follow_up_release(option_state.pool)
    outcome = make_call(future, failed)
    if option_state.generation != fork_generation:
        return outcome
    with cython.critical_section(timer_lock):
        phase, option_state.phase = option_state.phase, UNSEEN
        disarm(option_state)
    if phase != RUNNING:
        pwq_task_change(&future.task, 0, 0, TIMED_OUT, 0)
    cdef bint is_interrupted = failed[0] and isinstance(outcome, KeyboardInterrupt)
    if phase == ABANDONED_LATE:
        failed[0], fate[0] = True, FAILED_ALREADY
        return outcome if is_interrupted else None
    if is_interrupted:
        return outcome
    try:
        # The timer may have been kept waiting for the GIL.
        if phase == OVERDUE or (timeout != PWQ_FOREVER and timer_now() >= option_state.deadline):
            failed[0], outcome = True, timeout_error(option_state.options)
        if failed[0] and may_retry(option_state, future, outcome) and defer_for_retry(option_state, future):
            fate[0] = WILL_RETRY
    except BaseException as error:
        failed[0], outcome = True, error
    return outcome


cdef void end_attempts(OptionState option_state) noexcept:
    """Once the task's room is free: pass its key on, and let its group end."""
    end_option_state(option_state)
    if option_state.group is not None:
        option_state.group.count_out(option_state)
