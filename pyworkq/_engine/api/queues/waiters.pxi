# What the two public queues share: their errors, their base class, and how a thread waits.

import queue as stdlib_queue

cdef object Empty = stdlib_queue.Empty
cdef object Full = stdlib_queue.Full
ShutDown = getattr(stdlib_queue, "ShutDown", None) or type(
    "ShutDown",
    (Exception,),
    {"__doc__": "Raised by `put` and `get` on a queue that is shut down.", "__module__": "pyworkq"},
)


@cython.internal
cdef class _Channel:
    def __cinit__(self):
        pwq_store_relaxed_u32(&self.generation, fork_generation)

    @classmethod
    def __class_getitem__(cls, item_type):
        return types.GenericAlias(cls, item_type)

    @property
    def is_shutdown(self):
        """Whether `shutdown` has been called."""
        return pwq_load_u32(&self.shut_down) != 0


cdef struct QueueWait:
    pwq_waiter waiter  # first, so that this is also a pwq_waiter
    pwq_waitset *waiters
    uint64_t deadline


cdef inline uint64_t queue_deadline(bint block, timeout) except? 1:
    if not block:
        return 0
    if timeout is not None and not timeout >= 0:
        raise ValueError("'timeout' must be a non-negative number")
    return deadline_after(timeout)


cdef refuse_green_queue():
    if threads_are_green():
        raise RuntimeError(
            "gevent has monkey-patched threading, and a wait on a pyworkq queue would stop every "
            "greenlet: use queue.Queue"
        )


cdef void repair_after_fork(_Channel queue) noexcept:
    """Call this before locking a queue or using its wait sets. In a forked child, the mutex may
    have been left locked, and the waiters were on the stacks of threads that are gone."""
    if pwq_load_u32(&queue.generation) != fork_generation:
        with cython.critical_section(fork_repairs):
            if pwq_load_u32(&queue.generation) != fork_generation:
                free_inherited_mutex(queue)
                memset(&queue.getters, 0, sizeof(Waiters))
                memset(&queue.putters, 0, sizeof(Waiters))
                memset(&queue.joiners, 0, sizeof(Waiters))
                pwq_store_u32(&queue.generation, fork_generation)


cdef inline void wake_all(_Channel queue, Waiters *side) noexcept:
    repair_after_fork(queue)
    pwq_waitset_wake_all(&side.search.parked)


cdef cbool park_in_set(void *context, uint64_t until) noexcept nogil:
    cdef QueueWait *wait = <QueueWait *>context
    if pwq_waiter_park(&wait.waiter, until):
        return True
    if pwq_os_now() < wait.deadline:
        return False
    # Leave first: at exit, asking for the GIL ends a daemon thread and frees its stack.
    pwq_waitset_leave(wait.waiters, &wait.waiter)
    return True


cdef inline bint wait_in_set(QueueWait *wait, pwq_spin *spin) noexcept:
    """Returns whether the wait is over. If it is not, the waiter is still in the set."""
    return wait_detached(pwq_waiter_signalled, park_in_set, wait, spin, wait.deadline)
