# How a worker waits: it lists the wait, lends its place when it must, and breaks deadlocks.

cdef uint64_t FIRST_POLL = 10 * PWQ_MILLISECOND, LONGEST_POLL = 250 * PWQ_MILLISECOND


cdef int list_wait(Worker worker, Wait wait, bint is_listed) except -1:
    """Either way, it unlists the wait of any event loop that has stopped."""
    waits = (wait,) if is_listed else ()
    for each in worker.waits:
        if each is wait or (type(each) is LoopWait and (<Wait>each).is_over()):
            set_blocking(worker, each, False)
        else:
            waits += (each,)
    with cython.critical_section(worker):
        _previous, worker.waits = worker.waits, waits
    return 0


cdef inline bint is_lent_for(Worker worker, Wait wait) noexcept:
    cdef Worker spare = None if worker.spare is None else spare_of(worker)
    return spare is not None and spare.lent_for is wait


cdef int attend(Worker worker, Wait wait) except -1:
    """Do whatever the wait calls for now, without waiting."""
    cdef Pool pool = worker.pool
    cdef bint may_block = not wait.is_timed or wait.kind == FOR_ROOM
    # A lender counts as blocked until its spare is back, or that spare could not lend in turn.
    cdef bint is_blocking = may_block and (wait.needs(pool) or is_lent_for(worker, wait))
    cdef bint is_new = set_blocking(worker, wait, is_blocking)
    if not is_blocking:
        return 0
    if wait.kind != FOR_ROOM and reclaim_place(worker):
        if wait.error is None and next_task(pool, wait) is not None:
            lend_place(worker, wait)
        if wait.error is not None:
            cause, wait.error = wait.error, None
            raise RecursionError("no spare thread could start to run the awaited task") from cause
    if is_new and not worker.state.is_spare and all_count_as_blocked(pool):
        wake_blocked(pool)
    return break_deadlock(pool)


cdef int block_on(Worker worker, Wait wait, pwq_spin *spin, uint64_t deadline) except -1:
    """Returns False at the deadline."""
    cdef uint32_t mask = (PWQ_WAITING if wait.kind == FOR_ROOM else PWQ_DONE) | WAKES, seen
    cdef uint64_t poll = FIRST_POLL, until, now
    wait.is_timed = deadline != PWQ_FOREVER
    list_wait(worker, wait, True)
    try:
        while True:
            seen = pwq_task_state(wait.signal) & mask
            if wait.is_over() or has_passed(deadline):
                return wait.is_over()
            if worker.generation == fork_generation:
                attend(worker, wait)
            until = deadline
            if wait.is_blocking or wait.is_mixed:
                now = pwq_os_now()
                until = min(deadline, wait.next_scan if wait.next_scan > now else now + poll)
                poll = min(2 * poll, LONGEST_POLL)
            wait_while(wait.signal, mask, seen, spin, until)
            spin = NULL
    finally:
        try:
            await_place(worker, wait)
        finally:
            list_wait(worker, wait, False)


cdef int await_place(Worker worker, Wait wait) except -1:
    """The wait may be over while the spare is still running another of its tasks."""
    cdef uint64_t poll = FIRST_POLL // 10
    while worker.generation == fork_generation and is_lent_for(worker, wait):
        if not wait_while(&worker.returned, PWQ_DONE, 0, &spare_spin, pwq_os_now() + poll):
            reclaim_place(worker)
        pwq_task_change(&worker.returned, 0, 0, PWQ_DONE, 0)  # an earlier spare may have set it
        poll = min(2 * poll, LONGEST_POLL)
    return 0


@cython.final
cdef class LoopWait(Wait):
    """What an event loop on a worker awaits: futures and groups, as the keys of `sources`.

    The loop cannot sleep, so it calls `poll` from time to time, and once the last source has gone.
    """

    def __cinit__(self, loop):
        self.sources, self.loop, self.signal = {}, loop, &self.never_done

    @staticmethod
    def is_for(source):
        """Whether this thread is a worker, and the future or group needs its pool."""
        pool = this_threads_pool()
        if isinstance(source, GroupState):
            return (<GroupState>source).needs(pool)
        return pool is not None and is_with_workers_of(source, pool)

    def poll(self):
        if is_own_worker(<Pool>this_threads_pool()):
            worker = <Worker>this_threads_worker
            if bool(self.sources) != (self in worker.waits):
                list_wait(worker, self, bool(self.sources))
            if self.sources:
                self.kind = FOR_GROUP if GroupState in map(type, self.sources) else FOR_RESULT
                attend(worker, self)

    cdef bint is_over(self) noexcept:
        """A loop can stop while it still awaits something, and its worker then goes on."""
        return not self.loop.is_running()

    cdef bint needs(self, PoolState pool) except -1:
        return True

    cdef list awaited(self):
        futures = []
        for source in self.sources.copy():
            futures += (<GroupState>source).awaited() if type(source) is GroupState else [source]
        return futures
