# How a task gets into a pool.

cdef pwq_spin room_spin


cdef inline bint check_admission(Pool pool, FutureBase future, pwq_status status) except -1:
    """Follow up an attempt that was given a reference. Returns False if there was no room."""
    if status == PWQ_OK:
        if must_grow_now(pool):
            grow_for(pool, future)
        return True
    Py_DECREF(future)
    if status == PWQ_CLOSED:
        raise pool.closed_error()
    if status == PWQ_NO_MEMORY:
        grow_for(pool, None)  # another submit may have missed its demand while ours came and went
        raise MemoryError()
    return False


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
    return check_admission(pool, future, pwq_pool_overfill(pool.shared, mine, &future.task))


cdef bint replace_oldest(Pool pool, FutureBase future) except -1:
    cdef pwq_hazards *mine = my_hazards()
    cdef pwq_task *oldest
    cdef cbool claimed
    cdef pwq_status status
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
    with cython.critical_section(future):
        if pwq_task_state(&future.task) & (PWQ_PHASE | KEEP_OUT) != PWQ_PENDING:
            return True
        Py_INCREF(future)
        status = pwq_pool_line_up(pool.shared, mine, &future.task, from_worker)
    return check_admission(pool, future, status)


cdef bint leave_line(Pool pool, FutureBase future, bint only_if_deadlocked) except -1:
    drop_expired_for_line(pool)
    if not pwq_pool_leave_line(pool.shared, my_hazards(), &future.task, only_if_deadlocked):
        return False
    Py_DECREF(future)
    return True


cdef bint is_own_worker(Pool pool) noexcept:
    if this_threads_worker == NULL:
        return False
    worker = <Worker>this_threads_worker
    return worker.pool is pool and worker.generation == fork_generation


cdef int nudge_others(Worker last) except -1:
    cdef Worker worker
    for worker in last.pool.members.copy():
        with cython.critical_section(worker):
            if worker is not last and worker.stalled_on != NULL:
                pwq_task_change(worker.stalled_on, 0, 0, 0, NUDGED)
    return 0


cdef wait_for_room(Pool pool, FutureBase future, uint64_t deadline):
    cdef bint from_worker = is_own_worker(pool)
    cdef bint stalls = from_worker and deadline == PWQ_FOREVER
    cdef ThreadState me = None if this_threads_worker == NULL else <ThreadState>this_threads_worker
    outer = None if me is None else note_waiting_on(me, future)
    if stalls:
        pwq_add_u64(&pool.blocked_for_ever, 1)
    try:
        if not line_up(pool, future, from_worker):
            return "deadlock"
        if stalls and <uint32_t>pwq_load_u64(&pool.stalls):
            nudge_others(<Worker>this_threads_worker)
        if pwq_task_state(&future.task) & PWQ_WAITING:
            give_way(pacing_pool_of(future), deadline)
        # Nobody announces that a task has expired, or that a resize has left only blocked workers.
        polls = from_worker or pool.shared.backlog.timeout != PWQ_FOREVER
        while not wait_while(
            &future.task, PWQ_WAITING, PWQ_WAITING, &room_spin,
            within_a_slice(deadline) if polls else deadline,
        ):
            drop_expired_for_line(pool)
            if has_passed(deadline) and leave_line(pool, future, False):
                return "timeout"
            if from_worker and leave_line(pool, future, True):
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
