# The public Queue.
#
# A queue made with a modest bound keeps its items in `ring`, of exactly that capacity. Any other
# keeps them in `linked`, which allocates as it grows; if it has a bound, producers take turns to
# check it. Assigning `maxsize` closes the ring: puts go on in `linked`, and so do gets, once they
# have drained the ring. The containers own a reference to each item, and are only ever changed by
# a thread that is attached to the interpreter, so the collector may walk them.
#
# A burst costs one wake-up. A thread that has been woken, or that polls, is its line's searcher,
# and meanwhile nobody else is woken. It clears `searching`, makes its attempt, and then wakes a
# successor if another attempt could succeed: so it sees every change that left the waking to it.

from libc.stdlib cimport calloc, free

cdef extern from "Python.h":
    ctypedef int (*visitproc)(PyObject *, void *) noexcept nogil
    ctypedef int (*traverseproc)(PyObject *, visitproc, void *) noexcept
    ctypedef int (*inquiry)(PyObject *) noexcept
    ctypedef struct CollectorSlots "PyTypeObject":
        traverseproc tp_traverse
        inquiry tp_clear
    Py_ssize_t PyNumber_AsSsize_t(object number, PyObject *overflow_error) except? -1  # NULL clips

cdef extern from "attached.h":
    pwq_status attached_ring_push(pwq_ring *ring, uintptr_t item)
    pwq_status attached_ring_pop(pwq_ring *ring, uintptr_t required, uintptr_t *item)
    pwq_status attached_queue_push(pwq_queue *queue, uintptr_t item)
    pwq_status attached_queue_pop(pwq_queue *queue, uintptr_t required, uintptr_t *item)

cdef enum:
    LARGEST_RING = 1 << 14  # 256 KiB of slots
    ITEMS_BETWEEN_BREATHS = 1 << 12
    PAUSES_BETWEEN_LOOKS = 16

# A test of whether a wait would be needless.
ctypedef bint (*queue_test)(Queue queue, pwq_hazards *mine) noexcept


@cython.trashcan(True)
cdef class Queue:
    """Queue(maxsize=0)\n--\n\nA first-in, first-out queue with the methods of `queue.Queue`.

    It holds at most `maxsize` items, or any number if that is zero or less.
    """

    cdef pwq_ring ring  # unused if it has no slots
    cdef pwq_queue linked
    cdef bint has_linked
    cdef pwq_atomic_u64 bound  # zero for none
    cdef pwq_atomic_u32 shut_down
    cdef pwq_waitset waiting_getters, waiting_putters, waiting_joiners
    cdef Line getters, putters, joiners
    cdef pwq_atomic_u64 finished  # calls of task_done, and items that a shutdown threw away
    # A critical section guards these two.
    cdef uint64_t known_room  # so many more fit in a bounded `linked`, at least
    cdef object given_maxsize
    cdef dict __dict__
    cdef object __weakref__

    def __cinit__(self):
        defer_dict(self, Queue)
        self.getters.waiters = &self.waiting_getters
        self.putters.waiters = &self.waiting_putters
        self.joiners.waiters = &self.waiting_joiners
        self.has_linked = pwq_queue_init(&self.linked)
        if not self.has_linked:
            raise MemoryError()

    def __init__(self, maxsize=0):
        cdef uint64_t bound = bound_of(maxsize)
        cdef pwq_atomic_pair *slots
        refuse_green_queue()
        if type(self) is not Queue:
            refuse_storage_hooks(type(self))
        if self.given_maxsize is not None or pushes(self, my_hazards()):
            raise RuntimeError("a queue can be initialized only once, before it is used")
        if 0 < bound <= LARGEST_RING:
            slots = <pwq_atomic_pair *>calloc(bound, sizeof(pwq_atomic_pair))
            if slots == NULL:
                raise MemoryError()
            pwq_ring_init(&self.ring, slots, <uint32_t>bound)
        self.given_maxsize = maxsize
        pwq_store_u64(&self.bound, bound)

    def __dealloc__(self):
        release_items(self)
        pwq_queue_destroy(&self.linked)
        free(self.ring.slots)

    @classmethod
    def __class_getitem__(cls, item_type):
        return types.GenericAlias(cls, item_type)

    @property
    def maxsize(self):
        """The bound. Assigning a lower one removes no item."""
        with cython.critical_section(self):
            return self.given_maxsize

    @maxsize.setter
    def maxsize(self, maxsize):
        cdef uint64_t bound = bound_of(maxsize)
        with cython.critical_section(self):
            _previous, self.given_maxsize = self.given_maxsize, maxsize
            self.known_room = 0
            pwq_store_u64(&self.bound, bound)
        close_ring(self)
        pwq_waitset_wake_all(waiters_of(self, &self.putters))

    @property
    def unfinished_tasks(self):
        """How many items have been put and not yet marked with `task_done`."""
        return unfinished(self, my_hazards())

    @property
    def is_shutdown(self):
        """Whether `shutdown` has been called."""
        return pwq_load_u32(&self.shut_down) != 0

    def qsize(self):
        """Return how many items there are at this moment."""
        return size_of(self, my_hazards())

    def empty(self):
        """Return whether there is no item at this moment."""
        return size_of(self, my_hazards()) == 0

    def full(self):
        """Return whether there is no room at this moment."""
        return is_full(self, my_hazards())

    def put(self, item, block=True, timeout=None):
        """Add an item, waiting for room for up to `timeout` seconds if `block` is true.

        Raises `queue.Full` if no room came, and `ShutDown` after `shutdown`.
        """
        if timeout is not None or not try_put(self, item):
            put_waiting(self, item, block, timeout)

    def get(self, block=True, timeout=None):
        """Remove and return the oldest item, waiting up to `timeout` seconds if `block` is true.

        Raises `queue.Empty` if none came, and `ShutDown` once a shut down queue is empty.
        """
        cdef uintptr_t item
        if timeout is None and try_get(self, &item) == PWQ_OK:
            return own(item)
        return get_waiting(self, queue_deadline(block, timeout))

    def put_nowait(self, item):
        """As `put(item, block=False)`."""
        if type(self) is not Queue:
            return self.put(item, block=False)
        if not try_put(self, item):
            raise Full

    def get_nowait(self):
        """As `get(block=False)`."""
        if type(self) is not Queue:
            return self.get(block=False)
        return get_waiting(self, 0)

    def put_many(self, items):
        """Put each of `items` in turn, waiting for room. Those before an error stay put."""
        cdef size_t count = 0
        if pwq_load_u32(&self.shut_down):
            raise ShutDown
        for item in items:
            if not try_put(self, item):
                put_waiting(self, item, True, None)
            count += 1
            if count % ITEMS_BETWEEN_BREATHS == 0:
                let_interpreter_breathe()

    def get_many(self, max_items, timeout=None):
        """Wait for an item as `get` does, and return a list of those there, up to `max_items`."""
        cdef Py_ssize_t most = PyNumber_AsSsize_t(max_items, NULL)
        cdef Py_ssize_t count = 1
        cdef uintptr_t item
        if most < 1:
            raise ValueError(f"max_items must be at least 1, not {max_items!r}")
        # Each place is made before its item is taken, so that a lack of memory loses nothing.
        cdef list items = [None]
        items[0] = get_waiting(self, queue_deadline(True, timeout))
        while count < most:
            try:
                items.append(None)
            except MemoryError:
                break
            if try_get(self, &item) != PWQ_OK:
                items.pop()
                break
            items[count] = own(item)
            count += 1
        return items

    def task_done(self):
        """Mark one item as dealt with. Raises `ValueError` if called more often than `put`."""
        if not finish_one(self, my_hazards()):
            raise ValueError("task_done() called too many times")

    def join(self):
        """Wait until `task_done` has been called for every item that was put."""
        cdef pwq_hazards *mine = my_hazards()
        while not is_finished(self, mine):
            wait_in_line(self, &self.joiners, is_finished, PWQ_AT_BACK, PWQ_FOREVER)

    def shutdown(self, immediate=False):
        """Make `put` raise `ShutDown`, and `get` too once the queue is empty.

        With `immediate`, the items are thrown away, each as if marked with `task_done`.
        """
        cdef pwq_hazards *mine = my_hazards()
        cdef bint discards = immediate
        cdef uintptr_t item
        cdef list discarded = []  # dropped last, because an item's finalizer may take its time
        pwq_queue_close(&self.linked, mine)
        close_ring(self)
        pwq_store_u32(&self.shut_down, 1)
        try:
            while discards and try_get(self, &item) == PWQ_OK:
                finish_one(self, mine)
                discarded.append(own(item))
        finally:
            pwq_waitset_wake_all(waiters_of(self, &self.putters))
            pwq_waitset_wake_all(waiters_of(self, &self.getters))


cdef refuse_storage_hooks(subclass):
    for name in "_init", "_qsize", "_put", "_get":
        if hasattr(subclass, name):
            raise TypeError(f"pyworkq.Queue never calls {name}(): subclass queue.Queue instead")


cdef uint64_t bound_of(maxsize) except? 1:
    """queue.Queue only compares with its maxsize, so 2.5 means 3 and infinity is allowed."""
    try:
        return -(-min(maxsize, 1 << 62) // 1) if maxsize > 0 else 0
    except TypeError:
        raise TypeError(f"maxsize must be a number, not {maxsize!r}") from None


cdef inline void close_ring(Queue queue) noexcept:
    if queue.ring.slots != NULL:
        pwq_ring_close(&queue.ring)


# Counting.

cdef inline uint64_t pushes(Queue queue, pwq_hazards *mine) noexcept:
    cdef uint64_t into_ring = pwq_ring_pushed(&queue.ring) if queue.ring.slots != NULL else 0
    return into_ring + pwq_queue_pushed(&queue.linked, mine)


cdef uint64_t size_of(Queue queue, pwq_hazards *mine) noexcept:
    cdef uint64_t pushed = 0, popped = 0
    if queue.ring.slots != NULL:
        pushed = pwq_ring_pushed(&queue.ring)  # first, so that the size never exceeds the bound
        popped = min(pushed, pwq_ring_popped(&queue.ring))
    return pushed - popped + pwq_queue_size(&queue.linked, mine)


cdef bint is_full(Queue queue, pwq_hazards *mine) noexcept:
    cdef uint64_t bound = pwq_load_u64(&queue.bound)
    return bound != 0 and size_of(queue, mine) >= bound


cdef inline uint64_t unfinished(Queue queue, pwq_hazards *mine) noexcept:
    cdef uint64_t finished = pwq_load_u64(&queue.finished)  # first: it never passes the pushes
    return pushes(queue, mine) - finished


cdef bint finish_one(Queue queue, pwq_hazards *mine) noexcept:
    cdef uint64_t finished = pwq_load_u64(&queue.finished)
    while finished < pushes(queue, mine):
        if pwq_cas_u64(&queue.finished, &finished, finished + 1):
            if pwq_load_u32(&queue.waiting_joiners.count) and is_finished(queue, mine):
                pwq_waitset_wake_all(waiters_of(queue, &queue.joiners))
            return True
    return False


# One attempt.

cdef inline void wake_one(Queue queue, pwq_waitset *waiters, Line *line) noexcept:
    if pwq_load_u32(&waiters.count):
        wake_searcher(waiters_of(queue, line), line)


cdef inline bint claim_search(Line *line) noexcept:
    cdef uint32_t nobody = 0
    return not pwq_load_u32(&line.searching) and pwq_cas_u32(&line.searching, &nobody, 1)


cdef void wake_searcher(pwq_waitset *waiters, Line *line) noexcept:
    while pwq_load_u32(&waiters.count) and claim_search(line):
        if pwq_waitset_wake_one(waiters):
            return
        pwq_store_u32(&line.searching, 0)  # and look again: others may have relied on our claim


cdef inline bint try_put(Queue queue, item) except -1:
    """Returns False if there is no room."""
    cdef uintptr_t word = <uintptr_t><PyObject *>item
    cdef pwq_status status = PWQ_CLOSED
    Py_INCREF(item)
    share_reference(item)
    if queue.ring.slots != NULL:
        status = attached_ring_push(&queue.ring, word)
    if status == PWQ_CLOSED:
        status = push_linked(queue, word)
    if status == PWQ_OK:
        wake_one(queue, &queue.waiting_getters, &queue.getters)
        return True
    Py_DECREF(item)
    if status == PWQ_NO_MEMORY:
        raise MemoryError()
    if status == PWQ_CLOSED or pwq_load_u32(&queue.shut_down):
        raise ShutDown
    return False


cdef inline pwq_status push_linked(Queue queue, uintptr_t item) noexcept:
    if pwq_load_u64(&queue.bound) == 0:
        return attached_queue_push(&queue.linked, item)
    cdef pwq_hazards *mine = pwq_hazards_mine()
    return PWQ_NO_MEMORY if mine == NULL else push_within_bound(queue, mine, item)


cdef pwq_status push_within_bound(Queue queue, pwq_hazards *mine, uintptr_t item) noexcept:
    cdef uint64_t bound
    cdef pwq_status status = PWQ_FULL
    with cython.critical_section(queue):
        if queue.known_room == 0:
            bound = pwq_load_u64(&queue.bound)
            queue.known_room = bound - min(bound, size_of(queue, mine)) if bound else 1
        if queue.known_room:
            queue.known_room -= 1
            status = attached_queue_push(&queue.linked, item)
    return status


cdef inline pwq_status pop_item(Queue queue, uintptr_t take, uintptr_t *item) noexcept:
    cdef pwq_status status
    if queue.ring.slots != NULL:
        status = attached_ring_pop(&queue.ring, take, item)
        if status != PWQ_CLOSED:
            return status
    return attached_queue_pop(&queue.linked, take, item)


cdef inline pwq_status try_get(Queue queue, uintptr_t *item) noexcept:
    cdef pwq_status status = pop_item(queue, PWQ_TAKE_ANY, item)
    if status == PWQ_OK:
        wake_one(queue, &queue.waiting_putters, &queue.putters)
    return status


# Waiting.

cdef bint can_put(Queue queue, pwq_hazards *mine) noexcept:
    return pwq_load_u32(&queue.shut_down) or not is_full(queue, mine)


cdef bint can_get(Queue queue, pwq_hazards *mine) noexcept:
    cdef uintptr_t item
    return pop_item(queue, PWQ_TAKE_NONE, &item) != PWQ_EMPTY


cdef bint is_finished(Queue queue, pwq_hazards *mine) noexcept:
    return unfinished(queue, mine) == 0


cdef struct Poll:
    PyObject *queue
    queue_test is_needless
    pwq_hazards *mine


cdef cbool look_after_a_pause(void *context) noexcept:
    """Each look takes a cache line from the other side, so a few items may gather in between."""
    cdef Poll *poll = <Poll *>context
    for _ in range(<int>PAUSES_BETWEEN_LOOKS):
        pwq_cpu_relax()
    return poll.is_needless(<Queue>poll.queue, poll.mine)


cdef bint poll_outside_line(Line *line, Poll poll) noexcept:
    """Without a GIL the other side runs meanwhile, and this spares it the wait set's lock."""
    if not claim_search(line):
        return False
    cdef bint paid = pwq_spin_until(&line.spin, <ready_test><void *>look_after_a_pause, &poll)
    pwq_store_u32(&line.searching, 0)
    return paid


cdef int wait_in_line(
    Queue queue, Line *line, queue_test is_needless, pwq_end end, uint64_t deadline
) except -1:
    """Wait once. The caller must then make an attempt and, if that succeeds, `wake_successor`."""
    cdef pwq_hazards *mine = my_hazards()
    cdef pwq_spin *spin = &line.spin if end == PWQ_AT_BACK else NULL
    cdef Wait wait
    wait.waiters, wait.deadline = waiters_of(queue, line), deadline
    if spin != NULL and not THREADS_TAKE_TURNS:
        if poll_outside_line(line, Poll(<PyObject *>queue, is_needless, mine)):
            return 0
        spin = NULL
    pwq_waitset_join(wait.waiters, &wait.waiter, end)
    if is_needless(queue, mine) or not doze_in_set(&wait, spin):
        pwq_waitset_leave(wait.waiters, &wait.waiter)
    if pwq_waiter_signalled(&wait.waiter):
        pwq_store_u32(&line.searching, 0)
    if PyThread_get_thread_ident() == main_thread:
        # Handlers run before the attempt, which Ctrl-C would undo, and may raise or take long.
        wake_successor(queue, line, is_needless)
        PyErr_CheckSignals()
    return 0


cdef inline void wake_successor(Queue queue, Line *line, queue_test could_succeed) noexcept:
    # This thread has waited, so it has its hazard record.
    if pwq_load_u32(&line.waiters.count) and could_succeed(queue, pwq_hazards_mine()):
        wake_searcher(waiters_of(queue, line), line)


cdef int put_waiting(Queue queue, item, bint block, timeout) except -1:
    # As in queue.Queue, only a bounded queue looks at the timeout.
    cdef uint64_t deadline = queue_deadline(block, timeout if pwq_load_u64(&queue.bound) else None)
    cdef pwq_end end = PWQ_AT_BACK
    while not try_put(queue, item):
        if has_passed(deadline):
            raise Full
        wait_in_line(queue, &queue.putters, can_put, end, deadline)
        end = PWQ_AT_FRONT
    if end == PWQ_AT_FRONT:
        wake_successor(queue, &queue.putters, can_put)
    return 0


cdef get_waiting(Queue queue, uint64_t deadline):
    cdef uintptr_t item
    cdef pwq_status status
    cdef pwq_end end = PWQ_AT_BACK
    while (status := try_get(queue, &item)) == PWQ_EMPTY:
        if has_passed(deadline):
            raise Empty
        wait_in_line(queue, &queue.getters, can_get, end, deadline)
        end = PWQ_AT_FRONT
    if end == PWQ_AT_FRONT:
        wake_successor(queue, &queue.getters, can_get)
    if status == PWQ_OK:
        return own(item)
    raise ShutDown if status == PWQ_CLOSED else MemoryError


# The collector. Cython knows only of the fields, so its two slots are extended by hand.

cdef struct Visit:
    visitproc visit
    void *argument

cdef CollectorSlots *queue_slots = <CollectorSlots *><PyObject *>Queue
cdef traverseproc traverse_queue_fields = queue_slots.tp_traverse
cdef inquiry clear_queue_fields = queue_slots.tp_clear


cdef int visit_item(uintptr_t item, void *context) noexcept nogil:
    return (<Visit *>context).visit(<PyObject *>item, (<Visit *>context).argument)


cdef int traverse_queue(PyObject *queue, visitproc visit, void *argument) noexcept:
    cdef Visit context = Visit(visit, argument)
    cdef int result = traverse_queue_fields(queue, visit, argument)
    if result == 0 and (<Queue>queue).ring.slots != NULL:
        result = pwq_ring_visit(&(<Queue>queue).ring, visit_item, &context)
    return result or pwq_queue_visit(&(<Queue>queue).linked, visit_item, &context)


cdef int clear_queue(PyObject *queue) noexcept:
    release_items(<Queue>queue)
    return clear_queue_fields(queue)


cdef void release_items(Queue queue) noexcept:
    cdef uintptr_t item
    while queue.has_linked and pop_item(queue, PWQ_TAKE_ANY, &item) == PWQ_OK:
        own(item)


queue_slots.tp_traverse = traverse_queue
queue_slots.tp_clear = clear_queue
