# A task and its future, which are one object from submit to result. It knows no worker or policy.

cdef enum:
    LOCKED = PWQ_FIRST_OWNER_FLAG  # someone holds `_condition`
    ANNOUNCED = LOCKED << 1  # the waiters have been told
    NOTIFIED = LOCKED << 2  # cancelled, and set_running_or_notify_cancel has seen it
    NOT_YET_NOTIFIED = LOCKED << 3  # cancelled by assigning `_state`: no waiter hears yet
    REJECTED = LOCKED << 4  # counted as a rejection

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


cdef class PoolHandle:
    # What an executor and its tasks hold of their pool, and its workers do not. It carries the
    # user's callables: one may lead back to the executor, which idle workers must not keep alive.
    cdef readonly PoolState pool
    cdef object __weakref__


cdef class ThreadState:
    cdef PoolState home
    cdef object waiting_on  # a future or a set of them; guarded by a critical section


cdef class QuickCallback:
    # A done callback of our own, which never blocks: a worker that runs it still counts as free.
    pass


cdef class NativeCall:
    # One call of a native function, with its arguments converted.
    cdef pwq_native *native  # lives as long as this object
    cdef result(self)  # runs no user code and allocates no container
    cdef void release(self) noexcept  # lets go of the arguments; may be repeated


cdef class NativeCallable:
    # A callable that workers run without the GIL.
    cdef bint takes_pointers
    cdef NativeCall prepare(self, PyObject **arguments, Py_ssize_t positional, keywords)


cdef class FutureBase:
    # `task.state` is atomic. A critical section on the future guards the other fields.
    cdef pwq_task task
    # The call, until it has run: take_call relies on the place and order of these fields.
    cdef PoolHandle handle
    cdef object fn, arg0, arg1, arg2  # more arguments than fit are a tuple in `arg0`
    cdef object keywords  # the names of the last arguments, as in a vectorcall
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


cdef type future_type

cdef PyObject *future_around(pwq_task *task) noexcept
cdef FutureBase adopt(pwq_task *task)
cdef tuple tuple_of(PyObject **items, Py_ssize_t count)
cdef FutureBase create_task(
    PoolHandle handle, bint in_context, fn, PyObject **arguments, Py_ssize_t positional, keywords
)
cdef make_call(FutureBase future, bint *failed)
cdef int take_call(FutureBase future, PyObject **held) noexcept
cdef int forget_call(FutureBase future) except -1
cdef void release_all(PyObject **held, int count) noexcept
cdef Task describe(FutureBase future)
cdef uint32_t phase_of(FutureBase future) except? 0xFF
cdef int collect_finished(PoolState pool) except -1
cdef uint32_t record_finish(FutureBase future, outcome, bint failed) except? 0xFF
cdef bint has_only_a_quick_callback(FutureBase future) noexcept
cdef int announce(FutureBase future) except -1
cdef int finish_unstarted(FutureBase future, outcome, bint failed) except -1
cdef int withdraw(FutureBase future) except -1
cdef bint cancel_future(FutureBase future) except -1
cdef PoolState pacing_pool_of(FutureBase future)
cdef PoolState this_workers_pacing_pool()
cdef void give_way(PoolState pool, uint64_t deadline) noexcept
cdef result_of(FutureBase future)
cdef int await_or_raise(FutureBase future, uint64_t deadline) except -1
cdef bint stdlib_future_is_patched() except -1
cdef bint is_patched(str name) except -1
cdef patch_of(future, str name)
cdef int forget_parents_news() except -1
