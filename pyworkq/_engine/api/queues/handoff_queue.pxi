# The public HandoffQueue.
#
# A waiting putter's waiter owns a reference to its item, which a meeting passes to the getter. The
# main thread stays in the wait set while signal handlers run, so the other side never finds it
# missing between two slices of its wait, and a handler can put to the get that it interrupted.
# Both sides wait in the set of `getters`. Each has its own spin, because both may poll at once.


cdef class HandoffQueue(_Channel):
    """HandoffQueue()\n--\n\nA rendezvous, holding nothing: `put` returns once a `get` has it."""

    cdef list undelivered  # items that interrupted gets had received, which the next gets return
    cdef dict __dict__
    cdef object __weakref__

    def __cinit__(self):
        self.undelivered = []

    def __init__(self):
        refuse_green_queue()

    def put(self, item, block=True, timeout=None):
        """Hand over an item, waiting for a `get` for up to `timeout` seconds if `block` is true.

        Raises `queue.Full` if none came, and `ShutDown` after `shutdown`. The item is then never
        delivered.
        """
        give(self, item, queue_deadline(block, timeout))

    def get(self, block=True, timeout=None):
        """Return the item of a `put`, waiting for up to `timeout` seconds if `block` is true.

        Raises `queue.Empty` if none came, and `ShutDown` after `shutdown`.
        """
        return receive(self, queue_deadline(block, timeout))

    def put_nowait(self, item):
        """As `put(item, block=False)`: succeeds only if a `get` is waiting."""
        return self.put(item, block=False)

    def get_nowait(self):
        """As `get(block=False)`: succeeds only if a `put` is waiting."""
        return self.get(block=False)

    def shutdown(self, immediate=False):
        """Make every `put` and `get`, waiting or later, raise `ShutDown`.

        `immediate` is there to match `Queue`, and has no effect.
        """
        pwq_store_u32(&self.shut_down, 1)
        wake_all(self, &self.getters)


cdef int meet(HandoffQueue queue, uintptr_t *item, uint64_t deadline) except -1:
    """Give `item[0]`, or take into it if it is zero. It shows the outcome even after an error."""
    cdef QueueWait wait
    cdef pwq_spin *spin = &queue.getters.spin if item[0] == 0 else &queue.putters.spin
    cdef uint32_t generation = fork_generation
    cdef bint over = False
    repair_after_fork(queue)
    wait.waiters, wait.deadline = &queue.getters.search.parked, deadline
    cdef pwq_waiter *waiter = NULL if deadline == 0 else &wait.waiter
    if pwq_waitset_meet(wait.waiters, item, waiter, PWQ_AT_BACK) or waiter == NULL:
        return 0
    try:
        # Whoever makes one of these true wakes the set afterwards.
        while not (
            over
            or pwq_load_u32(&queue.shut_down)
            or (item[0] == 0 and queue.undelivered)
            or generation != fork_generation
        ):
            over = wait_in_set(&wait, spin)
            spin = NULL
            PyErr_CheckSignals()
    finally:
        if not over and generation == fork_generation:
            pwq_waitset_leave(wait.waiters, waiter)
        item[0] = waiter.item
    return 0


cdef int give(HandoffQueue queue, item, uint64_t deadline) except -1:
    cdef uintptr_t word = <uintptr_t><PyObject *>item
    Py_INCREF(item)
    try:
        while not pwq_load_u32(&queue.shut_down):
            meet(queue, &word, deadline)
            if word == 0:
                return 0
            if has_passed(deadline):
                raise Full
        raise ShutDown
    finally:
        if word != 0:
            Py_DECREF(item)


cdef receive(HandoffQueue queue, uint64_t deadline):
    cdef uintptr_t word = 0
    while True:
        repair_after_fork(queue)
        with cython.critical_section(queue):
            if queue.undelivered:
                return queue.undelivered.pop(0)
        if pwq_load_u32(&queue.shut_down):
            raise ShutDown
        try:
            meet(queue, &word, deadline)
        except BaseException:
            if word != 0:
                queue.undelivered.append(take_over(<PyObject *>word))
                wake_all(queue, &queue.getters)
            raise
        if word != 0:
            return take_over(<PyObject *>word)
        if has_passed(deadline):
            raise Empty


(<PyTypeObject *>HandoffQueue).tp_name = b"pyworkq.HandoffQueue"
