# The timer's periodic checks of a pool that has a `queue_timeout` or a `warn_after`.
#
# A check runs only while the pool has tasks. Otherwise its bit in `unwatched` is set, and the next
# submit starts it. The submit pushes its task and then reads the bit, and the check sets the bit
# and then runs once more, so one of them sees the other.

cdef enum:
    EXPIRY = 1
    LONG_RUNS = 2
    WARNINGS_IN_A_PERIOD = 5

cdef uint64_t SHORTEST_PAUSE = PWQ_MILLISECOND
cdef uint64_t WARNING_PERIOD = 10 * PWQ_SECOND


cdef bint claim_check(Pool pool, uint32_t kind) noexcept:
    cdef uint32_t kinds = pwq_load_u32(&pool.shared.unwatched)
    while kinds & kind:
        if pwq_cas_u32(&pool.shared.unwatched, &kinds, kinds & ~kind):
            return True
    return False


@cython.final
@cython.no_gc_clear
cdef class PoolCheck(TimerEntry):
    cdef int fire(self) except -1:
        cdef uint64_t pause = WARNING_PERIOD  # if the check fails
        try:
            pause = self.run()
            if pause == PWQ_FOREVER:
                pwq_or_u32(&self.pool.shared.unwatched, self.kind)
                pause = self.run()
                if pause != PWQ_FOREVER and not claim_check(self.pool, self.kind):
                    pause = PWQ_FOREVER
        finally:
            if pause == PWQ_FOREVER:
                self.stop()
            else:
                self.repeat_after(max(pause, SHORTEST_PAUSE))
        return 0

    cdef uint64_t run(self) except? 0:
        """Returns how long until the next check."""
        if self.kind == EXPIRY:
            return check_for_expired(self.pool)
        return check_for_long_runs(self.pool)

    cdef void repeat_after(self, uint64_t pause) noexcept:
        with cython.critical_section(timer_lock):
            arm(self, pwq_deadline_after(timer_now(), pause))

    cdef void stop(self) noexcept:
        release_timer_slot(self)
        self.pool.checks.discard(self)


cdef uint64_t check_for_expired(Pool pool) except? 0:
    cdef pwq_run_queue *run_queue = &pool.shared.run_queue
    pwq_add_u64(&pool.pending_completions, 1)
    try:
        while fail_first_expired(pool):
            pass
    finally:
        pwq_add_u64(&pool.pending_completions, <uint64_t>-1)
    # The wait queue first, since a task moves from there with no submit to start the check.
    cdef bint has_waiting = pwq_pool_has_waiting(pool.shared)
    cdef uint64_t oldest = pwq_run_queue_oldest_arrival(run_queue, my_hazards())
    if oldest == PWQ_FOREVER:
        return run_queue.timeout if has_waiting else PWQ_FOREVER
    cdef uint64_t expiry = pwq_run_queue_expiry(run_queue, oldest)
    return min(expiry - min(expiry, pwq_os_now()), run_queue.timeout)


cdef uint64_t check_for_long_runs(Pool pool) except? 0:
    cdef uint64_t limit = pwq_load_u64(&pool.warn_after), now = timer_now()
    cdef uint64_t pause = limit, began, ran_for
    cdef Worker worker
    cdef list threads = []
    if limit == PWQ_FOREVER or not (
        pwq_pool_has_waiting(pool.shared) or pwq_pool_occupancy(pool.shared)
    ):
        return PWQ_FOREVER
    if now >= pool.warning_period_ends:
        pool.warning_period_ends, pool.warnings = now + WARNING_PERIOD, 0
    for worker in pool.members.copy():
        began = pwq_load_u64(&worker.state.stopwatch.coarse_start)
        if worker.current_task() == NULL or began == worker.warned_of:
            continue
        ran_for = pwq_stopwatch_read(&worker.state.stopwatch)
        if ran_for < limit:
            pause = min(pause, limit - ran_for)
        elif pool.warnings == WARNINGS_IN_A_PERIOD:
            pause = min(pause, pool.warning_period_ends - now)
        else:
            pool.warnings += 1
            worker.warned_of = began
            with cython.critical_section(worker):
                threads.append(worker.thread)
    if threads:
        pool.warn_of_long_runs(threads)
    return pause


cdef int start_check(Pool pool, uint32_t kind, uint64_t pause) except -1:
    cdef PoolCheck check = PoolCheck.__new__(PoolCheck)
    check.pool, check.kind = pool, kind
    if not claim_check(pool, kind):
        return 0
    try:
        pool.checks.add(check)
        reserve_timer_slot(check)
    except BaseException:
        check.stop()
        pwq_or_u32(&pool.shared.unwatched, kind)
        raise
    check.repeat_after(pause)
    return 0


cdef int start_checks(Pool pool) except -1:
    cdef uint32_t unwatched = pwq_load_u32(&pool.shared.unwatched)
    cdef uint64_t warn_after = pwq_load_u64(&pool.warn_after)
    try:
        if unwatched & EXPIRY:
            start_check(pool, EXPIRY, pool.shared.run_queue.timeout)
        if unwatched & LONG_RUNS and warn_after == PWQ_FOREVER:
            claim_check(pool, LONG_RUNS)
        elif unwatched & LONG_RUNS:
            start_check(pool, LONG_RUNS, 0)
    except (RuntimeError, MemoryError) as error:  # workers still drop expired tasks
        pool.thread_not_started(error)
    return 0


cdef int stop_checks(Pool pool, uint32_t kinds) except -1:
    for check in pool.checks.copy():
        if (<PoolCheck>check).kind & kinds:
            (<PoolCheck>check).stop()
    return 0
