# The record of what a thread waits for.


cdef inline PoolState this_threads_pool():
    return None if this_threads_worker == NULL else (<ThreadState>this_threads_worker).own_pool


cdef bint is_with_workers_of(future, PoolState pool) except -1:
    """Whether a worker of the pool is running the future's task, or has yet to run it."""
    if not isinstance(future, FutureBase) or phase_of(<FutureBase>future) & PWQ_DONE:
        return False
    if (<FutureBase>future).origin == HAND_MADE:
        return future._task_in(pool) is not None
    if pwq_task_state(&(<FutureBase>future).task) & RUNS_IN_CALLER:
        return False
    return pool_of_task(<FutureBase>future) is pool


cdef void wake_sleepers(pwq_task *signal) noexcept:
    """Have the workers that sleep on it check their pool. Of two racing calls, one will do."""
    cdef uint32_t wakes = pwq_task_state(signal) & WAKES
    pwq_task_change(signal, WAKES, wakes, WAKES, (wakes + ONE_WAKE) & WAKES)


cdef class Wait:
    cdef bint is_over(self) noexcept:
        if self.kind == FOR_ROOM:
            return self.is_refused or not pwq_task_state(self.signal) & PWQ_WAITING
        return pwq_task_done(self.signal)

    cdef list awaited(self):
        raise NotImplementedError

    cdef bint needs(self, PoolState pool) except -1:
        raise NotImplementedError


@cython.final
cdef class FutureWait(Wait):
    cdef list awaited(self):
        return [self.future]

    cdef bint needs(self, PoolState pool) except -1:
        return is_with_workers_of(self.future, pool)


cdef FutureWait wait_for(FutureBase future, uint8_t kind):
    cdef FutureWait wait = FutureWait.__new__(FutureWait)
    wait.future, wait.signal, wait.kind = future, &future.task, kind
    return wait


cdef inline int sleep_through(Wait wait, pwq_spin *spin, uint64_t deadline) except -1:
    """Wait until the signal is DONE. Returns False at the deadline."""
    if this_threads_worker == NULL:
        return wait_while(wait.signal, PWQ_DONE, 0, spin, deadline)
    return (<ThreadState>this_threads_worker).block_on(wait, spin, deadline)
