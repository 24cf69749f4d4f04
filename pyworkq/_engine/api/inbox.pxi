# How results get back to the event loop that awaits them.

cdef pwq_spin await_spin


cdef cbool never_park(void *context, uint64_t deadline) noexcept nogil:
    return False


@cython.final
cdef class LoopInbox:
    """The finished calls of one loop. The first of a batch wakes the loop, for all of them.

    Only its calls keep it alive, so nothing outlives a loop that is dropped.
    """

    cdef readonly object loop
    cdef PoolState pacing  # the pool of the worker that woke the loop, if it holds workers back
    cdef Py_ssize_t owed  # calls not yet delivered; for the loop's thread alone
    # A critical section guards these two.
    cdef list arrived
    cdef bint loop_is_coming
    cdef object __weakref__

    def __cinit__(self, loop):
        self.loop = loop
        self.arrived = []

    def expect(self, call, future):
        """Have the loop run `call._settle()` once `future` has ended."""
        cdef Arrival arrival = Arrival.__new__(Arrival)
        arrival.inbox, arrival.call = self, call
        self.owed += 1
        future.add_done_callback(arrival)

    def poll(self, future):
        """Poll briefly for a lone short task, which ends sooner than the loop could sleep and wake.

        After True nothing wakes the loop: the caller must `deliver` or `stand_down`.
        """
        if self.owed != 1 or not isinstance(future, FutureBase):
            return False
        with cython.critical_section(self):
            if self.loop_is_coming:
                return False
            self.loop_is_coming = True
        if wait_detached(pwq_task_done, never_park, &(<FutureBase>future).task, &await_spin, 0):
            return True
        self.stand_down()
        return False

    def deliver(self):
        """Settle the calls that have arrived."""
        if self.pacing is not None:
            pacing, self.pacing = self.pacing, None
            give_way(pacing, PWQ_FOREVER)
        batch = self.take_batch()
        cdef Py_ssize_t settled = 0
        try:
            for call in batch:
                call._settle()
                settled += 1
        except BaseException:  # Ctrl-C, after which the loop may be run again
            for call in batch[settled:]:
                self.post(call)
            raise
        finally:
            self.owed -= settled

    cpdef stand_down(self):
        """Go back to waking the loop."""
        for call in self.take_batch():
            self.post(call)

    cdef list take_batch(self):
        cdef list batch = []
        with cython.critical_section(self):
            batch, self.arrived = self.arrived, batch
            self.loop_is_coming = False
        return batch

    cdef post(self, call):
        with cython.critical_section(self):
            self.arrived.append(call)
            if self.loop_is_coming:
                return
            self.loop_is_coming = True
        if THREADS_TAKE_TURNS:
            self.pacing = this_workers_pacing_pool()
        try:
            self.loop.call_soon_threadsafe(self.deliver)
        except RuntimeError:  # the loop is closed, and nobody is left to tell
            self.take_batch()
        except BaseException:  # Ctrl-C. Every later call counts on this wake-up; two do no harm.
            self.loop.call_soon_threadsafe(self.deliver)
            raise


@cython.final
cdef class Arrival(QuickCallback):
    """The done callback of one call's future."""

    cdef LoopInbox inbox
    cdef object call

    def __call__(self, future):
        if self.inbox is not None:
            self.inbox.post(self.call)
