# What the two public queues share: their errors, and how a thread waits in one of their wait sets.

import queue as stdlib_queue

cdef object Empty = stdlib_queue.Empty
cdef object Full = stdlib_queue.Full
ShutDown = getattr(stdlib_queue, "ShutDown", None) or type(
    "ShutDown",
    (Exception,),
    {"__doc__": "Raised by `put` and `get` on a queue that is shut down.", "__module__": "pyworkq"},
)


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


cdef inline pwq_search *search_of(Waiters *side) noexcept:
    """After a fork, first forget the parent's waiters, which were on other threads' stacks."""
    if pwq_load_u32(&side.generation) != fork_generation:
        forget_parents_threads(side)
    return &side.search


cdef void forget_parents_threads(Waiters *side) noexcept:
    with cython.critical_section(fork_repairs):
        if pwq_load_u32(&side.generation) != fork_generation:
            memset(&side.search, 0, sizeof(pwq_search))
            pwq_store_u32(&side.generation, fork_generation)


cdef inline pwq_waitset *waiters_of(Waiters *side) noexcept:
    return &search_of(side).parked


cdef inline void make_lockable(queue, pwq_atomic_u32 *generation) noexcept:
    """Call this before locking a queue, whose mutex a fork may have left locked."""
    if not THREADS_TAKE_TURNS and pwq_load_u32(generation) != fork_generation:
        with cython.critical_section(fork_repairs):
            if pwq_load_u32(generation) != fork_generation:
                free_inherited_mutex(queue)
                pwq_store_u32(generation, fork_generation)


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


cdef inline own(uintptr_t item):
    """Take over a container's reference to an item."""
    return take_over(<PyObject *>item)
