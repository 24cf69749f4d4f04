# Making a worker's calls somewhere other than on its thread.


cdef class Runner:
    def call(self, future, fn, args, kwargs):
        """Hook: return what the task's call returns, or raise what it raises."""

    def renew(self):
        """Hook: called between two tasks, once `needs_renewal` has been set."""


cdef inline call_through(Runner runner, FutureBase future, bint *failed):
    """As make_call. `runner` may be None."""
    return make_call(future, failed) if runner is None else ask_runner(runner, future, failed)


cdef ask_runner(Runner runner, FutureBase future, bint *failed):
    failed[0] = False
    try:
        task = describe(future)
        return runner.call(future, task.fn, task.args, task.kwargs)
    except BaseException as error:
        failed[0] = True
        return without_frames(error)


cpdef without_frames(error):
    """The runner's frames say nothing of the task, and would keep its files open."""
    BaseException.__traceback__.__set__(error, None)  # even if its class is frozen
    BaseException.__context__.__set__(error, None)
    return error
