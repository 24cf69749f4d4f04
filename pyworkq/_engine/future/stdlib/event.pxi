# Learning what a worker waits for in the stdlib's wait() and as_completed().
#
# They make a waiter, add it to each future, and then sleep on its event. On a worker we put an
# event of our own in its place. The waiter cannot be told meanwhile, since its futures are all
# locked.

cdef object install_waiters_code = stdlib_base._create_and_install_waiters.__code__


@cython.final
@cython.internal
cdef class StdlibEvent(Wait):
    """What those waiters use of a `threading.Event`."""

    cdef pwq_task flag
    cdef set futures  # the caller's own set, from which as_completed removes each that it yields
    cdef bint waits_for_all, is_scanned
    cdef object witness  # a pending future that decides what `needs` answers

    @property
    def _flag(self):
        return pwq_task_done(&self.flag)

    def set(self):
        pwq_task_end(&self.flag, PWQ_DONE)

    def clear(self):
        pwq_task_change(&self.flag, 0, 0, PWQ_DONE, 0)

    def wait(self, timeout=None):
        try:
            return <bint>sleep_through(self, NULL, deadline_after(timeout))
        finally:
            self.is_scanned = self.is_scanned and self.witness is None
            self.witness = None  # the caller may be about to yield it

    cdef bint needs(self, PoolState pool) except -1:
        """A wait for all needs the pool if any task does. Other waits need it only if all do."""
        if not self.is_scanned or (self.witness is not None and not is_pending(self.witness)):
            self.is_scanned, self.witness = True, None
            for future in self.futures:
                if is_with_workers_of(future, pool) == self.waits_for_all and is_pending(future):
                    self.witness = future
                    break
        self.is_mixed = self.witness is not None
        return self.is_mixed == self.waits_for_all

    cdef list awaited(self):
        return sorted(filter(is_pending, self.futures.copy()), key=time_queued)


def is_pending(future):
    """Unlike `done`, this takes no lock, which a stuck thread may hold."""
    return future._state in ("PENDING", "RUNNING")


def time_queued(future):
    return (<FutureBase>future).task.queued_at if isinstance(future, FutureBase) else 0


cdef int replace_event_of_new_waiter() except -1:
    cdef StdlibEvent event
    frame = sys._getframe()
    if frame.f_code is install_waiters_code:
        variables = frame.f_locals
        waiter, futures = variables["waiter"], variables["fs"]
        if type(waiter.event) is not StdlibEvent and type(futures) is set:
            event = StdlibEvent.__new__(StdlibEvent)
            event.signal, event.futures = &event.flag, futures
            event.waits_for_all = variables["return_when"] == "ALL_COMPLETED"
            waiter.event = event
    return 0
