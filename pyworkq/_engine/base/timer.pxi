# The one timer: a heap of entries, and a thread that fires them. It runs no user code.
#
# An entry reserves its slot beforehand, so arming it cannot fail. The thread exists while any slot
# is reserved, so a task never needs it at a time when no thread can start, as at exit.
# A critical section on `timer_lock` guards all of this.

cdef struct HeapItem:
    uint64_t due
    uint64_t serial  # entries with equal times fire in this order
    PyObject *entry

cdef enum:
    NOTIFIED_TIMER = PWQ_FIRST_OWNER_FLAG
    LEAST_CAPACITY = 64

# While entries come and go, the thread polls this often, so that they need not wake it.
cdef uint64_t LINGER = 50 * PWQ_MILLISECOND

timer_lock, after_firing = object(), []
cdef HeapItem *heap = NULL  # from index 1
cdef Py_ssize_t heap_size, heap_capacity, slots_reserved
cdef uint64_t entries_armed, timer_wakes_at
cdef bint timer_has_thread, timer_was_used, timer_lingers
cdef pwq_task timer_signal
cdef pwq_atomic_u64 clock_lead


cdef inline uint64_t timer_now() noexcept:
    return pwq_os_now() + pwq_load_u64(&clock_lead)


def advance_timer(seconds):
    """For tests: put the timer's clock forward."""
    pwq_add_u64(&clock_lead, as_nanoseconds(seconds))
    pwq_task_end(&timer_signal, PWQ_DONE)


cdef void notify_timer() noexcept nogil:
    """Have the timer fire `on_notification`. Any thread may, while some slot is reserved."""
    pwq_task_change(&timer_signal, NOTIFIED_TIMER, 0, 0, PWQ_DONE | NOTIFIED_TIMER)


cdef class TimerEntry:
    cdef int fire(self) except -1:
        return 0

    def __dealloc__(self):
        release_timer_slot(self)


cdef inline bint is_before(HeapItem *one, HeapItem *other) noexcept:
    return one.due < other.due or (one.due == other.due and one.serial < other.serial)


cdef inline void put_item(Py_ssize_t index, HeapItem item) noexcept:
    heap[index] = item
    (<TimerEntry>item.entry).index = index


cdef void sift(Py_ssize_t index, HeapItem item) noexcept:
    cdef Py_ssize_t child
    while index > 1 and is_before(&item, &heap[index >> 1]):
        put_item(index, heap[index >> 1])
        index >>= 1
    while (child := 2 * index) <= heap_size:
        if child < heap_size and is_before(&heap[child + 1], &heap[child]):
            child += 1
        if not is_before(&heap[child], &item):
            break
        put_item(index, heap[child])
        index = child
    put_item(index, item)


cdef void arm(TimerEntry entry, uint64_t due) noexcept:
    """In the critical section. Does nothing to an entry that has no slot."""
    global heap_size, entries_armed, timer_was_used
    if entry.generation != fork_generation:
        return
    if entry.index == 0:
        Py_INCREF(entry)
        heap_size += 1
        entry.index = heap_size
    entries_armed += 1
    timer_was_used = True
    sift(entry.index, HeapItem(due, entries_armed, <PyObject *>entry))
    if due < timer_wakes_at:
        pwq_task_end(&timer_signal, PWQ_DONE)


cdef void disarm(TimerEntry entry) noexcept:
    """In the critical section, for a caller that has a reference to the entry."""
    global heap_size
    if entry.index == 0 or entry.generation != fork_generation:
        return
    heap_size -= 1
    if entry.index <= heap_size:
        sift(entry.index, heap[heap_size + 1])
    entry.index = 0
    Py_DECREF(entry)


cdef bint resize_heap(Py_ssize_t capacity) noexcept:
    global heap, heap_capacity
    cdef HeapItem *resized = <HeapItem *>realloc(heap, (capacity + 1) * sizeof(HeapItem))
    if resized != NULL:
        heap, heap_capacity = resized, capacity
    return resized != NULL


cdef bint add_timer_slot(TimerEntry entry) except -1:
    """Enough for a caller that has another slot. Returns whether the thread is running."""
    global slots_reserved
    with cython.critical_section(timer_lock):
        if slots_reserved == heap_capacity:
            if not resize_heap(max(2 * heap_capacity, LEAST_CAPACITY)):
                raise MemoryError()
        slots_reserved += 1
        entry.generation = fork_generation
        return timer_has_thread


cdef int reserve_timer_slot(TimerEntry entry) except -1:
    """For a new entry. Raises RuntimeError if the thread cannot start."""
    if add_timer_slot(entry):
        return 0
    try:
        start_thread(threading.Thread(target=serve_timer, name="pyworkq-timer", daemon=True))
    except BaseException:
        release_timer_slot(entry)
        raise
    return 0


cdef void release_timer_slot(TimerEntry entry) noexcept:
    global slots_reserved, timer_was_used
    with cython.critical_section(timer_lock):
        if entry.generation == fork_generation:
            disarm(entry)
            entry.generation = 0
            slots_reserved -= 1
            timer_was_used = True
            if heap_capacity > LEAST_CAPACITY and slots_reserved < heap_capacity // 4:
                resize_heap(heap_capacity // 2)
            if slots_reserved == 0 and not timer_lingers:
                pwq_task_end(&timer_signal, PWQ_DONE)


cdef TimerEntry take_due_entry():
    cdef TimerEntry entry = None
    with cython.critical_section(timer_lock):
        if heap_size and heap[1].due <= timer_now():
            entry = <TimerEntry>heap[1].entry
            disarm(entry)
    return entry


cdef bint fire_next(TimerEntry entry) noexcept:
    """Fire this entry or, for None, one that is due. Returns whether there was any."""
    try:
        try:
            if entry is None and (entry := take_due_entry()) is None:
                return False
            entry.fire()
        finally:
            entry = None  # it may lead to an object that has a finalizer
            after_firing.reverse()
            while after_firing:
                after_firing.pop()()
        allow_switch_and_signals()
    except BaseException:
        stdlib_logger.critical("Exception in pyworkq's timer", exc_info=True)
    return True


def serve_timer():
    global timer_has_thread, timer_was_used, timer_lingers, timer_wakes_at
    cdef uint64_t deadline, lead
    cdef uint32_t generation = fork_generation
    # The thread sets the flag itself, so that an interrupted start cannot leave it set.
    with cython.critical_section(timer_lock):
        if timer_has_thread:
            return
        timer_has_thread = True
    while generation == fork_generation:
        if pwq_task_change(&timer_signal, 0, 0, PWQ_DONE | NOTIFIED_TIMER, 0) & NOTIFIED_TIMER:
            fire_next(on_notification)
        while fire_next(None) and not pwq_task_state(&timer_signal) & NOTIFIED_TIMER:
            pass
        with cython.critical_section(timer_lock):
            if slots_reserved == 0 and not timer_was_used:
                timer_has_thread = False
                return
            timer_lingers, timer_was_used = timer_was_used, False
            deadline = timer_now() + LINGER if timer_lingers else PWQ_FOREVER
            deadline = timer_wakes_at = min(deadline, heap[1].due) if heap_size else deadline
        lead = 0 if deadline == PWQ_FOREVER else pwq_load_u64(&clock_lead)
        wait_while(&timer_signal, PWQ_DONE, 0, NULL, deadline - min(deadline, lead))


cdef void forget_parents_timer() noexcept:
    """In a forked child. The parent's entries are leaked, as its tasks are."""
    global heap_size, slots_reserved, timer_has_thread, after_firing
    Py_INCREF(after_firing)
    after_firing = []
    free_inherited_mutex(timer_lock)
    heap_size = slots_reserved = 0
    timer_has_thread = False


@cython.final
@cython.no_gc_clear
cdef class DelayedCall(TimerEntry):
    """DelayedCall(delay, action)\n--\n
    Has the timer call `action`, which must not block. Raises RuntimeError if no thread can start.
    """

    cdef object action

    def __cinit__(self, delay, action):
        cdef uint64_t due = pwq_deadline_after(timer_now(), as_nanoseconds(delay))
        self.action = action
        if due != PWQ_FOREVER:
            reserve_timer_slot(self)
            with cython.critical_section(timer_lock):
                arm(self, due)

    cdef take_action(self):
        release_timer_slot(self)
        with cython.critical_section(self):
            action, self.action = self.action, None
        return action

    def cancel(self):
        """Drop the call, unless it has begun."""
        self.take_action()

    cdef int fire(self) except -1:
        if (action := self.take_action()) is not None:
            action()
        return 0


def timer_time():
    """Seconds on the timer's clock."""
    return timer_now() / 1e9
