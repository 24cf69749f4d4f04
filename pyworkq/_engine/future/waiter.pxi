# What wait() and as_completed() sleep on.

cdef pwq_spin waiter_spin


@cython.final
cdef class Waiter(Wait):
    """A waiter that gathers futures as they end."""

    def __cinit__(self):
        self.signal, self.ended = &self.news, []
        self.pending = set()
        self.generation = fork_generation
        if this_threads_worker != NULL:
            self.own_pool, self.in_own_pool = this_threads_pool(), {}

    cdef int follow(self, FutureBase future) except -1:
        """Returns False if the future has already ended."""
        if not pwq_task_done(&future.task):
            self.pending.add(future)
            if listen(future, WAITERS, self):
                if self.own_pool is not None and is_with_workers_of(future, self.own_pool):
                    self.in_own_pool[future] = None
                return True
            self.unfollow(future)
        return False

    cdef int unfollow(self, FutureBase future) except -1:
        """Returns whether it was being followed."""
        if not PySet_Discard(self.pending, future):
            return False
        if self.own_pool is not None:
            self.in_own_pool.pop(future, None)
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
        pwq_task_end(&self.news, PWQ_DONE)
        return 0

    cdef list take(self, uint64_t deadline):
        """The futures that have ended since the last call, in order; none only at the deadline."""
        cdef list taken = [], told
        if self.generation != fork_generation:
            raise inherited_error()
        if not pwq_task_done(&self.news):
            give_way(self.throttling, deadline)
        while not taken and sleep_through(self, &waiter_spin, deadline):
            told = []
            pwq_task_change(&self.news, 0, 0, PWQ_DONE, 0)
            with cython.critical_section(self):
                told, self.ended = self.ended, told
                if self.missed_one:
                    raise MemoryError()
            for future in told:
                if self.unfollow(<FutureBase>future):
                    taken.append(future)
        return taken

    cdef bint needs(self, PoolState pool) except -1:
        if pool is not self.own_pool:  # an iterator has been passed to this thread
            own = {each: None for each in self.pending if is_with_workers_of(each, pool)}
            with cython.critical_section(self):
                _previous, self.in_own_pool, self.own_pool = self.in_own_pool, own, pool
        return len(self.in_own_pool) == len(self.pending)

    cdef list awaited(self):
        with cython.critical_section(self):
            own = self.in_own_pool
        in_order = {} if own is None else own.copy()
        return [*in_order, *self.pending.copy().difference(in_order)]

    cdef int leave(self) except -1:
        if self.own_pool is not None:
            self.in_own_pool.clear()
        while self.pending:
            remove_waiter(<FutureBase>self.pending.pop(), self)
        return 0
