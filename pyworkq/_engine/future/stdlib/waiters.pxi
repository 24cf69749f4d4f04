# Telling the waiters of the stdlib's wait() and as_completed() that a future has ended.
#
# Their locks are not re-entrant, and a signal handler or a finalizer may cancel a future while its
# own thread holds one. So news of anything but a result is left to another thread if one is taken.

cdef object as_completed_waiter = stdlib_base._AsCompletedWaiter
cdef object overdue_news = collections.deque()
cdef object messenger_is_out = _thread.allocate_lock()


cdef int tell_stdlib_waiter(waiter, FutureBase future, uint32_t phase) except -1:
    if phase == PWQ_FINISHED and not future.failed:
        if type(waiter) is as_completed_waiter and joins_earlier_news(waiter, future):
            return 0
        note_if_it_wakes(waiter, future)
        return tell_now(waiter, "add_result", future)
    method = "add_cancelled" if phase == PWQ_CANCELLED else "add_exception"
    if not has_a_lock_taken(waiter):
        return tell_now(waiter, method, future)
    overdue_news.append((waiter, method, future))
    if messenger_is_out.acquire(False):
        try:
            _thread.start_new_thread(deliver_overdue_news, ())  # `threading` takes locks too
        except (RuntimeError, MemoryError):  # as at exit. The lock is most likely another thread's.
            deliver_overdue_news()
    return 0


cdef bint joins_earlier_news(waiter, FutureBase future) except -1:
    """If its event is still set. Setting it again costs more than a task."""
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


cdef int tell_now(waiter, str method, FutureBase future) except -1:
    try:
        getattr(waiter, method)(future)
    except Exception:
        stdlib_logger.exception("exception telling a waiter of %r", future)
    return 0


def deliver_overdue_news():
    while True:
        try:
            while overdue_news:
                waiter, method, future = overdue_news.popleft()
                tell_now(waiter, method, future)
        finally:
            messenger_is_out.release()
        if not (overdue_news and messenger_is_out.acquire(False)):
            return


cdef int forget_parents_news() except -1:
    global overdue_news, messenger_is_out
    overdue_news, messenger_is_out = collections.deque(), _thread.allocate_lock()
    return 0
