# How a task that will not run gets out of a pool.


cdef int close_pool(Pool pool) except -1:
    cdef pwq_task *task
    pwq_pool_close(pool.shared)
    if not pwq_pool_has_waiting(pool.shared):
        return 0
    while True:
        error = pool.closed_error()  # first, since it can fail
        task = pwq_pool_evict_waiting(pool.shared, my_hazards())
        if task == NULL:
            return 0
        finish_unstarted(adopt(task), error, True)


cdef FutureBase receive_evicted(pwq_task *task, bint claimed):
    """Take over a task that left the queue unrun. Returns its future, if that is ours to end."""
    if task == NULL:
        return None
    if task.native == NULL or task.native.release == NULL:
        future = adopt(task)
        return future if claimed else None
    if claimed:
        pwq_task_end(task, PWQ_CANCELLED)
    task.native.release(task)
    return None


cdef FutureBase evict(Pool pool, pwq_exit exit, bint only_if_expired):
    cdef pwq_hazards *mine = my_hazards()
    cdef pwq_task *task
    cdef cbool claimed
    cdef int level
    while (task := pwq_pool_evict(pool.shared, mine, exit, only_if_expired, &claimed)) != NULL:
        future = receive_evicted(task, claimed)
        if future is not None:
            pwq_task_change(&future.task, 0, 0, 0, EVICTED)
            return future
    for level in range(0 if only_if_expired else PWQ_LEVELS):
        if pool.keys is not None and (future := take_deferred(pool, level, PWQ_FOREVER)) is not None:
            pwq_pool_release_capacity(pool.shared, mine, exit)
            pwq_task_change(&future.task, 0, 0, 0, EVICTED)
            return future
    return None


cdef uint64_t accepted_at(FutureBase future) except? 0:
    option_state = <OptionState>option_state_of(future)
    return future.task.queued_at if option_state is None else (
        option_state.accepted_at or future.task.queued_at
    )


def age_order(Task task not None):
    return accepted_at(task.future)


cdef int drop_task(Pool pool, FutureBase future, reason) except -1:
    try:
        task = describe(future)
        if task is not None:
            pool.drop(task, reason)
    except BaseException as error:
        finish_unstarted(future, error, True)
        raise
    return 0


cdef bint drop_expired(Pool pool) except -1:
    future = evict(pool, PWQ_AS_DROPPED, True)
    if future is None:
        return False
    drop_task(pool, future, "expired")
    return True


cdef int drop_expired_for_waiting(Pool pool) except -1:
    while pool.shared.run_queue.timeout != PWQ_FOREVER and pwq_pool_has_waiting(pool.shared):
        if not drop_expired(pool):
            break
    return 0


cdef void shut_gate(Pool pool) noexcept:
    """From now on no task is let through it, or tried again."""
    with cython.critical_section(timer_lock):
        pool.gate_is_shut = True


cdef int cancel_queued(Pool pool, list described) except -1:
    # All are taken out first: a callback may let a worker in, which would start the next one.
    cdef list futures = []
    future = interruption = None
    shut_gate(pool)
    pwq_transit_await(pool.shared)
    try:
        while (future := evict(pool, PWQ_AS_CANCELLED, False)) is not None:
            futures.append(future)
            if described is not None and (task := describe(future)) is not None:
                described.append(task)
        if described and (pool.keys is not None or pwq_load_u32(&pool.shared.run_queue.other_levels)):
            described.sort(key=age_order)
    finally:
        pwq_transit_await(pool.shared)
        for each in futures:
            try:
                cancel_future(<FutureBase>each)
            except BaseException as error:
                interruption = interruption or [error]
        if future is not None:  # the loop failed while it held this one
            cancel_future(future)
    if interruption:
        raise interruption.pop()
    return 0


cdef fail_abandoned(Pool pool, error):
    while pwq_load_u32(&pool.shared.workers) == 0:
        future = evict(pool, PWQ_AS_DROPPED, False)
        if future is None:
            break
        drop_task(pool, future, error)
