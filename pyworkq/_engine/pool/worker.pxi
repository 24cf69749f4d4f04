# A worker's life, from its reservation to its exit.

WorkerView = collections.namedtuple("WorkerView", "thread task running_for waiting_on")


@cython.final
cdef class Worker(ThreadState):
    """A pool's worker, or a spare. The new thread claims it, or its starter gives it up.

    Whichever is first wins, so a start that fails halfway leaves neither a gap nor an extra worker.
    """

    def __cinit__(self):
        self.waits = ()

    def __init__(self):
        raise TypeError("only a pool makes its workers")

    def assign(self, thread):
        """Record the thread that is about to start."""
        with cython.critical_section(self):
            self.thread = thread
        if pwq_load_u32(&self.claim_state) != ABANDONED:
            self.pool.threads.add(thread)

    def claim(self):
        """On the new thread: False if the place has been given up."""
        global this_threads_worker
        if self.pool is None or not decide_claim(self, CLAIMED):
            return False
        this_threads_worker = <PyObject *>self
        return True

    @property
    def is_spare(self):
        return self.state.is_spare

    def give_up(self, error):
        """If the thread ended without claiming its place, fail whatever counted on it."""
        if abandon(self):
            if self.state.is_spare:
                return_place(self, error)
            else:
                fail_abandoned(self.pool, error)

    def serve(self, Runner runner=None):
        """Run tasks until the pool counts this worker out, or the spare has idled for long."""
        global this_threads_worker
        cdef pwq_hazards *mine = pwq_hazards_mine()
        cdef Pool pool = self.pool
        if this_threads_worker != <PyObject *>self:
            raise RuntimeError("only the thread that has claimed a worker can serve as it")
        try:
            if self.generation != fork_generation:
                return
            if mine == NULL:
                pwq_store_u32(&self.claim_state, RESERVED)
                return self.give_up(MemoryError())
            self.runner = runner
            pwq_worker_init(&self.state, pool.shared, mine)
            self.state.lock_is_exclusive = THREADS_TAKE_TURNS
            fair_register(&self.fairness)
            if self.state.is_spare:
                return serve_as_spare(self)
            while self.generation == fork_generation:
                try:
                    return serve_pool(self)
                except BaseException:
                    report_worker_error()
        finally:
            list_wait(self, None, False)  # a loop that has stopped may have left its wait listed
            this_threads_worker, self.runner = NULL, None
            fair_unregister(&self.fairness)
            pool.members.discard(self)
            if not pwq_pool_closed(pool.shared):
                pool.threads.discard(self.thread)
            collect_finished(pool)
            if pwq_load_u32(&pool.shared.workers) == 0:
                dismiss_idle_spares(pool)
            wake_blocked(pool)  # they may be all the workers that are left
            if pool.checks and pwq_pool_terminated(pool.shared):
                stop_checks(pool, EXPIRY | LONG_RUNS)

    cdef PyObject *current_task(self) noexcept:
        cdef pwq_task *task = pwq_worker_current(&self.state)
        return NULL if task == NULL else future_around(task)

    cdef int block_on(self, Wait wait, pwq_spin *spin, uint64_t deadline) except -1:
        return block_on(self, wait, spin, deadline)


cdef view_of(Worker worker):
    running_for, current = pwq_stopwatch_read(&worker.state.stopwatch) / 1e9, current_of(worker)
    task = describe(current) if is_still_running(current) else None
    awaited = tuple([each for wait in waits_of(worker) for each in (<Wait>wait).awaited()])
    return WorkerView(thread_of(worker), task, 0.0 if task is None else running_for, awaited)
