# Ending a wait for room that could never end by itself.

cdef enum:
    FIRST_ALLOWANCE = 32

# While nothing changes, one search serves all the threads that poll within this time.
cdef uint64_t BETWEEN_DEADLOCK_CHECKS = 10 * PWQ_MILLISECOND


cdef bint force_admit(Pool pool, FutureBase task) except -1:
    """Admit a task that waits for room, past the bound. Returns False if it no longer waits."""
    state = <OptionState>option_state_of(task)
    if not pwq_pool_force_admit(pool.shared, my_hazards(), &task.task):
        return False
    with cython.critical_section(timer_lock):
        if state is not None and state.phase == AWAITING_ROOM:  # out of the wait queue's order
            remove_link(&state.in_chain)
            begin_deferral(state)
    grow_for(pool, None)
    note_release(pool)
    return True


cdef bint admit_awaited(Pool pool, Wait wait) except -1:
    """Admit one of the tasks that the wait needs. Returns False if none of them waits for room."""
    for future in wait.awaited():
        task = task_behind(future, pool)
        if task is not None and pwq_task_state(&task.task) & PWQ_WAITING:
            if pool_of_task(task) is pool and force_admit(pool, task):
                wait.next_scan = 0
                wake_sleepers(wait.signal)
                return True
    return False


cdef list waits_for_room(Pool pool):
    return [
        wait for worker in pool.members.copy() for wait in waits_of(<Worker>worker)
        if (<Wait>wait).kind == FOR_ROOM and (<Wait>wait).is_blocking and not (<Wait>wait).is_over()
    ]


cdef int raise_allowance(Pool pool, GroupState group, uint64_t allowance) except -1:
    """Let each of the group's tasks queue more past the bound, starting with those that wait to."""
    pwq_store_u64(&group.allowance, max(allowance, <uint64_t>FIRST_ALLOWANCE))
    for wait in waits_for_room(pool):
        callback = group_callback_of((<FutureWait>wait).future)
        if callback is not None and callback.group is group:
            force_admit(pool, (<FutureWait>wait).future)
    return 0


cdef int break_deadlock(Pool pool) except -1:
    """If no room can come, let an awaited task or a group's in, or else refuse one submit."""
    if not (pwq_load_u32(&pool.shared.waiting) and nothing_runs(pool)):
        return 0
    cdef uint64_t progress = progress_of(pool)
    if progress == pwq_load_u64(&pool.checked_progress):
        if pwq_os_now() < pwq_load_u64(&pool.next_deadlock_check):
            return 0
    cdef WaitGraph graph = WaitGraph()
    graph.only_pool = pool
    if graph.can_go_on((pool,)) or not make_way(pool, progress):
        pwq_store_u64(&pool.next_deadlock_check, pwq_os_now() + BETWEEN_DEADLOCK_CHECKS)
        pwq_store_u64(&pool.checked_progress, progress)
    return 0


cdef bint make_way(Pool pool, uint64_t progress) except -1:
    """Returns False if there is nothing to do, as when only outsiders wait for room."""
    cdef Wait wait, refused = None
    if progress != progress_of(pool):
        return True
    for worker in pool.members.copy():
        for wait in waits_of(worker) if spare_of(worker) is None else ():
            if wait.is_blocking and wait.kind != FOR_ROOM and admit_awaited(pool, wait):
                return True
    mine = waits_of(<Worker>this_threads_worker)
    for wait in waits_for_room(pool):
        if (callback := group_callback_of((<FutureWait>wait).future)) is not None:
            raise_allowance(pool, callback.group, 2 * pwq_load_u64(&callback.group.allowance))
            return True
        if refused is None or wait in mine:  # the last to block, if that was a submit
            refused = wait
    if refused is None:
        return False
    with cython.critical_section(pool):  # so that two searches do not refuse two submits
        if progress == progress_of(pool):
            refused.is_refused = True
            pwq_add_u64(&pool.wait_changes, 1)
    wake_sleepers(refused.signal)
    return True
