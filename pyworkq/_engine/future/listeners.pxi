# A future's callbacks and waiters. Each field is None, one listener, or a list of them: most
# futures have at most one, and a list for each would keep the collector busy.

cdef enum Listeners:
    CALLBACKS, WAITERS


cdef inline listeners_of(FutureBase future, Listeners kind):
    return future.callbacks if kind == CALLBACKS else future.waiters


cdef inline void set_listeners(FutureBase future, Listeners kind, listeners) noexcept:
    if kind == CALLBACKS:
        future.callbacks = listeners
    else:
        future.waiters = listeners


cdef inline bint mark_watched(FutureBase future) noexcept:
    """Make whoever ends the future announce it. Returns False if it has already ended."""
    return not pwq_task_change(&future.task, PWQ_DONE, 0, 0, PWQ_WATCHED) & PWQ_DONE


cdef list listener_list(FutureBase future, Listeners kind):
    """The live list."""
    catch_up_with_fork(future)
    with cython.critical_section(future):
        present = listeners_of(future, kind)
    if type(present) is list:
        return <list>present
    cdef list listeners = []
    show_to_collector(future)
    with cython.critical_section(future):
        mark_watched(future)
        latest = listeners_of(future, kind)
        if type(latest) is list:
            return <list>latest
        if latest is not None:
            listeners.append(latest)
        set_listeners(future, kind, listeners)
    return listeners


cdef int listen(FutureBase future, Listeners kind, listener) except -1:
    """Add a listener, or return False if the future has already ended. A waiter may then still
    have been added, and be told."""
    while not phase_of(future) & PWQ_DONE:
        with cython.critical_section(future):
            # No `continue` in here: Cython would leak the section's reference to the future.
            watched = mark_watched(future)
            present = listeners_of(future, kind)
            if watched and type(present) is list:
                (<list>present).append(listener)
                # Others edit the list of waiters too, and waiting for them suspends this section.
                return kind == CALLBACKS or not pwq_task_done(&future.task)
            if watched and present is None and listener is not None and type(listener) is not list:
                set_listeners(future, kind, listener)
                return True
        if watched:
            listener_list(future, kind)
    return False


cdef bint has_only_a_quick_callback(FutureBase future) noexcept:
    with cython.critical_section(future):
        return future.waiters is None and isinstance(future.callbacks, QuickCallback)


cdef int remove_waiter(FutureBase future, waiter) except -1:
    with cython.critical_section(future):
        present = future.waiters
        if present is waiter:
            future.waiters = None
    # The stdlib's set_result, behind a patch, would skip the next waiter in the list.
    if pwq_task_state(&future.task) & (LOCKED | PWQ_DONE) == LOCKED | PWQ_DONE:
        if stdlib_future_is_patched():
            return 0
    if type(present) is list and waiter in <list>present:
        (<list>present).remove(waiter)
    return 0


cdef int run_callback(future, callback) except -1:
    if pwq_task_state(&(<FutureBase>future).task) & IN_GROUP and isinstance(callback, LastCallback):
        return (<LastCallback>callback).call(future)
    try:
        # A chain of callbacks written in C would otherwise overflow the stack unchecked.
        Py_EnterRecursiveCall(" in a chain of done callbacks")
        try:
            callback(future)
        finally:
            Py_LeaveRecursiveCall()
    except Exception:
        stdlib_logger.exception("exception calling callback for %r", future)
    return 0


cdef int run_callbacks(FutureBase future) except -1:
    """Run them all, once. An exit or interrupt that one raises is passed on after the last."""
    with cython.critical_section(future):
        callbacks = future.callbacks
        future.callbacks = None
    if type(callbacks) is not list:
        return 0 if callbacks is None else run_callback(future, callbacks)
    if callbacks and isinstance((<list>callbacks)[0], LastCallback):
        # Last, so that its group waits for the others, and takes what they submit.
        (<list>callbacks).append((<list>callbacks).pop(0))
    return call_for_each(callbacks, run_callback, future)


def call_when_done(future, step):
    """Add a done callback that does our own bookkeeping. `step` must be safe to repeat."""
    future.add_done_callback(functools.partial(call_uninterrupted, step))
