# The keys that a pool's tasks are using. A critical section on `timer_lock` guards them.
#
# Comparing keys is user code, so it happens once, in the submit, and outside the section. The table
# is by hash, and from then on a key is known by identity.

cdef enum:
    SPARSE = 8  # a dict never shrinks by itself


@cython.final
@cython.no_gc
cdef class Key:
    pass


cdef Key acquire_key(Pool pool, Options options):
    """The pool's Key that equals the task's, with one more user."""
    cdef Key first, key
    while True:
        with cython.critical_section(timer_lock):
            first = key = <Key>pool.keys.get(options.key_hash)
        while key is not None and not (key.value is options.key or key.value == options.key):
            with cython.critical_section(timer_lock):
                _last, key = key, key.same_hash
        fresh = Key.__new__(Key) if key is None else None
        with cython.critical_section(timer_lock):
            if key is None and pool.keys.get(options.key_hash) is first:
                key = <Key>fresh
                key.value, key.hash, key.same_hash = options.key, options.key_hash, first
                pool.keys[key.hash] = key
                pool.most_keys = max(pool.most_keys, len(pool.keys))
                key.users = 1
                return key
            if key is not None and key.users:  # or else it fell idle meanwhile
                key.users += 1
                return key


cdef void release_key(Pool pool, Key key) noexcept:
    """In the section, for a caller that has a reference to the key."""
    key.users -= 1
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
