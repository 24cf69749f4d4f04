# Keeping tasks that wait for their keys from shutting others out of idle workers.
#
# Such tasks take room, so one key could fill the pool while one worker runs. A task that could
# start at once is therefore admitted past the bound. The section on `timer_lock` makes the check
# and the admission one step, so no two tasks count on the same worker.

cdef uint64_t IDLE_WORKER_POLL = 5 * PWQ_MILLISECOND


cdef bint keys_keep_worker_idle(Pool pool) noexcept:
    """In the section. Whether a worker is free, and there would be room but for keys."""
    cdef uint64_t tasks = pwq_pool_occupancy(pool.shared)
    cdef uint64_t capacity = pwq_load_u64(&pool.shared.capacity)
    # A task that was admitted so may fail and come back to wait, which needs a bound too.
    cdef uint64_t excused = min(<uint64_t>pool.waiting_for_keys, capacity)
    return excused > 0 and tasks < capacity + excused and (
        pwq_pool_runnable(pool.shared) < pwq_load_u32(&pool.shared.max_workers)
    )


cdef bint is_next_for_key(OptionState state) noexcept:
    """In the section. Whether a deferred task would go straight to the run queue, in its order."""
    key = state.key
    return not state.options.delay and next_in_line(key) == NULL and (
        key.awaiting_room.first == NULL or key.awaiting_room.first == &state.at_key
    ) and may_take_turn(state)


cdef pwq_status admit_for_idle_worker(Pool pool, FutureBase future) except *:
    """For a task that has found no room. Returns as pwq_pool_submit, but PWQ_OK for PWQ_KEPT."""
    cdef pwq_hazards *mine = my_hazards()
    cdef bint is_deferred = pwq_task_state(&future.task) & PWQ_DEFERRED
    state = <OptionState>option_state_of(future)
    with cython.critical_section(timer_lock):
        defer_admitted(pool)
        if not keys_keep_worker_idle(pool):
            return PWQ_FULL
        if is_deferred and (state is None or not is_next_for_key(state)):
            return PWQ_FULL
        status = pwq_pool_force_enqueue(pool.shared, mine, &future.task)
        if status != PWQ_KEPT:
            return status
        arrive(state, future, False)
    return PWQ_OK


cdef int admit_waiting_for_idle_workers(Pool pool) except -1:
    """The same for the tasks of the wait queue, which found every worker or their key busy."""
    cdef pwq_hazards *mine = my_hazards()
    cdef uint64_t accepted = pwq_load_u64(&pool.shared.accepted)
    cdef Link *link
    with cython.critical_section(timer_lock):
        defer_admitted(pool)
        link = pool.awaiting_room.first
        while link != NULL and keys_keep_worker_idle(pool):
            state, link = <OptionState>link.member, link.next
            if is_next_for_key(state):
                if pwq_pool_force_admit(pool.shared, mine, &state.future.task):
                    begin_deferral(state)
        while keys_keep_worker_idle(pool):
            if not pwq_pool_force_admit_first(pool.shared, mine, PWQ_DEFERRED):
                break
        state = None
    if accepted != pwq_load_u64(&pool.shared.accepted):
        follow_up_release(pool)
    return 0


@cython.final
@cython.internal
@cython.no_gc_clear
cdef class IdleWorkerCheck(TimerEntry):
    """Polls while tasks wait for room, so that a task that ends pays nothing for this."""

    cdef Pool pool

    cdef int fire(self) except -1:
        cdef uint64_t began = pwq_os_now()
        try:
            admit_waiting_for_idle_workers(self.pool)
        finally:
            with cython.critical_section(timer_lock):
                if pwq_load_u32(&self.pool.shared.waiting):  # a long scan makes the next one later
                    arm(self, timer_now() + max(IDLE_WORKER_POLL, 10 * (pwq_os_now() - began)))
                else:
                    self.pool.checks_idle_workers = False
        return 0


cdef int check_idle_workers(Pool pool) except -1:
    """After a task has joined the wait queue of a pool that has had keys."""
    with cython.critical_section(timer_lock):
        if pool.checks_idle_workers:
            return 0
    cdef IdleWorkerCheck check
    try:
        check = IdleWorkerCheck.__new__(IdleWorkerCheck)
        check.pool = pool
        reserve_timer_slot(check)
    except (RuntimeError, MemoryError):
        return 0  # the task gets in when its turn for room comes
    with cython.critical_section(timer_lock):
        if not pool.checks_idle_workers:
            pool.checks_idle_workers = True
            arm(check, timer_now() + IDLE_WORKER_POLL)
    return 0
