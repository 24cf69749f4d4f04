# Starting workers, and the loop that each one runs.

cdef enum:
    RESERVED, CLAIMED, ABANDONED

cdef uint32_t IDLE_RESERVE = 16
cdef bint threads_can_start_at_exit = Py_Version >> 16 != 0x030C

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


cdef inline bint must_grow_now(pwq_pool *shared) noexcept:
    """A burst of short tasks outruns idle workers that have yet to get the GIL, and would start
    hundreds of threads for nothing. So while many are idle, it is they who ask, as they wake."""
    return pwq_pool_short_of_workers(shared) and not (
        threads_can_start_at_exit and pwq_pool_has_idle_reserve(shared, IDLE_RESERVE)
    )


cdef int grow(Pool pool, bint up_to_core) except -1:
    cdef int started = 0
    cdef Worker worker
    while up_to_core or pwq_pool_short_of_workers(pool.shared):
        worker = Worker.__new__(Worker)
        worker.pool, worker.generation = pool, fork_generation
        worker.starter = PyThread_get_thread_ident()
        if not pwq_pool_reserve_worker(pool.shared, up_to_core):
            break
        try:
            enlist(pool)  # again: the collector clears weak references before a finalizer submits
            pool.crew.add(worker)
            pool.start_thread(worker)
        except BaseException:
            worker.abandon()
            raise
        worker.starter = 0
        started += 1
    return started


cdef int grow_for(Pool pool, FutureBase future) except -1:
    """Grow after admitting `future`, which may be None. Raises only if its task is not accepted,
    or on an interrupt."""
    try:
        grow(pool, False)
    except BaseException as error:
        if not is_failure_to_start(pool, error):
            recover_from_interruption(pool, future, error)
            raise
        if pwq_load_u32(&pool.shared.workers) > 0:
            return note_failure_to_start(pool, error)
        refused = future is not None and withdraw(future) and cancel_future(future)
        fail_stranded(pool, error)
        if refused:
            raise
    return 0


cdef bint is_failure_to_start(Pool pool, error) except -1:
    """Anything else has come from a signal handler, and is the caller's to see."""
    if pool.thread_factory is None:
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
        fail_stranded(pool, interruption)
    return 0


cdef fail_stranded(Pool pool, error):
    while pwq_load_u32(&pool.shared.workers) == 0:
        future = evict(pool, PWQ_AS_DROPPED, False)
        if future is None:
            break
        drop(pool, future, error)


cdef serve(Worker worker):
    cdef pwq_worker *state = &worker.state
    cdef pwq_step step = PWQ_STEP_TAKE
    cdef pwq_task *task = NULL
    cdef PyThreadState *thread
    while worker.generation == fork_generation:
        if step == PWQ_STEP_TAKE:
            step = pwq_worker_take(state, &task)
        if step == PWQ_STEP_RUN:
            step = PWQ_STEP_TAKE
            run_task(worker, task)
        elif step == PWQ_STEP_SERVE:
            thread = PyEval_SaveThread()
            step = pwq_worker_serve(state, &task)
            gil_take_politely(thread)
            if step == PWQ_STEP_TAKE and must_grow_now(state.pool):
                grow_for(worker.pool, None)
        elif step == PWQ_STEP_EXIT:
            return
        else:
            attend_to(worker, step, task)
            step = PWQ_STEP_TAKE


cdef inline int run_task(Worker worker, pwq_task *task) except -1:
    cdef bint failed, frees_outcome, lingers = False
    cdef uint32_t before
    future = <FutureBase>future_around(task)
    try:
        outcome = make_call(future, &failed)
        if not PyFunction_Check(future.fn):
            breathe_within_task()
        if worker.generation == fork_generation:
            pwq_worker_complete(&worker.state, failed)
        # Asked first: a caller that takes the result at once and submits again needs no new thread.
        frees_outcome = freeing_may_run_code(outcome) and is_unwanted(future)
        before = record_finish(future, outcome, failed)
        lingers = before & PWQ_WATCHED or failed or frees_outcome or forgetting_may_run_code(future)
        if lingers:
            linger(worker)
            conclude(worker.pool, future, outcome, failed, before)
        else:
            if is_unwanted(future):  # it may have a finalizer of its own
                pwq_worker_stop_searching(&worker.state)
            forget_call(future)
    finally:
        let_go(worker, future)
        future = outcome = None
        if lingers:
            pwq_worker_resume(&worker.state)
    return 0


cdef void breathe_within_task() noexcept:
    """A collection may be due, and run finalizers: the worker must not yet count as free."""
    let_interpreter_breathe()


cdef inline bint is_unwanted(FutureBase future) noexcept:
    """The pool and run_task each hold the future."""
    return Py_REFCNT(future) <= 2


cdef inline bint forgetting_may_run_code(FutureBase future) noexcept:
    """Whether a finalizer could run."""
    return (
        is_last_hold_on_code(future, <PyObject *>future.fn)
        or is_last_hold_on_code(future, <PyObject *>future.arg0)
        or is_last_hold_on_code(future, <PyObject *>future.arg1)
        or is_last_hold_on_code(future, <PyObject *>future.arg2)
        or is_last_hold_on_code(future, <PyObject *>future.context)
    )


cdef inline bint is_last_hold_on_code(FutureBase future, PyObject *held) noexcept:
    if not freeing_may_run_code(<object>held):
        return False
    # One object may be several arguments.
    cdef Py_ssize_t holds = (
        (held == <PyObject *>future.fn) + (held == <PyObject *>future.context)
        + (held == <PyObject *>future.arg0) + (held == <PyObject *>future.arg1)
        + (held == <PyObject *>future.arg2)
    )
    return Py_REFCNT(<object>held) == holds


cdef inline void let_go(Worker worker, FutureBase current) noexcept:
    if pwq_worker_let_go(&worker.state):
        Py_DECREF(current)


cdef inline void linger(Worker worker) noexcept:
    """The room is free but the worker is not, and a task may have been admitted counting on it."""
    pwq_worker_linger(&worker.state)
    if pwq_pool_short_of_workers(worker.pool.shared):
        grow_for(worker.pool, None)


cdef inline bint is_reported(Pool pool, FutureBase future) noexcept:
    return pool.reports_errors or future.unobserved


cdef int conclude(Pool pool, FutureBase future, outcome, bint failed, uint32_t before) except -1:
    """After a task has run and record_finish has returned `before`."""
    try:
        if failed and is_reported(pool, future):
            pool.task_failed(describe(future), outcome)
    finally:
        forget_call(future)
        if before & (PWQ_WATCHED | PWQ_DONE) == PWQ_WATCHED:
            announce(future)
    return 0


cdef int attend_to(Worker worker, pwq_step step, pwq_task *task) except -1:
    """The steps that need the GIL but run no task."""
    if step == PWQ_STEP_ANNOUNCE:
        future = <FutureBase>future_around(task)
        let_go(worker, future)
    elif step != PWQ_STEP_COLLECT:
        future = receive_evicted(task, step != PWQ_STEP_WITHDRAWN)
        if future is None:
            return 0
    linger(worker)
    try:
        if step == PWQ_STEP_COLLECT:
            collect_spent(worker.pool)
        elif step == PWQ_STEP_ANNOUNCE:
            forget_call(future)
            announce(future)
        else:
            drop(worker.pool, future, "expired" if step == PWQ_STEP_EXPIRED else "broken")
    finally:
        pwq_worker_resume(&worker.state)
    return 0


cdef int run_here(Pool pool, FutureBase future) except -1:
    cdef bint failed
    if pwq_task_change(&future.task, PWQ_PHASE, PWQ_PENDING, 0, PWQ_RUNNING) & PWQ_PHASE:
        return 0
    outcome = make_call(future, &failed)
    conclude(pool, future, outcome, failed, record_finish(future, outcome, failed))
    if failed and isinstance(outcome, KeyboardInterrupt):
        raise outcome  # Ctrl-C is meant for the caller
    return 0
