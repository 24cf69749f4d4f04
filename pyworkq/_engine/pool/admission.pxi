# How a task gets into a pool.

cdef pwq_spin room_spin


cdef bint follow_up_unqueued(Pool pool, FutureBase future, pwq_status status) except -1:
    if status == PWQ_KEPT:
        option_state = <OptionState>option_state_of(future)
        with cython.critical_section(timer_lock):
            if option_state is not None:
                arrive(option_state, future, False)
            is_too_late = pool.gate_is_shut
        if is_too_late and withdraw(future):  # so the drain has missed it
            cancel_future(future)
            raise pool.closed_error()
        if <uint32_t>pwq_load_u64(&pool.stalls):
            wake_blocked(pool, None)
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


cdef inline bint admit(Pool pool, FutureBase future) except -1:
    cdef pwq_hazards *mine = my_hazards()
    if pwq_load_u32(&interpreter_exiting):
        raise pool.closed_error()
    if pool.has_user_code:
        remember_handle(pool, future.handle)
    Py_INCREF(future)
    share_reference(future)
    return check_admission(pool, future, pwq_pool_submit(pool.shared, mine, &future.task))


cdef bint owns(Pool pool, FutureBase future) except -1:
    """Whether the future's task is the pool's, and has yet to be let go of."""
    phase_of(future)
    with cython.critical_section(future):
        handle = future.handle
    return handle is not None and handle.pool is pool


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


cdef int overfill(Pool pool, FutureBase future) except -1:
    cdef pwq_hazards *mine = my_hazards()
    Py_INCREF(future)
    return check_admission(pool, future, pwq_pool_force_enqueue(pool.shared, mine, &future.task))


cdef FutureBase deferred_task_to_discard(Pool pool, FutureBase newcomer):
    """If the oldest task of the lowest priority is held, take it, but leave its room taken."""
    cdef int level, highest = pwq_level_of(pwq_task_state(&newcomer.task))
    cdef uint64_t queued_at
    if pwq_pool_closed(pool.shared) or not pwq_pool_deferred(pool.shared):
        return None
    if pwq_pool_occupancy(pool.shared) <= pwq_load_u32(&pool.shared.max_workers):
        return None
    for level in range(PWQ_LOW, highest - 1, -1):
        queued_at = pwq_run_queue_first_arrival(&pool.shared.run_queue, my_hazards(), <pwq_level>level)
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


cdef bint line_up(Pool pool, FutureBase future, bint from_worker) except -1:
    """Returns False if that would leave every worker blocked."""
    cdef pwq_hazards *mine = my_hazards()
    grow_for(pool, None)  # a worker that another submit is about to start counts against deadlock
    # A group or a user's policy may have shown the future to a thread that cancels it.
    option_state = <OptionState>option_state_of(future) if pwq_task_state(&future.task) & PWQ_DEFERRED else None
    also = future if option_state is None else timer_lock
    with cython.critical_section(future, also):
        if pwq_task_state(&future.task) & (PWQ_PHASE | KEEP_OUT) != PWQ_PENDING:
            return True
        Py_INCREF(future)
        status = pwq_pool_join_wait_queue(pool.shared, mine, &future.task, from_worker)
        if status == PWQ_OK and option_state is not None:
            arrive(option_state, future, True)
    return check_admission(pool, future, status)


cdef bint leave_wait_queue(Pool pool, FutureBase future, bint only_if_deadlocked) except -1:
    drop_expired_for_waiting(pool)
    if not pwq_pool_leave_wait_queue(pool.shared, my_hazards(), &future.task, only_if_deadlocked):
        return False
    forget_waiting(<OptionState>option_state_of(future))
    Py_DECREF(future)
    return True


cdef bint is_own_worker(Pool pool) noexcept:
    if this_threads_worker == NULL:
        return False
    worker = <Worker>this_threads_worker
    return worker.pool is pool and worker.generation == fork_generation


cdef wait_for_room(Pool pool, FutureBase future, uint64_t deadline):
    cdef bint from_worker = is_own_worker(pool)
    cdef bint stalls = from_worker and deadline == PWQ_FOREVER
    cdef uint64_t stuck_at = PWQ_FOREVER, was_stuck_at
    cdef ThreadState me = None if this_threads_worker == NULL else <ThreadState>this_threads_worker
    outer = None if me is None else note_waiting_on(me, future)
    if stalls:
        pwq_add_u64(&pool.blocked_for_ever, 1)
    try:
        if not line_up(pool, future, from_worker):
            return "deadlock"
        if stalls and <uint32_t>pwq_load_u64(&pool.stalls):
            wake_blocked(pool, <Worker>this_threads_worker)
        if pwq_task_state(&future.task) & PWQ_WAITING:
            give_way(throttling_pool_of(future), deadline)
        # Nobody announces that a resize has left only blocked workers.
        while not wait_while(
            &future.task, PWQ_WAITING, PWQ_WAITING, &room_spin,
            within_a_slice(deadline) if from_worker else deadline,
        ):
            if has_passed(deadline) and leave_wait_queue(pool, future, False):
                return "timeout"
            if from_worker:
                # Twice, and with no task ending in between: a key takes a moment to pass on.
                stuck_at, was_stuck_at = progress_of(pool), stuck_at
                if not room_cannot_come(pool, stuck_at):
                    stuck_at = PWQ_FOREVER
                if leave_wait_queue(pool, future, stuck_at != was_stuck_at or stuck_at == PWQ_FOREVER):
                    return "deadlock"
    except BaseException:
        cancel_future(future)
        raise
    finally:
        if me is not None:
            note_waiting_on(me, outer)
        if stalls and is_own_worker(pool):  # not after a fork
            pwq_add_u64(&pool.blocked_for_ever, <uint64_t>-1)
    if pwq_pool_closed(pool.shared) and not pwq_task_state(&future.task) & PWQ_ADMITTED:
        error = pool.closed_error()
        finish_unstarted(future, error, True)  # unless the closing thread is first
        raise exception_of(future) or error  # the same object, which a group reports once
    return None
