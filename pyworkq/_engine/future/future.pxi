# The future that users see.


cdef class FutureBase:
    """The methods of `Future`."""

    def __cinit__(self):
        pwq_store_relaxed_u32(&self.task.generation, fork_generation)

    @cython.embedsignature(False)
    def result(self, positional=NOT_GIVEN, /, *, timeout=NOT_GIVEN):
        """result($self, /, timeout=None)\n--\n
        Wait for the task, and return its result or raise its exception.

        Raises `TimeoutError` after `timeout` seconds, and `CancelledError` if it was cancelled.
        """
        if is_patched("result"):
            return call_patch_with_timeout(self, "result", positional, timeout)
        if not pwq_task_done(&self.task):
            await_or_raise(self, deadline_after(timeout_given(positional, timeout)))
        return result_of(self)

    @cython.embedsignature(False)
    def exception(self, positional=NOT_GIVEN, /, *, timeout=NOT_GIVEN):
        """exception($self, /, timeout=None)\n--\n
        Wait for the task, and return the exception that it raised, or None.

        Raises `TimeoutError` after `timeout` seconds, and `CancelledError` if it was cancelled.
        """
        if is_patched("exception"):
            return call_patch_with_timeout(self, "exception", positional, timeout)
        if not pwq_task_done(&self.task):
            await_or_raise(self, deadline_after(timeout_given(positional, timeout)))
        if phase_of(self) == PWQ_CANCELLED:
            raise CancelledError()
        return exception_of(self)

    def cancel(self):
        """Cancel the task unless it has started. Returns whether the future is now cancelled."""
        if is_patched("cancel"):
            return patch_of(self, "cancel")()
        return cancel_future(self, True)

    def cancelled(self):
        """Return whether the future was cancelled."""
        if is_patched("cancelled"):
            return patch_of(self, "cancelled")()
        return phase_of(self) == PWQ_CANCELLED

    def running(self):
        """Return whether the task is running now."""
        if is_patched("running"):
            return patch_of(self, "running")()
        return phase_of(self) == PWQ_RUNNING

    def done(self):
        """Return whether the future has finished or was cancelled."""
        if is_patched("done"):
            return patch_of(self, "done")()
        return phase_of(self) & PWQ_DONE != 0

    def add_done_callback(self, fn):
        """Have `fn(future)` called when the future ends, or now if it has."""
        if is_patched("add_done_callback"):
            return patch_of(self, "add_done_callback")(fn)
        if not listen(self, CALLBACKS, fn):
            run_callback(self, fn)

    def set_running_or_notify_cancel(self):
        """For executors: mark the future running, or return False if it was cancelled."""
        if is_patched("set_running_or_notify_cancel"):
            return patch_of(self, "set_running_or_notify_cancel")()
        if withdraw(self):
            forget_call(self)
        cdef uint32_t before = pwq_task_change(&self.task, PWQ_PHASE, PWQ_PENDING, 0, PWQ_RUNNING)
        if before & PWQ_PHASE == PWQ_PENDING:
            return True
        cdef uint32_t mask = PWQ_PHASE | NOTIFIED
        before = pwq_task_change(&self.task, mask, PWQ_CANCELLED, NOT_YET_NOTIFIED, NOTIFIED)
        if before & mask == PWQ_CANCELLED:
            tell_waiters(self)
            return False
        stdlib_logger.critical("Future %s in unexpected state: %s", id(self), self._state)
        raise RuntimeError("Future in unexpected state")

    def set_result(self, result):
        """For executors: finish the future with a result. A queued task will then not run."""
        if is_patched("set_result"):
            return patch_of(self, "set_result")(result)
        finish_by_hand(self, result, False)

    def set_exception(self, exception):
        """For executors: finish the future with an exception. A queued task will then not run."""
        if is_patched("set_exception"):
            return patch_of(self, "set_exception")(exception)
        finish_by_hand(self, exception, exception is not None)

    def __repr__(self):
        cdef uint32_t phase = phase_of(self)
        detail = ("pending", "running", "cancelled", "finished")[phase]
        if phase == PWQ_FINISHED:
            outcome = self._exception if self.failed else self._result
            detail += f" {'raised' if self.failed else 'returned'} {type(outcome).__name__}"
        return f"<{type(self).__name__} at {id(self):#x} state={detail}>"

    def _task_in(self, pool):
        """Hook: a future that was made by hand may stand for a task of `pool`.

        Returns that task's future, or itself while the pool has no such task, or else None.
        """

    # The stdlib's private attributes, which its wait(), asyncio and much other code rely on.

    def _get_snapshot(self):
        cdef uint32_t phase = phase_of(self)
        if phase != PWQ_FINISHED:
            return phase == PWQ_CANCELLED, phase == PWQ_CANCELLED, None, None
        return True, False, self._result, exception_of(self)

    def _invoke_callbacks(self):
        run_callbacks(self)

    @property
    def _condition(self):
        return Condition.__new__(Condition, self)

    @property
    def _state(self):
        return state_name(self)

    @_state.setter
    def _state(self, name):
        assign_state(self, name)

    @property
    def _result(self):
        phase_of(self)
        with cython.critical_section(self):
            return None if self.failed else self.outcome

    @_result.setter
    def _result(self, result):
        if not self.failed:
            assign_outcome(self, result, False)

    @property
    def _exception(self):
        phase_of(self)
        return exception_of(self)

    @_exception.setter
    def _exception(self, exception):
        if exception is not None or self.failed:
            assign_outcome(self, exception, exception is not None)

    @property
    def _waiters(self):
        if this_threads_worker != NULL:
            replace_event_of_new_waiter()
        return listener_list(self, WAITERS)

    @property
    def _done_callbacks(self):
        return listener_list(self, CALLBACKS)


cdef object instance_dict = stdlib_base.Future.__dict__["__dict__"]

# A submitted future is hidden from the collector, which saves it a third of a burst's time: the
# pool's reference makes it a root anyway. It is shown as soon as it could outlive that in a cycle,
# which attributes make possible too.


@cython.binding(True)
class Future(FutureBase, stdlib_base.Future):
    """The result of a task, to come. A subclass of `concurrent.futures.Future`."""

    __module__ = "pyworkq"

    def __init__(self):
        pass  # hides the stdlib's, which builds a Condition and two lists

    def __setattr__(self, name, value):
        show_to_collector(self)
        super().__setattr__(name, value)

    @property
    def __dict__(self):
        show_to_collector(self)
        return instance_dict.__get__(self)


future_type = Future
