# A task's options, and its own record of them.


cdef hash_of_key(key):
    try:
        return hash(key)
    except TypeError as error:
        raise TypeError(f"key must be hashable, and this {type(key).__name__} is not") from error


cdef bint may_have_finalizer(key) noexcept:
    if type(key) is not tuple:
        return freeing_may_run_code(key)
    for part in <tuple>key:
        if freeing_may_run_code(part):
            return True
    return False


@cython.final
cdef class Options:
    """Never changed, so that tasks can share it.

    None for `level`, and ... for the others, keep what `base` has. `retry` is a tuple of the Retry,
    its number of attempts, the classes that it catches or None, and whether it has `after`.
    """

    def __cinit__(self, Options base, level, key, timeout, delay, retry):
        self.level, self.timeout = PWQ_NORMAL, PWQ_FOREVER
        if base is not None:
            self.level, self.timeout, self.delay = base.level, base.timeout, base.delay
            self.key, self.key_hash, self.retry = base.key, base.key_hash, base.retry
            self.max_attempts, self.retry_on = base.max_attempts, base.retry_on
            self.has_retry_after = base.has_retry_after
        if level is not None:
            self.level = min(<unsigned int>level, <unsigned int>PWQ_LOW)
        if key is not ...:
            self.key, self.key_hash = key, hash_of_key(key)
        if timeout is not ...:
            self.timeout = as_nanoseconds(timeout)
        if delay is not ...:
            self.delay = as_nanoseconds(delay)
        if retry is not ...:
            self.retry, self.max_attempts, self.retry_on, self.has_retry_after = retry
        if not may_have_finalizer(self.key):  # so it cannot be part of a cycle either
            hide_from_collector(self)

    def given(self):
        """As keywords for `options`, without the defaults."""
        values = {
            "priority": ("high", None, "low")[self.level],
            "key": self.key,
            "timeout": None if self.timeout == PWQ_FOREVER else self.timeout / 1e9,
            "delay": self.delay / 1e9 or None,
            "retry": self.retry,
        }
        return {name: value for name, value in values.items() if value is not None}


@cython.final
@cython.no_gc
cdef class OptionState(BaseOptionState):
    cdef void end(self) noexcept:
        end_option_state(self)

    cdef int fire(self) except -1:
        cdef pwq_withdrawal withdrawal = PWQ_NOT_THERE
        cdef pwq_hazards *mine = my_hazards()
        pool = self.pool
        pwq_add_u64(&pool.pending_completions, 1)
        try:
            with cython.critical_section(timer_lock):
                future, phase, attempt = self.future, self.phase, self.attempts
                if self.index != 0 or timer_now() < self.deadline:  # it has been armed again
                    return 0
                if phase == PAUSED:
                    come_due(self)
                elif phase in (AT_KEY, RELEASED) and pool.shared.run_queue.timeout != PWQ_FOREVER:
                    withdrawal = pwq_pool_withdraw(pool.shared, mine, &future.task, PWQ_AS_DROPPED)
            if phase == PAUSED:
                follow_up_release(pool)
            elif phase in (RUNNING, OVERDUE) and self.options.timeout != PWQ_FOREVER:
                time_out(self, future, phase, attempt)
            elif withdrawal != PWQ_NOT_THERE:
                if withdrawal == PWQ_WITHDRAWN_AND_OWNED:
                    Py_DECREF(future)
                fail_expired(pool, future)
        finally:
            pwq_add_u64(&pool.pending_completions, <uint64_t>-1)
        return 0

    def __dealloc__(self):
        if self.key is not None and self.phase != OVER and self.generation == fork_generation:
            with cython.critical_section(timer_lock):  # its task was refused
                release_key(self.pool, self.key)


cdef int apply_options(Pool pool, FutureBase future, Options options) except -1:
    """To a new future, which no other thread has."""
    cdef uint32_t flags = 0
    cdef OptionState state
    if options.level != PWQ_NORMAL:
        flags = PWQ_URGENT if options.level == PWQ_HIGH else PWQ_CAN_WAIT
    if options.key is not None or options.delay:
        flags |= PWQ_DEFERRED | PWQ_MOVES
    elif options.retry is not None:
        flags |= PWQ_MOVES
    if flags & PWQ_MOVES or options.timeout != PWQ_FOREVER:
        if pool.keys is None:
            keys = {}
            with cython.critical_section(timer_lock):
                pool.keys = keys if pool.keys is None else pool.keys
        state = OptionState.__new__(OptionState)
        state.pool, state.options, state.keywords = pool, options, future.keywords
        reserve_timer_slot(state)
        if options.key is not None:
            state.key = acquire_key(pool, options)
        if options.delay:
            state.deadline = pwq_deadline_after(timer_now(), options.delay)
        future.keywords = state
        if future.task.native != NULL:
            # Its arguments have been checked. Options need the GIL before and after the call.
            future.task.native, future.context = NULL, None
    pwq_store_relaxed_u32(&future.task.state, flags)
    return 0


cdef dict options_of(FutureBase future):
    state = <OptionState>option_state_of(future)
    if state is not None:
        return state.options.given()
    return Options(None, pwq_level_of(pwq_task_state(&future.task)), ..., ..., ..., ...).given()
