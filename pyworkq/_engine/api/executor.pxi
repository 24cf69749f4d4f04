# The native base of the executor.


@cython.no_gc_clear
cdef class ExecutorBase:
    def _attach(self, PoolHandle handle not None, policy, ExecutorBase original=None):
        with cython.critical_section(self):
            if self._pyworkq_pool is not None:
                raise RuntimeError("an executor can be initialized only once")
            self._pyworkq_handle, self._pyworkq_policy, self.original = handle, policy, original
            self._pyworkq_pool = <Pool?>handle.pool

    def _submit_indirectly(self, submission, fn, args, kwargs):
        """Hook: submit when there is no pool, or when the stdlib's submit has been wrapped."""
        raise NotImplementedError

    def __dealloc__(self):
        if self._pyworkq_pool is not None and self.original is None:
            close_pool(self._pyworkq_pool)


cpdef inline Pool pool_of(ExecutorBase executor):
    if executor._pyworkq_pool is None:
        raise RuntimeError("the executor's __init__ has not been called")
    return executor._pyworkq_pool


def make_view(type view_class, ExecutorBase executor not None, level, key, timeout, delay, retry):
    """A view of the executor, or of the one that it is a view of. The rest is as for Options."""
    cdef ExecutorBase view = <ExecutorBase?>allocate(view_class, ())
    base = executor.task_options
    view.task_options = Options.__new__(Options, base, level, key, timeout, delay, retry)
    view.original = executor if base is None else executor.original
    view._pyworkq_handle, view._pyworkq_policy = executor._pyworkq_handle, executor._pyworkq_policy
    view._pyworkq_pool = pool_of(executor)
    return view


def options_of_view(ExecutorBase executor not None):
    """As keywords for `options`, without the defaults."""
    return {} if executor.task_options is None else executor.task_options.given()
