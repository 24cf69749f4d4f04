# The one timer: a heap of alarms, and a thread that rings them. It runs no user code.
#
# An alarm reserves its place beforehand, so setting one cannot fail. The thread exists while any
# place is reserved: a task never needs it at a time when no thread can start, as at exit.
# A critical section on `timer_lock` guards all of this.

cdef struct Entry:
    uint64_t due
    uint64_t serial  # equal times ring in order
    PyObject *alarm

cdef enum:
    SUMMONED = PWQ_FIRST_OWNER_FLAG
    LEAST_CAPACITY = 64

# While alarms come and go the thread looks this often, so that they need not wake it.
cdef uint64_t LINGER = 50 * PWQ_MILLISECOND

timer_lock, after_firing = object(), []
cdef Entry *heap = NULL  # from index 1
cdef Py_ssize_t heap_size, heap_capacity, places_reserved
cdef uint64_t alarms_set, timer_wakes_at
cdef bint timer_is_staffed, timer_was_used, timer_lingers
cdef pwq_task timer_bell
cdef pwq_atomic_u64 clock_lead


cdef inline uint64_t timer_now() noexcept:
    return pwq_os_now() + pwq_load_u64(&clock_lead)


def advance_timer(seconds):
    """For tests: put the timer's clock forward."""
    pwq_add_u64(&clock_lead, as_nanoseconds(seconds))
    pwq_task_end(&timer_bell, PWQ_DONE)


cdef void notify_timer() noexcept nogil:
    """Have it ring `on_notification`. For any thread, while it has a place reserved."""
    pwq_task_change(&timer_bell, SUMMONED, 0, 0, PWQ_DONE | SUMMONED)


cdef class TimerEntry:
    cdef int fire(self) except -1:
        return 0

    def __dealloc__(self):
        release_timer_slot(self)


cdef inline bint is_before(Entry *one, Entry *other) noexcept:
    return one.due < other.due or (one.due == other.due and one.serial < other.serial)


cdef inline void put_entry(Py_ssize_t index, Entry entry) noexcept:
    heap[index] = entry
    (<TimerEntry>entry.alarm).index = index


cdef void settle_entry(Py_ssize_t index, Entry entry) noexcept:
    cdef Py_ssize_t child
    while index > 1 and is_before(&entry, &heap[index >> 1]):
        put_entry(index, heap[index >> 1])
        index >>= 1
    while (child := 2 * index) <= heap_size:
        if child < heap_size and is_before(&heap[child + 1], &heap[child]):
            child += 1
        if not is_before(&heap[child], &entry):
            break
        put_entry(index, heap[child])
        index = child
    put_entry(index, entry)


cdef void arm(TimerEntry alarm, uint64_t due) noexcept:
    """In the critical section. Does nothing to an alarm that has no place."""
    global heap_size, alarms_set, timer_was_used
    if alarm.generation != fork_generation:
        return
    if alarm.index == 0:
        Py_INCREF(alarm)
        heap_size += 1
        alarm.index = heap_size
    alarms_set += 1
    timer_was_used = True
    settle_entry(alarm.index, Entry(due, alarms_set, <PyObject *>alarm))
    if due < timer_wakes_at:
        pwq_task_end(&timer_bell, PWQ_DONE)


cdef void disarm(TimerEntry alarm) noexcept:
    """In the critical section, for a caller that has a reference to the alarm."""
    global heap_size
    if alarm.index == 0 or alarm.generation != fork_generation:
        return
    heap_size -= 1
    if alarm.index <= heap_size:
        settle_entry(alarm.index, heap[heap_size + 1])
    alarm.index = 0
    Py_DECREF(alarm)


cdef bint resize_heap(Py_ssize_t capacity) noexcept:
    global heap, heap_capacity
    cdef Entry *resized = <Entry *>realloc(heap, (capacity + 1) * sizeof(Entry))
    if resized != NULL:
        heap, heap_capacity = resized, capacity
    return resized != NULL


cdef int reserve_timer_slot(TimerEntry alarm) except -1:
    """For a new alarm. Raises RuntimeError if the thread cannot start."""
    global places_reserved
    with cython.critical_section(timer_lock):
        if places_reserved == heap_capacity:
            if not resize_heap(max(2 * heap_capacity, LEAST_CAPACITY)):
                raise MemoryError()
        places_reserved += 1
        alarm.generation = fork_generation
        if timer_is_staffed:
            return 0
    try:
        start_thread(threading.Thread(target=serve_timer, name="pyworkq-timer", daemon=True))
    except BaseException:
        release_timer_slot(alarm)
        raise
    return 0


cdef void release_timer_slot(TimerEntry alarm) noexcept:
    global places_reserved, timer_was_used
    with cython.critical_section(timer_lock):
        if alarm.generation == fork_generation:
            disarm(alarm)
            alarm.generation = 0
            places_reserved -= 1
            timer_was_used = True
            if heap_capacity > LEAST_CAPACITY and places_reserved < heap_capacity // 4:
                resize_heap(heap_capacity // 2)
            if places_reserved == 0 and not timer_lingers:
                pwq_task_end(&timer_bell, PWQ_DONE)


cdef TimerEntry take_due_alarm():
    cdef TimerEntry alarm = None
    with cython.critical_section(timer_lock):
        if heap_size and heap[1].due <= timer_now():
            alarm = <TimerEntry>heap[1].alarm
            disarm(alarm)
    return alarm


cdef bint ring_next(TimerEntry alarm) noexcept:
    """This one or, for None, one that is due. Returns whether there was any."""
    try:
        try:
            if alarm is None and (alarm := take_due_alarm()) is None:
                return False
            alarm.ring()
        finally:
            alarm = None  # it may lead to an object that has a finalizer
            after_firing.reverse()
            while after_firing:
                after_firing.pop()()
        allow_switch_and_signals()
    except BaseException:
        stdlib_logger.critical("Exception in pyworkq's timer", exc_info=True)
    return True


def serve_timer():
    global timer_is_staffed, timer_was_used, timer_lingers, timer_wakes_at
    cdef uint64_t deadline, lead
    cdef uint32_t generation = fork_generation
    # The thread takes the post itself, so that an interrupted start cannot leave it taken.
    with cython.critical_section(timer_lock):
        if timer_is_staffed:
            return
        timer_is_staffed = True
    while generation == fork_generation:
        if pwq_task_change(&timer_bell, 0, 0, PWQ_DONE | SUMMONED, 0) & SUMMONED:
            ring_next(on_notification)
        while ring_next(None) and not pwq_task_state(&timer_bell) & SUMMONED:
            pass
        with cython.critical_section(timer_lock):
            if places_reserved == 0 and not timer_was_used:
                timer_is_staffed = False
                return
            timer_lingers, timer_was_used = timer_was_used, False
            deadline = timer_now() + LINGER if timer_lingers else PWQ_FOREVER
            deadline = timer_wakes_at = min(deadline, heap[1].due) if heap_size else deadline
        lead = 0 if deadline == PWQ_FOREVER else pwq_load_u64(&clock_lead)
        wait_while(&timer_bell, PWQ_DONE, 0, NULL, deadline - min(deadline, lead))


cdef void forget_parents_timer() noexcept:
    """In a forked child. They are leaked, as its tasks are."""
    global heap_size, places_reserved, timer_is_staffed, after_firing
    Py_INCREF(after_firing)
    after_firing = []
    free_inherited_mutex(timer_lock)
    heap_size = places_reserved = 0
    timer_is_staffed = False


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
