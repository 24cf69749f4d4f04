# What Python and C programs call. _engine.pyi declares that; here is what its files share.


cdef class ExecutorBase:
    # The names are unlikely ones, because users subclass the executor.
    cdef readonly Pool _pyworkq_pool
    cdef readonly PoolHandle _pyworkq_handle
    cdef readonly object _pyworkq_policy  # called with (task, pool, executor)
    cdef ExecutorBase original  # of a copy or a view, which leaves the closing to it
    cdef Options task_options  # of a view


cdef struct Waiters:  # on one side of a queue
    pwq_search search
    pwq_spin spin


@cython.internal
cdef class _Channel:  # what the two queues share
    cdef Waiters getters, putters, joiners
    cdef pwq_atomic_u32 shut_down
    cdef pwq_atomic_u32 generation  # the fork generation of the waiters and the object's mutex


cdef class Queue(_Channel):
    cdef pwq_ring ring  # unused if it has no slots
    cdef pwq_queue linked
    cdef bint has_linked
    cdef pwq_atomic_u64 bound  # zero for none
    cdef pwq_atomic_u64 finished  # calls of task_done, and items that a shutdown threw away
    # A critical section guards these two.
    cdef uint64_t known_room  # so many more fit in a bounded `linked`, at least
    cdef object given_maxsize
    cdef dict __dict__
    cdef object __weakref__
