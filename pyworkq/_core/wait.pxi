# wait() and as_completed(). With any future that is not ours, the stdlib's do the work.

cdef pwq_spin collector_spin


@cython.final
@cython.internal
cdef class Collector:
    """A waiter that gathers futures as they end."""

    cdef pwq_task signal  # DONE while there may be something to take
    cdef list ended
    cdef bint missed_one  # for lack of memory
    cdef set pending  # the waiting thread's own
    cdef uint32_t generation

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
        pwq_task_end(&self.signal, PWQ_DONE)
        return 0

    cdef list take(self, uint64_t deadline):
        """The futures that have ended since the last call, in order; none only at the deadline."""
        cdef list taken = [], told
        if self.generation != fork_generation:
            raise inherited_error()
        while not taken and wait_for_end(&self.signal, self.pending, &collector_spin, deadline):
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


cdef bint all_are_ours(futures) except -1:
    for future in futures:
        if not isinstance(future, FutureBase):
            return False
        if pwq_task_state(&(<FutureBase>future).task) & UNTOLD:
            return False
    return True


cdef inline bint ends_the_wait(FutureBase future, bint only_failure) except -1:
    cdef uint32_t phase = phase_of(future)
    if only_failure:
        return phase == PWQ_FINISHED and exception_of(future) is not None
    return phase & PWQ_DONE != 0


cdef int await_first(set futures, bint only_failure, uint64_t deadline) except -1:
    """Wait until one future ends or, with `only_failure`, until one fails or all have ended."""
    for future in futures:
        if ends_the_wait(<FutureBase>future, only_failure):
            return 0
    cdef Collector collector = Collector()
    try:
        for future in futures:
            if not collector.follow(<FutureBase>future):
                if ends_the_wait(<FutureBase>future, only_failure):
                    return 0
        while collector.pending:
            ended = collector.take(deadline)
            if not ended:
                return 0
            for future in ended:
                if ends_the_wait(<FutureBase>future, only_failure):
                    return 0
    finally:
        collector.leave()
    return 0


def wait(fs, timeout=None, return_when="ALL_COMPLETED"):
    """Wait for futures, and return the named pair of sets `(done, not_done)`.

    `return_when` is `ALL_COMPLETED`, `FIRST_COMPLETED` or `FIRST_EXCEPTION`. After `timeout`
    seconds it returns what it has. Takes any `concurrent.futures.Future`.
    """
    cdef list in_order = list(fs)
    cdef set futures = set(in_order)
    cdef set done = set()
    if not all_are_ours(in_order):
        return stdlib_base.wait(futures, timeout, return_when)

    cdef uint64_t deadline = deadline_after(timeout)
    if return_when == "ALL_COMPLETED":
        # Last first: tasks end roughly in order, so this usually sleeps once.
        for future in reversed(in_order):
            if not await_future(<FutureBase>future, deadline):
                break
        else:
            return stdlib_base.DoneAndNotDoneFutures(futures, done)
    elif return_when in ("FIRST_COMPLETED", "FIRST_EXCEPTION"):
        await_first(futures, return_when == "FIRST_EXCEPTION", deadline)
    else:
        return stdlib_base.wait(futures, timeout, return_when)

    for future in in_order:
        if phase_of(<FutureBase>future) & PWQ_DONE:
            done.add(future)
    futures -= done
    return stdlib_base.DoneAndNotDoneFutures(done, futures)


def as_completed(fs, timeout=None):
    """Yield each of the futures once, as it ends. Takes any `concurrent.futures.Future`.

    Raises `TimeoutError` if some are unfinished `timeout` seconds after iteration began.
    """
    cdef uint64_t deadline = deadline_after(timeout)
    cdef list ended = list(fs)
    fs = None
    if not all_are_ours(ended):
        iterator = stdlib_base.as_completed(ended, timeout)
        ended = None
        yield from iterator
        return

    cdef Collector collector = Collector()
    cdef set pending = collector.pending
    try:
        ended = sort_out(ended, collector)
        total = len(ended) + len(pending)
        while True:
            ended.reverse()
            while ended:
                yield ended.pop()  # keeps no reference to a future that it has yielded
            if not pending:
                return
            ended = collector.take(deadline)
            if not ended:
                raise TimeoutError(f"{len(pending)} (of {total}) futures unfinished")
    finally:
        collector.leave()


cdef list sort_out(list futures, Collector collector):
    """Return the futures that have ended, without repeats, and follow the others."""
    cdef set seen = set()
    cdef list ended = []
    for future in futures:
        if future in seen or future in collector.pending:
            continue
        if not collector.follow(<FutureBase>future):
            seen.add(future)
            ended.append(future)
    return ended
