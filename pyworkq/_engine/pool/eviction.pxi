# How a task that will not run gets out of a pool.


cdef int refuse_waiting(Pool pool, uint32_t unless) except -1:
    """Fail the tasks that wait for room, but for those with any of the flags `unless`."""
    if not pwq_pool_has_waiting(pool.shared):
        return 0
    cdef pwq_hazards *mine = my_hazards()
    cdef uint32_t i, size = pwq_load_u32(&pool.shared.waiting) + 1
    cdef pwq_task **tasks = <pwq_task **>calloc(size, sizeof(pwq_task *))
    cdef pwq_task *one_task
    cdef pwq_batch batch = pwq_batch(unless, tasks, size, 0)
    if tasks == NULL:
        batch.tasks, batch.size = &one_task, 1
    first_error = None
    while pwq_pool_evict_waiting(pool.shared, mine, &batch):
        for i in range(batch.count):
            try:
                refuse_as_closed(pool, adopt(batch.tasks[i]))
            except BaseException as error:
                first_error = error if first_error is None else first_error
    free(tasks)
    if first_error is not None:
        raise first_error
    return 0


cdef int refuse_as_closed(Pool pool, FutureBase future) except -1:
    try:
        error = pool.closed_error()
    except BaseException as interruption:
        finish_unstarted(future, interruption, True)
        raise
    return finish_unstarted(future, error, True)


cdef int close_pool(Pool pool) except -1:
    pwq_pool_close(pool.shared)
    return refuse_waiting(pool, 0)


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


cdef FutureBase evict_from_run_queue(Pool pool, pwq_exit exit, bint only_if_expired):
    cdef pwq_hazards *mine = my_hazards()
    cdef pwq_task *task
    cdef cbool claimed
    while (task := pwq_pool_evict(pool.shared, mine, exit, only_if_expired, &claimed)) != NULL:
        if (future := receive_evicted(task, claimed)) is not None:
            pwq_task_change(&future.task, 0, 0, 0, EVICTED)
            return future
    return None


cdef FutureBase evict(Pool pool, pwq_exit exit):
    """Take out one task that has not started, and leave its future pending."""
    cdef int level
    future = evict_from_run_queue(pool, exit, False)
    if future is not None or pool.keys is None:
        return future
    for level in range(PWQ_LEVELS):
        if (future := take_deferred(pool, level, PWQ_FOREVER)) is not None:
            pwq_pool_release_capacity(pool.shared, my_hazards(), exit)
            pwq_task_change(&future.task, 0, 0, 0, EVICTED)
            return future
    return evict_from_run_queue(pool, exit, False)  # the timer may have released one meanwhile


def accepted_at(FutureBase future not None):
    state = <OptionState>option_state_of(future)
    return (state is not None and state.accepted_at) or future.task.queued_at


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
    future = evict_from_run_queue(pool, PWQ_AS_DROPPED, True)
    if future is None:
        return False
    drop_task(pool, future, "expired")
    return True


cdef int drop_expired_for_waiting(Pool pool) except -1:
    while pool.shared.run_queue.timeout != PWQ_FOREVER and pwq_pool_has_waiting(pool.shared):
        if not drop_expired(pool):
            break
    return 0


cdef void refuse_deferrals(Pool pool) noexcept:
    with cython.critical_section(timer_lock):
        pool.refuses_deferrals = True


cdef int evict_all(Pool pool, list futures) except -1:
    """Add the futures of all the tasks that have not started, oldest first."""
    cdef Py_ssize_t first = len(futures)
    future = None
    if pwq_pool_closed(pool.shared):
        refuse_deferrals(pool)
    with cython.critical_section(timer_lock):
        pool.evictions += 1
    pwq_transit_await(pool.shared)
    try:
        while (future := evict(pool, PWQ_AS_CANCELLED)) is not None:
            futures.append(future)
        if pool.keys is not None or pwq_load_u32(&pool.shared.run_queue.other_levels):
            futures[first:] = sorted(futures[first:], key=accepted_at)
    finally:
        pwq_transit_await(pool.shared)
        with cython.critical_section(timer_lock):
            pool.evictions -= 1
        if future is not None:  # the loop failed while it had this one
            cancel_future(future)
        give_all_turns(pool)
    return 0


cdef int cancel_evicted(_context, future) except -1:
    return cancel_future(<FutureBase>future)


def cancel_queued(list pools not None, before_cancelling=None):
    """Cancel every task of these pools that has not started.

    All are taken out first, since a callback may free a worker, which would start the next one.
    """
    cdef list futures = []
    try:
        for pool in pools:
            evict_all(<Pool?>pool, futures)
            pool.cancel_unqueued()
        for future in futures:
            tell_pool_unfinished(<FutureBase>future, False)
        if before_cancelling is not None:
            before_cancelling()
    finally:
        call_for_each(futures, cancel_evicted, None)


cdef Py_ssize_t cancel_delayed(Pool pool) except -1:
    """For a closed pool: start no more retries, nor any task that has a delay."""
    cdef list futures = []
    cdef int level
    with cython.critical_section(timer_lock):
        pool.refuses_deferrals = True
        defer_admitted(pool)
        for level in range(PWQ_LEVELS):  # those at a key first, so that no key passes to them
            add_delayed(&pool.at_key[level], futures)
        for level in range(PWQ_LEVELS):
            add_delayed(&pool.paused[level], futures)
        add_delayed(&pool.released, futures)
    for future in futures:
        pwq_task_change(&(<FutureBase>future).task, PWQ_QUEUED, PWQ_QUEUED, 0, EVICTED)
    call_for_each(futures, cancel_evicted, None)
    return len(futures)


cdef fail_abandoned(Pool pool, error):
    """Fail the queued tasks of a pool that has no worker, and could not start one."""
    while pwq_load_u32(&pool.shared.workers) == 0:
        if (future := evict(pool, PWQ_AS_DROPPED)) is None:
            break
        drop_task(pool, future, error)
