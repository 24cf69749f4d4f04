# A worker's life, from its reservation to its exit.

WorkerView = collections.namedtuple("WorkerView", "thread task running_for waiting_on nested")


@cython.final
cdef class Worker(ThreadState):
    """A place among a pool's workers. The new thread claims it, or its starter gives it up.

    Whichever is first wins, so a start that fails halfway leaves neither a gap nor an extra worker.
    """

    def __cinit__(self):
        self.nested, self.in_vain_at = (), PWQ_FOREVER

    def __init__(self):
        raise TypeError("only a pool makes its workers")

    def assign(self, thread):
        """Record the thread that is about to start."""
        with cython.critical_section(self):
            self.thread, self.stack_size = thread, PyThread_get_stacksize()
        if pwq_load_u32(&self.claim_state) != ABANDONED:
            self.pool.threads.add(thread)

    def claim(self):
        """On the new thread: False if the place has been given up."""
        global this_threads_worker
        if self.pool is None or not decide_claim(self, CLAIMED):
            return False
        this_threads_worker = <PyObject *>self
        return True

    def give_up(self, error):
        """If the thread ended without claiming its place, fail the tasks that it leaves alone."""
        if abandon(self):
            fail_abandoned(self.pool, error)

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
                return fail_abandoned(self.pool, MemoryError())
            pwq_worker_init(&self.state, self.pool.shared, mine)
            self.state.lock_is_exclusive = THREADS_TAKE_TURNS
            self.stack_top = stack_position()
            self.stack_size = self.stack_size or pwq_os_stack_size()
            try:
                self.first_context = PyContext_CopyCurrent()
            except MemoryError:
                pass  # it will leave nested tasks to other workers
            while self.generation == fork_generation:
                try:
                    return serve_pool(self)
                except BaseException:
                    report_worker_error()
        finally:
            this_threads_worker = NULL
            self.pool.members.discard(self)
            if not pwq_pool_closed(self.pool.shared):
                self.pool.threads.discard(self.thread)
            collect_finished(self.pool)
            if self.pool.watches and pwq_pool_terminated(self.pool.shared):
                stop_watches(self.pool, EXPIRY | LONG_RUNS)

    cdef PyObject *current_task(self) noexcept:
        cdef pwq_task *task = pwq_worker_current(&self.state)
        return NULL if task == NULL else future_around(task)

    cdef bint run_queued(self, FutureBase future) except -1:
        return can_run(self, future) and run_awaited(self, future)

    cdef int wait_for_home(self, pwq_task *task, awaited, pwq_spin *spin) except -1:
        return wait_for_own_pool(self, task, awaited, spin)


cdef bint is_still_running(FutureBase future) except -1:
    return phase_of(future) == PWQ_RUNNING or pwq_task_state(&future.task) & TIMED_OUT != 0


cdef view_of(Worker worker):
    cdef FutureBase current = None
    with cython.critical_section(worker):
        thread, waiting_on, inside = worker.thread, worker.waiting_on, worker.nested
        running_for = pwq_stopwatch_read(&worker.state.stopwatch)
        task = pwq_worker_borrow(&worker.state)
        if task != NULL:
            current = <FutureBase>future_around(task)
            if not pwq_worker_give_back(&worker.state, task):
                Py_DECREF(current)
    if isinstance(waiting_on, set):
        waiting_on = tuple((<set>waiting_on).copy())
    else:
        waiting_on = () if waiting_on is None else (waiting_on,)
    nested = tuple(filter(None, [describe(each) for each in inside if is_still_running(each)]))
    if current is None or not is_still_running(current):
        return WorkerView(thread, None, 0.0, waiting_on, nested)
    return WorkerView(thread, describe(current), running_for / 1e9, waiting_on, nested)
