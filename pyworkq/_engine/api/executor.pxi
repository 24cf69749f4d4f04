# The native base of the executor.


@cython.no_gc_clear
cdef class ExecutorBase:
    def _attach(self, PoolHandle handle not None, policy, ExecutorBase original=None):
        with cython.critical_section(self):
            if self._pyworkq_pool is not None:
                raise RuntimeError("an executor can be initialized only once")
            self._pyworkq_handle, self._pyworkq_policy, self.original = handle, policy, original
            self._pyworkq_pool = <Pool?>handle.pool

    cpdef _submit_indirectly(self, caller, fn, args, kwargs):
        """For the Python layer: there is no pool, or the stdlib's submit has been wrapped."""
        raise NotImplementedError

    def __dealloc__(self):
        if self._pyworkq_pool is not None and self.original is None:
            close_pool(self._pyworkq_pool)


cpdef inline Pool pool_of(ExecutorBase executor):
    if executor._pyworkq_pool is None:
        raise RuntimeError("the executor's __init__ has not been called")
    return executor._pyworkq_pool
