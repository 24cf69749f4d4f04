# What a task waits for between getting room and the run queue: its pause, and then its key.
#
#     UNSEEN -> AWAITING_ROOM -> PAUSED -> AT_KEY -> RELEASED -> RUNNING -> OVER
#                            ^                               |
#                            +-------------------------------+   for a retry
#
# Until it is released the task is held (csrc/pool/deferral.h). One that waits for room takes no turn at
# its key, or the room could fill with tasks that wait for it. A critical section on `timer_lock`
# guards all of this, and the functions down to `end_deferral` need it.

cdef enum:
    UNSEEN, AWAITING_ROOM, PAUSED, AT_KEY, RELEASED, RUNNING, OVERDUE, ABANDONED_LATE, OVER

cdef uint64_t PAUSE_FOR_MEMORY = 20 * PWQ_MILLISECOND


cdef inline void defer_as(OptionState option_state, uint8_t phase) noexcept:
    cdef Chain *chains = &option_state.pool.paused[0] if phase == PAUSED else &option_state.pool.at_key[0]
    option_state.phase = phase
    remove_link(&option_state.in_chain)
    append_link(&chains[option_state.options.level], &option_state.in_chain, option_state)


cdef void pause_until(OptionState option_state, uint64_t due) noexcept:
    defer_as(option_state, PAUSED)
    option_state.deadline = due
    arm(option_state, due)


cdef void release_to_run_queue(OptionState option_state) noexcept:
    cdef pwq_hazards *mine = pwq_hazards_mine()
    if option_state.pool.gate_is_shut:
        defer_as(option_state, AT_KEY)
    elif mine == NULL or (
        pwq_pool_release(option_state.pool.shared, mine, &option_state.future.task) == PWQ_NO_MEMORY
    ):
        pause_until(option_state, timer_now() + PAUSE_FOR_MEMORY)
    else:
        remove_link(&option_state.in_chain)
        option_state.phase = RELEASED


cdef void take_turn(OptionState option_state) noexcept:
    remove_link(&option_state.at_key)
    append_link(&option_state.key.holders, &option_state.at_key, option_state)
    option_state.key.turns += 1
    release_to_run_queue(option_state)


cdef inline bint may_take_turn(OptionState option_state) noexcept:
    """Not while its priority could put it ahead of the one before it."""
    cdef Link *last = option_state.key.holders.last
    return option_state.key.turns < option_state.pool.per_key and (
        last == NULL
        or (<OptionState>last.member).phase != RELEASED
        or (<OptionState>last.member).options.level == option_state.options.level
    )


cdef inline bint give_turns(Key key) noexcept:
    cdef uint32_t before = key.turns
    while key.waiting.first != NULL and may_take_turn(<OptionState>key.waiting.first.member):
        take_turn(first_in(&key.waiting))
    return key.turns != before


cdef void come_due(OptionState option_state) noexcept:
    cdef uint64_t queue_timeout = option_state.pool.shared.run_queue.timeout
    if option_state.phase == PAUSED:
        option_state.future.task.queued_at = pwq_os_now()
    if queue_timeout != PWQ_FOREVER:  # it may come to be behind tasks that expire later
        option_state.deadline = pwq_deadline_after(timer_now(), queue_timeout)
        arm(option_state, option_state.deadline)
    key = option_state.key
    if key is None or option_state.at_key.chain == &key.holders:
        release_to_run_queue(option_state)
    elif key.waiting.first == NULL and may_take_turn(option_state):
        take_turn(option_state)
    else:
        defer_as(option_state, AT_KEY)
        append_link(&key.waiting, &option_state.at_key, option_state)


cdef void begin_deferral(OptionState option_state) noexcept:
    option_state.accepted_at = option_state.future.task.queued_at
    if option_state.options.delay:
        pause_until(option_state, option_state.deadline)
    else:
        come_due(option_state)


cdef void defer_admitted(Pool pool) noexcept:
    """Any thread may have made room, so the wait queue's deferred tasks are found here, in its order."""
    cdef uint32_t state
    while (option_state := first_in(&pool.awaiting_room)) is not None:
        state = pwq_task_state(&option_state.future.task)
        if state & PWQ_WAITING:
            return
        remove_link(&option_state.in_chain)
        if state & PWQ_QUEUED:
            begin_deferral(option_state)


cdef void arrive(OptionState option_state, FutureBase future, bint awaits_room) noexcept:
    """A deferred task has been accepted, or has joined the wait queue."""
    if option_state.phase == OVER:
        return
    option_state.future, option_state.phase = future, AWAITING_ROOM
    remove_link(&option_state.in_chain)
    if awaits_room:
        append_link(&option_state.pool.awaiting_room, &option_state.in_chain, option_state)
    defer_admitted(option_state.pool)
    if not awaits_room:
        begin_deferral(option_state)


cdef void end_deferral(OptionState option_state) noexcept:
    """The caller has references to the option_state and its future."""
    if option_state.phase == OVER:
        return
    option_state.phase, option_state.future = OVER, None
    disarm(option_state)
    remove_link(&option_state.in_chain)
    if (key := option_state.key) is not None:
        key.turns -= option_state.at_key.chain == &key.holders
        remove_link(&option_state.at_key)
        give_turns(key)
        release_key(option_state.pool, key)
    defer_admitted(option_state.pool)


cdef inline void follow_up_release(Pool pool) noexcept:
    """Starting a thread may run user code, so that is passed on."""
    if pwq_pool_short_of_workers(pool.shared) or <uint32_t>pwq_load_u64(&pool.stalls):
        notify_timer()


cdef void end_option_state(OptionState option_state) noexcept:
    """The task has returned for the last time, or will not run. May be repeated."""
    if option_state.generation != fork_generation:
        return
    with cython.critical_section(timer_lock):
        _future = option_state.future
        end_deferral(option_state)
    if option_state.key is not None:
        trim_keys(option_state.pool)
        follow_up_release(option_state.pool)


cdef void forget_waiting(OptionState option_state) noexcept:
    """Without ending: a policy may offer the task again."""
    with cython.critical_section(timer_lock):
        if option_state is not None and option_state.phase == AWAITING_ROOM:
            remove_link(&option_state.in_chain)
            _future, option_state.future, option_state.phase = option_state.future, None, UNSEEN


cdef int set_per_key(Pool pool, uint32_t per_key) except -1:
    cdef Key key
    cdef list keys = []
    with cython.critical_section(timer_lock):
        if per_key > pool.per_key and pool.keys:
            keys.extend(pool.keys.values())
        pool.per_key = per_key
        for key in keys:
            while key is not None:
                give_turns(key)
                key = key.same_hash
    return 0


cdef OptionState oldest_deferred(Pool pool, int level):
    """In the section."""
    paused, at_key = first_in(&pool.paused[level]), first_in(&pool.at_key[level])
    if paused is None or at_key is None:
        return at_key if paused is None else paused
    return paused if paused.accepted_at < at_key.accepted_at else at_key


cdef FutureBase take_deferred(Pool pool, int level, uint64_t before):
    """The level's oldest deferred task, if it came `before` then. The caller frees its room."""
    cdef OptionState option_state
    while True:
        with cython.critical_section(timer_lock):
            defer_admitted(pool)
            option_state = oldest_deferred(pool, level)
            if option_state is None or option_state.accepted_at > before:
                return None
            future = option_state.future
            is_taken = pwq_pool_take_deferred(pool.shared, &future.task)
            end_deferral(option_state)
        follow_up_release(pool)
        if is_taken:
            Py_DECREF(future)
            return future
        option_state = future = None  # not in the section


cdef FutureBase holder_of_key(FutureBase future, uint8_t phase):
    """A task in that phase which has the turn for which this one waits."""
    cdef Link *link
    option_state = <OptionState>option_state_of(future)
    with cython.critical_section(timer_lock):
        if option_state is None or option_state.phase != AT_KEY or option_state.key is None:
            return None
        link = option_state.key.holders.first
        while link != NULL:
            if (<OptionState>link.member).phase == phase:
                return (<OptionState>link.member).future
            link = link.next
    return None


cdef bint waits_for_a_pause(FutureBase future) except -1:
    """Its own, or that of a task which has its key."""
    option_state = <OptionState>option_state_of(future)
    with cython.critical_section(timer_lock):
        if option_state is not None and option_state.phase == PAUSED:
            return True
    return holder_of_key(future, PAUSED) is not None


cdef uint64_t oldest_arrival(Pool pool) except? 0:
    """Of the tasks that wait for a worker, the rate or a key. PWQ_FOREVER if there are none."""
    cdef uint64_t oldest = pwq_run_queue_oldest_arrival(&pool.shared.run_queue, my_hazards())
    cdef int level
    with cython.critical_section(timer_lock):
        for level in range(PWQ_LEVELS):
            if (option_state := first_in(&pool.at_key[level])) is not None:
                oldest = min(oldest, option_state.future.task.queued_at)
    return oldest
