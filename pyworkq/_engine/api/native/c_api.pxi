# The C API of pyworkq/include/pyworkq.h. A pyworkq_pool is a reference to the executor.

from pyworkq_api cimport *


cdef struct ApiGroup:
    PyObject *owner  # borrowed from the executor
    uint32_t generation
    pwq_group tasks


cdef pyworkq_pool *api_pool_acquire(executor) except NULL:
    if not isinstance(executor, ExecutorBase):
        raise TypeError(f"expected a pyworkq.ThreadPoolExecutor, not {type(executor).__name__}")
    pool_of(<ExecutorBase>executor).prestart((<ExecutorBase>executor)._pyworkq_handle)
    Py_INCREF(executor)
    return <pyworkq_pool *><PyObject *>executor


cdef void api_pool_release(pyworkq_pool *pool) noexcept:
    Py_DECREF(<object><PyObject *>pool)


cdef pyworkq_group *api_group_create(pyworkq_pool *pool, pyworkq_function on_unrun) noexcept nogil:
    cdef ApiGroup *group = <ApiGroup *>calloc(1, sizeof(ApiGroup))
    if group != NULL:
        group.owner = <PyObject *>(<ExecutorBase><PyObject *>pool)._pyworkq_pool
        group.generation = fork_generation
        group.tasks.pool = (<Pool>group.owner).shared
        group.tasks.on_unrun = on_unrun
    return <pyworkq_group *>group


cdef void grow_for_api(PyObject *owner) noexcept with gil:
    grow_for(<Pool>owner, None)


cdef pyworkq_status api_submit(
    pyworkq_group *handle, pyworkq_function function, void *argument
) noexcept nogil:
    cdef ApiGroup *group = <ApiGroup *>handle
    if function == NULL:
        return PYWORKQ_INVALID
    if group.generation != fork_generation or (
        pwq_load_u32(&(<Pool>group.owner).is_draining) and this_threads_worker == NULL
    ):
        return PYWORKQ_CLOSED
    cdef pwq_status status = pwq_group_submit(&group.tasks, function, argument)
    if status == PWQ_OK:
        if pwq_pool_short_of_workers(group.tasks.pool) or pwq_load_u32(&group.tasks.pool.unwatched):
            grow_for_api(group.owner)
        return PYWORKQ_OK
    if status == PWQ_FULL:
        pwq_add_u64(&group.tasks.pool.rejected, 1)
        return PYWORKQ_FULL
    return PYWORKQ_CLOSED if status == PWQ_CLOSED else PYWORKQ_NO_MEMORY


cdef pyworkq_status api_wait(pyworkq_group *handle, double timeout) noexcept nogil:
    cdef ApiGroup *group = <ApiGroup *>handle
    cdef uint64_t deadline = PWQ_FOREVER
    if group.generation != fork_generation:
        return PYWORKQ_CLOSED
    if 0 <= timeout < 1e10:
        deadline = pwq_deadline_after(pwq_os_now(), <uint64_t>(timeout * PWQ_SECOND))
    if not pwq_group_wait(&group.tasks, deadline):
        return PYWORKQ_TIMEOUT
    return PYWORKQ_UNRUN if pwq_exchange_u64(&group.tasks.unrun, 0) else PYWORKQ_OK


cdef void api_group_destroy(pyworkq_group *handle) noexcept nogil:
    if handle != NULL:
        api_wait(handle, PYWORKQ_FOREVER)
        free(handle)


cdef pyworkq_api api_table = pyworkq_api(
    PYWORKQ_API_VERSION, api_pool_acquire, api_pool_release, api_group_create, api_submit, api_wait,
    api_group_destroy,
)
c_api = PyCapsule_New(&api_table, PYWORKQ_CAPSULE_NAME, NULL)
