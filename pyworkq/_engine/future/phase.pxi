# Reading the phase of a future, which a worker without the GIL or a fork may have moved on.


cdef inline int take_native_result(FutureBase future) except -1:
    with cython.critical_section(future):
        if pwq_task_state(&future.task) & PWQ_NATIVE_RAN:
            _previous = future.outcome
            store_outcome(future, (<NativeCall>future.context).result(), False)
            pwq_task_change(&future.task, 0, 0, PWQ_NATIVE_RAN, 0)
    return 0


cdef int take_native_outcome(FutureBase future) except -1:
    """Let go of a finished native task's arguments, and turn its result into the future's."""
    with cython.critical_section(future):
        handle = future.handle
    forget_call(future)
    take_native_result(future)
    # Spares a worker the wait for the GIL.
    return 0 if handle is None else collect_finished(handle.pool)


cdef int collect_finished(PoolState pool) except -1:
    """Drop the pool's references to the native tasks that workers have finished."""
    cdef pwq_task *task = pwq_pool_take_finished(pool.shared)
    while task != NULL:
        future = adopt(task)
        task = task.native.next_finished
        forget_call(future)
        try:
            take_native_result(future)
        except MemoryError:
            continue  # whoever asks for the result tries again
        # The next call reuses its memory. From here on, `task.native` must not be followed.
        with cython.critical_section(future):
            _call, future.context = future.context, None
    return 0


cdef int repair_future(FutureBase future) except -1:
    """Free the locks that the parent's threads held, and fail a task that was left to them."""
    error = inherited_error()
    with cython.critical_section(fork_repairs):
        if pwq_load_u32(&future.task.generation) != fork_generation:
            free_inherited_mutex(future)
            if type(future.waiters) is list:
                free_inherited_mutex(future.waiters)
            if type(future.callbacks) is list:
                free_inherited_mutex(future.callbacks)
            if future.origin != HAND_MADE and not pwq_task_done(&future.task):
                _callbacks, _waiters = future.callbacks, future.waiters  # the parent's
                future.callbacks = future.waiters = None
                record_finish(future, error, True)
            if future.lock_owner != forking_thread:
                future.lock_owner = 0
                pwq_task_change(&future.task, 0, 0, LOCKED, 0)
                pwq_task_change(&future.task, PWQ_DONE, PWQ_DONE, 0, ANNOUNCED)
            pwq_store_u32(&future.task.generation, fork_generation)
    return 0


cdef inline int catch_up_with_fork(FutureBase future) except -1:
    """Before a critical section on a future that may have been inherited."""
    return pwq_load_u32(&future.task.generation) != fork_generation and repair_future(future)


cdef inline uint32_t phase_of(FutureBase future) except? 0xFF:
    """The phase, once the Python fields have caught up with a finished native task or a fork."""
    catch_up_with_fork(future)
    cdef uint32_t state = pwq_task_state(&future.task)
    if state & PWQ_NATIVE_RAN:
        take_native_outcome(future)
    return state & PWQ_PHASE
