# What wait() and as_completed() sleep on.

cdef pwq_spin waiter_spin


@cython.final
@cython.internal
cdef class Waiter:
    """A waiter that gathers futures as they end."""

    cdef pwq_task signal  # DONE while there may be something to take
    cdef list ended
    cdef bint missed_one  # for lack of memory
    cdef set pending  # the waiting thread's own
    cdef uint32_t generation
    cdef PoolState pacing  # the pool of the last task to end, if it was holding workers back

    def __cinit__(self):
        self.ended = []
        self.pending = set()
        self.generation = fork_generation

    cdef int follow(self, FutureBase future) except -1:
        """Returns False if the future has already ended."""
        if not pwq_task_done(&future.task):
            self.pending.add(future)
            if listen(future, WAITERS, self):
                return True
            self.unfollow(future)
        return False

    cdef int unfollow(self, FutureBase future) except -1:
        self.pending.discard(future)
        return remove_waiter(future, self)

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
            self.pacing = this_workers_pacing_pool()
        pwq_task_end(&self.signal, PWQ_DONE)
        return 0

    cdef list take(self, uint64_t deadline):
        """The futures that have ended since the last call, in order; none only at the deadline."""
        cdef list taken = [], told
        if self.generation != fork_generation:
            raise inherited_error()
        if not pwq_task_done(&self.signal):
            give_way(self.pacing, deadline)
        while not taken and wait_for_end(&self.signal, self.pending, &waiter_spin, deadline):
            told = []
            pwq_task_change(&self.signal, 0, 0, PWQ_DONE, 0)
            with cython.critical_section(self):
                told, self.ended = self.ended, told
                if self.missed_one:
                    raise MemoryError()
            for future in told:
                if future in self.pending:
                    self.unfollow(<FutureBase>future)
                    taken.append(future)
        return taken

    cdef int leave(self) except -1:
        while self.pending:
            remove_waiter(<FutureBase>self.pending.pop(), self)
        return 0
