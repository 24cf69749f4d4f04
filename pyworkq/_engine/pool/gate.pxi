# What a task waits for between getting room and the backlog: its pause, and then its key.
#
#     UNSEEN -> IN_LINE -> PAUSED -> AT_KEY -> RELEASED -> RUNNING -> OVER
#                            ^                               |
#                            +-------------------------------+   for a retry
#
# Until it is released the task is held (csrc/pool/hold.h). One that waits for room takes no turn at
# its key, or the room could fill with tasks that wait for it. A critical section on `timetable`
# guards all of this, and the functions down to `leave_gate` need it.

cdef enum:
    UNSEEN, IN_LINE, PAUSED, AT_KEY, RELEASED, RUNNING, OVERDUE, ABANDONED_LATE, OVER

cdef uint64_t PAUSE_FOR_MEMORY = 20 * PWQ_MILLISECOND


cdef inline void hold_as(Schedule schedule, uint8_t phase) noexcept:
    cdef Chain *chains = &schedule.pool.paused[0] if phase == PAUSED else &schedule.pool.at_key[0]
    schedule.phase = phase
    remove_link(&schedule.in_gate)
    append_link(&chains[schedule.options.level], &schedule.in_gate, schedule)


cdef void pause_until(Schedule schedule, uint64_t due) noexcept:
    hold_as(schedule, PAUSED)
    schedule.deadline = due
    set_alarm(schedule, due)


cdef void let_through(Schedule schedule) noexcept:
    cdef pwq_hazards *mine = pwq_hazards_mine()
    if schedule.pool.gate_is_shut:
        hold_as(schedule, AT_KEY)
    elif mine == NULL or (
        pwq_pool_release(schedule.pool.shared, mine, &schedule.future.task) == PWQ_NO_MEMORY
    ):
        pause_until(schedule, timer_now() + PAUSE_FOR_MEMORY)
    else:
        remove_link(&schedule.in_gate)
        schedule.phase = RELEASED


cdef void take_turn(Schedule schedule) noexcept:
    remove_link(&schedule.at_key)
    append_link(&schedule.key.holders, &schedule.at_key, schedule)
    schedule.key.turns += 1
    let_through(schedule)


cdef inline bint may_take_turn(Schedule schedule) noexcept:
    """Not while its priority could put it ahead of the one before it."""
    cdef Link *last = schedule.key.holders.last
    return schedule.key.turns < schedule.pool.per_key and (
        last == NULL
        or (<Schedule>last.member).phase != RELEASED
        or (<Schedule>last.member).options.level == schedule.options.level
    )


cdef inline bint give_turns(Key key) noexcept:
    cdef uint32_t before = key.turns
    while key.waiting.first != NULL and may_take_turn(<Schedule>key.waiting.first.member):
        take_turn(first_in(&key.waiting))
    return key.turns != before


cdef void come_due(Schedule schedule) noexcept:
    cdef uint64_t queue_timeout = schedule.pool.shared.backlog.timeout
    if schedule.phase == PAUSED:
        schedule.future.task.queued_at = pwq_os_now()
    if queue_timeout != PWQ_FOREVER:  # it may come to be behind tasks that expire later
        schedule.deadline = pwq_deadline_after(timer_now(), queue_timeout)
        set_alarm(schedule, schedule.deadline)
    key = schedule.key
    if key is None or schedule.at_key.chain == &key.holders:
        let_through(schedule)
    elif key.waiting.first == NULL and may_take_turn(schedule):
        take_turn(schedule)
    else:
        hold_as(schedule, AT_KEY)
        append_link(&key.waiting, &schedule.at_key, schedule)


cdef void enter_gate(Schedule schedule) noexcept:
    schedule.accepted_at = schedule.future.task.queued_at
    if schedule.options.delay:
        pause_until(schedule, schedule.deadline)
    else:
        come_due(schedule)


cdef void enter_those_with_room(Pool pool) noexcept:
    """Any thread may have made room, so the line's held tasks are found here, in its order."""
    cdef uint32_t state
    while (schedule := first_in(&pool.lined_up)) is not None:
        state = pwq_task_state(&schedule.future.task)
        if state & PWQ_WAITING:
            return
        remove_link(&schedule.in_gate)
        if state & PWQ_QUEUED:
            enter_gate(schedule)


cdef void arrive(Schedule schedule, FutureBase future, bint is_in_line) noexcept:
    """A held task has been accepted, or has joined the line."""
    if schedule.phase == OVER:
        return
    schedule.future, schedule.phase = future, IN_LINE
    remove_link(&schedule.in_gate)
    if is_in_line:
        append_link(&schedule.pool.lined_up, &schedule.in_gate, schedule)
    enter_those_with_room(schedule.pool)
    if not is_in_line:
        enter_gate(schedule)


cdef void leave_gate(Schedule schedule) noexcept:
    """The caller has references to the schedule and its future."""
    if schedule.phase == OVER:
        return
    schedule.phase, schedule.future = OVER, None
    unset_alarm(schedule)
    remove_link(&schedule.in_gate)
    if (key := schedule.key) is not None:
        key.turns -= schedule.at_key.chain == &key.holders
        remove_link(&schedule.at_key)
        give_turns(key)
        release_key(schedule.pool, key)
    enter_those_with_room(schedule.pool)


cdef inline void follow_up_release(Pool pool) noexcept:
    """Starting a thread may run user code, so that is passed on."""
    if pwq_pool_short_of_workers(pool.shared) or <uint32_t>pwq_load_u64(&pool.stalls):
        summon_timer()


cdef void end_schedule(Schedule schedule) noexcept:
    """The task has returned for the last time, or will not run. May be repeated."""
    if schedule.generation != fork_generation:
        return
    with cython.critical_section(timetable):
        _future = schedule.future
        leave_gate(schedule)
    if schedule.key is not None:
        trim_keys(schedule.pool)
        follow_up_release(schedule.pool)


cdef void step_out_of_line(Schedule schedule) noexcept:
    """Without ending: a policy may offer the task again."""
    with cython.critical_section(timetable):
        if schedule is not None and schedule.phase == IN_LINE:
            remove_link(&schedule.in_gate)
            _future, schedule.future, schedule.phase = schedule.future, None, UNSEEN


cdef int set_per_key(Pool pool, uint32_t per_key) except -1:
    cdef Key key
    cdef list keys = []
    with cython.critical_section(timetable):
        if per_key > pool.per_key and pool.keys:
            keys.extend(pool.keys.values())
        pool.per_key = per_key
        for key in keys:
            while key is not None:
                give_turns(key)
                key = key.same_hash
    return 0


cdef Schedule oldest_held(Pool pool, int level):
    """In the section."""
    paused, at_key = first_in(&pool.paused[level]), first_in(&pool.at_key[level])
    if paused is None or at_key is None:
        return at_key if paused is None else paused
    return paused if paused.accepted_at < at_key.accepted_at else at_key


cdef FutureBase take_held(Pool pool, int level, uint64_t before):
    """The level's oldest held task, if it came `before` then. The caller frees its room."""
    cdef Schedule schedule
    while True:
        with cython.critical_section(timetable):
            enter_those_with_room(pool)
            schedule = oldest_held(pool, level)
            if schedule is None or schedule.accepted_at > before:
                return None
            future = schedule.future
            is_taken = pwq_pool_take_held(pool.shared, &future.task)
            leave_gate(schedule)
        follow_up_release(pool)
        if is_taken:
            Py_DECREF(future)
            return future
        schedule = future = None  # not in the section


cdef FutureBase holder_of_key(FutureBase future, uint8_t phase):
    """A task in that phase which has the turn for which this one waits."""
    cdef Link *link
    schedule = <Schedule>plan_of(future)
    with cython.critical_section(timetable):
        if schedule is None or schedule.phase != AT_KEY or schedule.key is None:
            return None
        link = schedule.key.holders.first
        while link != NULL:
            if (<Schedule>link.member).phase == phase:
                return (<Schedule>link.member).future
            link = link.next
    return None


cdef bint waits_for_a_pause(FutureBase future) except -1:
    """Its own, or that of a task which has its key."""
    schedule = <Schedule>plan_of(future)
    with cython.critical_section(timetable):
        if schedule is not None and schedule.phase == PAUSED:
            return True
    return holder_of_key(future, PAUSED) is not None


cdef uint64_t oldest_arrival(Pool pool) except? 0:
    """Of the tasks that wait for a worker, the rate or a key. PWQ_FOREVER if there are none."""
    cdef uint64_t oldest = pwq_backlog_oldest_arrival(&pool.shared.backlog, my_hazards())
    cdef int level
    with cython.critical_section(timetable):
        for level in range(PWQ_LEVELS):
            if (schedule := first_in(&pool.at_key[level])) is not None:
                oldest = min(oldest, schedule.future.task.queued_at)
    return oldest
