# Whether a worker that waits for room waits in vain, although not every worker is in the wait queue.


cdef inline uint64_t progress_of(Pool pool) noexcept:
    """Changes whenever a task leaves the pool, or a worker stalls or goes on."""
    return pwq_pool_exits(pool.shared) + (pwq_load_u64(&pool.stalls) >> 32)


cdef int count_stuck(Pool pool, uint64_t in_vain_at=PWQ_FOREVER) except -1:
    """A stalled worker may have what it waits for, and only not be awake yet."""
    cdef int stuck = 0
    cdef Worker worker
    for worker in pool.members.copy():
        with cython.critical_section(worker):
            if in_vain_at == PWQ_FOREVER or in_vain_at == worker.in_vain_at:
                stuck += worker.stalled_on != NULL and not pwq_task_done(worker.stalled_on)
    return stuck


cdef int count_starting(Pool pool) except -1:
    """An initializer can wait for room, and is no task."""
    cdef int starting = 0
    for worker in pool.members.copy():
        starting += (<Worker>worker).first_context is None
    return starting


cdef bint has_paused_task(Pool pool) noexcept:
    cdef int level
    with cython.critical_section(timer_lock):
        for level in range(PWQ_LEVELS):
            if pool.paused[level].first != NULL:
                return True
    return False


cdef bint room_cannot_come(Pool pool, uint64_t progress) except -1:
    """Either the other workers are stalled with nothing to run, or they are idle because all the
    room is held by tasks that are nested on such workers, or that need their keys."""
    cdef bint any_at_key = False
    cdef int level
    cdef uint64_t blocked = pwq_pool_count(pool.shared).blocked_workers
    cdef uint64_t hopeless = count_stuck(pool, progress) if pwq_load_u64(&pool.stalls) else 0
    if hopeless and hopeless + blocked >= pwq_load_u32(&pool.shared.workers):
        return True
    if has_paused_task(pool):  # a free worker may yet run it
        return False
    with cython.critical_section(timer_lock):
        for level in range(PWQ_LEVELS):
            any_at_key |= pool.at_key[level].first != NULL
    cdef uint64_t nested = pwq_load_u32(&pool.shared.nested)
    return (any_at_key or nested > 0) and (
        pwq_pool_runnable(pool.shared) + pwq_load_u32(&pool.shared.in_user_code)
        + count_starting(pool)
        <= blocked + nested + count_stuck(pool)
    )
