# What wait() and as_completed() sleep on.

cdef pwq_spin waiter_spin


@cython.final
cdef class Waiter:
    """A waiter that gathers futures as they end."""

    def __cinit__(self):
        self.ended = []
        self.pending = set()
        self.generation = fork_generation
        if this_threads_worker != NULL:
            self.home, self.at_home = this_threads_pool(), {}

    cdef int follow(self, FutureBase future) except -1:
        """Returns False if the future has already ended."""
        if not pwq_task_done(&future.task):
            self.pending.add(future)
            if listen(future, WAITERS, self):
                if self.home is not None and is_with_workers_of(future, self.home):
                    self.at_home[future] = None
                return True
            self.unfollow(future)
        return False

    cdef int unfollow(self, FutureBase future) except -1:
        """Returns whether it was being followed."""
        if not PySet_Discard(self.pending, future):
            return False
        if self.home is not None:
            self.at_home.pop(future, None)
        remove_waiter(future, self)
        return True

    def add_result(self, FutureBase future not None):
        """For the stdlib's methods, which a patch may call on our futures."""
        self.add(future)

    add_exception = add_cancelled = add_result

    cdef int add(self, FutureBase future) except -1:
        if self.generation != fork_generation:
            return 0
        with cython.critical_section(self):
            try:
                self.ended.append(future)
            except MemoryError:
                self.missed_one = True
        if THREADS_TAKE_TURNS:
            self.throttling = this_workers_throttling_pool()
        pwq_task_end(&self.signal, PWQ_DONE)
        return 0

    cdef list take(self, uint64_t deadline):
        """The futures that have ended since the last call, in order; none only at the deadline."""
        cdef list taken = [], told
        if self.generation != fork_generation:
            raise inherited_error()
        if not pwq_task_done(&self.signal):
            give_way(self.throttling, deadline)
        while not taken and wait_for_end(
            &self.signal, self.pending, &waiter_spin, deadline,
            self if self.depends_on_home() else None,
        ):
            told = []
            pwq_task_change(&self.signal, 0, 0, PWQ_DONE, 0)
            with cython.critical_section(self):
                told, self.ended = self.ended, told
                if self.missed_one:
                    raise MemoryError()
            for future in told:
                if self.unfollow(<FutureBase>future):
                    taken.append(future)
        return taken

    cdef bint depends_on_home(self) except -1:
        """Whether this thread is a worker, and only those of its pool can end any of the tasks."""
        home = this_threads_pool()
        if home is None:
            return False
        if home is not self.home:  # an iterator has been passed to this thread
            self.at_home = {each: None for each in self.pending if is_with_workers_of(each, home)}
            self.home, self.maybe_queued = home, None
        return len(self.at_home) == len(self.pending)

    cdef int leave(self) except -1:
        self.home = self.at_home = self.maybe_queued = None
        while self.pending:
            remove_waiter(<FutureBase>self.pending.pop(), self)
        return 0
