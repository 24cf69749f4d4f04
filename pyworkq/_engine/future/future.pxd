# A task and its future, which are one object from submit to result. It knows no worker or policy.

cdef enum:
    LOCKED = PWQ_FIRST_OWNER_FLAG  # someone holds `_condition`
    ANNOUNCED = LOCKED << 1  # the waiters have been told
    NOTIFIED = LOCKED << 2  # cancelled, and set_running_or_notify_cancel has seen it
    NOT_YET_NOTIFIED = LOCKED << 3  # cancelled by assigning `_state`: no waiter hears yet
    REJECTED = LOCKED << 4  # counted as a rejection
    STOP_REQUESTED = LOCKED << 5
    IN_GROUP = LOCKED << 6  # its first callback is its group's GroupCallback
    EVICTED = LOCKED << 7  # its pool has taken it out of the queue
    RUNS_IN_CALLER = LOCKED << 8  # and that is no worker of its pool
    NUDGED = LOCKED << 9  # a worker that waits for it should look for a deadlock
    KEEP_OUT = LOCKED << 10  # a thread has tried to end it, so no pool may take it in again
    TIMED_OUT = LOCKED << 11  # it is still running, past its timeout

cdef enum:
    INLINE_ARGUMENTS = 3
    REFERENCES_OF_A_CALL = 7

cdef enum:
    HAND_MADE
    SUBMITTED
    EXECUTED  # nobody will look at the outcome


cdef class PoolState:
    # Owns the C pool.
    cdef pwq_pool *shared
    cdef pwq_atomic_u32 stopping  # no result of its running tasks is wanted


cdef class PoolHandle:
    # What an executor and its tasks hold of their pool, and its workers do not. It carries the
    # user's callables: one may lead back to the executor, which idle workers must not keep alive.
    cdef readonly PoolState pool
    cdef object __weakref__


cdef class ThreadState:
    cdef PoolState home
    cdef object waiting_on  # a future or a set of them; guarded by a critical section
    # For the thread itself. The pool's Worker implements them.
    cdef PyObject *current_task(self) noexcept  # borrowed, or NULL
    cdef bint run_queued(self, FutureBase future) except -1  # False if it is not queued at home
    cdef int wait_for_home(self, pwq_task *task, awaited, pwq_spin *spin) except -1


cdef class QuickCallback:
    # A done callback of our own, which never blocks: a worker that runs it still counts as free.
    pass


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
    # Of a task with options. It takes the place of the keywords, so that no future is larger.
    cdef object keywords
    cdef void end(self) noexcept  # the task will not run again; may be repeated


cdef class FutureBase:
    # `task.state` is atomic. A critical section on the future guards the other fields.
    cdef pwq_task task
    # The call, until it has run: take_call relies on the place and order of these fields.
    cdef PoolHandle handle
    cdef object fn, arg0, arg1, arg2  # more arguments than fit are a tuple in `arg0`
    cdef object keywords  # the names of the last arguments, as in a vectorcall; or a BaseOptionState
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


@cython.final
cdef class Waiter:
    cdef pwq_task signal  # DONE while there may be something to take
    cdef list ended
    cdef bint missed_one  # for lack of memory
    cdef uint32_t generation
    cdef PoolState throttling  # the pool of the last task to end, if it was holding workers back
    # The waiting thread's own.
    cdef set pending
    cdef PoolState home  # the pool of that thread, if it is a worker
    cdef dict at_home  # as keys, in order: those of `pending` that need a worker of `home`
    cdef list maybe_queued  # a stack of some of those
    cdef int follow(self, FutureBase future) except -1
    cdef int unfollow(self, FutureBase future) except -1
    cdef int add(self, FutureBase future) except -1
    cdef list take(self, uint64_t deadline)
    cdef bint depends_on_home(self) except -1
    cdef int leave(self) except -1


@cython.final
cdef class GroupState:
    cdef pwq_task signal  # DONE at the end or, if it has a helper, at any change
    cdef pwq_atomic_u32 is_stopped
    cdef uint32_t generation
    cdef FutureBase owner  # the task that runs the block; for that thread alone
    # A critical section guards the rest.
    cdef Py_ssize_t unfinished
    cdef dict shown, failures
    cdef tuple passed_to  # other pools
    cdef bint is_open, is_left, has_helper, stopped_for_owner
    cdef object wake
    cdef int check_process(self) except -1
    cpdef int count_in(self) except -1
    cdef int count_again(self, ticket, FutureBase future) except -1
    cpdef int count_out(self, future) except -1
    cpdef int show(self, future) except -1
    cdef int note_pool_of(self, FutureBase future) except -1
    cdef list snapshot(self)
    cdef bint is_first_to_stop(self) noexcept
    cpdef int stop(self) except -1
    cdef list stop_for_owner(self)
    cdef list note_failure(self, error)
    cpdef int fail(self, error) except -1
    cpdef bint leave(self, wake=*) except -1
    cdef int await_end(self, PoolState pool) except -1
    cdef bint help_with(self, list futures) except -1


@cython.final
cdef class GroupCallback:
    cdef GroupState tasks
    cdef bint forgives
    cdef int task_ended(self, future) except -1
    cdef int oversee(self, FutureBase future) except -1
    cdef int adopt(self, future) except -1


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
cdef int collect_finished(PoolState pool) except -1
cdef uint32_t record_finish(FutureBase future, outcome, bint failed) except? 0xFF
cdef bint has_only_a_quick_callback(FutureBase future) noexcept
cdef int tell_waiters(FutureBase future) except -1
cdef int announce(FutureBase future) except -1
cdef int finish_unstarted(FutureBase future, outcome, bint failed) except -1
cdef int withdraw(FutureBase future) except -1
cdef bint cancel_future(FutureBase future) except -1
cdef PoolState throttling_pool_of(FutureBase future)
cdef PoolState this_workers_throttling_pool()
cdef void give_way(PoolState pool, uint64_t deadline) noexcept
cdef GroupCallback group_callback_of(FutureBase future)
cdef bint group_has_stopped(FutureBase future) except -1
cdef tuple groups_opened_by(FutureBase future)
cdef int call_off(list unwanted) except -1
cdef int fail_group(FutureBase future, error) except -1
cdef note_waiting_on(ThreadState thread, awaited)
cdef result_of(FutureBase future)
cdef int await_or_raise(FutureBase future, uint64_t deadline) except -1
cdef bint stdlib_future_is_patched() except -1
cdef bint is_patched(str name) except -1
cdef patch_of(future, str name)
cdef int forget_parents_news() except -1
