# Who is submitting a task. Every entry point says so with this one value, and every policy reads
# it.


@cython.final
cdef class Submission:
    """The default is an ordinary thread, for which the engine also takes None."""

    cdef readonly bint may_block  # it may wait for room, or run the task itself
    cdef readonly bint may_call_user_code  # such as a user's policy; if not, a helper thread does
    cdef readonly bint copies_context  # even if the pool does not
    cdef readonly bint discards_result
    cdef readonly GroupCallback group  # which the task joins
    cdef ExecutorBase view  # whose options apply, behind code that knows nothing of them

    def __cinit__(
        self, bint may_block=True, bint may_call_user_code=True, bint copies_context=False,
        bint discards_result=False, GroupCallback group=None, ExecutorBase view=None,
    ):
        self.may_block, self.may_call_user_code = may_block, may_call_user_code
        self.copies_context, self.discards_result = copies_context, discards_result
        self.group, self.view = group, view

    def replace(self, **changes):
        return Submission(**{
            "may_block": self.may_block, "may_call_user_code": self.may_call_user_code,
            "copies_context": self.copies_context, "discards_result": self.discards_result,
            "group": self.group, "view": self.view,
        } | changes)


cdef Submission FROM_THREAD = Submission()
cdef pwq_atomic_u32 call_as_is_in_use  # until then, submit is spared the thread-local read


def call_as(Submission submission, fn, /, *args, **kwargs):
    """Call a user's code, which cannot pass `submission` on to the submits that it makes."""
    global this_threads_submission
    outer, this_threads_submission = this_threads_submission, NULL
    if submission is not None:
        pwq_store_u32(&call_as_is_in_use, 1)
        this_threads_submission = <PyObject *>submission
    try:
        return fn(*args, **kwargs)
    finally:
        this_threads_submission = outer


cpdef Submission current_submission():
    """The one that `call_as` has set for this thread."""
    return FROM_THREAD if this_threads_submission == NULL else <Submission>this_threads_submission


cdef Submission through_view(Submission submission, ExecutorBase view):
    return (FROM_THREAD if submission is None else submission).replace(view=view)
