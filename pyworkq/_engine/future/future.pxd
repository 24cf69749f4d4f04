# A task and its future, which are one object from submit to result. It knows no worker or policy.

cdef enum:
    LOCKED = PWQ_FIRST_OWNER_FLAG  # someone holds `_condition`
    ANNOUNCED = LOCKED << 1  # the waiters have been told
    NOTIFIED = LOCKED << 2  # cancelled, and set_running_or_notify_cancel has seen it
    NOT_YET_NOTIFIED = LOCKED << 3  # cancelled by assigning `_state`: no waiter hears yet
    REJECTED = LOCKED << 4  # counted as a rejection
    STOP_REQUESTED = LOCKED << 5
    IN_GROUP = LOCKED << 6  # its first callback is its group's
    EVICTED = LOCKED << 7  # its pool has taken it out of the queue
    RUNS_IN_CALLER = LOCKED << 8  # and that caller is no worker of its pool
    FROM_TASK = LOCKED << 9  # it waits for room, and a task submitted it
    KEEP_OUT = LOCKED << 10  # a thread has tried to end it, so no pool may take it in again
    TIMED_OUT = LOCKED << 11  # it is still running, past its timeout
    FANNED_OUT = LOCKED << 12  # a task other than its group's owner submitted it to the group
    ONE_WAKE = LOCKED << 13
    WAKES = 15 * ONE_WAKE  # a counter: each change makes the workers that wait for it wake up

cdef enum:
    INLINE_ARGUMENTS = 3
    REFERENCES_OF_A_CALL = 7

cdef enum:
    HAND_MADE
    SUBMITTED
    UNREAD  # nobody will read its result
    EXECUTED  # nor its exception, which the pool must report

cdef enum:
    FOR_RESULT
    FOR_GROUP
    FOR_ROOM


cdef class PoolState(PoolHooks):
    # Owns the C pool.
    cdef pwq_pool *shared
    cdef pwq_atomic_u32 stopping  # no result of its running tasks is wanted
    cdef public bint has_runners  # which make the calls, so no task runs natively
    cdef public bint tracks_unfinished  # for a drain, which hands such tasks over


cdef class PoolHandle:
    # What an executor and its tasks hold of their pool, and its workers do not. It carries the
    # user's callables: one may lead back to the executor, which idle workers must not keep alive.
    cdef readonly PoolState pool
    cdef object __weakref__


cdef class Wait:
    # What one thread waits for. pool/blocked.pxi reads and acts on the waits of workers.
    cdef pwq_task *signal  # what the thread sleeps on; it lives as long as this object
    cdef uint8_t kind
    cdef bint is_timed
    cdef bint is_blocking  # only the waiter's own pool can end the wait, and it counts the waiter
    cdef bint is_refused  # a wait for room that could never end
    cdef bint is_mixed  # it may come to be blocking, with no wake-up to say so
    cdef object error  # of a spare that never began, for the waiter to raise
    # For whichever thread is finding the next task for a spare.
    cdef list candidates
    cdef uint64_t next_scan, scanned_at_release
    cdef Py_ssize_t scanned
    cdef bint is_over(self) noexcept
    cdef list awaited(self)  # the futures, oldest first; any thread may ask
    cdef bint needs(self, PoolState pool) except -1  # only that pool's workers can end the wait


@cython.final
cdef class FutureWait(Wait):
    cdef FutureBase future


cdef class ThreadState:
    # The part of a pool's Worker that futures know. Only the thread itself calls the methods.
    cdef PoolState own_pool
    cdef PyObject *current_task(self) noexcept  # borrowed, or NULL
    cdef int block_on(self, Wait wait, pwq_spin *spin, uint64_t deadline) except -1


cdef class QuickCallback:
    # A done callback of our own, which never blocks: a worker that runs it still counts as free.
    pass


cdef class LastCallback:
    # A done callback of our own, which runs after the others, and even at the recursion limit.
    cdef int call(self, future) except -1


cdef class NativeCall:
    # One call of a native function, with its arguments converted.
    cdef pwq_native *native  # lives as long as this object
    cdef void call_now(self) noexcept  # without the GIL, and perhaps inside another call
    cdef result(self)  # runs no user code and allocates no container
    cdef void release(self) noexcept  # lets go of the arguments; may be repeated
    # For a thread that is about to wait for it with no timeout. It may wait for the end itself.
    cdef int take_part(self, FutureBase future, PoolState pool) except -1


cdef class NativeCallable:
    # A callable that workers run without the GIL.
    cdef bint takes_pointers
    cdef NativeCall prepare(self, PyObject **arguments, Py_ssize_t positional, keywords)


@cython.no_gc
cdef class BaseOptionState(TimerEntry):
    # The state of a task's options. It takes the place of the keywords, so no future is larger.
    cdef object keywords
    cdef void end(self) noexcept  # the task will not run again; may be repeated


cdef class FutureBase:
    # `task.state` is atomic. A critical section on the future guards the other fields.
    cdef pwq_task task
    # The call, until it has run: take_call relies on the place and order of these fields.
    cdef PoolHandle handle
    cdef object fn, arg0, arg1, arg2  # more arguments than fit are a tuple in `arg0`
    cdef object keywords  # the last arguments' names, as in a vectorcall; or a BaseOptionState
    cdef object context  # the contextvars.Context to run in or, for a native task, its NativeCall
    cdef object outcome
    cdef object callbacks, waiters  # see listeners.pxi
    # Small, because in a burst fresh memory is much of a task's cost.
    cdef uint32_t lock_owner
    cdef uint8_t lock_depth
    cdef uint8_t inline_arguments
    cdef uint8_t failed  # `outcome` is an exception
    cdef uint8_t origin


@cython.final
cdef class Task:
    cdef readonly object fn, args, kwargs, future
    cdef public object _submission  # for a policy: who is submitting the task


@cython.final
cdef class Waiter(Wait):
    cdef pwq_task news  # DONE while there may be something to take
    cdef list ended
    cdef bint missed_one  # for lack of memory
    cdef uint32_t generation
    cdef PoolState throttling  # the pool of the last task to end, if it was throttling workers
    # Only the waiting thread writes these.
    cdef set pending
    cdef PoolState own_pool  # the pool of that thread, if it is a worker
    cdef dict in_own_pool  # as keys, in order: those of `pending` that need one of its workers
    cdef int follow(self, FutureBase future) except -1
    cdef int unfollow(self, FutureBase future) except -1
    cdef int add(self, FutureBase future) except -1
    cdef list take(self, uint64_t deadline)
    cdef int leave(self) except -1


cdef type future_type

cdef PyObject *future_around(pwq_task *task) noexcept
cdef FutureBase adopt(pwq_task *task)
cdef tuple tuple_of(PyObject **items, Py_ssize_t count)
cdef FutureBase create_task(
    PoolHandle handle, bint in_context, fn, PyObject **arguments, Py_ssize_t positional, keywords
)
cdef bint has_option_state(FutureBase future) noexcept
cdef BaseOptionState option_state_of(FutureBase future)
cdef make_call(FutureBase future, bint *failed)
cdef int take_call(FutureBase future, PyObject **held) noexcept
cdef int forget_call(FutureBase future) except -1
cdef void release_all(PyObject **held, int count) noexcept
cdef Task describe(FutureBase future)
cdef exception_of(FutureBase future)
cdef uint32_t phase_of(FutureBase future) except? 0xFF
cdef int catch_up_with_fork(FutureBase future) except -1
cdef int collect_finished(PoolState pool) except -1
cdef uint32_t record_finish(FutureBase future, outcome, bint failed) except? 0xFF
cdef int tell_pool_unfinished(FutureBase future, bint has_started) except -1
cdef bint has_only_a_quick_callback(FutureBase future) noexcept
cdef int tell_waiters(FutureBase future) except -1
cdef int announce(FutureBase future) except -1
cdef int finish_unstarted(FutureBase future, outcome, bint failed) except -1
cdef int withdraw(FutureBase future, pwq_exit exit=*) except -1
cdef bint refuse_after_all(FutureBase future) except -1
cdef bint cancel_future(FutureBase future, bint by_cancel_method=*) except -1
cdef int cancel_unwanted(_context, future) except -1
cdef PoolState throttling_pool_of(FutureBase future)
cdef PoolState this_workers_throttling_pool()
cdef void give_way(PoolState pool, uint64_t deadline) noexcept
cdef PoolState this_threads_pool()
cdef PoolState pool_of_task(FutureBase future)
cdef bint is_with_workers_of(future, PoolState pool) except -1
cdef void wake_sleepers(pwq_task *signal) noexcept
cdef FutureWait wait_for(FutureBase future, uint8_t kind)
cdef int sleep_through(Wait wait, pwq_spin *spin, uint64_t deadline) except -1
cdef result_of(FutureBase future)
cdef int await_or_raise(FutureBase future, uint64_t deadline) except -1
cdef bint stdlib_future_is_patched() except -1
cdef bint is_patched(str name) except -1
cdef patch_of(future, str name)
