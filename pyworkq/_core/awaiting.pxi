# Submitting on behalf of an awaitable: what pyworkq._asyncio_submit needs of the engine.

cdef extern from *:
    """
    /* Borrowed: the awaitable on whose behalf this thread is submitting, or NULL. Tasks made
     * meanwhile copy the context, and the awaitable, unless it is None, hears of a lack of room. */
    static _Thread_local PyObject *this_threads_awaiter;
    """
    PyObject *this_threads_awaiter

cdef pwq_atomic_u32 run_is_in_use  # until then, submit is spared the thread-local read


cdef inline bint submits_for_awaiter() noexcept:
    return pwq_load_u32(&run_is_in_use) and this_threads_awaiter != NULL


cdef no_room(Pool pool, executor, Task task):
    if not submits_for_awaiter() or <object>this_threads_awaiter is None:
        return pool.no_room(executor, task)
    return (<object>this_threads_awaiter)._no_room(executor, task)


def call_for(awaiter, fn, /, *args, **kwargs):
    """Call `fn`, with the submits that it makes on this thread made on behalf of `awaiter`."""
    global this_threads_awaiter
    outer, this_threads_awaiter = this_threads_awaiter, <PyObject *>awaiter
    try:
        return fn(*args, **kwargs)
    finally:
        this_threads_awaiter = outer


def submit_for(awaiter, Submitter executor not None, fn, tuple args not None, dict kwargs not None):
    """As `call_for` of the executor's submit. Returns None if its class has overridden that."""
    global this_threads_awaiter
    cdef uint32_t unused = 0
    if not pwq_load_u32(&run_is_in_use):
        pwq_cas_u32(&run_is_in_use, &unused, 1)
    if submit_is_overridden(executor):
        return None
    values = args + tuple(kwargs.values()) if kwargs else args
    keywords = tuple(kwargs) if kwargs else None
    outer, this_threads_awaiter = this_threads_awaiter, <PyObject *>awaiter
    try:
        return submit_call(executor, fn, items_of(values), len(args), keywords)
    finally:
        this_threads_awaiter = outer


def expire_for_line(Pool pool not None):
    """Drop the expired tasks that keep others waiting for room. Returns whether more could."""
    if pool.shared.queue_timeout == PWQ_FOREVER:
        return False
    while pwq_pool_has_line(pool.shared) and drop_expired(pool):
        pass
    return pwq_pool_has_line(pool.shared)
