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
            fair_note_task_event()
            run_task(worker, task)
        elif step == PWQ_STEP_SERVE:
            thread = PyEval_SaveThread()
            fair_end_run(&worker.fairness)
            step = pwq_worker_serve(state, &task)
            fair_begin_run(&worker.fairness)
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
    try:
        run_and_finish(worker, <FutureBase>future)
    finally:
        let_go_of_task(worker, future)
    return worker.runner is not None and worker.runner.needs_renewal and renew_runner(worker)


cdef int renew_runner(Worker worker) except -1:
    """Not within a task, whose result it would delay, or whose timeout it would use up."""
    enter_user_code(worker)
    try:
        worker.runner.renew()
    finally:
        leave_user_code(worker)
    return 0


cdef inline int run_and_finish(Worker worker, FutureBase future) except -1:
    cdef bint failed
    if has_option_state(future):
        return attempt_and_finish(worker, future)
    if worker.runner is None:
        outcome = make_call(future, &failed)
    else:
        outcome = ask_runner(worker.runner, future, &failed)
    complete(worker, future, outcome, failed)
    return finish(worker, future, outcome, failed)


cdef int attempt_and_finish(Worker worker, FutureBase future) except -1:
    cdef bint failed
    cdef Fate fate = ENDS_NOW
    state = <OptionState>future.keywords
    outcome = make_attempt(worker.runner, state, future, &failed, &fate)
    if fate == WILL_RETRY:
        pwq_worker_set_aside(&worker.state)
    else:
        complete(worker, future, outcome, failed)
        if state.key is not None and worker.generation == fork_generation:
            pwq_worker_expect_task(&worker.state)
        end_attempts(state)
    # Whatever may be freed next is not among the references that forget_on_worker looks at.
    if fate != ENDS_NOW or may_have_finalizer(state.options.key):
        enter_user_code(worker)
    if fate == FAILED_ALREADY:
        forget_call(future)
    return finish(worker, future, outcome, failed) if fate == ENDS_NOW else 0


cdef int fail_native(Worker worker, FutureBase future) except -1:
    error = take_error(future.task.native)
    (<NativeCall>future.context).release()  # before anyone can see the error
    complete(worker, future, error, True)
    return finish(worker, future, error, True)


cdef inline void complete(Worker worker, FutureBase future, outcome, bint failed) noexcept:
    """Count the task and free its room, which must come before its future is seen to end."""
    if not PyFunction_Check(future.fn):
        run_due_finalizers()
    if failed and outcome is not None:
        fail_group_on_worker(future, outcome)
    if worker.generation == fork_generation:
        pwq_worker_complete(&worker.state, failed)


cdef inline int finish(Worker worker, FutureBase future, outcome, bint failed) except -1:
    """End the future of a task that has run on this thread. `worker` is None in a caller."""
    # Asked first: a caller that takes the result at once and submits again needs no new thread.
    cdef bint frees_outcome = freeing_may_run_code(outcome) and Py_REFCNT(future) == 1
    cdef uint32_t before = record_outcome(future, outcome, failed)
    if worker is not None:
        if not (failed or before & (PWQ_DONE | LEFT_TO_PATCH)):
            if not (frees_outcome or before & PWQ_WATCHED):
                return forget_on_worker(worker, future)
            if not before & IN_GROUP and has_only_a_quick_callback(future):
                return wake_awaiter(worker, future)
        enter_user_code(worker)
    return conclude(future, outcome, failed, before)


cdef int wake_awaiter(Worker worker, FutureBase future) except -1:
    """User code comes first, so that an awaiter that submits again at once needs no new thread."""
    try:
        forget_on_worker(worker, future)
    finally:
        leave_user_code(worker)
        pwq_worker_stop_searching(&worker.state)  # the loop's Python code may set off finalizers
        announce(future)
    return 0


cdef inline void let_go_of_task(Worker worker, PyObject *future) noexcept:
    if pwq_worker_let_go(&worker.state) and not release_unless_last(future):
        pwq_worker_stop_searching(&worker.state)  # the future may have a finalizer of its own
        if awaiter_has_left_outcome(<FutureBase>future):
            enter_user_code(worker)
        Py_DECREF(<object>future)
    leave_user_code(worker)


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


cdef inline int forget_on_worker(Worker worker, FutureBase future) except -1:
    """As forget_call, but enters user code before it frees anything that could have a finalizer."""
    cdef PyObject *held[REFERENCES_OF_A_CALL]
    cdef int i, last_references = 0
    for i in range(take_call(future, held)):
        if not freeing_may_run_code(<object>held[i]):
            Py_DECREF(<object>held[i])
        elif not release_unless_last(held[i]):
            held[last_references] = held[i]
            last_references += 1
    if last_references:
        enter_user_code(worker)
        release_all(held, last_references)
    return 0


cdef void run_due_finalizers() noexcept:
    """A collection may be due, and run finalizers: the worker must not yet count as free."""
    allow_switch_and_signals()


cdef inline void enter_user_code(Worker worker) noexcept:
    """The room is free but the worker is not, and a task may have been admitted counting on it."""
    if not worker.in_user_code:
        worker.in_user_code = True
        pwq_worker_enter_user_code(&worker.state)
        if pwq_pool_short_of_workers(worker.pool.shared):
            grow_for(worker.pool, None)


cdef inline void leave_user_code(Worker worker) noexcept:
    if worker.in_user_code:
        worker.in_user_code = False
        pwq_worker_leave_user_code(&worker.state)


cdef int handle_step(Worker worker, pwq_step step, pwq_task *task) except -1:
    """The steps that need the GIL but run no task."""
    if step == PWQ_STEP_ANNOUNCE:
        try:
            if pwq_native_failed(task.native):
                return fail_native(worker, <FutureBase>future_around(task))
            enter_user_code(worker)
            return conclude(<FutureBase>future_around(task), None, False, PWQ_WATCHED)
        finally:
            let_go_of_task(worker, future_around(task))
    future = None if step == PWQ_STEP_COLLECT else receive_evicted(task, step != PWQ_STEP_WITHDRAWN)
    try:
        if step == PWQ_STEP_COLLECT:
            enter_user_code(worker)
            collect_finished(worker.pool)
        elif future is not None:
            enter_user_code(worker)
            drop_task(worker.pool, future, "expired" if step == PWQ_STEP_EXPIRED else "broken")
    finally:
        leave_user_code(worker)
    return 0
