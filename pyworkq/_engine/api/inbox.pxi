# How results get back to the event loop that awaits them.

cdef pwq_spin await_spin
cdef object this_threads_loop = _thread._local()  # `inbox` is a weak reference


cdef cbool never_park(void *context, uint64_t deadline) noexcept nogil:
    return False


@cython.final
cdef class LoopInbox:
    """The finished calls of one loop. The first of a batch wakes the loop, for all of them.

    Only its calls keep it alive, so nothing outlives a loop that is dropped.
    """

    cdef readonly object loop
    cdef PoolState throttling  # the pool of the worker that woke the loop, if it throttles workers
    cdef Py_ssize_t owed  # calls not yet delivered; for the loop's thread alone
    # A critical section guards these two.
    cdef list arrived
    cdef bint loop_is_coming
    cdef object __weakref__

    def __cinit__(self, loop):
        self.loop = loop
        self.arrived = []

    def expect(self, settle, future):
        """Have the loop call `settle()` once `future` has ended."""
        cdef Arrival arrival = Arrival.__new__(Arrival)
        arrival.destination = settle
        self.follow(future, arrival)

    cdef follow(self, future, Arrival arrival):
        arrival.inbox = self
        self.owed += 1
        future.add_done_callback(arrival)

    cpdef bint poll(self, future) except -1:
        """Poll briefly for a lone short task, which ends sooner than the loop could sleep and wake.

        After True nothing wakes the loop: the caller must `deliver` or `stop_polling`.
        """
        if self.owed != 1 or not isinstance(future, FutureBase):
            return False
        with cython.critical_section(self):
            if self.loop_is_coming:
                return False
            self.loop_is_coming = True
        if wait_detached(pwq_task_done, never_park, &(<FutureBase>future).task, &await_spin, 0):
            return True
        self.stop_polling()
        return False

    def deliver(self):
        """Settle the calls that have arrived."""
        if self.throttling is not None:
            throttling, self.throttling = self.throttling, None
            give_way(throttling, PWQ_FOREVER)
        batch = self.take_batch()
        cdef Py_ssize_t settled = 0
        try:
            for arrival in batch:
                (<Arrival>arrival).settle()
                settled += 1
        except BaseException:  # Ctrl-C, after which the loop may be run again
            for arrival in batch[settled:]:
                self.post(arrival)
            raise
        finally:
            self.owed -= settled

    cpdef stop_polling(self):
        """Go back to waking the loop."""
        for arrival in self.take_batch():
            self.post(arrival)

    cdef list take_batch(self):
        cdef list batch = []
        with cython.critical_section(self):
            batch, self.arrived = self.arrived, batch
            self.loop_is_coming = False
        return batch

    cdef post(self, arrival):
        with cython.critical_section(self):
            self.arrived.append(arrival)
            if self.loop_is_coming:
                return
            self.loop_is_coming = True
        if THREADS_TAKE_TURNS:
            self.throttling = this_workers_throttling_pool()
        try:
            self.loop.call_soon_threadsafe(self.deliver)
        except RuntimeError:  # the loop is closed, and nobody is left to tell
            for arrival in self.take_batch():
                (<Arrival>arrival).destination = None  # it may lead back here
        except BaseException:  # Ctrl-C. Every later call counts on this wake-up; two do no harm.
            self.loop.call_soon_threadsafe(self.deliver)
            raise


cpdef LoopInbox inbox_of(running_loop):
    reference = getattr(this_threads_loop, "inbox", None)
    cdef LoopInbox inbox = None if reference is None else reference()
    if inbox is None or inbox.loop is not running_loop:
        inbox = LoopInbox(running_loop)
        this_threads_loop.inbox = weakref.ref(inbox)
    return inbox


cdef class Arrival(QuickCallback):
    """The done callback of one call's future."""

    cdef readonly LoopInbox inbox
    cdef object destination

    def __call__(self, future):
        if self.inbox is not None:
            self.inbox.post(self)

    cdef settle(self):
        """On the loop. It is repeated if it is interrupted."""
        self.destination()


@cython.final
cdef class Delivery(Arrival):
    """Delivery(source, destination, convert, kept)\n--\n
    Passes a task's outcome to an asyncio future. `kept` stays alive until then.

    An error goes through `convert`, unless that is None.
    """

    cdef object source, convert, kept, listener

    def __cinit__(self, source, destination, convert, kept):
        self.source, self.destination, self.convert, self.kept = source, destination, convert, kept

    def begin(self, running_loop):
        inbox_of(running_loop).follow(self.source, self)

    def poll(self):
        """As the inbox's."""
        return self.inbox.poll(self.source)

    def cancel_task(self):
        """Cancel the task or, if it runs, ask it to stop."""
        if self.source is not None:
            cancel_or_stop_all([self.source])

    def cancel_task_if_cancelled(self):
        """For a future that cannot be made to tell this itself."""
        self.listener = self._destination_ended
        self.destination.add_done_callback(self.listener)

    def _destination_ended(self, destination):
        if destination.cancelled():
            self.cancel_task()

    cdef settle(self):
        source, destination = self.source, self.destination
        if source is None:
            return
        if self.listener is not None:
            destination.remove_done_callback(self.listener)
        if destination.done():
            pass
        elif source.cancelled():
            destination.cancel()
        elif (error := source.exception()) is None:
            destination.set_result(source.result())
        else:
            fail_await(destination, error if self.convert is None else self.convert(error))
        self.source = self.destination = self.kept = self.listener = None


cdef fail_await(future, error):
    if isinstance(error, StopIteration):  # which an await would take for a return
        cause, error = error, RuntimeError("the task raised StopIteration")
        error.__cause__ = cause
    future.set_exception(error)
