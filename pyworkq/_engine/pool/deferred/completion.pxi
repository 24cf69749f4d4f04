# What the timer does for a pool. It passes whatever may run user code to a helper thread.


@cython.final
@cython.internal
cdef class Completion:
    """Fails a future in two steps. The timer wakes its waiters, and a helper does the rest."""

    cdef Pool pool
    cdef PoolHandle handle  # None if the task was dropped, and not timed out
    cdef Task task
    cdef object error, option_state
    cdef Verdict verdict  # for the helper to reach, on a timeout that may be retried
    cdef list unwanted  # the tasks of the groups that the failure stops
    cdef uint32_t before  # from record_outcome; DONE while there is nothing to conclude
    cdef pwq_task *unrun  # a task of the C API, which has no future
    cdef bint is_claimed

    cdef int fail(self) except -1:
        future = <FutureBase>self.task.future
        callback = group_callback_of(future)
        if callback is not None and not callback.forgives:
            self.unwanted += callback.group.note_failure(self.error)
        self.before = record_outcome(future, self.error, True)
        if self.before & (PWQ_WATCHED | PWQ_DONE) == PWQ_WATCHED:
            tell_waiters(future)
            if has_only_a_quick_callback(future) and not stdlib_future_is_patched():
                announce(future)
        return 0

    def send(self):
        self.pool.run_callbacks_later(self)

    def __call__(self):
        try:
            try:
                receive_evicted(self.unrun, self.is_claimed)
                cancel_or_stop_all(self.unwanted)
                if self.verdict is not None:
                    end_unless_retried(<OptionState>self.option_state, self.verdict)
            finally:
                if not self.before & PWQ_DONE:
                    still_runs = self.handle is not None
                    conclude(self.task.future, self.error, True, self.before, self.log, still_runs)
        finally:
            self.task = self.error = self.handle = self.unwanted = self.option_state = None
            self.verdict = None
            pwq_add_u64(&self.pool.pending_completions, <uint64_t>-1)

    def log(self):
        if self.handle is None:
            self.pool.note_drop(self.task, "expired")
        elif is_reported(self.handle, self.task.future):
            self.pool.task_failed(self.handle, self.task, self.error)


cdef Completion begin_completion(Pool pool, Task task, option_state, error):
    """Call it before the pool can seem to have ended. It takes over the timer's references."""
    cdef Completion completion = Completion.__new__(Completion)
    completion.pool, completion.task, completion.error = pool, task, error
    completion.option_state, completion.unwanted, completion.before = option_state, [], PWQ_DONE
    # Without a GIL, what the timer has made would otherwise come back to it to be freed.
    share_reference(completion.unwanted)
    if task is not None:
        share_reference(task)
        share_reference(task.args)
        share_reference(task.kwargs)
    after_firing.append(completion.send)
    pwq_add_u64(&pool.pending_completions, 1)
    return completion


cdef int fail_expired(Pool pool, FutureBase future) except -1:
    """For a task whose room has been freed. The caller has raised `pending_completions`."""
    try:
        if (state := option_state_of(future)) is not None:
            state.end()
        if (task := describe(future)) is None:
            return 0
        completion = begin_completion(pool, task, state, pool.rejection("expired"))
    except MemoryError as error:
        return finish_unstarted(future, error, True)
    return completion.fail()


cdef bint fail_first_expired(Pool pool) except -1:
    """Returns whether there was such a task. The caller has raised `pending_completions`."""
    cdef cbool claimed
    cdef pwq_task *task = pwq_pool_evict(pool.shared, my_hazards(), PWQ_AS_DROPPED, True, &claimed)
    if task != NULL and task.native != NULL and task.native.release != NULL:
        completion = begin_completion(pool, None, None, None)
        completion.unrun, completion.is_claimed = task, claimed
    elif (future := receive_evicted(task, claimed)) is not None:
        pwq_task_change(&future.task, 0, 0, 0, EVICTED)
        fail_expired(pool, future)
    return task != NULL


@cython.final
@cython.internal
cdef class Maintenance(TimerEntry):
    """What the timer does when it is notified: deferred tasks have got room, or been released."""

    cdef int fire(self) except -1:
        cdef Pool pool
        cdef uint32_t not_yet
        for pool in live_pools():
            if pool.keys is None:  # it has had no deferred task
                continue
            with cython.critical_section(timer_lock):
                defer_admitted(pool)
            note_release(pool)
            not_yet = 0
            if pwq_pool_short_of_workers(pool.shared):
                if pwq_cas_u32(&pool.growth_is_coming, &not_yet, 1):
                    pool.run_maintenance(pool.catch_up_growth)
        return 0


on_notification = Maintenance()
