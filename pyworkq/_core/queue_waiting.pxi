# What the two public queues share: their errors, and how a thread waits in one of their wait sets.

from libc.stdint cimport uintptr_t
from libc.string cimport memset

import queue as stdlib_queue
import types

cdef object Empty = stdlib_queue.Empty
cdef object Full = stdlib_queue.Full
ShutDown = getattr(stdlib_queue, "ShutDown", None) or type(
    "ShutDown",
    (Exception,),
    {"__doc__": "Raised by `put` and `get` on a queue that is shut down.", "__module__": "pyworkq"},
)


cdef struct Line:
    pwq_waitset *waiters
    pwq_spin spin
    pwq_atomic_u32 searching  # see queue.pxi
    pwq_atomic_u32 generation  # the fork generation of the threads in `waiters`


cdef struct Wait:
    pwq_waiter waiter  # first, so that this is also a pwq_waiter
    pwq_waitset *waiters
    uint64_t deadline


cdef inline uint64_t queue_deadline(bint block, timeout) except? 1:
    if not block:
        return 0
    if timeout is not None and not timeout >= 0:
        raise ValueError("'timeout' must be a non-negative number")
    return deadline_after(timeout)


cdef inline pwq_waitset *waiters_of(Line *line) noexcept:
    """After a fork, the set is first rid of the parent's threads, whose stacks it points into."""
    if pwq_load_u32(&line.generation) != fork_generation:
        forget_parents_threads(line)
    return line.waiters


cdef void forget_parents_threads(Line *line) noexcept:
    with cython.critical_section(fork_repairs):
        if pwq_load_u32(&line.generation) != fork_generation:
            memset(line.waiters, 0, sizeof(pwq_waitset))
            pwq_store_u32(&line.searching, 0)
            pwq_store_u32(&line.generation, fork_generation)


cdef inline void open_line(Line *line, pwq_waitset *waiters) noexcept:
    line.waiters = waiters
    pwq_store_relaxed_u32(&line.generation, fork_generation)


cdef inline void make_lockable(queue, pwq_atomic_u32 *generation) noexcept:
    """Before a critical section on a queue that may have been inherited."""
    if not THREADS_TAKE_TURNS and pwq_load_u32(generation) != fork_generation:
        with cython.critical_section(fork_repairs):
            if pwq_load_u32(generation) != fork_generation:
                free_inherited_mutex(queue)
                pwq_store_u32(generation, fork_generation)


cdef cbool park_in_set(void *context, uint64_t until) noexcept nogil:
    cdef Wait *wait = <Wait *>context
    if pwq_waiter_park(&wait.waiter, until):
        return True
    if pwq_os_now() < wait.deadline:
        return False
    # Before asking for the GIL, which at exit ends a daemon thread and frees its stack.
    pwq_waitset_leave(wait.waiters, &wait.waiter)
    return True


cdef inline bint doze_in_set(Wait *wait, pwq_spin *spin) noexcept:
    """Returns whether the wait is over. If it is not, the waiter is still in the set."""
    return doze(pwq_waiter_signalled, park_in_set, wait, spin, wait.deadline)


cdef inline own(uintptr_t item):
    """Take over a container's reference to an item."""
    return take_over(<PyObject *>item)
