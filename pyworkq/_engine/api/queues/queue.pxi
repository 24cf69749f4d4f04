# The public Queue.
#
# A queue made with a modest bound keeps its items in `ring`, of exactly that capacity. Any other
# keeps them in `linked`, which allocates as it grows; if it has a bound, producers take turns to
# check it. Assigning `maxsize` closes the ring: puts go on in `linked`, and so do gets, once they
# have drained the ring. The containers own a reference to each item, and are only ever changed by
# a thread that is attached to the interpreter, so the collector may walk them.
# Waiting threads are woken as csrc/containers/search.h describes.

cdef enum:
    LARGEST_RING = 1 << 14  # 256 KiB of slots
    ITEMS_BETWEEN_SWITCHES = 1 << 12


@cython.trashcan(True)
cdef class Queue(_Channel):
    """Queue(maxsize=0)\n--\n\nA first-in, first-out queue with the methods of `queue.Queue`.

    It holds at most `maxsize` items, or any number if that is zero or less.
    """

    def __cinit__(self):
        defer_dict(self, Queue)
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

    @property
    def maxsize(self):
        """The bound. Assigning a lower one removes no item."""
        repair_after_fork(self)
        with cython.critical_section(self):
            return self.given_maxsize

    @maxsize.setter
    def maxsize(self, maxsize):
        cdef uint64_t bound = bound_of(maxsize)
        repair_after_fork(self)
        with cython.critical_section(self):
            _previous, self.given_maxsize = self.given_maxsize, maxsize
            self.known_room = 0
            pwq_store_u64(&self.bound, bound)
        close_ring(self)
        wake_all(self, &self.putters)

    @property
    def unfinished_tasks(self):
        """How many items have been put and not yet marked with `task_done`."""
        return count_unfinished(self, my_hazards())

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
            return take_over(<PyObject *>item)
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
            if count % ITEMS_BETWEEN_SWITCHES == 0:
                allow_switch_and_signals()

    def get_many(self, max_items, timeout=None):
        """Wait for an item as `get` does, and return a list of those there, up to `max_items`."""
        cdef Py_ssize_t most = PyNumber_AsSsize_t(max_items, NULL)
        cdef Py_ssize_t count = 1
        cdef uintptr_t item
        if most < 1:
            raise ValueError(f"max_items must be at least 1, not {max_items!r}")
        # The list grows before each item is taken, so that a lack of memory loses no item.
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
            items[count] = take_over(<PyObject *>item)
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
            wait_once(self, &self.joiners, is_finished, PWQ_AT_BACK, PWQ_FOREVER)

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
                discarded.append(take_over(<PyObject *>item))
        finally:
            wake_all(self, &self.putters)
            wake_all(self, &self.getters)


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


(<PyTypeObject *>Queue).tp_name = b"pyworkq.Queue"
