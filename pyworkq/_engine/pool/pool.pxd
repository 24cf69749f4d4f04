# A pool and its workers: admission, growth, and running tasks. It knows no executor.


cdef enum Fate:  # what becomes of a task that has returned
    ENDS_NOW
    WILL_RETRY
    FAILED_ALREADY  # by the timer

cdef struct Chain:
    Link *first
    Link *last

cdef struct Link:
    Chain *chain  # NULL if it is in none
    Link *previous
    Link *next
    PyObject *member


cdef class Runner:
    cdef public bint needs_renewal


cdef class Pool(PoolState):
    cdef public bint copy_context, adapts_tasks, has_thread_factory
    cdef public bint reports_errors  # of every task, and not only of those from execute()
    cdef public bint blocks  # its policy waits for room
    cdef public bint has_user_code  # so a thread cannot be started without the handle
    cdef readonly object executor  # a weak reference
    cdef pwq_atomic_u32 is_draining  # so it takes only follow-ups
    cdef pwq_atomic_u32 start_failed  # the last worker that it tried to start
    cdef set members  # each Worker, spares included, from its reservation to its exit
    cdef readonly set threads
    cdef dict in_callers  # (thread id, Worker or None) for each task that "caller_runs" runs
    # See blocked.pxi.
    cdef pwq_atomic_u32 blocked_threads, blocked_workers, busy_spares
    cdef pwq_atomic_u64 wait_changes, releases, checked_progress, next_deadlock_check
    # A critical section guards these.
    cdef object weak_handle, current_sizing
    cdef tuple given_limits
    cdef list idle_spares
    # The deferred tasks, guarded by `timer_lock`. The first two chains are by priority.
    cdef Chain paused[3]
    cdef Chain at_key[3]
    cdef Chain awaiting_room, released
    cdef dict keys  # None until the pool has had a task with an OptionState
    cdef Py_ssize_t most_keys
    cdef Py_ssize_t waiting_for_keys  # how many tasks are in `at_key`
    cdef Py_ssize_t watched_keys
    cdef uint32_t per_key
    cdef uint64_t key_interval  # between two starts of one key; zero is no limit
    cdef bint has_had_keys, checks_idle_workers
    cdef pwq_atomic_u64 retried
    cdef uint32_t evictions  # how many threads are emptying the pool; no key passes on meanwhile
    cdef bint refuses_deferrals  # it is closed, and takes no more retries
    # The timer's.
    cdef set checks
    cdef pwq_atomic_u64 warn_after, pending_completions
    cdef pwq_atomic_u32 growth_is_coming
    cdef uint64_t warning_period_ends
    cdef uint32_t warnings
    cdef object __weakref__


@cython.final
cdef class Worker(ThreadState):
    cdef pwq_worker state
    cdef fair_worker fairness
    cdef pwq_atomic_u32 claim_state
    cdef uint32_t generation
    cdef unsigned long starter
    cdef Pool pool
    cdef Runner runner  # which makes its calls, or None
    cdef bint in_user_code  # it is running a callback or a finalizer, between tasks
    cdef uint64_t warned_of  # the start of the last task that was logged for running long
    cdef uint32_t blocking_waits
    cdef uint64_t forced, forced_by  # how many tasks that task has queued past the bound
    cdef pwq_task assigned  # DONE once an idle spare has a lender, or should end
    cdef pwq_task returned  # DONE once the spare that had its place has given it back
    cdef uint32_t depth  # how many lenders wait below a spare
    # A critical section guards the rest.
    cdef object thread
    cdef tuple waits  # more than one if a finalizer waits, or an event loop does
    cdef Worker spare  # to which it has lent its place
    cdef Worker lender
    cdef Wait lent_for  # None once the lender has taken its place back


@cython.final
cdef class LoopWait(Wait):
    cdef readonly dict sources
    cdef object loop
    cdef pwq_task never_done


@cython.final
cdef class Options:
    cdef uint32_t level
    cdef uint64_t timeout, delay
    cdef object key, key_hash, retry
    cdef object retry_on  # the classes that it catches, or None if a function decides
    cdef uint64_t max_attempts
    cdef bint has_retry_after


@cython.final
@cython.no_gc
cdef class Key(TimerEntry):
    cdef Pool pool
    cdef object value, hash
    cdef Key same_hash
    cdef Py_ssize_t users  # its OptionStates, and the timer's watch; zero once out of the table
    cdef uint32_t turns  # how many are among `holders`
    cdef uint32_t released  # how many of those are in the run queue
    cdef Chain awaiting_room, waiting, holders
    cdef Chain returning  # holders that found the key closed; they go before `waiting`
    cdef uint64_t last_start, held_until  # on the timer's clock
    cdef bint is_watched  # the timer comes back when it opens; any other key is open


@cython.final
cdef class Verdict:
    cdef object error, lock, answer
    cdef tuple decide(self, OptionState state)


@cython.final
@cython.no_gc
cdef class OptionState(BaseOptionState):
    cdef Pool pool
    cdef Options options
    cdef Key key
    # `timer_lock` guards the rest.
    cdef FutureBase future  # while a pool has the task
    cdef GroupState group  # which counts it although its future has timed out
    cdef Verdict verdict  # on the timeout of the attempt that is OVERDUE
    cdef Link in_chain, at_key
    cdef uint64_t accepted_at
    cdef uint64_t deadline  # of its phase, on the timer's clock
    cdef uint32_t attempts
    cdef uint8_t phase


@cython.final
@cython.no_gc_clear
cdef class PoolCheck(TimerEntry):
    cdef Pool pool
    cdef uint32_t kind
    cdef uint64_t run(self) except? 0
    cdef void repeat_after(self, uint64_t pause) noexcept
    cdef void stop(self) noexcept


cdef int apply_options(Pool pool, FutureBase future, Options options) except -1
cdef bint admit(Pool pool, FutureBase future) except -1
cdef int grow_for(Pool pool, FutureBase future) except -1
cpdef without_frames(error)
cdef int close_pool(Pool pool) except -1
