# Telling a running task that its result is no longer wanted. It sees that only when it asks.
#
# A request is a flag on the task, on its group or on its pool. One for a task also stops the groups
# that the task has open.

cdef dict open_groups = {}  # a tuple of GroupStates for each task; only the task's thread writes it


cdef inline FutureBase running_task():
    """The task that this thread is running, or None."""
    cdef PyObject *future = this_threads_inline_task
    if future == NULL and this_threads_worker != NULL:
        future = (<ThreadState>this_threads_worker).current_task()
    if future == NULL:
        return None
    if pwq_task_state(&(<FutureBase>future).task) & (PWQ_DONE | TIMED_OUT) == PWQ_DONE:
        return None  # the thread is in one of its callbacks
    return <FutureBase>future


cdef GroupCallback group_callback_of(FutureBase future):
    """None if the task is in no group, or has ended."""
    if not pwq_task_state(&future.task) & IN_GROUP:
        return None
    with cython.critical_section(future):
        first = future.callbacks
        if type(first) is list and first:
            first = (<list>first)[0]
    return <GroupCallback>first if type(first) is GroupCallback else None


cdef bint group_has_stopped(FutureBase future) except -1:
    callback = group_callback_of(future)
    return callback is not None and pwq_load_u32(&callback.group.is_stopped) != 0


cdef tuple groups_opened_by(FutureBase future):
    return open_groups.get(future, ())


cdef bint is_unwanted(FutureBase future) except -1:
    if pwq_task_state(&future.task) & (STOP_REQUESTED | TIMED_OUT):
        return True
    if not group_has_stopped(future):
        return False
    pwq_task_change(&future.task, 0, 0, 0, STOP_REQUESTED)  # it may end before the stop reaches it
    return True


def stop_requested():
    """Return whether the result of the task that calls this is no longer wanted.

    That is so once its group has stopped, its timeout has passed, its await has been cancelled, or
    its pool has been shut down with `cancel_futures` or drained to the deadline. Outside a task it
    is False.
    """
    future = running_task()
    if future is None or pwq_load_u32(&future.task.generation) != fork_generation:
        if stop_flag_of_process != NULL:
            return pwq_load_u32(stop_flag_of_process) != 0
    if future is None:
        return False
    catch_up_with_fork(future)
    # The handle of a running task is let go of only by the thread that runs it.
    if is_unwanted(future) or (
        future.handle is not None and pwq_load_u32(&future.handle.pool.stopping) != 0
    ):
        tell_pool_unfinished(future, True)  # it may now return with its work half done
        return True
    return False


cdef int flag_unwanted(FutureBase future, list unwanted) except -1:
    """Adds to `unwanted` the tasks of the groups that it has open."""
    # Pairs with GroupState.open, which enters the group and then reads the flag.
    pwq_task_change(&future.task, 0, 0, 0, STOP_REQUESTED)
    for group in groups_opened_by(future):
        unwanted += (<GroupState>group).stop_for_owner()
    return 0


cdef int cancel_or_flag(unwanted, future) except -1:
    if not cancel_unwanted(None, future) and isinstance(future, FutureBase):
        flag_unwanted(<FutureBase>future, <list>unwanted)
    return 0


cdef int cancel_or_stop_all(list unwanted) except -1:
    """Cancel each task or, if it runs, ask it to stop. The list grows, since groups can nest."""
    return call_for_each(unwanted, cancel_or_flag, unwanted)


def cancel_or_stop(future):
    """Cancel a task whose result is no longer wanted or, if it runs, ask it to stop."""
    cancel_or_stop_all([future])


def request_stop(future):
    """Make stop_requested() true in a submitted task. Does nothing to another kind of future."""
    cdef list unwanted = []
    if isinstance(future, FutureBase):
        flag_unwanted(<FutureBase>future, unwanted)
        cancel_or_stop_all(unwanted)


def is_overdue(future):
    """Whether the task is still running, although its timeout has passed."""
    return isinstance(future, FutureBase) and (
        pwq_task_state(&(<FutureBase>future).task) & TIMED_OUT != 0
    )


def this_task():
    """The Task that this thread is running, or None."""
    future = running_task()
    return None if future is None else describe(future)
