# A thread that waits for a pool's results lets a worker that is getting through short tasks keep
# the GIL for a moment: see csrc/pool/monitor.h. No pool throttles without a GIL, so nothing here
# is shared between threads that run at once.

# The future whose end last woke one of the stdlib's waiters, by address, and its pool, weakly.
cdef void *waking_future = NULL
cdef object waking_pool = None


cdef inline PoolState throttling_pool_of(FutureBase future):
    """The pool of a task that has yet to end, if that pool is throttling its workers."""
    if THREADS_TAKE_TURNS and future.handle is not None:
        if pwq_limiter_is_active(&future.handle.pool.shared.limiter):
            return future.handle.pool
    return None


cdef void give_way(PoolState pool, uint64_t deadline) noexcept:
    cdef PyThreadState *thread
    if pool is not None and this_threads_worker == NULL and not has_passed(deadline):
        mine = pwq_hazards_mine()
        if mine != NULL and pwq_pool_is_throttling(pool.shared, mine):
            thread = PyEval_SaveThread()
            pwq_pool_give_way(pool.shared, mine, deadline)
            gil_take_politely(thread)


cdef inline PoolState this_workers_throttling_pool():
    if THREADS_TAKE_TURNS and this_threads_worker != NULL:
        pool = (<ThreadState>this_threads_worker).own_pool
        if pwq_limiter_is_active(&pool.shared.limiter):
            return pool
    return None


cdef void note_if_it_wakes(waiter, FutureBase future) noexcept:
    """The waiter's thread sleeps in the stdlib's code, and gives way when it next calls ours."""
    global waking_future, waking_pool
    pool = this_workers_throttling_pool()
    if pool is not None and not getattr(getattr(waiter, "event", None), "_flag", True):
        waking_future, waking_pool = <void *>future, weakref.ref(pool)


cdef inline int give_way_if_woken_by(FutureBase future) except -1:
    global waking_future
    if THREADS_TAKE_TURNS and waking_future == <void *>future:
        waking_future = NULL
        give_way(waking_pool(), PWQ_FOREVER)
    return 0
