# A pool and its workers: admission, growth, and running tasks. It knows no executor.


cdef class PoolHooks(PoolState):
    cpdef start_thread(self, worker, handle)
    cpdef thread_not_started(self, error)
    cpdef closed_error(self)
    cpdef adapt(self, handle, fn, args, kwargs)
    cpdef watch_line(self)
    cpdef drop(self, task, reason)
    cpdef task_failed(self, handle, task, error)
    cpdef report_if_it_fails(self, handle, task)


cdef class Pool(PoolHooks):
    cdef public bint copy_context, adapts_tasks, has_thread_factory
    cdef public bint reports_errors  # of every task, and not only of those from execute()
    cdef public bint blocks  # its policy waits for room
    cdef public bint has_user_code  # so a thread cannot be started without the handle
    cdef readonly object executor  # a weak reference
    cdef set members  # each Worker, from its reservation to its exit
    cdef readonly set threads
    cdef pwq_atomic_u64 stalls, blocked_for_ever  # see stalls.pxi
    # A critical section guards these three.
    cdef object weak_handle, current_sizing
    cdef pwq_limits limits
    cdef object __weakref__


@cython.final
cdef class Worker(ThreadState):
    cdef pwq_worker state
    cdef pwq_atomic_u32 claim_state
    cdef uint32_t generation
    cdef unsigned long starter
    cdef Pool pool
    cdef size_t stack_top, stack_size  # the size is zero for the platform's default
    cdef object first_context  # a copy of its context variables as the initializer left them
    # A critical section guards these. Only the worker's own thread writes the last two.
    cdef object thread
    cdef tuple nested  # the tasks that it runs inside its current one, outermost first
    cdef pwq_task *stalled_on


cdef bint admit(Pool pool, FutureBase future) except -1
cdef int grow_for(Pool pool, FutureBase future) except -1
cdef int close_pool(Pool pool) except -1
