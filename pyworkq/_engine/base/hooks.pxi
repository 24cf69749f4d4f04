# What a pool asks of the Python layer above it, which overrides each of these methods.
#
# The engine calls upward only through these, through the few methods that are marked "Hook" in
# other classes, and through the callables that it is given. tools/check_layers.py checks that.


cdef class PoolHooks:
    def start_thread(self, worker, handle):
        """Start a thread that calls `worker.claim`. `handle` is None if it has no user code."""

    def thread_not_started(self, error):
        """Log that a thread could not start. Another worker will run the task."""

    def closed_error(self):
        """Return the exception for a submit to a pool that is closed, or that is draining."""

    def is_follow_up(self, own_pool):
        """Return whether a drain lets in a submit from a task of `own_pool`, which may be None."""

    def note_cancel(self, task, by_cancel_method):
        """An accepted task is about to be cancelled. Only if `tracks_unfinished`."""

    def note_unfinished(self, task, has_started):
        """The task was evicted, denied a retry or told to stop. Only if `tracks_unfinished`."""

    def cancel_unqueued(self):
        """Cancel any work that has not started and that the engine has no task for."""

    def note_urgent_task(self):
        """A task of high priority has been submitted. Only if `has_runners`."""

    def adapt(self, handle, fn, args, kwargs):
        """Return the call to make in place of this one. Only if `adapts_tasks`."""

    def submit_overridden(self, submission, executor, fn, args, kwargs):
        """Call the `submit` that a subclass of the executor has defined, and return a future."""

    def rejection(self, reason):
        """Return the exception for a task that is refused or dropped."""

    def note_drop(self, task, cause):
        """Log that an accepted task will not run."""

    def drop(self, task, reason):
        """Fail an accepted task that will not run. `reason` is a word, or the exception itself."""

    def judge_failure(self, retry, error):
        """Return whether `retry` covers the error, and the seconds that it asks for or None."""

    def note_retry(self, task, error, attempts, pause):
        """Log that a task will be tried again."""

    def retry_pause(self, retry, attempts):
        """Return the seconds to pause after so many failed attempts."""

    def time_for_retries(self, retry, attempts, timeout):
        """Return the seconds that the attempts and pauses after so many attempts could take."""

    def run_callbacks_later(self, call):
        """For the timer: have a helper thread make a call that may run a future's callbacks."""

    def run_maintenance(self, call):
        """The same for a call that must not wait behind callbacks."""

    def warn_of_long_runs(self, threads):
        """On the timer: the tasks of these workers have run for `warn_after`."""

    def task_failed(self, handle, task, error):
        """Report the exception of a task from execute(), or of any if `reports_errors`."""

    def report_if_it_fails(self, handle, task):
        """execute() has received a future whose failure the engine may not report."""
