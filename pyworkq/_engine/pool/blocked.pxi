# What a pool's threads wait for, and which of them need a spare.
#
# Each worker and spare lists its waits. A wait is *blocking* if only that thread's own pool can end
# it, and it has no timeout or is a wait for room. The pool counts the threads in such waits, so the
# usual answer to every question here takes two loads. Only when all threads are blocked does
# anything read the lists: this file for spares, and wait_graph.pxi for deadlocks.
#
# A blocked thread decides for itself whether to lend its place. Whoever may have changed that
# answer wakes it, and it also polls, because some changes, such as a resize, wake nobody.

cdef enum:
    SHORT_SCAN = 8  # so few futures that a waker reads them, and need not wake their waiter

cdef uint64_t SLOW_SCAN = PWQ_MILLISECOND // 10


cdef bint is_own_worker(Pool pool) noexcept:
    if this_threads_worker == NULL:
        return False
    worker = <Worker>this_threads_worker
    return worker.pool is pool and worker.generation == fork_generation


cdef inline tuple waits_of(Worker worker):
    with cython.critical_section(worker):
        return worker.waits


cdef inline Worker spare_of(Worker worker):
    with cython.critical_section(worker):
        return worker.spare


cdef FutureBase current_of(Worker worker):
    """The task that the worker runs or has just ended, or None. Any thread may ask."""
    cdef FutureBase current = None
    with cython.critical_section(worker):
        task = pwq_worker_borrow(&worker.state)
        if task != NULL:
            current = <FutureBase>future_around(task)
            if not pwq_worker_give_back(&worker.state, task):
                Py_DECREF(current)
    return current


cdef bint is_still_running(FutureBase future) except -1:
    return future is not None and (
        phase_of(future) == PWQ_RUNNING or pwq_task_state(&future.task) & TIMED_OUT != 0
    )


cdef bint set_blocking(Worker worker, Wait wait, bint is_blocking) noexcept:
    """On the worker's own thread. Returns whether that is a change."""
    cdef uint32_t step = 1 if is_blocking else <uint32_t>-1
    if wait.is_blocking == is_blocking:
        return False
    wait.is_blocking, wait.scanned = is_blocking, -1
    if worker.generation == fork_generation:
        pwq_add_u64(&worker.pool.wait_changes, 1)
        worker.blocking_waits += step
        if worker.blocking_waits == <uint32_t>is_blocking:
            pwq_add_u32(&worker.pool.blocked_threads, step)
            pwq_add_u32(&worker.pool.blocked_workers, 0 if worker.state.is_spare else step)
    return True


cdef inline bint all_count_as_blocked(Pool pool) noexcept:
    return pwq_load_u32(&pool.blocked_workers) >= pwq_load_u32(&pool.shared.workers)


cdef bint every_worker_is_blocked(Pool pool) except -1:
    """The count includes a worker that has what it waits for, but is not yet awake."""
    cdef uint32_t blocked = 0
    cdef Worker worker
    cdef Wait wait
    for worker in pool.members.copy() if all_count_as_blocked(pool) else ():
        for wait in () if worker.state.is_spare else waits_of(worker):
            if wait.is_blocking and (not wait.is_over() or spare_of(worker) is not None):
                blocked += 1
                break
    return blocked >= pwq_load_u32(&pool.shared.workers)


cdef bint no_worker_is_free(Pool pool) except -1:
    """Whether some queued task has no worker coming for it."""
    cdef pwq_pool *shared = pool.shared
    cdef Worker worker
    if pwq_rate_is_limited(&shared.rate):  # then tasks queue beside free workers
        for worker in pool.members.copy():
            if not worker.state.is_spare and worker.current_task() == NULL:
                return False
    cdef uint64_t demand = pwq_pool_runnable(shared)
    demand += pwq_load_u32(&shared.in_user_code) + pwq_load_u32(&shared.helpers)
    return demand > pwq_load_u32(&shared.workers) + pwq_load_u32(&shared.on_spares)


cdef FutureBase task_behind(future, Pool pool):
    """The future itself, or the task of the pool that it stands for. None if it has no task."""
    if isinstance(future, FutureBase) and (<FutureBase>future).origin == HAND_MADE:
        future = future._task_in(pool)
    if isinstance(future, FutureBase) and (<FutureBase>future).origin != HAND_MADE:
        return <FutureBase>future
    return None


cdef inline bint is_in_run_queue(FutureBase task) noexcept:
    return pwq_task_state(&task.task) & (PWQ_QUEUED | PWQ_DEFERRED) == PWQ_QUEUED


cdef FutureBase runnable_for(Pool pool, future):
    """The queued task that must run for the future to end: its own, or one that has its key."""
    task = task_behind(future, pool)
    if task is None or pool_of_task(task) is not pool:
        return None
    state = <OptionState>option_state_of(task)
    if state is not None and state.key is not None and state.phase == AT_KEY:
        for holder in holders_of_key(state):
            if is_in_run_queue(<FutureBase>holder):
                return <FutureBase>holder
    return task if is_in_run_queue(task) else None


cdef FutureBase find_runnable(Pool pool, Wait wait):
    """The first queued task that the wait needs. Running them all in turn takes one scan."""
    task = next_candidate(pool, wait)
    cdef uint64_t began = pwq_os_now()
    if task is not None or began < wait.next_scan:
        return task
    wait.scanned_at_release = pwq_load_u64(&pool.releases)
    awaited = wait.awaited()
    candidates = [each for each in reversed(awaited) if runnable_for(pool, each) is not None]
    with cython.critical_section(wait):
        _previous, wait.candidates, wait.scanned = wait.candidates, candidates, len(awaited)
    # Scans take at most a fifth of the time, even if each wake-up brings only one new task.
    cdef uint64_t took = pwq_os_now() - began
    wait.next_scan = began + 5 * took if took > SLOW_SCAN else 0
    return next_candidate(pool, wait)


cdef FutureBase next_candidate(Pool pool, Wait wait):
    """A candidate stays listed until it has started, as it may need several tasks at its key."""
    with cython.critical_section(wait):
        candidates = wait.candidates
    while last := candidates and candidates[-1:]:
        if (task := runnable_for(pool, last[0])) is not None:
            return task
        del candidates[-1:]
    return None


cdef bint may_have_runnable(Pool pool, Wait wait) except -1:
    if wait.scanned < 0 or wait.scanned > SHORT_SCAN:
        return wait.scanned < 0 or wait.scanned_at_release != pwq_load_u64(&pool.releases)
    return any([runnable_for(pool, each) is not None for each in wait.awaited()])


cdef int wake_blocked(Pool pool) except -1:
    """Wake the other threads that may now have to lend their places."""
    cdef Worker worker
    cdef Wait wait
    cdef pwq_pool *shared = pool.shared
    cdef bint all_are_blocked = all_count_as_blocked(pool)
    if not pwq_load_u32(&pool.blocked_threads) or not (
        pwq_load_u32(&shared.waiting) or pwq_run_queue_first_kind(&shared.run_queue, my_hazards())
    ):
        return 0
    for worker in pool.members.copy():
        if <PyObject *>worker == this_threads_worker or spare_of(worker) is not None:
            continue
        for wait in waits_of(worker):
            if wait.is_blocking and wait.kind != FOR_ROOM:
                if (all_are_blocked or wait.kind == FOR_GROUP) and may_have_runnable(pool, wait):
                    wake_sleepers(wait.signal)
    return 0


cdef int note_release(Pool pool) except -1:
    """A task that some thread may be waiting for has joined the run queue."""
    pwq_add_u64(&pool.releases, 1)
    return wake_blocked(pool)
