# The unfinished tasks of a group, and its failures.
#
# A task is counted in before it is offered to a pool, and counted out by its last callback. It is
# published among the members, where a stop can cancel it, only afterwards: a pool admits only a
# future that no other thread has. Whoever publishes a task then checks for a stop, and whoever
# stops the group then reads its members.


cdef inline key_of(future):
    """Hashing this key runs no user code."""
    return future if type(future) is future_type else id(future)


@cython.final
cdef class GroupState(Wait):
    def __cinit__(self, PoolState pool not None):
        self.signal, self.kind = &self.end, FOR_GROUP
        self.members, self.failures, self.pools = {}, {}, (pool,)
        self.generation = fork_generation

    @property
    def stopped(self):
        return pwq_load_u32(&self.is_stopped) != 0

    cdef int check_process(self) except -1:
        if self.generation != fork_generation:
            raise inherited_error()
        return 0

    def open(self):
        """Take tasks from now on, and stop if the task that calls this is asked to."""
        self.check_process()
        owner = running_task()
        with cython.critical_section(self):
            was_open, self.is_open = self.is_open, True
        if was_open:
            raise RuntimeError("a group can be entered only once")
        if owner is not None:
            self.owner = owner
            open_groups[owner] = (*open_groups.get(owner, ()), self)
            if is_unwanted(owner):
                self.stop_for_owner()

    def close(self):
        """On the thread that opened it. Returns the failures, and whether the owner stopped it."""
        owner, self.owner = self.owner, None
        if owner is not None:
            others = tuple([each for each in open_groups.pop(owner) if each is not self])
            if others:
                open_groups[owner] = others
                if is_unwanted(owner):  # a request to stop may have just missed them
                    for each in others:
                        cancel_or_stop_all((<GroupState>each).stop_for_owner())
        self.check_process()
        cdef dict failures = {}
        with cython.critical_section(self):
            failures, self.failures = self.failures, failures
            _candidates, self.candidates = self.candidates, None
            stopped_for_owner = self.stopped_for_owner
        if stopped_for_owner and owner is not None:
            tell_pool_unfinished(owner, True)
        return list(failures.values()), stopped_for_owner

    # Tasks.

    cdef int count_in(self) except -1:
        self.check_process()
        if pwq_load_u32(&self.is_stopped):
            raise CancelledError("the group has stopped")
        with cython.critical_section(self):
            if self.is_open and not (self.is_left and self.unfinished == 0):
                self.unfinished += 1
                return 0
            is_open = self.is_open
        if is_open:
            raise RuntimeError("the group's block has ended, so it takes no more tasks")
        raise RuntimeError("a group takes tasks only inside its `with` or `async with` block")

    cdef int count_again(self, ticket, FutureBase future) except -1:
        """For a task that will outlive its future. `ticket` counts it out. False if too late."""
        key = key_of(ticket)
        with cython.critical_section(self):
            if self.unfinished == 0:
                return False
            self.members[key] = future
            self.unfinished += 1
        return True

    cdef int count_out(self, future) except -1:
        if self.generation != fork_generation:
            return 0
        key = key_of(future)
        with cython.critical_section(self):
            self.unfinished -= 1
            _future = self.members.pop(key, None)
            if self.unfinished or not self.is_left:
                return 0
            wake = self.wake
        pwq_task_end(&self.end, PWQ_DONE)
        if wake is not None:
            call_uninterrupted(wake)
        return 0

    cdef int publish(self, future) except -1:
        """For a future that has been counted in. One of ours may have been counted out since."""
        if self.generation != fork_generation:
            return 0
        key = key_of(future)
        with cython.critical_section(self):
            if not (isinstance(future, FutureBase) and pwq_task_done(&(<FutureBase>future).task)):
                self.members[key] = future
                # A worker will drop these two, and must not have to wait for this thread to do so.
                share_reference(key)
                share_reference(future)
            is_awaited = self.is_blocking
        if is_awaited:  # by a worker, which may have to lend its place
            wake_sleepers(&self.end)
        return cancel_or_stop_all([future]) if pwq_load_u32(&self.is_stopped) else 0

    cdef int note_pool(self, PoolState pool) except -1:
        with cython.critical_section(self):
            if pool is None or pool in self.pools:
                return 0
            self.pools = (*self.pools, pool)
        wake_sleepers(&self.end)  # one of its workers may be waiting for the group already
        return 0

    cdef bint needs(self, PoolState pool) except -1:
        with cython.critical_section(self):
            return pool in self.pools

    cdef list awaited(self):
        cdef list futures = []
        if self.generation == fork_generation:
            with cython.critical_section(self):
                futures.extend(self.members.values())
        return futures

    # Stopping.

    cdef bint is_first_to_stop(self) noexcept:
        cdef uint32_t running = 0
        return pwq_cas_u32(&self.is_stopped, &running, 1)

    cpdef int stop(self) except -1:
        self.is_first_to_stop()
        return cancel_or_stop_all(self.awaited())

    cdef list stop_for_owner(self):
        """Returns the tasks for the caller to cancel."""
        if self.generation != fork_generation:
            return []
        with cython.critical_section(self):
            is_first = self.is_first_to_stop()
            self.stopped_for_owner |= is_first
        return self.awaited() if is_first else []

    cdef list note_failure(self, error):
        """Keep the error, once however many pass it on. Returns the tasks to cancel."""
        if self.generation != fork_generation:
            return []
        if isinstance(error, CancelledError) and pwq_load_u32(&self.is_stopped):
            return []  # the stop has caused it
        with cython.critical_section(self):
            self.failures[id(error)] = error
        return self.awaited() if self.is_first_to_stop() else []

    cpdef int fail(self, error) except -1:
        try:
            unwanted = self.note_failure(error)
        except BaseException:
            self.stop()
            raise
        return cancel_or_stop_all(unwanted)

    cpdef bint leave(self, wake=None) except -1:
        """End as soon as no task is left, and call `wake` then. Returns whether that is now."""
        self.check_process()
        with cython.critical_section(self):
            self.is_left = True
            _previous, self.wake = self.wake, wake
            return self.unfinished == 0


@cython.final
cdef class GroupCallback(LastCallback):
    """The done callback of a group's tasks. If it `forgives`, their exceptions fail no group."""

    def __cinit__(self, GroupState group not None, bint forgives):
        self.group, self.forgives = group, forgives

    cdef int call(self, future) except -1:
        cdef bint is_ours = isinstance(future, FutureBase)
        try:
            if phase_of(<FutureBase>future) == PWQ_CANCELLED if is_ours else future.cancelled():
                # We cannot tell who cancelled a foreign future, and a gap must not be silent.
                if not is_ours or pwq_task_state(&(<FutureBase>future).task) & EVICTED:
                    self.group.fail(CancelledError("the pool cancelled a task of the group"))
            elif not self.forgives:
                error = exception_of(<FutureBase>future) if is_ours else future.exception()
                if error is not None:
                    self.group.fail(error)
        finally:
            self.group.count_out(future)
        return 0

    cdef int enroll(self, FutureBase future) except -1:
        """Make a member of a new future, which no other thread has."""
        cdef uint32_t flags = IN_GROUP | PWQ_WATCHED
        if this_threads_worker != NULL:
            if (<ThreadState>this_threads_worker).current_task() != <PyObject *>self.group.owner:
                flags |= FANNED_OUT
        self.group.count_in()
        future.callbacks = self
        share_reference(self)
        pwq_store_relaxed_u32(&future.task.state, pwq_task_state(&future.task) | flags)
        return 0

    def adopt(self, submit, *args):
        """Return `submit(*args)`, a future that joins the group whoever has made it."""
        self.group.count_in()
        try:
            future = submit(*args)
            if isinstance(future, FutureBase):
                self.group.note_pool(pool_of_task(<FutureBase>future))
                if group_callback_of(<FutureBase>future) is self:
                    return future
            self.group.check_process()
            with cython.critical_section(self.group):
                self.group.unfinished += 1
            try:
                self.group.publish(future)
            finally:
                future.add_done_callback(self)
            return future
        finally:
            self.group.count_out(None)
