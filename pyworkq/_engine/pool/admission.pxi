# How a task gets into a pool.

cdef pwq_spin room_spin


cdef bint follow_up_unqueued(Pool pool, FutureBase future, pwq_status status) except -1:
    if status == PWQ_FULL and pool.has_had_keys:
        if (status := admit_for_idle_worker(pool, future)) == PWQ_OK:
            return check_admission(pool, future, status)
    if status == PWQ_KEPT:
        state = <OptionState>option_state_of(future)
        with cython.critical_section(timer_lock):
            is_too_late = pool.refuses_deferrals  # so whoever emptied the pool has missed the task
            if state is not None and not is_too_late:
                arrive(state, future, False)
        if is_too_late and refuse_after_all(future):
            raise pool.closed_error()
        if must_follow_up(pool):
            grow_for(pool, future)
        return True
    Py_DECREF(future)
    if status == PWQ_CLOSED:
        raise pool.closed_error()
    if status == PWQ_NO_MEMORY:
        grow_for(pool, None)  # another submit may have missed its demand while ours came and went
        raise MemoryError()
    return False


cdef inline bint check_admission(Pool pool, FutureBase future, pwq_status status) except -1:
    """Follow up an attempt that was given a reference. Returns False if there was no room."""
    if status == PWQ_OK:
        if must_follow_up(pool):
            grow_for(pool, future)
        return True
    return follow_up_unqueued(pool, future, status)


cpdef PoolState submitters_pool():
    """The pool of the task or callback that this thread is running, or None."""
    if this_threads_inline_task != NULL:
        return pool_of_task(<FutureBase>this_threads_inline_task)
    return this_threads_pool()


cdef inline bint admit(Pool pool, FutureBase future) except -1:
    cdef pwq_hazards *mine = my_hazards()
    if pwq_load_u32(&pool.is_draining) and not pool.is_follow_up(submitters_pool()):
        raise pool.closed_error()
    if pool.has_user_code:
        remember_handle(pool, future.handle)
    fair_note_task_event()
    Py_INCREF(future)
    share_reference(future)
    return check_admission(pool, future, pwq_pool_submit(pool.shared, mine, &future.task))


cdef bint owns(Pool pool, FutureBase future) except -1:
    """Whether the future's task is the pool's, and has yet to be let go of."""
    phase_of(future)
    return pool_of_task(future) is pool


cdef FutureBase refused_future(Pool pool, Task task, bint may_be_cancelled=False):
    """A group may cancel its task at any time from just before it waits or runs."""
    future = <FutureBase?>task.future
    if (
        future is None
        or not owns(pool, future)
        or phase_of(future) != PWQ_PENDING
        or pwq_task_state(&future.task) & (PWQ_QUEUED | PWQ_WAITING)
    ) and not (may_be_cancelled and future is not None and phase_of(future) == PWQ_CANCELLED):
        raise ValueError("the task is not one that this pool has just refused")
    return future


cdef int force_enqueue(Pool pool, FutureBase future) except -1:
    cdef pwq_hazards *mine = my_hazards()
    Py_INCREF(future)
    return check_admission(pool, future, pwq_pool_force_enqueue(pool.shared, mine, &future.task))


cdef FutureBase deferred_task_to_discard(Pool pool, FutureBase newcomer):
    """If the oldest task of the lowest priority is deferred, take it, but not its room."""
    cdef int level, highest = pwq_level_of(pwq_task_state(&newcomer.task))
    cdef uint64_t queued_at
    cdef pwq_run_queue *run_queue = &pool.shared.run_queue
    if pwq_pool_closed(pool.shared) or not pwq_pool_deferred(pool.shared):
        return None
    if pwq_pool_occupancy(pool.shared) <= pwq_load_u32(&pool.shared.max_workers):
        return None
    for level in range(PWQ_LOW, highest - 1, -1):
        queued_at = pwq_run_queue_first_arrival(run_queue, my_hazards(), <pwq_level>level)
        future = take_deferred(pool, level, queued_at)
        if future is not None or queued_at != PWQ_FOREVER:
            return future
    return None


cdef bint replace_oldest(Pool pool, FutureBase future) except -1:
    cdef pwq_hazards *mine = my_hazards()
    cdef pwq_task *oldest
    cdef cbool claimed
    cdef pwq_status status
    if (evicted := deferred_task_to_discard(pool, future)) is not None:
        Py_INCREF(future)
        status = pwq_pool_force_enqueue(pool.shared, mine, &future.task)
        pwq_pool_release_capacity(pool.shared, mine, PWQ_AS_DROPPED)
        try:
            return check_admission(pool, future, status)
        finally:
            drop_task(pool, evicted, "discarded")
    while True:
        Py_INCREF(future)
        status = pwq_pool_replace_oldest(pool.shared, mine, &future.task, &oldest, &claimed)
        evicted = receive_evicted(oldest, claimed)
        try:
            if check_admission(pool, future, status):
                return True
        finally:
            if evicted is not None:
                drop_task(pool, evicted, "discarded")
        if oldest == NULL:
            return False


cdef int join_wait_queue(Pool pool, FutureBase future) except -1:
    cdef pwq_hazards *mine = my_hazards()
    cdef uint32_t flags = 0 if submitters_pool() is None else FROM_TASK
    # A group or a user's policy may have passed the future to a thread that cancels it.
    state = <OptionState>option_state_of(future)
    if not pwq_task_state(&future.task) & PWQ_DEFERRED:
        state = None
    also = future if state is None else timer_lock
    with cython.critical_section(future, also):
        if pwq_task_change(&future.task, 0, 0, 0, flags) & (PWQ_PHASE | KEEP_OUT) != PWQ_PENDING:
            return 0
        Py_INCREF(future)
        status = pwq_pool_join_wait_queue(pool.shared, mine, &future.task)
        if status == PWQ_OK and state is not None:
            arrive(state, future, True)
    check_admission(pool, future, status)
    return pool.has_had_keys and check_idle_workers(pool)


cdef bint leave_wait_queue(Pool pool, FutureBase future) except -1:
    drop_expired_for_waiting(pool)
    if not pwq_pool_leave_wait_queue(pool.shared, my_hazards(), &future.task):
        return False
    forget_waiting(<OptionState>option_state_of(future))
    Py_DECREF(future)
    return True


cdef bint may_exceed_bound(Worker worker, GroupState group) except -1:
    """Whether a worker may queue one more of a group's tasks, although there is no room.

    In a crawl every task submits a few more, so workers that waited for room would wait for each
    other. But a task that submits without end must wait. So each task may queue the group's
    `allowance` past the bound. That is zero until the group fans out, and doubles at each deadlock.
    """
    cdef FutureBase current = current_of(worker)
    cdef uint64_t identity = 0
    if current is not None:
        identity = <uintptr_t><PyObject *>current ^ current.task.queued_at
        if pwq_task_state(&current.task) & FANNED_OUT and not pwq_load_u64(&group.allowance):
            raise_allowance(worker.pool, group, 0)
    if worker.forced_by != identity:
        worker.forced_by, worker.forced = identity, 0
    if worker.forced >= pwq_load_u64(&group.allowance):
        return False
    worker.forced += 1
    return True


cdef wait_for_room(Pool pool, FutureBase future, uint64_t deadline):
    """Returns None once the task has room or has been cancelled, or else why it was refused."""
    cdef FutureWait wait = None
    cdef bint has_left
    callback = group_callback_of(future)
    cdef bint is_never_refused = callback is not None and is_own_worker(pool)
    if is_never_refused and may_exceed_bound(<Worker>this_threads_worker, callback.group):
        force_enqueue(pool, future)
        return None
    try:
        if callback is not None:  # so that a stop of the group ends the wait
            callback.group.publish(future)
        join_wait_queue(pool, future)
        if pwq_task_state(&future.task) & PWQ_WAITING:
            give_way(throttling_pool_of(future), deadline)
        if this_threads_worker == NULL:
            has_left = wait_while(&future.task, PWQ_WAITING, PWQ_WAITING, &room_spin, deadline)
        else:
            wait = wait_for(future, FOR_ROOM)
            has_left = block_on(<Worker>this_threads_worker, wait, &room_spin, deadline)
        if not has_left or (wait is not None and wait.is_refused):
            if not (is_never_refused and force_admit(pool, future)):
                if leave_wait_queue(pool, future):
                    return "deadlock" if has_left else "timeout"
    except BaseException:
        cancel_future(future)
        raise
    if pwq_task_state(&future.task) & PWQ_ADMITTED or not (
        pwq_pool_closed(pool.shared) or pwq_load_u32(&pool.is_draining)
    ):
        return None
    error = pool.closed_error()
    finish_unstarted(future, error, True)  # unless the closing thread is first
    raise exception_of(future) or error  # the same object, which a group reports once
