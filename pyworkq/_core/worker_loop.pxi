# The loop that each worker runs, and the running of one task.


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
        if pwq_job_failed(task.job):
            return fail_job(worker, task)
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
