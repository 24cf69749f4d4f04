# The base of the engine: the process, the clock, how a thread waits, and the calls that go upward.

cdef uint32_t fork_generation  # rises in a forked child; futures and queues record it
cdef uint32_t forking_thread
cdef object fork_repairs  # its critical section makes each repair happen once
cdef unsigned long main_thread
cdef pwq_atomic_u32 interpreter_exiting
cdef object allow_switch_and_signals

cdef object timer_lock  # its critical section guards the timer's entries and the deferred tasks


cdef class TimerEntry:
    cdef Py_ssize_t index  # in the heap; zero unless the entry is armed
    cdef uint32_t generation  # in which the entry has a slot; zero if it has none
    cdef int fire(self) except -1  # on the timer's thread, once the entry is disarmed


cdef class PoolHooks:
    pass


cdef TimerEntry on_notification
cdef list after_firing  # calls for the timer to make once it has dropped the entry that it fires

ctypedef int (*step_for_item)(object context, object item) except -1
ctypedef cbool (*ready_test)(void *context) noexcept nogil
ctypedef cbool (*parker)(void *context, uint64_t deadline) noexcept nogil

cdef inherited_error()
cpdef bint threads_are_green() except -1
cdef int call_for_each(list items, step_for_item step, context) except -1
cdef uint64_t as_nanoseconds(seconds) except? 0
cdef uint64_t deadline_after(seconds) except? 0
cdef bint has_passed(uint64_t deadline) noexcept
cdef seconds_until(uint64_t deadline)
cdef uint64_t within_a_slice(uint64_t deadline) noexcept nogil
cdef bint wait_detached(
    ready_test ready, parker park, void *context, pwq_spin *spin, uint64_t deadline
) noexcept
cdef int wait_while(
    pwq_task *task, uint32_t mask, uint32_t unwanted, pwq_spin *spin, uint64_t deadline
) except -1
cdef pwq_hazards *my_hazards() except NULL
cdef uint64_t timer_now() noexcept
cdef void notify_timer() noexcept nogil
cdef bint add_timer_slot(TimerEntry entry) except -1
cdef int reserve_timer_slot(TimerEntry entry) except -1
cdef void release_timer_slot(TimerEntry entry) noexcept
cdef void arm(TimerEntry entry, uint64_t due) noexcept
cdef void disarm(TimerEntry entry) noexcept
cdef void forget_parents_timer() noexcept


@cython.final
cdef class Helper:
    cdef readonly str name
    cdef Py_ssize_t max_threads
    cdef bint daemon
    cdef uint32_t generation
    # A critical section guards the rest.
    cdef object calls  # a deque
    cdef list idle  # the lock on which each idle thread sleeps
    cdef set idents
    cdef Py_ssize_t threads, running
    cdef int catch_up_with_fork(self) except -1
    cdef take_call(self, sleep, bint has_waited)
