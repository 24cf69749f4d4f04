# The alarms of a pool that has a `queue_timeout` or a `warn_after`.
#
# Each is set only while there is something to watch. Its bit in `unwatched` is up otherwise, and
# makes the next submit set it: that pushes and then reads the bit, and the alarm raises the bit and
# then looks once more.

cdef enum:
    EXPIRY = 1
    LONG_RUNS = 2
    WARNINGS_IN_A_SPELL = 5

cdef uint64_t SHORTEST_WATCH = PWQ_MILLISECOND
cdef uint64_t WARNING_SPELL = 10 * PWQ_SECOND


cdef bint claim_watch(Pool pool, uint32_t kind) noexcept:
    cdef uint32_t kinds = pwq_load_u32(&pool.shared.unwatched)
    while kinds & kind:
        if pwq_cas_u32(&pool.shared.unwatched, &kinds, kinds & ~kind):
            return True
    return False


@cython.final
@cython.no_gc_clear
cdef class Watch(TimerEntry):
    cdef int fire(self) except -1:
        cdef uint64_t pause = WARNING_SPELL  # if the look fails
        try:
            pause = self.look()
            if pause == PWQ_FOREVER:
                pwq_or_u32(&self.pool.shared.unwatched, self.kind)
                pause = self.look()
                if pause != PWQ_FOREVER and not claim_watch(self.pool, self.kind):
                    pause = PWQ_FOREVER
        finally:
            if pause == PWQ_FOREVER:
                self.stop()
            else:
                self.look_after(max(pause, SHORTEST_WATCH))
        return 0

    cdef uint64_t look(self) except? 0:
        """Returns how long until the next look."""
        return look_for_expired(self.pool) if self.kind == EXPIRY else look_for_long_runs(self.pool)

    cdef void look_after(self, uint64_t pause) noexcept:
        with cython.critical_section(timer_lock):
            arm(self, pwq_deadline_after(timer_now(), pause))

    cdef void stop(self) noexcept:
        release_timer_slot(self)
        self.pool.watches.discard(self)


cdef uint64_t look_for_expired(Pool pool) except? 0:
    cdef pwq_run_queue *run_queue = &pool.shared.run_queue
    pwq_add_u64(&pool.errands_owed, 1)
    try:
        while fail_first_expired(pool):
            pass
    finally:
        pwq_add_u64(&pool.errands_owed, <uint64_t>-1)
    # The wait queue first, since a task moves from there with no submit to set the alarm.
    cdef bint has_waiting = pwq_pool_has_waiting(pool.shared)
    cdef uint64_t oldest = pwq_run_queue_oldest_arrival(run_queue, my_hazards())
    if oldest == PWQ_FOREVER:
        return run_queue.timeout if has_waiting else PWQ_FOREVER
    cdef uint64_t expiry = pwq_run_queue_expiry(run_queue, oldest)
    return min(expiry - min(expiry, pwq_os_now()), run_queue.timeout)


cdef uint64_t look_for_long_runs(Pool pool) except? 0:
    cdef uint64_t limit = pwq_load_u64(&pool.warn_after), now = timer_now()
    cdef uint64_t pause = limit, began, ran_for
    cdef Worker worker
    cdef list threads = []
    if limit == PWQ_FOREVER or not (
        pwq_pool_has_waiting(pool.shared) or pwq_pool_occupancy(pool.shared)
    ):
        return PWQ_FOREVER
    if now >= pool.spell_ends:
        pool.spell_ends, pool.warnings = now + WARNING_SPELL, 0
    for worker in pool.members.copy():
        began = pwq_load_u64(&worker.state.stopwatch.coarse_start)
        if worker.current_task() == NULL or began == worker.warned_of:
            continue
        ran_for = pwq_stopwatch_read(&worker.state.stopwatch)
        if ran_for < limit:
            pause = min(pause, limit - ran_for)
        elif pool.warnings == WARNINGS_IN_A_SPELL:
            pause = min(pause, pool.spell_ends - now)
        else:
            pool.warnings += 1
            worker.warned_of = began
            with cython.critical_section(worker):
                threads.append(worker.thread)
    if threads:
        pool.warn_of_long_runs(threads)
    return pause


cdef int start_watch(Pool pool, uint32_t kind, uint64_t pause) except -1:
    cdef Watch watch = Watch.__new__(Watch)
    watch.pool, watch.kind = pool, kind
    if not claim_watch(pool, kind):
        return 0
    try:
        pool.watches.add(watch)
        reserve_timer_slot(watch)
    except BaseException:
        watch.stop()
        pwq_or_u32(&pool.shared.unwatched, kind)
        raise
    watch.look_after(pause)
    return 0


cdef int start_watches(Pool pool) except -1:
    cdef uint32_t unwatched = pwq_load_u32(&pool.shared.unwatched)
    cdef uint64_t warn_after = pwq_load_u64(&pool.warn_after)
    try:
        if unwatched & EXPIRY:
            start_watch(pool, EXPIRY, pool.shared.run_queue.timeout)
        if unwatched & LONG_RUNS and warn_after == PWQ_FOREVER:
            claim_watch(pool, LONG_RUNS)
        elif unwatched & LONG_RUNS:
            start_watch(pool, LONG_RUNS, 0)
    except (RuntimeError, MemoryError) as error:  # workers still drop expired tasks
        pool.thread_not_started(error)
    return 0


cdef int stop_watches(Pool pool, uint32_t kinds) except -1:
    for watch in pool.watches.copy():
        if (<Watch>watch).kind & kinds:
            (<Watch>watch).stop()
    return 0
