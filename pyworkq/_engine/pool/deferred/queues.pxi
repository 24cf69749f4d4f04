# Deferred tasks: those that have room, and wait for a pause or a key before they join the run
# queue.
#
#     UNSEEN -> AWAITING_ROOM -> PAUSED -> AT_KEY -> RELEASED -> RUNNING -> OVER
#                                  ^                               |
#                                  +-------------------------------+   for a retry
#
# A task that has its turn goes back to AT_KEY, ahead of the others, if it finds its key closed.
#
# csrc/pool/deferral.h has the C side. A task that waits for room takes no turn at its key, or the
# room could fill with tasks that wait for it. A critical section on `timer_lock` guards all of
# this, and the functions down to `end_deferral` must be called in it.

cdef enum:
    UNSEEN, AWAITING_ROOM, PAUSED, AT_KEY, RELEASED, RUNNING, OVERDUE, ABANDONED_LATE, OVER

cdef uint64_t PAUSE_FOR_MEMORY = 20 * PWQ_MILLISECOND


cdef inline void set_phase(OptionState state, uint8_t phase) noexcept:
    """For any change to or from AT_KEY or RELEASED."""
    if state.key is not None:
        state.pool.waiting_for_keys += <int>(phase == AT_KEY) - <int>(state.phase == AT_KEY)
        state.key.released += <int>(phase == RELEASED) - <int>(state.phase == RELEASED)
    state.phase = phase


cdef inline void defer_as(OptionState state, uint8_t phase) noexcept:
    cdef Chain *chains = &state.pool.paused[0] if phase == PAUSED else &state.pool.at_key[0]
    set_phase(state, phase)
    remove_link(&state.in_chain)
    append_link(&chains[state.options.level], &state.in_chain, state)


cdef void pause_until(OptionState state, uint64_t due) noexcept:
    defer_as(state, PAUSED)
    state.deadline = due
    arm(state, due)


cdef void release_to_run_queue(OptionState state) noexcept:
    cdef pwq_hazards *mine = pwq_hazards_mine()
    if mine == NULL or (
        pwq_pool_release(state.pool.shared, mine, &state.future.task) == PWQ_NO_MEMORY
    ):
        pause_until(state, timer_now() + PAUSE_FOR_MEMORY)
    else:
        remove_link(&state.in_chain)
        append_link(&state.pool.released, &state.in_chain, state)
        set_phase(state, RELEASED)


cdef void take_turn(OptionState state) noexcept:
    remove_link(&state.at_key)
    append_link(&state.key.holders, &state.at_key, state)
    state.key.turns += 1
    release_to_run_queue(state)


cdef inline bint may_release(Key key) noexcept:
    """Under a rate, the interval counts from a start, so each task waits for the last to start."""
    return not (is_closed(key) or (key.pool.key_interval and key.released))


cdef inline Link *next_in_line(Key key) noexcept:
    return key.waiting.first if key.returning.first == NULL else key.returning.first


cdef void return_to_line(OptionState state) noexcept:
    state.key.turns -= 1
    remove_link(&state.at_key)
    append_link(&state.key.returning, &state.at_key, state)
    defer_as(state, AT_KEY)


cdef inline bint may_take_turn(OptionState state) noexcept:
    """It may not while its priority could put it ahead of the task before it."""
    cdef Link *last = state.key.holders.last
    return state.key.turns < state.pool.per_key and not state.pool.evictions and (
        last == NULL
        or (<OptionState>last.member).phase != RELEASED
        or (<OptionState>last.member).options.level == state.options.level
    ) and may_release(state.key)


cdef inline bint give_turns(Key key) noexcept:
    cdef uint32_t before = key.turns
    while next_in_line(key) != NULL and may_take_turn(<OptionState>next_in_line(key).member):
        take_turn(<OptionState>next_in_line(key).member)
    return key.turns != before


cdef void come_due(OptionState state) noexcept:
    cdef uint64_t queue_timeout = state.pool.shared.run_queue.timeout
    if state.phase == PAUSED:
        state.future.task.queued_at = pwq_os_now()
    if queue_timeout != PWQ_FOREVER:  # it may come to be behind tasks that expire later
        state.deadline = pwq_deadline_after(timer_now(), queue_timeout)
        arm(state, state.deadline)
    key = state.key
    if key is None or (state.at_key.chain == &key.holders and may_release(key)):
        release_to_run_queue(state)
    elif state.at_key.chain == &key.holders:
        return_to_line(state)
    elif next_in_line(key) == NULL and may_take_turn(state):
        take_turn(state)
    else:
        defer_as(state, AT_KEY)
        append_link(&key.waiting, &state.at_key, state)


cdef void begin_deferral(OptionState state) noexcept:
    state.accepted_at = state.future.task.queued_at
    remove_link(&state.at_key)
    if state.options.delay:
        pause_until(state, state.deadline)
    else:
        come_due(state)


cdef void defer_admitted(Pool pool) noexcept:
    """Find the deferred tasks that have got room, in order. Any thread may have made that room."""
    cdef uint32_t flags
    while (state := first_in(&pool.awaiting_room)) is not None:
        flags = pwq_task_state(&state.future.task)
        if flags & PWQ_WAITING:
            return
        remove_link(&state.in_chain)
        if flags & PWQ_QUEUED:
            begin_deferral(state)


cdef void arrive(OptionState state, FutureBase future, bint awaits_room) noexcept:
    """A deferred task has been accepted, or has joined the wait queue."""
    if state.phase == OVER:
        return
    state.future, state.phase = future, AWAITING_ROOM
    remove_link(&state.in_chain)
    remove_link(&state.at_key)
    if awaits_room:
        append_link(&state.pool.awaiting_room, &state.in_chain, state)
        if state.key is not None and not state.options.delay:
            append_link(&state.key.awaiting_room, &state.at_key, state)
    defer_admitted(state.pool)
    if not awaits_room:
        begin_deferral(state)


cdef void end_deferral(OptionState state) noexcept:
    """The caller has references to the state and its future."""
    if state.phase == OVER:
        return
    set_phase(state, OVER)
    state.future = None
    disarm(state)
    remove_link(&state.in_chain)
    if (key := state.key) is not None:
        key.turns -= state.at_key.chain == &key.holders
        remove_link(&state.at_key)
        give_turns(key)
        release_key(state.pool, key)
    defer_admitted(state.pool)


cdef inline void follow_up_release(Pool pool) noexcept:
    """Have the timer see to growth and to blocked workers, since starting a thread may block."""
    if pwq_pool_short_of_workers(pool.shared) or pwq_load_u32(&pool.blocked_threads):
        notify_timer()


cdef void end_option_state(OptionState state) noexcept:
    """The task has returned for the last time, or will not run. May be repeated."""
    if state.generation != fork_generation:
        return
    with cython.critical_section(timer_lock):
        _future = state.future
        end_deferral(state)
    if state.key is not None:
        trim_keys(state.pool)
        follow_up_release(state.pool)


cdef void forget_waiting(OptionState state) noexcept:
    """The task has left the wait queue without ending, so a policy may offer it again."""
    with cython.critical_section(timer_lock):
        if state is not None and state.phase == AWAITING_ROOM:
            remove_link(&state.in_chain)
            remove_link(&state.at_key)
            _future, state.future, state.phase = state.future, None, UNSEEN


cdef int give_all_turns(Pool pool) except -1:
    """After the pool has changed a limit of its keys, has closed, or has ended an eviction."""
    cdef Key key
    cdef list keys = []
    with cython.critical_section(timer_lock):
        if pool.keys:
            keys.extend(pool.keys.values())
        for key in keys:
            while key is not None:
                give_turns(key)
                if key.is_watched:
                    watch_key(key)
                key = key.same_hash
    return 0


cdef int add_delayed(Chain *chain, list futures) except -1:
    """In the section. Adds the tasks that have, or had, a delay or a pause for a retry."""
    cdef Link *link = chain.first
    cdef uint64_t now = timer_now()
    while link != NULL:
        state = <OptionState>link.member
        is_held = state.key is not None and state.key.held_until > now
        if state.options.delay or state.attempts or is_held:
            futures.append(state.future)
        link = link.next
    return 0


cdef int add_first_at_closed_keys(Pool pool, int level, list futures) except -1:
    """In the section. Adds the tasks that the timer may release when their keys open."""
    cdef Link *link = pool.at_key[level].first if pool.watched_keys else NULL
    while link != NULL:
        state = <OptionState>link.member
        if state.key.is_watched and next_in_line(state.key) == &state.at_key:
            futures.append(state.future)
        link = link.next
    return 0


cdef OptionState oldest_deferred(Pool pool, int level):
    """In the section."""
    paused, at_key = first_in(&pool.paused[level]), first_in(&pool.at_key[level])
    if paused is None or at_key is None:
        return at_key if paused is None else paused
    return paused if paused.accepted_at < at_key.accepted_at else at_key


cdef FutureBase take_deferred(Pool pool, int level, uint64_t before):
    """The level's oldest deferred task, if it came `before` then. The caller frees its room."""
    cdef OptionState state
    while True:
        with cython.critical_section(timer_lock):
            defer_admitted(pool)
            state = oldest_deferred(pool, level)
            if state is None or state.accepted_at > before:
                return None
            future = state.future
            is_taken = pwq_pool_take_deferred(pool.shared, &future.task)
            end_deferral(state)
        follow_up_release(pool)
        if is_taken:
            Py_DECREF(future)
            return future
        state = future = None  # not in the section


cdef list holders_of_key(OptionState state):
    """The tasks for which this one waits, or will wait, at its key.

    They have every turn, or else must start first. A task that waits only for a time has none.
    """
    cdef list holders = []
    cdef Link *link
    with cython.critical_section(timer_lock):
        key = state.key
        if key is not None and state.phase in (PAUSED, AT_KEY):
            is_full = key.turns >= state.pool.per_key
            if state.at_key.chain != &key.holders and (state.phase == AT_KEY or is_full):
                link = key.holders.first
                while link != NULL:
                    if is_full or (<OptionState>link.member).phase == RELEASED:
                        holders.append((<OptionState>link.member).future)
                    link = link.next
    return holders


cdef uint64_t oldest_arrival(Pool pool) except? 0:
    """Of the tasks that wait for a worker, the rate or a key. PWQ_FOREVER if there are none."""
    cdef uint64_t oldest = pwq_run_queue_oldest_arrival(&pool.shared.run_queue, my_hazards())
    cdef int level
    with cython.critical_section(timer_lock):
        for level in range(PWQ_LEVELS):
            if (state := first_in(&pool.at_key[level])) is not None:
                oldest = min(oldest, state.future.task.queued_at)
    return oldest


@cython.final
@cython.no_gc
cdef class Key(TimerEntry):
    cdef int fire(self) except -1:
        pool = self.pool
        with cython.critical_section(timer_lock):
            if self.index != 0:  # it has been armed again
                return 0
            if is_closed(self) and not is_past_use(self):
                watch_key(self)
                return 0
            self.is_watched = False
            pool.watched_keys -= 1
            has_released = give_turns(self)
            release_key(pool, self)
            may_run_code = self.same_hash is not None or may_have_finalizer(self.value)
        if has_released:
            follow_up_release(pool)
        trim_keys(pool)
        if may_run_code:  # if this is the last reference
            after_firing.append(functools.partial(pool.run_callbacks_later, [self].clear))
        return 0
