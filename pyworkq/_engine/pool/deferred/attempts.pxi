# Running a task that has an OptionState: its timeout, and whether it is tried again.


cdef timeout_error(Options options):
    return TimeoutError(f"the task ran for longer than its timeout of {options.timeout / 1e9:g} s")


cdef bint may_retry_timeout(OptionState state) noexcept:
    """As far as the timer can tell, which must not call the user's function."""
    classes = state.options.retry_on
    return state.attempts < state.options.max_attempts and (
        classes is None or PyErr_GivenExceptionMatches(TimeoutError, classes)
    )


cdef bint is_still_wanted(OptionState state, FutureBase future) except -1:
    return not (
        pwq_task_state(&future.task) & (KEEP_OUT | STOP_REQUESTED)
        or group_has_stopped(future)
        or pwq_load_u32(&state.pool.stopping)
    )


cdef int time_out(OptionState state, FutureBase future, uint8_t phase, uint32_t attempt) except -1:
    """On the timer: ask the task to stop, and fail its future unless it may be tried again.

    A call that never returns cannot be tried again. So the timer comes back, with the phase
    OVERDUE, once the remaining attempts would have been over.
    """
    cdef GroupState group = None
    cdef uint64_t grace = 0
    pool, options, task = state.pool, state.options, describe(future)
    if task is None:
        return 0
    completion = begin_completion(pool, task, state, timeout_error(options))
    with cython.critical_section(future):
        completion.handle = future.handle
    cdef bint is_last = phase == OVERDUE or not (
        may_retry_timeout(state) and is_still_wanted(state, future)
    )
    verdict = Verdict(completion.error) if not is_last and options.retry_on is None else None
    if not is_last:
        grace = as_nanoseconds(pool.time_for_retries(options.retry, attempt, options.timeout / 1e9))
    elif (callback := group_callback_of(future)) is not None:
        if callback.group.count_again(state, future):
            group = callback.group  # whose block waits until the task has returned
    with cython.critical_section(timer_lock):
        is_running = state.phase == phase and state.attempts == attempt
        if is_running:
            state.phase, state.group = ABANDONED_LATE if is_last else OVERDUE, group
            pwq_task_change(&future.task, 0, 0, 0, TIMED_OUT)
            opened = groups_opened_by(future)
            if state.verdict is not None and state.deadline == 0:
                completion.error = state.verdict.error
            if not is_last:
                state.verdict = completion.verdict = verdict
                state.deadline = pwq_deadline_after(state.deadline, grace)
                arm(state, state.deadline)
    if not is_running:
        return 0 if group is None else group.count_out(state)
    for each in opened:
        completion.unwanted += (<GroupState>each).stop_for_owner()
    return completion.fail() if is_last else 0


cdef bint defer_again(Pool pool, FutureBase future) noexcept:
    """In the section, for a task that this thread has claimed."""
    if pool.refuses_deferrals or not pwq_pool_defer_again(
        pool.shared, &future.task, KEEP_OUT | STOP_REQUESTED
    ):
        return False
    Py_INCREF(future)
    return True


cdef bint defer_for_retry(OptionState state, FutureBase future, error, asked) except -1:
    """After an error that the Retry covers. `asked` is the other side's pause, or None."""
    pool = state.pool
    cdef bint holds_key = asked is not None and state.key is not None
    if holds_key:  # at once, and even after the last attempt
        hold_key(state.key, pwq_deadline_after(timer_now(), as_nanoseconds(asked)))
    if state.attempts >= state.options.max_attempts:
        return False
    if is_still_wanted(state, future):
        pause = max(pool.retry_pause(state.options.retry, state.attempts), asked or 0)
        pool.note_retry(describe(future), error, state.attempts, pause)
        due = pwq_deadline_after(timer_now(), as_nanoseconds(pause))
        with cython.critical_section(timer_lock):
            if defer_again(pool, future):
                pause_until(state, due)
                if holds_key:  # second, so that the timer releases this task before the others
                    hold_key(state.key, due)
                return True
    if pwq_task_state(&future.task) & (KEEP_OUT | STOP_REQUESTED) != KEEP_OUT:
        tell_pool_unfinished(future, True)  # we denied the retry, and not the program
    return False


cdef bint may_start(OptionState state, FutureBase future) noexcept:
    """In the section. The key may have closed while the task was in the run queue."""
    key = state.key
    if is_closed(key) and defer_again(state.pool, future):
        return_to_line(state)
        if state.pool.shared.run_queue.timeout != PWQ_FOREVER:
            arm(state, state.deadline)  # the timer may have come while the task was claimed
        return False
    if state.pool.key_interval:
        key.last_start = timer_now()
        watch_key(key)
    return True


cdef make_attempt(Runner runner, OptionState state, FutureBase future, bint *failed, Fate *fate):
    """As make_call. After WILL_RETRY the task is no longer this thread's."""
    cdef uint64_t timeout = state.options.timeout
    cdef uint8_t phase
    with cython.critical_section(timer_lock):
        if state.key is not None and not may_start(state, future):
            failed[0], fate[0] = False, WILL_RETRY
            return None
        set_phase(state, RUNNING)
        state.future = future
        state.attempts += 1
        if state.attempts > 1:
            pwq_add_u64(&state.pool.retried, 1)
        state.accepted_at = state.accepted_at or future.task.queued_at
        remove_link(&state.in_chain)
        if timeout == PWQ_FOREVER:
            disarm(state)
        else:
            state.deadline = pwq_deadline_after(timer_now(), timeout)
            arm(state, state.deadline)
        has_followers = state.key is not None and give_turns(state.key)
    if has_followers:
        follow_up_release(state.pool)
    outcome = call_through(runner, future, failed)
    if state.generation != fork_generation:
        return outcome
    with cython.critical_section(timer_lock):
        phase, state.phase = state.phase, UNSEEN
        verdict, state.verdict = state.verdict, None
        disarm(state)
    if phase != RUNNING:
        pwq_task_change(&future.task, 0, 0, TIMED_OUT, 0)
    cdef bint is_interrupted = failed[0] and is_meant_for_caller(outcome)
    if phase == ABANDONED_LATE:
        failed[0], fate[0] = True, FAILED_ALREADY
        return outcome if is_interrupted else None
    if is_interrupted:
        return outcome
    try:
        # The timer may have been kept waiting for the GIL.
        if phase == OVERDUE or (timeout != PWQ_FOREVER and timer_now() >= state.deadline):
            failed[0], outcome = True, timeout_error(state.options)
        if verdict is not None:
            is_covered, asked = verdict.decide(state)
            outcome = verdict.error
        elif failed[0] and (
            state.attempts < state.options.max_attempts
            or (state.options.has_retry_after and state.key is not None)
        ):
            is_covered, asked = state.pool.judge_failure(state.options.retry, outcome)
        else:
            return outcome
        if is_covered and defer_for_retry(state, future, outcome, asked):
            fate[0] = WILL_RETRY
    except BaseException as error:
        failed[0], outcome = True, error
    return outcome


cdef void end_attempts(OptionState state) noexcept:
    """Once the task's room is free: pass its key on, and let its group end."""
    end_option_state(state)
    if state.group is not None:
        state.group.count_out(state)
