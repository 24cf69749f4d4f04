# Groups of tasks, and asking tasks to stop. This part knows futures, and no worker or policy.


@cython.final
cdef class GroupState(Wait):
    cdef pwq_task end  # DONE once the block has been left and no task is unfinished
    cdef pwq_atomic_u32 is_stopped
    cdef pwq_atomic_u64 allowance  # see pool/admission.pxi
    cdef uint32_t generation
    cdef FutureBase owner  # the task that runs the block; for that thread alone
    # A critical section guards the rest.
    cdef Py_ssize_t unfinished
    cdef dict members, failures
    cdef tuple pools  # its own, and those that a policy has passed its tasks to
    cdef bint is_open, is_left, stopped_for_owner
    cdef object wake
    cdef int check_process(self) except -1
    cdef int count_in(self) except -1
    cdef int count_again(self, ticket, FutureBase future) except -1
    cdef int count_out(self, future) except -1
    cdef int publish(self, future) except -1
    cdef int note_pool(self, PoolState pool) except -1
    cdef bint is_first_to_stop(self) noexcept
    cpdef int stop(self) except -1
    cdef list stop_for_owner(self)
    cdef list note_failure(self, error)
    cpdef int fail(self, error) except -1
    cpdef bint leave(self, wake=*) except -1


@cython.final
cdef class GroupCallback(LastCallback):
    cdef GroupState group
    cdef bint forgives
    cdef int enroll(self, FutureBase future) except -1


cdef pwq_atomic_u32 *stop_flag_of_process  # in a process pool's worker, which its parent sets

cdef FutureBase running_task()
cdef GroupCallback group_callback_of(FutureBase future)
cdef bint group_has_stopped(FutureBase future) except -1
cdef tuple groups_opened_by(FutureBase future)
cdef int cancel_or_stop_all(list unwanted) except -1
