# What the timer does for a pool. Whatever may run user code it passes on, as an errand.


@cython.final
@cython.internal
cdef class Aftermath:
    """An errand: the rest of failing a future, which its waiters have already seen."""

    cdef Pool pool
    cdef PoolHandle handle  # None if the task was dropped
    cdef Task task
    cdef object error
    cdef list unwanted
    cdef bint is_failed, is_watched

    def __call__(self):
        try:
            try:
                call_off(self.unwanted)
                if self.is_failed:
                    self.report()
            finally:
                if self.is_failed and self.handle is None:
                    forget_call(self.task.future)
                if self.is_watched:
                    announce(self.task.future)
        finally:
            self.task = self.error = self.handle = self.unwanted = None
            pwq_add_u64(&self.pool.errands_owed, <uint64_t>-1)

    cdef report(self):
        if self.handle is None:
            self.pool.note_drop(self.task, "expired")
        elif self.pool.reports_errors or (<FutureBase>self.task.future).origin == EXECUTED:
            self.pool.task_failed(self.handle, self.task, self.error)

    cdef int fail(self) except -1:
        future = <FutureBase>self.task.future
        overseer = overseer_of(future)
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

    cdef int send(self) except -1:
        """The caller has raised `errands_owed`, while the pool could not yet seem to have ended."""
        self.pool.run_errand(self)
        return 0


cdef Aftermath aftermath_for(Pool pool, Task task, error):
    cdef Aftermath aftermath = Aftermath.__new__(Aftermath)
    aftermath.pool, aftermath.task, aftermath.error, aftermath.unwanted = pool, task, error, []
    return aftermath


cdef int fail_expired(Pool pool, FutureBase future) except -1:
    """For a task whose room has been freed, while the caller owes an errand."""
    cdef Aftermath aftermath
    try:
        if (plan := plan_of(future)) is not None:
            plan.end()
        if (task := describe(future)) is None:
            return 0
        aftermath = aftermath_for(pool, task, pool.rejection("expired"))
    except MemoryError as error:
        return finish_unstarted(future, error, True)
    pwq_add_u64(&pool.errands_owed, 1)
    try:
        aftermath.fail()
    finally:
        aftermath.send()
    return 0


cdef int nudge_stalled(Pool pool, Worker other_than) except -1:
    cdef Worker worker
    for worker in pool.members.copy():
        with cython.critical_section(worker):
            if worker is not other_than and worker.stalled_on != NULL:
                pwq_task_change(worker.stalled_on, 0, 0, 0, NUDGED)
    return 0


@cython.final
@cython.internal
cdef class Rounds(Alarm):
    """What the timer does when it is summoned: tasks have been let in, or let through."""

    cdef int ring(self) except -1:
        cdef Pool pool
        cdef uint32_t not_yet
        for pool in live_pools():
            if pool.keys is None:  # it has had no task with a schedule
                continue
            with cython.critical_section(timetable):
                enter_those_with_room(pool)
            if <uint32_t>pwq_load_u64(&pool.stalls):
                nudge_stalled(pool, None)
            not_yet = 0
            if pwq_pool_short_of_workers(pool.shared):
                if pwq_cas_u32(&pool.growth_is_coming, &not_yet, 1):
                    pool.run_upkeep(pool.catch_up_growth)
        return 0


on_summons = Rounds()
