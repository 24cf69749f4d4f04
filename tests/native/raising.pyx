# cython: language_level=3, freethreading_compatible=True, unraisable_tracebacks=False


cdef api void swallows(long long start, long long stop) noexcept nogil:
    if start <= 3 < stop:
        with gil:
            raise ZeroDivisionError


cdef api int propagates(long long start, long long stop) except -1 nogil:
    if start <= 3 < stop:
        with gil:
            raise ZeroDivisionError
    return 0


cdef class FailsWhenFreed:
    def __dealloc__(self):
        raise KeyError
