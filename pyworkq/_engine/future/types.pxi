# The small types of future.pxd.


cdef class NativeCall:
    cdef void call_now(self) noexcept:
        global this_threads_native
        cdef pwq_native *outer = this_threads_native
        with nogil:
            self.native.run(self.native)
        this_threads_native = outer

    cdef result(self):
        raise NotImplementedError

    cdef void release(self) noexcept:
        pass

    cdef int take_part(self, FutureBase future, PoolState pool) except -1:
        return 0


cdef class NativeCallable:
    cdef NativeCall prepare(self, PyObject **arguments, Py_ssize_t positional, keywords):
        raise NotImplementedError


cdef class PoolState(PoolHooks):
    def __dealloc__(self):
        if self.shared != NULL:
            pwq_pool_destroy(self.shared)


cdef class PoolHandle:
    def __cinit__(self, PoolState pool not None, *_args):
        self.pool = pool


@cython.no_gc
cdef class BaseOptionState(TimerEntry):
    cdef void end(self) noexcept:
        pass


cdef class QuickCallback:
    pass


cdef class LastCallback:
    cdef int call(self, future) except -1:
        raise NotImplementedError

    def __call__(self, future):
        self.call(future)


cdef class ThreadState:
    cdef PyObject *current_task(self) noexcept:
        return NULL

    cdef int block_on(self, Wait wait, pwq_spin *spin, uint64_t deadline) except -1:
        raise NotImplementedError


cdef inline PyObject *future_around(pwq_task *task) noexcept:
    """Borrowed."""
    return <PyObject *>(<char *>task - (<char *>&(<FutureBase>None).task - <char *><void *>None))


cdef inline FutureBase adopt(pwq_task *task):
    """Take over the pool's reference to a task."""
    return <FutureBase>take_over(future_around(task))
