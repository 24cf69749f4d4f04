# cython: language_level=3, freethreading_compatible=True
from pyworkq_api cimport (
    PYWORKQ_FOREVER, PYWORKQ_OK, pyworkq_api, pyworkq_group, pyworkq_import, pyworkq_pool
)

cdef const pyworkq_api *api = pyworkq_import()


cdef void square(void *number) noexcept nogil:
    (<long *>number)[0] *= (<long *>number)[0]


def squares(executor):
    cdef long[5] numbers = [1, 2, 3, 4, 5]
    cdef pyworkq_pool *pool = api.pool_acquire(executor)
    cdef pyworkq_group *group
    cdef int i
    with nogil:
        group = api.group_create(pool, NULL)
        for i in range(5):
            api.submit(group, square, &numbers[i])
        status = api.wait(group, PYWORKQ_FOREVER)
        api.group_destroy(group)
    api.pool_release(pool)
    return numbers if status == PYWORKQ_OK else None
