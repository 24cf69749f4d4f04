# The unfinished tasks of a group, and its failures.
#
# A task is counted before it is offered to a pool, and counted out by its last callback. It is
# shown, so that a stop can cancel it, only afterwards: a pool admits only a future that no other
# thread has. Whoever shows a task then looks for a stop, and whoever stops then looks at the tasks.


cdef inline key_of(future):
    """Hashing it runs no user code."""
    return future if type(future) is future_type else id(future)


cdef inline bint ran_in_caller(FutureBase future) noexcept:
    """Then its callbacks, which count it out, need no worker either."""
    return pwq_task_state(&future.task) & RUNS_IN_CALLER != 0


cdef bint comes_of_a_drain(error, dict known, int depth) except -1:
    """Whether a drain at SIGTERM has caused the error, by refusing a task."""
    if error is None or depth == 0:
        return False
    if (key := id(error)) not in known:
        known[key] = False  # a group may be the context of its own members
        if isinstance(error, BaseExceptionGroup):
            known[key] = all([comes_of_a_drain(e, known, depth - 1) for e in error.exceptions])
        elif type(error) is RuntimeError and "_refused_by_drain" in vars(error):
            known[key] = True
        else:
            known[key] = comes_of_a_drain(error.__context__, known, depth - 1)
    return known[key]


@cython.final
cdef class GroupState:
    def __cinit__(self):
        self.shown, self.failures, self.passed_to = {}, {}, ()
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
                if is_unwanted(owner):  # a request may have just missed them
                    for each in others:
                        call_off((<GroupState>each).stop_for_owner())
        self.check_process()
        cdef dict failures = {}
        with cython.critical_section(self):
            failures, self.failures = self.failures, failures
            stopped_for_owner = self.stopped_for_owner
        return list(failures.values()), stopped_for_owner

    # Tasks.

    cpdef int count_in(self) except -1:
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
            self.shown[key] = future
            self.unfinished += 1
        return True

    cpdef int count_out(self, future) except -1:
        if self.generation != fork_generation:
            return 0
        key = key_of(future)
        with cython.critical_section(self):
            self.unfinished -= 1
            _future = self.shown.pop(key, None)
            is_over = self.is_left and self.unfinished == 0
            is_news, wake = is_over or self.has_helper, self.wake
        if is_news:
            pwq_task_end(&self.signal, PWQ_DONE)
        if is_over and wake is not None:
            wake()
        return 0

    cpdef int show(self, future) except -1:
        """For a future that has been counted in. One of ours may have been counted out since."""
        if self.generation != fork_generation:
            return 0
        key = key_of(future)
        with cython.critical_section(self):
            if not (isinstance(future, FutureBase) and pwq_task_done(&(<FutureBase>future).task)):
                self.shown[key] = future
            is_news = self.has_helper
        if is_news:
            pwq_task_end(&self.signal, PWQ_DONE)
        return call_off([future]) if pwq_load_u32(&self.is_stopped) else 0

    cdef int note_pool_of(self, FutureBase future) except -1:
        with cython.critical_section(future):
            handle = future.handle
        with cython.critical_section(self):
            if handle is None or handle.pool in self.passed_to:
                return 0
            self.passed_to = (*self.passed_to, handle.pool)
        pwq_task_end(&self.signal, PWQ_DONE)  # one of its workers may be waiting already
        return 0

    cdef list snapshot(self):
        """The tasks that have been shown, oldest first."""
        cdef list futures = []
        if self.generation == fork_generation:
            with cython.critical_section(self):
                futures.extend(self.shown.values())
        return futures

    # Stopping.

    cdef bint is_first_to_stop(self) noexcept:
        cdef uint32_t running = 0
        return pwq_cas_u32(&self.is_stopped, &running, 1)

    cpdef int stop(self) except -1:
        self.is_first_to_stop()
        return call_off(self.snapshot())

    cdef list stop_for_owner(self):
        """Returns the tasks to call off."""
        if self.generation != fork_generation:
            return []
        with cython.critical_section(self):
            is_first = self.is_first_to_stop()
            self.stopped_for_owner |= is_first
        return self.snapshot() if is_first else []

    cdef list note_failure(self, error):
        """Keep the error, once however many pass it on. Returns the tasks to call off."""
        if self.generation != fork_generation:
            return []
        if isinstance(error, CancelledError) and pwq_load_u32(&self.is_stopped):
            return []  # an effect of the stop
        with cython.critical_section(self):
            self.failures[id(error)] = error
        if drain_has_refused() and comes_of_a_drain(error, {}, 20):
            return []  # which has promised to run the other tasks, or to hand them over
        return self.snapshot() if self.is_first_to_stop() else []

    cpdef int fail(self, error) except -1:
        try:
            unwanted = self.note_failure(error)
        except BaseException:
            self.stop()
            raise
        return call_off(unwanted)

    # Leaving.

    cpdef bint leave(self, wake=None) except -1:
        """End as soon as no task is left, and call `wake` then. Returns whether that is now."""
        self.check_process()
        with cython.critical_section(self):
            self.is_left = True
            _previous, self.wake = self.wake, wake
            return self.unfinished == 0

    cdef int await_end(self, PoolState pool) except -1:
        """Leave, and wait for the end. A worker of `pool`, or of one that a policy has passed tasks
        to, meanwhile runs those that are queued in its own."""
        cdef list futures
        cdef PoolState home = this_threads_pool()
        cdef bint helps
        self.check_process()
        while True:
            pwq_task_change(&self.signal, 0, 0, PWQ_DONE, 0)
            with cython.critical_section(self):
                helps = self.has_helper = home is pool or home in self.passed_to
            if self.leave():
                return 0
            futures = self.snapshot() if helps else []
            if helps and self.help_with(futures):
                continue
            futures = self.snapshot() if this_threads_worker != NULL else []
            awaited = {each for each in futures if isinstance(each, FutureBase)}
            # With none to show, it waits for a submit that is under way.
            stalls = helps and 0 < len(awaited) == len(futures) and all([
                is_with_workers_of(each, home) or (each.done() and not ran_in_caller(each))
                for each in awaited
            ])
            futures = None
            wait_for_end(&self.signal, awaited, NULL, PWQ_FOREVER, self if stalls else None)

    cdef bint help_with(self, list futures) except -1:
        """Returns whether it ran any."""
        cdef bint ran = False
        futures.reverse()
        while futures:  # a stack, so that no finished task is kept
            future = futures.pop()
            if isinstance(future, FutureBase):
                ran |= (<ThreadState>this_threads_worker).run_queued(<FutureBase>future)
        return ran


@cython.final
cdef class GroupCallback:
    """The done callback of a group's tasks. If it `forgives`, their exceptions fail no group."""

    def __cinit__(self, GroupState tasks not None, bint forgives):
        self.tasks, self.forgives = tasks, forgives

    def __call__(self, future):
        self.task_ended(future)

    cdef int task_ended(self, future) except -1:
        cdef bint is_ours = isinstance(future, FutureBase)
        try:
            if phase_of(<FutureBase>future) == PWQ_CANCELLED if is_ours else future.cancelled():
                # Who cancelled a foreign future cannot be told, and a gap must not be silent.
                if not is_ours or pwq_task_state(&(<FutureBase>future).task) & EVICTED:
                    self.tasks.fail(CancelledError("the pool cancelled a task of the group"))
            elif not self.forgives:
                error = exception_of(<FutureBase>future) if is_ours else future.exception()
                if error is not None:
                    self.tasks.fail(error)
        finally:
            self.tasks.count_out(future)
        return 0

    cdef int oversee(self, FutureBase future) except -1:
        """For a new future, which no other thread has."""
        self.tasks.count_in()
        future.callbacks = self
        share_reference(self)
        pwq_task_change(&future.task, 0, 0, 0, IN_GROUP | PWQ_WATCHED)
        return 0

    cdef int adopt(self, future) except -1:
        """For a future that someone else has made, while the caller is counted in."""
        if isinstance(future, FutureBase) and group_callback_of(<FutureBase>future) is self:
            return 0
        self.tasks.check_process()
        with cython.critical_section(self.tasks):
            self.tasks.unfinished += 1
        try:
            if isinstance(future, FutureBase):
                self.tasks.note_pool_of(<FutureBase>future)
            self.tasks.show(future)
        finally:
            future.add_done_callback(self)
        return 0
