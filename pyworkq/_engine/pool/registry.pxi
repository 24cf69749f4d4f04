# Weak references: from the process to its pools, and from a pool to its handle.

cdef set pool_references = set()


cdef int register_pool(Pool pool) except -1:
    pool_references.add(weakref.ref(pool, pool_references.discard))
    if pwq_load_u32(&interpreter_exiting):
        pwq_pool_close(pool.shared)  # nobody else will now
    return 0


def live_pools():
    """Every pool that has an executor, a task or a worker."""
    pools = [reference() for reference in pool_references.copy()]
    return [pool for pool in pools if pool is not None]


cdef PoolHandle find_handle(Pool pool):
    with cython.critical_section(pool):
        reference = pool.weak_handle
    return None if reference is None else reference()


cdef int remember_handle(Pool pool, PoolHandle handle) except -1:
    """For each task: the collector clears weak references before a finalizer, which may submit."""
    if find_handle(pool) is None:
        reference = weakref.ref(handle)
        with cython.critical_section(pool):
            pool.weak_handle = reference
    return 0
