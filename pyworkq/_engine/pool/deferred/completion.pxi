# What the timer does for a pool. Whatever may run user code it passes on, as an errand.


@cython.final
@cython.internal
cdef class Aftermath:
    """An errand: the rest of failing a future, which its waiters have already seen."""

    cdef Pool pool
    cdef PoolHandle handle  # None if the task was dropped
    cdef Task task
    cdef object error, option_state
    cdef pwq_task *unrun  # instead of the rest: a task of the C API
    cdef list unwanted
    cdef bint is_failed, is_watched, is_claimed

    def __call__(self):
        try:
            try:
                receive_evicted(self.unrun, self.is_claimed)
                call_off(self.unwanted)
                if self.is_failed:
                    self.report()
            finally:
                if self.is_failed and self.handle is None:
                    forget_call(self.task.future)
                if self.is_watched:
                    announce(self.task.future)
        finally:
            self.task = self.error = self.handle = self.unwanted = self.option_state = None
            pwq_add_u64(&self.pool.errands_owed, <uint64_t>-1)

    cdef report(self):
        if self.handle is None:
            self.pool.note_drop(self.task, "expired")
        elif self.pool.reports_errors or (<FutureBase>self.task.future).origin == EXECUTED:
            self.pool.task_failed(self.handle, self.task, self.error)

    cdef int fail(self) except -1:
        future = <FutureBase>self.task.future
        overseer = group_callback_of(future)
        if overseer is not None and not overseer.forgives:
            self.unwanted += overseer.tasks.note_failure(self.error)
        cdef uint32_t before = record_finish(future, self.error, True)
        self.is_failed = not before & PWQ_DONE
        self.is_watched = before & (PWQ_WATCHED | PWQ_DONE) == PWQ_WATCHED
        if self.is_watched:
            tell_waiters(future)
            if has_only_a_quick_callback(future) and not stdlib_future_is_patched():
                announce(future)
        return 0

    def send(self):
        self.pool.run_errand(self)


cdef Aftermath owe_aftermath(Pool pool, Task task, option_state, error):
    """While the pool cannot yet seem to have ended. It takes over what the timer refers to."""
    cdef Aftermath aftermath = Aftermath.__new__(Aftermath)
    aftermath.pool, aftermath.task, aftermath.option_state, aftermath.error = pool, task, option_state, error
    aftermath.unwanted = []
    # Without a GIL, what the timer has made would otherwise come back to it to be freed.
    share_reference(aftermath.unwanted)
    if task is not None:
        share_reference(task)
        share_reference(task.args)
        share_reference(task.kwargs)
    after_firing.append(aftermath.send)
    pwq_add_u64(&pool.errands_owed, 1)
    return aftermath


cdef int fail_expired(Pool pool, FutureBase future) except -1:
    """For a task whose room has been freed, while the caller owes an errand."""
    try:
        if (option_state := option_state_of(future)) is not None:
            option_state.end()
        if (task := describe(future)) is None:
            return 0
        aftermath = owe_aftermath(pool, task, option_state, pool.rejection("expired"))
    except MemoryError as error:
        return finish_unstarted(future, error, True)
    return aftermath.fail()


cdef bint fail_first_expired(Pool pool) except -1:
    """The caller owes an errand. Returns whether there was such a task."""
    cdef cbool claimed
    cdef pwq_task *task = pwq_pool_evict(pool.shared, my_hazards(), PWQ_AS_DROPPED, True, &claimed)
    if task != NULL and task.native != NULL and task.native.release != NULL:
        aftermath = owe_aftermath(pool, None, None, None)
        aftermath.unrun, aftermath.is_claimed = task, claimed
    elif (future := receive_evicted(task, claimed)) is not None:
        pwq_task_change(&future.task, 0, 0, 0, EVICTED)
        fail_expired(pool, future)
    return task != NULL


cdef int wake_blocked(Pool pool, Worker other_than) except -1:
    cdef Worker worker
    for worker in pool.members.copy():
        with cython.critical_section(worker):
            if worker is not other_than and worker.stalled_on != NULL:
                pwq_task_change(worker.stalled_on, 0, 0, 0, NUDGED)
    return 0


@cython.final
@cython.internal
cdef class Rounds(TimerEntry):
    """What the timer does when it is summoned: tasks have been let in, or let through."""

    cdef int fire(self) except -1:
        cdef Pool pool
        cdef uint32_t not_yet
        for pool in live_pools():
            if pool.keys is None:  # it has had no task with a option_state
                continue
            with cython.critical_section(timer_lock):
                defer_admitted(pool)
            if <uint32_t>pwq_load_u64(&pool.stalls):
                wake_blocked(pool, None)
            not_yet = 0
            if pwq_pool_short_of_workers(pool.shared):
                if pwq_cas_u32(&pool.growth_is_coming, &not_yet, 1):
                    pool.run_upkeep(pool.catch_up_growth)
        return 0


on_notification = Rounds()
