# The loop that each worker runs, and the running of one task.


cdef serve_pool(Worker worker):
    cdef Pool pool = worker.pool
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
            if step == PWQ_STEP_TAKE and may_put_off_growth(pool) and must_grow_now(pool):
                grow_for(pool, None)
        elif step == PWQ_STEP_EXIT:
            return
        else:
            handle_step(worker, step, task)
            step = PWQ_STEP_TAKE


cdef inline int run_task(Worker worker, pwq_task *task) except -1:
    cdef PyObject *future = future_around(task)
    cdef bint in_user_code = False
    try:
        run_and_finish(worker, <FutureBase>future, &in_user_code)
    finally:
        if pwq_worker_let_go(&worker.state) and not release_unless_last(future):
            pwq_worker_stop_searching(&worker.state)  # it may have a finalizer of its own
            if awaiter_has_left_outcome(<FutureBase>future):
                enter_user_code(worker, &in_user_code)
            Py_DECREF(<object>future)
        if in_user_code:
            pwq_worker_leave_user_code(&worker.state)
    return 0


cdef inline int run_and_finish(Worker worker, FutureBase future, bint *in_user_code) except -1:
    cdef bint failed
    cdef Fate fate = ENDS_NOW
    if has_option_state(future):
        outcome = run_by_schedule(worker, future, &failed, &fate, in_user_code)
        if fate != ENDS_NOW:
            return 0
    else:
        outcome = make_call(future, &failed)
        complete(worker, future, outcome, failed)
    # Asked first: a caller that takes the result at once and submits again needs no new thread.
    cdef bint frees_outcome = freeing_may_run_code(outcome) and Py_REFCNT(future) == 1
    cdef bint patched = is_patched("set_exception" if failed else "set_result")
    cdef uint32_t before = 0 if patched else record_finish(future, outcome, failed)
    if before & (PWQ_WATCHED | PWQ_DONE) or failed or frees_outcome or patched:
        if not (before & PWQ_DONE or failed or patched) and has_only_a_quick_callback(future):
            return wake_awaiter(worker, future)
        enter_user_code(worker, in_user_code)
        if patched:
            finish_through_patch(future, outcome, failed)
        return report_and_announce(future, outcome, failed, before)
    outcome = None
    return forget_on_worker(worker, future, in_user_code)


cdef inline void complete(Worker worker, FutureBase future, outcome, bint failed) noexcept:
    if not PyFunction_Check(future.fn):
        run_due_finalizers()
    if failed and outcome is not None:
        fail_group_on_worker(future, outcome)
    if worker.generation == fork_generation:
        pwq_worker_complete(&worker.state, failed)


cdef run_by_schedule(
    Worker worker, FutureBase future, bint *failed, Fate *fate, bint *in_user_code
):
    """Unless it is to end now, this leaves nothing to do."""
    option_state = <OptionState>future.keywords
    outcome = make_attempt(option_state, future, failed, fate)
    if fate[0] == WILL_RETRY:
        pwq_worker_set_aside(&worker.state, NULL)
    else:
        complete(worker, future, outcome, failed[0])
        if option_state.key is not None and worker.generation == fork_generation:
            pwq_worker_expect_task(&worker.state)
        end_attempts(option_state)
    # Whatever may be freed next is not among the references that forget_on_worker looks at.
    if fate[0] != ENDS_NOW or may_have_finalizer(option_state.options.key):
        enter_user_code(worker, in_user_code)
    if fate[0] == FAILED_ALREADY:
        forget_call(future)
    return outcome


cdef int wake_awaiter(Worker worker, FutureBase future) except -1:
    """User code comes first, so that an awaiter that submits again at once needs no new thread."""
    cdef bint in_user_code = False
    try:
        forget_on_worker(worker, future, &in_user_code)
    finally:
        if in_user_code:
            pwq_worker_leave_user_code(&worker.state)
        pwq_worker_stop_searching(&worker.state)  # the loop's Python code may set off finalizers
        announce(future)
    return 0


cdef inline bint awaiter_has_left_outcome(FutureBase future) noexcept:
    """A loop can be done with a result before the worker that woke it has let go of the future."""
    return (
        pwq_task_state(&future.task) & PWQ_WATCHED != 0
        and freeing_may_run_code(future.outcome)
        and Py_REFCNT(future.outcome) == 1
    )


cdef void report_worker_error() noexcept:
    stdlib_logger.critical("Exception in worker", exc_info=True)


cdef void fail_group_on_worker(FutureBase future, error) noexcept:
    try:
        fail_group(future, error)
    except BaseException:  # from the callback of a task that was cancelled
        report_worker_error()


cdef void finish_through_patch(FutureBase future, outcome, bint failed) noexcept:
    patch_of(future, "set_exception" if failed else "set_result")(outcome)


cdef inline int forget_on_worker(Worker worker, FutureBase future, bint *in_user_code) except -1:
    """As forget_call, but enters user code before it frees anything that could have a finalizer."""
    cdef PyObject *held[REFERENCES_OF_A_CALL]
    cdef int i, last_holds = 0
    for i in range(take_call(future, held)):
        if not freeing_may_run_code(<object>held[i]):
            Py_DECREF(<object>held[i])
        elif not release_unless_last(held[i]):
            held[last_holds] = held[i]
            last_holds += 1
    if last_holds:
        try:
            enter_user_code(worker, in_user_code)
        finally:
            release_all(held, last_holds)
    return 0


cdef void run_due_finalizers() noexcept:
    """A collection may be due, and run finalizers: the worker must not yet count as free."""
    allow_switch_and_signals()


cdef inline void let_go(Worker worker, FutureBase current) noexcept:
    if pwq_worker_let_go(&worker.state):
        Py_DECREF(current)


cdef inline void enter_user_code(Worker worker, bint *is_in=NULL) noexcept:
    """The room is free but the worker is not, and a task may have been admitted counting on it."""
    if is_in != NULL:
        if is_in[0]:
            return
        is_in[0] = True
    pwq_worker_enter_user_code(&worker.state)
    if pwq_pool_short_of_workers(worker.pool.shared):
        grow_for(worker.pool, None)


cdef int report_and_announce(FutureBase future, outcome, bint failed, uint32_t before) except -1:
    """After a task has run and record_finish has returned `before`."""
    try:
        if failed:
            pool = <Pool>future.handle.pool
            if pool.reports_errors or future.origin == EXECUTED:
                pool.task_failed(future.handle, describe(future), outcome)
    finally:
        forget_call(future)
        if before & (PWQ_WATCHED | PWQ_DONE) == PWQ_WATCHED:
            announce(future)
    return 0


cdef int fail_native(Worker worker, pwq_task *task) except -1:
    """End a native task that has failed, as run_task ends a task that raised."""
    future = <FutureBase>future_around(task)
    error = take_error(task.native)
    (<NativeCall>future.context).release()  # before anyone can see the error
    fail_group_on_worker(future, error)
    pwq_worker_complete(&worker.state, True)
    cdef uint32_t before = record_finish(future, error, True)
    let_go(worker, future)
    enter_user_code(worker)
    try:
        report_and_announce(future, error, True, before)
    finally:
        future = error = None
        pwq_worker_leave_user_code(&worker.state)
    return 0


cdef int handle_step(Worker worker, pwq_step step, pwq_task *task) except -1:
    """The steps that need the GIL but run no task."""
    if step == PWQ_STEP_ANNOUNCE:
        if pwq_native_failed(task.native):
            return fail_native(worker, task)
        future = <FutureBase>future_around(task)
        let_go(worker, future)
    elif step != PWQ_STEP_COLLECT:
        future = receive_evicted(task, step != PWQ_STEP_WITHDRAWN)
        if future is None:
            return 0
    enter_user_code(worker)
    try:
        if step == PWQ_STEP_COLLECT:
            collect_finished(worker.pool)
        elif step == PWQ_STEP_ANNOUNCE:
            forget_call(future)
            announce(future)
        else:
            drop_task(worker.pool, future, "expired" if step == PWQ_STEP_EXPIRED else "broken")
    finally:
        pwq_worker_leave_user_code(&worker.state)
    return 0
