# Running a task that has a schedule: its timeout, and whether it is tried again.


cdef timeout_error(Options options):
    return TimeoutError(f"the task ran for longer than its timeout of {options.timeout / 1e9:g} s")


cdef bint may_retry(Schedule schedule, FutureBase future, error) except -1:
    retry = schedule.options.retry
    return (
        retry is not None
        and schedule.attempts < retry.attempts
        and PyErr_GivenExceptionMatches(error, retry.on)
        and not pwq_task_state(&future.task) & (KEEP_OUT | STOP_REQUESTED)
        and not group_has_stopped(future)
        and not pwq_load_u32(&schedule.pool.stopping)
    )


cdef int time_out(Schedule schedule, FutureBase future, uint32_t attempt) except -1:
    """On the timer. Tell the task to stop and, unless it will be tried again, fail its future."""
    cdef TaskSet group = None
    pool, task = schedule.pool, describe(future)
    if task is None:
        return 0
    aftermath = owe_aftermath(pool, task, schedule, timeout_error(schedule.options))
    with cython.critical_section(future):
        aftermath.handle = future.handle
    cdef bint is_last = not may_retry(schedule, future, aftermath.error)
    cdef Overseer overseer = overseer_of(future) if is_last else None
    if overseer is not None and overseer.tasks.count_again(schedule, future):
        group = overseer.tasks  # whose block waits until the task has returned
    with cython.critical_section(timetable):
        is_running = schedule.phase == RUNNING and schedule.attempts == attempt
        if is_running:
            schedule.phase = ABANDONED_LATE if is_last else OVERDUE
            schedule.group = group
            pwq_task_change(&future.task, 0, 0, 0, TIMED_OUT)
            opened = groups_opened_by(future)
    if not is_running:
        return 0 if group is None else group.count_out(schedule)
    for tasks in opened:
        aftermath.unwanted += (<TaskSet>tasks).stop_for_owner()
    return aftermath.fail() if is_last else 0


cdef bint hold_for_retry(Schedule schedule, FutureBase future) except -1:
    cdef uint64_t pause = as_nanoseconds(schedule.options.retry._pause_after(schedule.attempts))
    with cython.critical_section(timetable):
        if schedule.pool.gate_is_shut or not pwq_pool_hold_again(
            schedule.pool.shared, &future.task, KEEP_OUT | STOP_REQUESTED
        ):
            return False
        Py_INCREF(future)
        pause_until(schedule, pwq_deadline_after(timer_now(), pause))
    return True


cdef make_attempt(Schedule schedule, FutureBase future, bint *failed, Fate *fate):
    """As make_call. After HELD_AGAIN the task is no longer this thread's."""
    cdef uint64_t timeout = schedule.options.timeout
    cdef uint8_t phase
    with cython.critical_section(timetable):
        schedule.future, schedule.phase = future, RUNNING
        schedule.attempts += 1
        schedule.accepted_at = schedule.accepted_at or future.task.queued_at
        if timeout == PWQ_FOREVER:
            unset_alarm(schedule)
        else:
            schedule.deadline = pwq_deadline_after(timer_now(), timeout)
            set_alarm(schedule, schedule.deadline)
        has_followers = schedule.key is not None and give_turns(schedule.key)
    if has_followers:
        follow_up_release(schedule.pool)
    outcome = make_call(future, failed)
    if schedule.generation != fork_generation:
        return outcome
    with cython.critical_section(timetable):
        phase, schedule.phase = schedule.phase, UNSEEN
        unset_alarm(schedule)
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
        if phase == OVERDUE or (timeout != PWQ_FOREVER and timer_now() >= schedule.deadline):
            failed[0], outcome = True, timeout_error(schedule.options)
        if failed[0] and may_retry(schedule, future, outcome) and hold_for_retry(schedule, future):
            fate[0] = HELD_AGAIN
    except BaseException as error:
        failed[0], outcome = True, error
    return outcome


cdef void end_attempts(Schedule schedule) noexcept:
    """Once the task's room is free: pass its key on, and let its group end."""
    end_schedule(schedule)
    if schedule.group is not None:
        schedule.group.count_out(schedule)
