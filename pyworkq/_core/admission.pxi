# How a task gets into a pool, and how one that will not run gets out.

cdef pwq_spin room_spin


cdef FutureBase prepare_task(PoolHandle handle, fn, tuple args, dict kwargs):
    if handle.pool.adapts_tasks:
        fn, args, kwargs = handle.setup.adapt(fn, args, kwargs)
    return create_task_from(handle, fn, args, kwargs)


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
    Py_INCREF(future)
    share_reference(future)
    return check_admission(pool, future, pwq_pool_submit(pool.shared, mine, &future.task))


cdef inline bint try_admit(Pool pool, FutureBase future) except -1:
    while not admit(pool, future):
        if not drop_expired(pool):
            # A worker may have dropped the expired tasks since the refusal.
            return pool.shared.queue_timeout != PWQ_FOREVER and admit(pool, future)
    return True


cdef inline offer(Pool pool, executor, FutureBase future):
    """Return the future for submit to return: this one, or the policy's."""
    if try_admit(pool, future):
        return future
    return no_room(pool, executor, describe(future))


cdef FutureBase refused_future(Pool pool, Task task):
    future = <FutureBase?>task.future
    if (
        future is None
        or not pool.owns(future)
        or phase_of(future) != PWQ_PENDING
        or pwq_task_state(&future.task) & (PWQ_QUEUED | PWQ_WAITING)
    ):
        raise ValueError("the task is not one that this pool has just refused")
    return future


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
                drop(pool, evicted, "discarded")
        if oldest == NULL:
            return False


cdef bint line_up(Pool pool, FutureBase future, bint from_worker) except -1:
    """Returns False if that would leave every worker blocked."""
    cdef pwq_hazards *mine = my_hazards()
    grow_for(pool, None)  # a worker that another submit is about to start counts against deadlock
    # A user's policy may have shown the future to a thread that cancels it.
    with cython.critical_section(future):
        if pwq_task_state(&future.task) & PWQ_PHASE != PWQ_PENDING:
            return True
        Py_INCREF(future)
        status = pwq_pool_line_up(pool.shared, mine, &future.task, from_worker)
    return check_admission(pool, future, status)


cdef bint leave_line(Pool pool, FutureBase future, bint only_if_deadlocked) except -1:
    if not pwq_pool_leave_line(pool.shared, my_hazards(), &future.task, only_if_deadlocked):
        return False
    Py_DECREF(future)
    return True


cdef bint is_own_worker(Pool pool) noexcept:
    if this_threads_worker == NULL:
        return False
    worker = <Worker>this_threads_worker
    return worker.pool is pool and worker.generation == fork_generation


cdef wait_for_room(Pool pool, FutureBase future, uint64_t deadline):
    cdef bint from_worker = is_own_worker(pool)
    # Nobody announces that a queued task has expired, or that a resize has left only blocked
    # workers.
    cdef bint polls = from_worker or pool.shared.queue_timeout != PWQ_FOREVER
    if not line_up(pool, future, from_worker):
        return "deadlock"
    try:
        while not wait_while(
            &future.task, PWQ_WAITING, PWQ_WAITING, &room_spin,
            within_a_slice(deadline) if polls else deadline,
        ):
            while drop_expired(pool):
                pass
            if has_passed(deadline) and leave_line(pool, future, False):
                return "timeout"
            if from_worker and leave_line(pool, future, True):
                return "deadlock"
    except BaseException:
        cancel_future(future)
        raise
    if pwq_pool_closed(pool.shared) and not pwq_task_state(&future.task) & PWQ_ADMITTED:
        raise pool.closed_error()
    return None


cdef int close_pool(Pool pool) except -1:
    cdef pwq_task *task
    pwq_pool_close(pool.shared)
    if not pwq_pool_has_line(pool.shared):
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
    if task.job == NULL or task.job.release == NULL:
        future = adopt(task)
        return future if claimed else None
    if claimed:
        pwq_task_end(task, PWQ_CANCELLED)
    task.job.release(task)
    return None


cdef FutureBase evict(Pool pool, pwq_exit exit, bint only_if_expired):
    cdef pwq_hazards *mine = my_hazards()
    cdef pwq_task *task
    cdef cbool claimed
    while (task := pwq_pool_evict(pool.shared, mine, exit, only_if_expired, &claimed)) != NULL:
        future = receive_evicted(task, claimed)
        if future is not None:
            return future
    return None


cdef int drop(Pool pool, FutureBase future, reason) except -1:
    """Fail an accepted task that will not run. `reason` is a word, or the exception itself."""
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
    drop(pool, future, "expired")
    return True


cdef int cancel_queued(Pool pool, list described) except -1:
    # All are taken out first: a callback may let a worker in, which would start the next one.
    cdef list futures = []
    future = interruption = None
    pwq_transit_await(pool.shared)
    try:
        while (future := evict(pool, PWQ_AS_CANCELLED, False)) is not None:
            futures.append(future)
            if described is not None and (task := describe(future)) is not None:
                described.append(task)
    finally:
        pwq_transit_await(pool.shared)
        if future is not None:  # the loop failed while it held this one
            cancel_future(future)
        for each in futures:
            try:
                cancel_future(<FutureBase>each)
            except BaseException as error:
                interruption = interruption or [error]
    if interruption:
        raise interruption.pop()
    return 0
