# Ending a certain deadlock: every worker waits, with no timeout, for tasks that need one of them.
#
# Such a worker is stalled. `pool.stalls` counts them in its low half, and its high half rises with
# each change. So if it is the same before and after a look at the workers, the look was true of one
# instant, and the CAS that checks this lets only one of them out to run a task.

cdef uint64_t STALL_CHANGE = <uint64_t>1 << 32
# Nobody announces that a resize has left only stalled workers.
cdef uint64_t BETWEEN_LOOKS = 250 * PWQ_MILLISECOND


cdef inline bint all_are_stalled(Pool pool, uint64_t stalls) noexcept:
    """Or else wait for room, which only the end of a task would make."""
    cdef uint64_t blocked = pwq_load_u64(&pool.blocked_for_ever)
    if blocked:  # which still counts one that has got its room, until it wakes
        blocked = min(blocked, pwq_pool_count(pool.shared).blocked_workers)
    return <uint32_t>stalls + blocked >= pwq_load_u32(&pool.shared.workers)


cdef bint none_can_go_on(Pool pool, uint64_t stalls) except -1:
    return <uint32_t>count_stuck(pool) == <uint32_t>stalls and all_are_stalled(pool, stalls)


cdef FutureBase runnable_for(Worker worker, awaited):
    """The task itself, or else one that has its key."""
    if not isinstance(awaited, FutureBase):
        return None
    future = <FutureBase>awaited
    if pwq_task_state(&future.task) & PWQ_DEFERRED:
        future = holder_of_key(future, RELEASED)
    return future if future is not None and can_run(worker, future) else None


cdef FutureBase next_runnable(Worker worker, list stack):
    while stack:
        if (future := runnable_for(worker, stack.pop())) is not None:
            return future
    return None


cdef FutureBase queued_task_of(Worker worker, awaited):
    if type(awaited) is GroupState:  # one may have come from the wait queue for room
        return next_runnable(worker, (<GroupState>awaited).snapshot()[::-1])
    if type(awaited) is not Waiter:
        return runnable_for(worker, awaited)
    # From a copy that is kept, so that running them all in turn takes one pass.
    waiter = <Waiter>awaited
    if (future := next_runnable(worker, waiter.maybe_queued)) is None:
        waiter.maybe_queued = list(reversed(waiter.at_home))
        future = next_runnable(worker, waiter.maybe_queued)
    return future


cdef bint awaits_a_pause(awaited) except -1:
    if type(awaited) is GroupState:
        futures = (<GroupState>awaited).snapshot()
    else:
        futures = list((<Waiter>awaited).at_home) if type(awaited) is Waiter else [awaited]
    for future in futures:
        if isinstance(future, FutureBase) and waits_for_a_pause(<FutureBase>future):
            return True
    return False


cdef FutureBase break_out(Worker worker, awaited, bint is_last):
    """In a certain deadlock, count the worker out of the stalled, and return the task to run."""
    cdef Pool pool = worker.pool
    cdef uint64_t stalls, progress
    while all_are_stalled(pool, pwq_load_u64(&pool.stalls)):
        grow_for(pool, None)
        progress, stalls = progress_of(pool), pwq_load_u64(&pool.stalls)
        if not none_can_go_on(pool, stalls):
            break
        # First, or a task could be let through between the two looks.
        has_hope = has_paused_task(pool) and awaits_a_pause(awaited)
        future = queued_task_of(worker, awaited)
        if future is None:
            with cython.critical_section(worker):
                worker.in_vain_at = PWQ_FOREVER if has_hope else progress
            if is_last:  # it waits for a running task, so the queued one is another's
                wake_blocked(pool, worker)
            break
        if pwq_cas_u64(&pool.stalls, &stalls, stalls + STALL_CHANGE - 1):
            return future
    return None


cdef inline void set_stalled_on(Worker worker, pwq_task *task) noexcept:
    with cython.critical_section(worker):
        worker.stalled_on = task


cdef FutureBase stall(Worker worker, pwq_task *task, awaited, pwq_spin *spin):
    """Wait until `task` is done, or else return a queued task that this worker must run."""
    cdef FutureBase future = None
    cdef bint is_last = True
    set_stalled_on(worker, task)
    pwq_add_u64(&worker.pool.stalls, STALL_CHANGE + 1)
    try:
        while not pwq_task_done(task) and (future := break_out(worker, awaited, is_last)) is None:
            is_last = not wait_while(task, PWQ_DONE | NUDGED, 0, spin, pwq_os_now() + BETWEEN_LOOKS)
            pwq_task_change(task, NUDGED, NUDGED, NUDGED, 0)
            spin = NULL
    finally:
        if future is None and worker.generation == fork_generation:
            pwq_add_u64(&worker.pool.stalls, STALL_CHANGE - 1)
        set_stalled_on(worker, NULL)
    return future


cdef int wait_for_own_pool(Worker worker, pwq_task *task, awaited, pwq_spin *spin) except -1:
    # A finalizer may wait in the middle of a stall.
    while worker.stalled_on == NULL and worker.generation == fork_generation:
        future = stall(worker, task, awaited, spin)
        if future is None:
            break
        run_awaited(worker, future)
        if pwq_task_done(task):
            break
    return wait_while(task, PWQ_DONE, 0, spin, PWQ_FOREVER)
