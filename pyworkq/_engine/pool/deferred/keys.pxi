# The keys that a pool's tasks are using. A critical section on `timer_lock` guards them.
#
# Comparing keys is user code, so it happens once, in the submit, and outside the section. The table
# is by hash, and from then on a key is known by identity.
#
# A key is *closed* for the pool's `key_interval` after each start, and for a pause that the other
# side has asked for. The timer then watches it as one more user, so it outlasts its last task.

cdef enum:
    SPARSE = 8  # a dict never shrinks by itself


cdef inline uint64_t opens_at(Key key) noexcept:
    if not key.is_watched:
        return 0
    return max(key.held_until, pwq_deadline_after(key.last_start, key.pool.key_interval))


cdef inline bint is_closed(Key key) noexcept:
    return key.is_watched and timer_now() < opens_at(key)


cdef inline bint is_past_use(Key key) noexcept:
    """Whether only the timer has the key, and no task can come for it."""
    return key.is_watched and key.users == 1 and pwq_pool_closed(key.pool.shared)


cdef void watch_key(Key key) noexcept:
    """In the section, whenever the time at which the key opens may have changed."""
    if not key.is_watched:
        key.is_watched = True
        key.users += 1
        key.pool.watched_keys += 1
    arm(key, 0 if is_past_use(key) else opens_at(key))


cdef void hold_key(Key key, uint64_t until) noexcept:
    with cython.critical_section(timer_lock):
        key.held_until = max(key.held_until, until)
        watch_key(key)


cdef Key new_key(Pool pool):
    cdef Key key = Key.__new__(Key)
    key.pool = pool
    add_timer_slot(key)
    return key


cdef Key acquire_key(Pool pool, Options options):
    """The pool's Key that equals the task's, with one more user."""
    cdef Key first, key
    while True:
        with cython.critical_section(timer_lock):
            first = key = <Key>pool.keys.get(options.key_hash)
        while key is not None and not (key.value is options.key or key.value == options.key):
            with cython.critical_section(timer_lock):
                _last, key = key, key.same_hash
        fresh = new_key(pool) if key is None else None
        with cython.critical_section(timer_lock):
            if key is None and pool.keys.get(options.key_hash) is first:
                key = <Key>fresh
                key.value, key.hash, key.same_hash = options.key, options.key_hash, first
                pool.keys[key.hash] = key
                pool.most_keys = max(pool.most_keys, len(pool.keys))
                key.users, pool.has_had_keys = 1, True
                return key
            if key is not None and key.users:  # or else it fell idle meanwhile
                key.users += 1
                return key


cdef void release_key(Pool pool, Key key) noexcept:
    """In the section, for a caller that has a reference to the key."""
    key.users -= 1
    if is_past_use(key):
        watch_key(key)
    if key.users:
        return
    before = <Key>pool.keys[key.hash]
    if before is not key:
        while before.same_hash is not key:
            before = before.same_hash
        before.same_hash = key.same_hash
    elif key.same_hash is None:
        del pool.keys[key.hash]
    else:
        pool.keys[key.hash] = key.same_hash


cdef inline void trim_keys(Pool pool) noexcept:
    cdef dict compact
    with cython.critical_section(timer_lock):
        if pool.most_keys < 1024 or len(pool.keys) * SPARSE > pool.most_keys:
            return
    try:
        compact = {}
        with cython.critical_section(timer_lock):
            compact.update(pool.keys)
            pool.keys, pool.most_keys = compact, len(compact)
    except MemoryError:
        pass
