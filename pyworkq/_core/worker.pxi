# A worker's life, from its reservation to its exit.

cdef enum:
    RESERVED, CLAIMED, ABANDONED

WorkerView = collections.namedtuple("WorkerView", "thread task running_for waiting_on")


@cython.final
cdef class Worker:
    """A place among a pool's workers. The new thread claims it, or its starter gives it up.

    Whichever is first wins, so a start that fails halfway leaves neither a gap nor an extra worker.
    """

    cdef pwq_worker state
    cdef pwq_atomic_u32 claim_state
    cdef uint32_t generation
    cdef unsigned long starter
    cdef Pool pool
    cdef object thread, waiting_on  # guarded by a critical section

    def __init__(self):
        raise TypeError("only a pool makes its workers")

    cdef bint decide(self, uint32_t fate) noexcept:
        cdef uint32_t expected = RESERVED
        return pwq_cas_u32(&self.claim_state, &expected, fate)

    cdef int abandon(self) except -1:
        if not self.decide(ABANDONED) or self.generation != fork_generation:
            return False
        pwq_pool_unreserve_worker(self.pool.shared)
        self.pool.crew.discard(self)
        self.pool.threads.discard(self.thread)
        return True

    cdef note_waiting_on(self, awaited):
        with cython.critical_section(self):
            previous, self.waiting_on = self.waiting_on, awaited
        return previous

    cdef view(self):
        cdef FutureBase current = None
        with cython.critical_section(self):
            thread, waiting_on = self.thread, self.waiting_on
            running_for = pwq_worker_running_for(&self.state)
            task = pwq_worker_borrow(&self.state)
            if task != NULL:
                current = <FutureBase>future_around(task)
                if not pwq_worker_give_back(&self.state, task):
                    Py_DECREF(current)
        if isinstance(waiting_on, set):
            waiting_on = tuple((<set>waiting_on).copy())
        else:
            waiting_on = () if waiting_on is None else (waiting_on,)
        if current is None or phase_of(current) != PWQ_RUNNING:
            return WorkerView(thread, None, 0.0, waiting_on)
        return WorkerView(thread, describe(current), running_for / 1e9, waiting_on)

    def assign(self, thread):
        """Record the thread that is about to start."""
        with cython.critical_section(self):
            self.thread = thread
        if pwq_load_u32(&self.claim_state) != ABANDONED:
            self.pool.threads.add(thread)

    def claim(self):
        """On the new thread: False if the place has been given up."""
        global this_threads_worker
        if self.pool is None or not self.decide(CLAIMED):
            return False
        this_threads_worker = <PyObject *>self
        return True

    def give_up(self, error):
        """If the thread ended without claiming its place, fail the tasks that it leaves alone."""
        if self.abandon():
            fail_stranded(self.pool, error)

    def serve(self):
        """Run tasks until the pool counts this worker out."""
        global this_threads_worker
        cdef pwq_hazards *mine = pwq_hazards_mine()
        if this_threads_worker != <PyObject *>self:
            raise RuntimeError("only the thread that has claimed a worker can serve as it")
        try:
            if self.generation != fork_generation:
                return
            if mine == NULL:
                pwq_pool_unreserve_worker(self.pool.shared)
                return fail_stranded(self.pool, MemoryError())
            pwq_worker_init(&self.state, self.pool.shared, mine)
            self.state.lock_is_exclusive = THREADS_TAKE_TURNS
            while self.generation == fork_generation:
                try:
                    return serve(self)
                except BaseException:
                    report_worker_error()
        finally:
            this_threads_worker = NULL
            self.pool.crew.discard(self)
            if not pwq_pool_closed(self.pool.shared):
                self.pool.threads.discard(self.thread)
            collect_spent(self.pool)


cdef void report_worker_error() noexcept:
    stdlib_logger.critical("Exception in worker", exc_info=True)
