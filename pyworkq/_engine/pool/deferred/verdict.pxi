# What a Retry's functions say of a timeout. The timer must not call them, and the task's call may
# never return. So a helper or the worker asks them, whichever comes first, and only once.


@cython.final
cdef class Verdict:
    def __cinit__(self, error):
        self.error, self.lock = error, threading.Lock()

    cdef tuple decide(self, OptionState state):
        with self.lock:
            if self.answer is None:
                try:
                    self.answer = state.pool.judge_failure(state.options.retry, self.error)
                except BaseException as error:
                    self.answer, self.error = (False, None), error
        return self.answer


cdef int end_unless_retried(OptionState state, Verdict verdict) except -1:
    """On a helper: have the timer fail the future now, if there will be no further attempt."""
    if not verdict.decide(state)[0]:
        with cython.critical_section(timer_lock):
            if state.verdict is verdict and state.phase == OVERDUE:
                state.deadline = 0
                arm(state, 0)
    return 0
