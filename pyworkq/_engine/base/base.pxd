# The base of the engine: the process, the clock, and how a thread waits.

cdef uint32_t fork_generation  # rises in a forked child; futures and queues record it
cdef uint32_t forking_thread
cdef object fork_repairs  # its critical section makes each repair happen once
cdef unsigned long main_thread
cdef pwq_atomic_u32 interpreter_exiting
cdef object allow_switch_and_signals

cdef object timer_lock  # its critical section guards the alarms, and what their owners choose


cdef class TimerEntry:
    cdef Py_ssize_t index  # in the heap; zero unless it is set
    cdef uint32_t generation  # in which it has a place; zero if it has none
    cdef int fire(self) except -1  # on the timer's thread, once it is no longer set


cdef TimerEntry on_notification
cdef list after_firing  # calls for the timer to make once it has let go of the alarm that it rings

ctypedef cbool (*ready_test)(void *context) noexcept nogil
ctypedef cbool (*parker)(void *context, uint64_t deadline) noexcept nogil

cdef inherited_error()
cdef bint drain_has_refused() noexcept
cdef uint64_t as_nanoseconds(seconds) except? 0
cdef uint64_t deadline_after(seconds) except? 0
cdef bint has_passed(uint64_t deadline) noexcept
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
cdef int reserve_timer_slot(TimerEntry alarm) except -1
cdef void release_timer_slot(TimerEntry alarm) noexcept
cdef void arm(TimerEntry alarm, uint64_t due) noexcept
cdef void disarm(TimerEntry alarm) noexcept
cdef void forget_parents_timer() noexcept
