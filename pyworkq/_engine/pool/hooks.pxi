# What a pool asks of the Python layer above it, which overrides each of these.


cdef class PoolHooks(PoolState):
    cpdef start_thread(self, worker, handle):
        """Start a thread that calls `worker.claim`. `handle` is None if it has no user code."""

    cpdef thread_not_started(self, error):
        """Another worker will run the task."""

    cpdef closed_error(self):
        """Return the exception for a submit to a closed pool."""

    cpdef adapt(self, handle, fn, args, kwargs):
        """Return the call to make in place of this one. Only if `adapts_tasks`."""

    cpdef watch_line(self):
        """A task has no thread to wait with it for the room of tasks that will expire."""

    cpdef drop(self, task, reason):
        """Fail an accepted task that will not run. `reason` is a word, or the exception itself."""

    cpdef task_failed(self, handle, task, error):
        """Report the exception of a task from execute(), or of any if `reports_errors`."""

    cpdef report_if_it_fails(self, handle, task):
        """execute() has come by a future that the engine may not report on."""
