# A pool and its workers: admission, growth, and running tasks. It knows no executor.


cdef enum Fate:  # of a task that has returned
    ENDS_NOW
    WILL_RETRY  # for a retry
    FAILED_ALREADY  # by the timer

cdef struct Chain:
    Link *first
    Link *last

cdef struct Link:
    Chain *chain  # NULL if it is in none
    Link *previous
    Link *next
    PyObject *member


cdef class PoolHooks(PoolState):
    cpdef start_thread(self, worker, handle)
    cpdef thread_not_started(self, error)
    cpdef closed_error(self)
    cpdef adapt(self, handle, fn, args, kwargs)
    cpdef rejection(self, reason)
    cpdef note_drop(self, task, cause)
    cpdef drop(self, task, reason)
    cpdef run_errand(self, errand)
    cpdef run_upkeep(self, errand)
    cpdef warn_of_long_runs(self, threads)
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
    # The gate's, guarded by `timer_lock`. The first two are by level.
    cdef Chain paused[3]
    cdef Chain at_key[3]
    cdef Chain awaiting_room
    cdef dict keys  # None until it has had a task with a schedule
    cdef Py_ssize_t most_keys
    cdef uint32_t per_key
    cdef bint gate_is_shut  # its queued tasks are being cancelled
    # The timer's.
    cdef set watches
    cdef pwq_atomic_u64 warn_after, errands_owed
    cdef pwq_atomic_u32 growth_is_coming
    cdef uint64_t spell_ends
    cdef uint32_t warnings
    cdef object __weakref__


@cython.final
cdef class Worker(ThreadState):
    cdef pwq_worker state
    cdef pwq_atomic_u32 claim_state
    cdef uint32_t generation
    cdef unsigned long starter
    cdef Pool pool
    cdef size_t stack_top, stack_size  # the size is zero for the platform's default
    cdef uint64_t warned_of  # the start of the last task that was logged for running long
    cdef object first_context  # a copy of its context variables as the initializer left them
    # A critical section guards these. Only the worker's own thread writes the last three.
    cdef object thread
    cdef tuple nested  # the tasks that it runs inside its current one, outermost first
    cdef pwq_task *stalled_on
    cdef uint64_t in_vain_at  # the pool's `progress` when it last found nothing to run


@cython.final
cdef class Options:
    cdef uint32_t level
    cdef uint64_t timeout, delay
    cdef object key, key_hash, retry


@cython.final
@cython.no_gc
cdef class Key:
    cdef object value, hash
    cdef Key same_hash
    cdef Py_ssize_t users  # the schedules that refer to it; zero once it has left the table
    cdef uint32_t turns  # how many are among `holders`
    cdef Chain waiting, holders


@cython.final
@cython.no_gc
cdef class OptionState(BaseOptionState):
    cdef Pool pool
    cdef Options options
    cdef Key key
    # `timer_lock` guards the rest.
    cdef FutureBase future  # while a pool has the task
    cdef GroupState group  # which counts it although its future has timed out
    cdef Link in_chain, at_key
    cdef uint64_t accepted_at
    cdef uint64_t deadline  # of its phase, on the timer's clock
    cdef uint32_t attempts
    cdef uint8_t phase


@cython.final
@cython.no_gc_clear
cdef class Watch(TimerEntry):
    cdef Pool pool
    cdef uint32_t kind
    cdef uint64_t look(self) except? 0
    cdef void look_after(self, uint64_t pause) noexcept
    cdef void stop(self) noexcept


cdef int apply_options(Pool pool, FutureBase future, Options options) except -1
cdef bint admit(Pool pool, FutureBase future) except -1
cdef int grow_for(Pool pool, FutureBase future) except -1
cdef int close_pool(Pool pool) except -1
