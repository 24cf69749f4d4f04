# Starting workers, and what becomes of the tasks when one cannot be started.

cdef enum:
    RESERVED, CLAIMED, ABANDONED

cdef uint32_t IDLE_RESERVE = 16
# 3.12 refuses new threads once exit has begun, which would strand growth that was put off.
cdef bint threads_can_start_at_exit = Py_Version >> 16 != 0x030C


cdef inline bint may_put_off_growth(Pool pool) noexcept:
    """A user's factory may block, so it must not run on the worker that tasks are waiting for."""
    return threads_can_start_at_exit and not pool.has_thread_factory


cdef inline bint must_grow_now(Pool pool) noexcept:
    """A burst of short tasks outruns idle workers that have yet to get the GIL, and would start
    hundreds of threads for nothing. So while many are idle, they start the threads as they wake."""
    return pwq_pool_short_of_workers(pool.shared) and not (
        may_put_off_growth(pool) and pwq_pool_has_idle_reserve(pool.shared, IDLE_RESERVE)
    )


cdef inline bint must_follow_up(Pool pool) noexcept:
    """After a submit: whether to call grow_for."""
    return must_grow_now(pool) or pwq_load_u32(&pool.shared.unwatched)


cdef bint decide_claim(Worker worker, uint32_t fate) noexcept:
    cdef uint32_t expected = RESERVED
    return pwq_cas_u32(&worker.claim_state, &expected, fate)


cdef int abandon(Worker worker) except -1:
    """Give up a worker whose thread has not claimed it. Returns False if that is too late."""
    if not decide_claim(worker, ABANDONED) or worker.generation != fork_generation:
        return False
    if not worker.state.is_spare:
        pwq_store_u32(&worker.pool.start_failed, 1)
        pwq_pool_unreserve_worker(worker.pool.shared)
    worker.pool.members.discard(worker)
    worker.pool.threads.discard(worker.thread)
    return True


cdef Worker new_worker(Pool pool):
    cdef Worker worker = Worker.__new__(Worker)
    worker.pool, worker.own_pool, worker.generation = pool, pool, fork_generation
    return worker


cdef int grow(Pool pool, bint up_to_core) except -1:
    cdef int started = 0
    while up_to_core or pwq_pool_short_of_workers(pool.shared):
        handle = find_handle(pool)
        if handle is None and pool.has_user_code:
            break  # no task is left
        worker = new_worker(pool)
        worker.starter = PyThread_get_thread_ident()
        if not pwq_pool_reserve_worker(pool.shared, up_to_core):
            break
        try:
            pwq_store_u32(&pool.start_failed, 0)
            register_pool(pool)  # again, for a finalizer: its weak references have been cleared
            pool.members.add(worker)
            pool.start_thread(worker, handle)
        except BaseException:
            abandon(worker)
            raise
        worker.starter = 0
        started += 1
    return started


cdef int grow_for(Pool pool, FutureBase future) except -1:
    """Start the threads and checks that `future` needs, which may be None. Raises only if its task
    is not accepted, or on an interrupt."""
    try:
        if pwq_load_u32(&pool.shared.unwatched):
            start_checks(pool)
        grow(pool, False)
    except BaseException as error:
        if not is_failure_to_start(pool, error):
            recover_from_interruption(pool, future, error)
            raise
        if pwq_load_u32(&pool.shared.workers) > 0:
            return note_failure_to_start(pool, error)
        refused = future is not None and refuse_after_all(future)
        fail_abandoned(pool, error)
        if refused:
            raise
    return 0


cdef bint is_failure_to_start(Pool pool, error) except -1:
    """Any other error has come from a signal handler, and the caller must see it."""
    if not pool.has_thread_factory:
        return isinstance(error, (RuntimeError, MemoryError))
    return isinstance(error, Exception)


cdef int note_failure_to_start(Pool pool, error) except -1:
    try:
        pool.thread_not_started(error)
    except MemoryError:
        pass  # the task is accepted, so submit must not raise for want of a log line
    return 0


cdef int recover_from_interruption(Pool pool, FutureBase future, interruption) except -1:
    if future is not None:
        cancel_future(future)
    try:
        grow(pool, False)  # other submitters may have counted on the worker
    except BaseException:
        fail_abandoned(pool, interruption)
    return 0
