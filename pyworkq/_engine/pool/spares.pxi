# Spare threads, which run awaited tasks in the place of a worker that is blocked.
#
#     lender                            spare
#     lend_place: sets lent_for   ->    wakes, or starts and runs the initializer
#     sleeps on its wait                runs the tasks that next_task finds for that wait
#     goes on                     <-    return_place, and then idles for a moment
#
# So a task never runs inside another, and no more than `max_workers` tasks make progress at once.
# A spare takes the awaited task and not the oldest, so that threads grow with the depth of a
# recursion and not with its size. A spare that blocks lends its place in turn.

cdef enum:
    LONGEST_CHAIN = 200

cdef uint64_t SPARE_KEEP_ALIVE = 2 * PWQ_SECOND
cdef pwq_spin spare_spin


cdef FutureBase next_task(Pool pool, Wait wait):
    """The task that a spare should run for this wait now, or None."""
    cdef bint is_group = wait.kind == FOR_GROUP
    if (is_group or all_count_as_blocked(pool)) and pwq_pool_short_of_workers(pool.shared):
        grow_for(pool, None)
    if is_group and no_worker_is_free(pool):
        return find_runnable(pool, wait)
    if not all_count_as_blocked(pool):
        return None
    task = find_runnable(pool, wait)
    if task is None and (is_group or not pwq_load_u32(&pool.shared.waiting)):
        return None
    if not every_worker_is_blocked(pool):
        return None
    return find_runnable(pool, wait) if task is None and admit_awaited(pool, wait) else task


cdef int lend_place(Worker worker, Wait wait) except -1:
    cdef Pool pool = worker.pool
    cdef Worker spare = None
    if worker.depth == LONGEST_CHAIN:
        raise RecursionError(
            f"tasks that wait for their pool's tasks form a chain {LONGEST_CHAIN} deep; submit "
            "them to one group instead of waiting for each"
        )
    with cython.critical_section(pool):
        if pool.idle_spares:
            spare = pool.idle_spares.pop()
            pwq_task_change(&spare.assigned, 0, 0, PWQ_DONE, 0)  # in case it has been dismissed
    cdef bint is_new = spare is None
    if is_new:
        spare = new_worker(pool)
        spare.state.is_spare = True
    pwq_add_u32(&pool.busy_spares, 1)
    with cython.critical_section(worker, spare):
        worker.spare, spare.lender, spare.lent_for = spare, worker, wait
        spare.depth = worker.depth + 1
    pwq_task_end(&spare.assigned, PWQ_DONE)
    try:
        if is_new:
            pool.members.add(spare)
            empty_context().run(pool.start_thread, spare, find_handle(pool))
    except BaseException as error:
        if abandon(spare):
            return_place(spare, error)
    return 0


cdef int return_place(Worker spare, failure_to_start=None) except -1:
    cdef Wait wait
    with cython.critical_section(spare):
        lender, wait, spare.lender, spare.lent_for = spare.lender, spare.lent_for, None, None
    pwq_task_change(&spare.assigned, 0, 0, PWQ_DONE, 0)
    pwq_add_u32(&spare.pool.busy_spares, <uint32_t>-1)
    try:
        if failure_to_start is None:
            with cython.critical_section(spare.pool):  # first, so that the lender can use it again
                spare.pool.idle_spares.append(spare)
        elif wait is not None:
            wait.error = failure_to_start
    finally:
        if wait is not None:
            with cython.critical_section(lender):
                lender.spare = None
            pwq_task_end(&lender.returned, PWQ_DONE)
            for wait in waits_of(lender):
                if not wait.is_over():
                    wake_sleepers(wait.signal)
    return 0


cdef bint reclaim_place(Worker worker) except -1:
    """Returns whether the worker has its place.

    It need not wait for a spare whose task's future has ended: that spare is running callbacks, or
    the rest of a call that has timed out.
    """
    if (spare := spare_of(worker)) is None:
        return True
    current = current_of(spare)
    if current is None or not pwq_task_done(&current.task):
        return False
    with cython.critical_section(worker, spare):
        wait = spare.lent_for
        if wait is None or (wait.is_blocking and not wait.is_over()):
            return False
        if spare.lender is not worker or spare.current_task() != <PyObject *>current:
            return False
        worker.spare = spare.lent_for = None
    return True


cdef int run_on_spare(Worker spare, FutureBase future) except -1:
    cdef pwq_rate *rate = &spare.pool.shared.rate
    cdef pwq_task *task = &future.task
    cdef cbool has_reference, must_announce
    if pwq_rate_is_early(rate):  # the lender's wait may be over before the slot comes
        return wait_while(task, PWQ_DONE, 0, NULL, within_a_slice(pwq_rate_next_slot(rate)))
    Py_INCREF(future)  # in place of the pool's reference, should another thread get that
    cdef pwq_step step = pwq_spare_take(&spare.state, task, &has_reference)
    if has_reference:
        Py_DECREF(future)
    if step != PWQ_STEP_RUN:
        return handle_step(spare, step, task)
    if task.native == NULL:
        return run_task(spare, task)
    with nogil:
        must_announce = pwq_worker_run_native(&spare.state, task)
    return handle_step(spare, PWQ_STEP_ANNOUNCE if must_announce else PWQ_STEP_COLLECT, task)


cdef bint run_next_task(Worker spare) except -1:
    with cython.critical_section(spare):
        wait = spare.lent_for
    if wait is None or wait.is_over() or not wait.is_blocking:
        return False
    if (task := next_task(spare.pool, wait)) is not None:
        try:
            run_on_spare(spare, task)
        except BaseException:
            report_worker_error()
    return task is not None


cdef serve_as_spare(Worker spare):
    cdef Pool pool = spare.pool
    while True:
        try:
            while spare.generation == fork_generation and run_next_task(spare):
                pass
        except BaseException as error:
            return return_place(spare, error)
        if spare.generation != fork_generation:
            return
        return_place(spare)
        if pwq_load_u32(&pool.shared.workers):  # the last worker to leave wakes the idle spares
            deadline = pwq_os_now() + SPARE_KEEP_ALIVE
            fair_end_run(&spare.fairness)
            wait_while(&spare.assigned, PWQ_DONE, 0, &spare_spin, deadline)
            fair_begin_run(&spare.fairness)
        with cython.critical_section(pool):
            if spare in pool.idle_spares:
                return pool.idle_spares.remove(spare)
        wait_while(&spare.assigned, PWQ_DONE, 0, NULL, PWQ_FOREVER)  # a lender has taken it


cdef int dismiss_idle_spares(Pool pool) except -1:
    with cython.critical_section(pool):
        for spare in pool.idle_spares:
            pwq_task_end(&(<Worker>spare).assigned, PWQ_DONE)
    return 0
