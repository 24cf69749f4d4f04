# `_condition`, `_state` and `_waiters`, as the stdlib's wait() and as_completed() use them.
#
# They hold the condition, read `_state`, and add a waiter, and they rely on nothing changing
# meanwhile. A worker does not take that lock to finish a future. Instead the holder is shown the
# end only once it has been announced, and announcing takes the lock. Whoever ends a future never
# waits for the lock: if it is held, the holder announces on release.

cdef pwq_spin lock_spin


cdef inline bint announcement_is_due(uint32_t state) noexcept:
    return state & (PWQ_DONE | ANNOUNCED | NOT_YET_NOTIFIED) == PWQ_DONE


cdef inline bint holds_lock(FutureBase future) except -1:
    catch_up_with_fork(future)
    with cython.critical_section(future):
        return future.lock_owner == this_threads_number()


cdef inline void set_lock_owner(FutureBase future, uint32_t owner, uint8_t depth) noexcept:
    with cython.critical_section(future):
        future.lock_owner = owner
        future.lock_depth = depth


cdef inline bint try_lock(FutureBase future) noexcept:
    if pwq_task_change(&future.task, LOCKED, 0, 0, LOCKED | PWQ_WATCHED) & LOCKED:
        return False
    set_lock_owner(future, this_threads_number(), 1)
    return True


cdef int announce_if_due(FutureBase future) except -1:
    """With the lock held."""
    if not announcement_is_due(pwq_task_state(&future.task)):
        return 0
    pwq_task_change(&future.task, 0, 0, 0, ANNOUNCED)
    cdef uint32_t phase = phase_of(future)
    with cython.critical_section(future):
        waiters = future.waiters
        if type(waiters) is not list:
            future.waiters = None
    if type(waiters) is not list:
        return 0 if waiters is None else (<Waiter>waiters).add(future)
    try:
        # A copy, because a waiter takes itself off the list without the lock.
        waiters = (<list>waiters).copy()
    except MemoryError:
        pass  # rather the small risk of skipping one than telling none
    for waiter in <list>waiters:
        tell(waiter, future, phase)
    return 0


cdef int tell(waiter, FutureBase future, uint32_t phase) except -1:
    if type(waiter) is Waiter:
        return (<Waiter>waiter).add(future)
    return tell_stdlib_waiter(waiter, future, phase)


cdef int unlock_condition(FutureBase future) except -1:
    cdef uint32_t state
    while True:
        try:
            announce_if_due(future)
        finally:
            set_lock_owner(future, 0, 0)
            state = pwq_task_change(&future.task, 0, 0, LOCKED, 0)
        if not (announcement_is_due(state) and try_lock(future)):
            return 0


cdef int lock_condition(FutureBase future, uint64_t deadline) except -1:
    phase_of(future)
    if holds_lock(future):
        if future.lock_depth == 0xFF:
            raise OverflowError("the future's condition has been acquired too many times")
        future.lock_depth += 1
        return True
    while not try_lock(future):
        if not wait_while(&future.task, LOCKED, LOCKED, &lock_spin, deadline):
            return False
    try:
        announce_if_due(future)
    except BaseException:
        unlock_condition(future)
        raise
    return True


cdef int tell_waiters(FutureBase future) except -1:
    cdef bint is_alone
    cdef uint32_t state
    # With no waiter, the next to take the lock announces, and a holder does on release.
    with cython.critical_section(future):
        waiters = future.waiters
        if waiters is None:
            return 0
        # One of ours relies on no frozen view, so if it is alone, that leaves no waiter.
        state = pwq_task_state(&future.task)
        is_alone = type(waiters) is Waiter and announcement_is_due(state) and not state & LOCKED
        if is_alone:
            future.waiters = None
    if is_alone:
        return (<Waiter>waiters).add(future)
    return unlock_condition(future) if try_lock(future) else 0


cdef state_name(FutureBase future):
    phase_of(future)
    cdef uint32_t state = pwq_task_state(&future.task)
    cdef uint32_t phase = state & PWQ_PHASE
    cdef bint held = state & LOCKED and holds_lock(future)
    if held and announcement_is_due(state):
        return "RUNNING" if phase == PWQ_FINISHED else "PENDING"
    if phase == PWQ_CANCELLED:
        # The stdlib's wait() counts only the second of these as done.
        told = state & NOTIFIED or (held and state & ANNOUNCED)
        return "CANCELLED_AND_NOTIFIED" if told else "CANCELLED"
    return "FINISHED" if phase == PWQ_FINISHED else "RUNNING" if phase else "PENDING"


@cython.final
@cython.freelist(8)
@cython.no_gc_clear
cdef class Condition:
    """A view of a future's re-entrant lock, with the methods of `threading.Condition`."""

    cdef FutureBase future

    def __cinit__(self, FutureBase future not None):
        self.future = future

    cdef int require_lock(self) except -1:
        if not holds_lock(self.future):
            raise RuntimeError("the future's condition is not held by this thread")
        return 0

    cdef int release_once(self) except -1:
        self.require_lock()
        if self.future.lock_depth == 1:
            return unlock_condition(self.future)
        self.future.lock_depth -= 1
        return 0

    def acquire(self, bint blocking=True, double timeout=-1):
        deadline = deadline_after(None if timeout < 0 else timeout) if blocking else 0
        return <bint>lock_condition(self.future, deadline)

    def release(self):
        self.release_once()

    def __enter__(self):
        give_way_if_woken_by(self.future)
        return <bint>lock_condition(self.future, PWQ_FOREVER)

    def __exit__(self, kind, error, traceback):
        self.release_once()

    def wait(self, timeout=None):
        """Wait, without the lock, for the one thing that a future notifies of: its end."""
        self.require_lock()
        cdef uint64_t deadline = deadline_after(timeout)
        cdef uint8_t depth = self.future.lock_depth
        unlock_condition(self.future)
        try:
            return <bint>await_future(self.future, deadline)
        finally:
            lock_condition(self.future, PWQ_FOREVER)
            self.future.lock_depth = depth

    def notify_all(self):
        """Assigning `_state` has already woken everyone."""
        self.require_lock()
