# Telling the waiters of the stdlib's wait() and as_completed() that a future has ended.
#
# Their locks are not re-entrant, and a signal handler or a finalizer may cancel a future while its
# own thread holds one. So if a lock is taken, a helper thread tells of a cancellation or a failure.

cdef object as_completed_waiter = stdlib_base._AsCompletedWaiter
cdef Helper notifier = Helper("pyworkq-notifier", daemon=True)


cdef int tell_stdlib_waiter(waiter, FutureBase future, uint32_t phase) except -1:
    if phase == PWQ_FINISHED and not future.failed:
        if type(waiter) is as_completed_waiter and joins_earlier_news(waiter, future):
            return 0
        note_if_it_wakes(waiter, future)
        tell_now(waiter, "add_result", future)
        return 0
    method = "add_cancelled" if phase == PWQ_CANCELLED else "add_exception"
    if has_a_lock_taken(waiter):
        notifier.call_soon_or_here(functools.partial(tell_now, waiter, method, future))
    else:
        tell_now(waiter, method, future)
    return 0


cdef bint joins_earlier_news(waiter, FutureBase future) except -1:
    """Add the future if the waiter's event is still set. Setting it costs more than a task."""
    with waiter.lock:
        if getattr(waiter.event, "_flag", False):
            waiter.finished_futures.append(future)
            return True
    return False


cdef bint has_a_lock_taken(waiter) except -1:
    try:
        lock = getattr(waiter, "lock", None)
        return (lock is not None and lock.locked()) or waiter.event._cond._lock.locked()
    except AttributeError:  # not one of the stdlib's
        return False


cpdef tell_now(waiter, str method, future):
    try:
        getattr(waiter, method)(future)
    except Exception:
        stdlib_logger.exception("exception telling a waiter of %r", future)
