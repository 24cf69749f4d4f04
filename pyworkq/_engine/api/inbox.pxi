# How results get back to the event loop that awaits them.
#
# A result keeps its place in the loop's order: it is settled only after the callbacks that its task
# sent with `call_soon_threadsafe`, as if the task had sent the result that way too.

cdef pwq_spin await_spin
cdef object this_threads_loop = _thread._local()  # `inbox` is a weak reference


cdef cbool never_park(void *context, uint64_t deadline) noexcept nogil:
    return False


cdef cbool is_nonzero(void *flag) noexcept nogil:
    return pwq_load_u32(<pwq_atomic_u32 *>flag) != 0


cdef bint may_have_callbacks(loop) except -1:
    """Only asyncio's own loops show their queue."""
    return not type(loop).__module__.startswith("asyncio.") or bool(getattr(loop, "_ready", True))


@cython.final
cdef class LoopInbox:
    """The finished calls of one loop. The first of a batch wakes the loop, for all of them.

    Only its calls keep it alive, so nothing outlives a loop that is dropped.
    """

    cdef readonly object loop
    cdef PoolState throttling  # the pool of the worker that woke the loop, if it throttles workers
    cdef Py_ssize_t owed  # calls not yet delivered; for the loop's thread alone
    # A critical section guards these three. The poll reads `has_arrivals` outside it.
    cdef list arrived
    cdef pwq_atomic_u32 has_arrivals
    cdef bint loop_is_coming
    cdef object __weakref__

    def __cinit__(self, loop):
        self.loop = loop
        self.arrived = []

    def poll(self, bint may_deliver):
        """Poll briefly for a lone short task, which ends sooner than the loop could sleep and wake.

        With `may_deliver`, its call may be settled before this returns.
        """
        with cython.critical_section(self):
            if self.owed != 1 or self.loop_is_coming:
                return
            self.loop_is_coming = True
        if not wait_detached(is_nonzero, never_park, &self.has_arrivals, &await_spin, 0):
            for arrival in self.take_batch():  # go back to waking the loop
                self.post(arrival)
        elif may_deliver and not may_have_callbacks(self.loop):
            self.deliver()
        else:
            call_uninterrupted(self.loop.call_soon, self.deliver)

    def deliver(self, list batch=None):
        """Settle the calls that have arrived."""
        if self.throttling is not None:
            throttling, self.throttling = self.throttling, None
            give_way(throttling, PWQ_FOREVER)
        cdef Py_ssize_t settled = 0
        try:
            if batch is None:
                batch = self.take_batch()
                # Only the call that brought the loop here is sure to be behind its callbacks.
                if len(batch) > 1 and may_have_callbacks(self.loop):
                    return self.loop.call_soon(self.deliver, batch)
            for arrival in batch:
                (<Arrival>arrival).settle()
                settled += 1
        except BaseException:  # Ctrl-C, after which the loop may be run again
            while batch and len(batch) > settled:
                self.post(batch.pop(settled))
            raise
        finally:
            self.owed -= settled

    cdef list take_batch(self):
        cdef list batch = []
        with cython.critical_section(self):
            batch, self.arrived = self.arrived, batch
            self.loop_is_coming = False
            pwq_store_u32(&self.has_arrivals, 0)
        return batch

    cdef post(self, arrival):
        with cython.critical_section(self):
            self.arrived.append(arrival)
            pwq_store_u32(&self.has_arrivals, 1)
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


cdef LoopInbox inbox_of(running_loop):
    reference = getattr(this_threads_loop, "inbox", None)
    cdef LoopInbox inbox = None if reference is None else reference()
    if inbox is None or inbox.loop is not running_loop:
        inbox = LoopInbox(running_loop)
        this_threads_loop.inbox = weakref.ref(inbox)
    return inbox


cdef class Arrival(QuickCallback):
    """Arrival(source, destination, running_loop)\n--\n
    The done callback of one call's future. The loop then calls `destination()`.
    """

    cdef readonly LoopInbox inbox
    cdef object destination

    def __init__(self, source, destination, running_loop):
        self.destination, self.inbox = destination, inbox_of(running_loop)
        self.inbox.owed += 1
        source.add_done_callback(self)

    def __call__(self, future):
        if self.inbox is not None:
            self.inbox.post(self)

    cdef settle(self):
        """On the loop. It is repeated if it is interrupted."""
        self.destination()


@cython.final
cdef class Delivery(Arrival):
    """Delivery(source, destination, running_loop, convert, kept)\n--\n
    Passes a task's outcome to an asyncio future. `kept` stays alive until then.

    An error goes through `convert`, unless that is None.
    """

    cdef object source, convert, kept, listener

    def __init__(self, source, destination, running_loop, convert, kept):
        self.source, self.convert, self.kept = source, convert, kept
        Arrival.__init__(self, source, destination, running_loop)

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
