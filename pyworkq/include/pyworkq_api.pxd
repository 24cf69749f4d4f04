# pyworkq's C API for Cython. pyworkq.h says what each function does.

cdef extern from "pyworkq.h":
    enum:
        PYWORKQ_API_VERSION
    const char *PYWORKQ_CAPSULE_NAME
    const double PYWORKQ_FOREVER

    ctypedef struct pyworkq_pool
    ctypedef struct pyworkq_group
    ctypedef void (*pyworkq_function)(void *argument) noexcept nogil

    ctypedef enum pyworkq_status:
        PYWORKQ_OK, PYWORKQ_FULL, PYWORKQ_CLOSED, PYWORKQ_NO_MEMORY, PYWORKQ_INVALID
        PYWORKQ_TIMEOUT, PYWORKQ_UNRUN

    ctypedef struct pyworkq_api:
        int version
        pyworkq_pool *(*pool_acquire)(object executor) except NULL
        void (*pool_release)(pyworkq_pool *pool) noexcept
        pyworkq_group *(*group_create)(pyworkq_pool *pool, pyworkq_function on_unrun) noexcept nogil
        pyworkq_status (*submit)(
            pyworkq_group *group, pyworkq_function function, void *argument) noexcept nogil
        pyworkq_status (*wait)(pyworkq_group *group, double timeout) noexcept nogil
        void (*group_destroy)(pyworkq_group *group) noexcept nogil

    const pyworkq_api *pyworkq_import() except NULL
