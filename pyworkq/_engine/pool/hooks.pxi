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

    cpdef rejection(self, reason):
        """Return the exception for a task that is refused or dropped."""

    cpdef note_drop(self, task, cause):
        """Log that an accepted task will not run."""

    cpdef drop(self, task, reason):
        """Fail an accepted task that will not run. `reason` is a word, or the exception itself."""

    cpdef run_errand(self, errand):
        """For the timer: have another thread call something that may run user code."""

    cpdef run_upkeep(self, errand):
        """The same for what must not wait behind callbacks."""

    cpdef warn_of_long_runs(self, threads):
        """On the timer: the tasks of these workers have run for `warn_after`."""

    cpdef task_failed(self, handle, task, error):
        """Report the exception of a task from execute(), or of any if `reports_errors`."""

    cpdef report_if_it_fails(self, handle, task):
        """execute() has come by a future that the engine may not report on."""
