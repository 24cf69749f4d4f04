#include <pyworkq.h>

#include "work.h"

/* Called with the GIL. Returns 0 on success. */
int set_flags(PyObject *executor, char *flags, int64_t count) {
    const pyworkq_api *api = pyworkq_import();
    pyworkq_pool *pool = api ? api->pool_acquire(executor) : NULL;
    if (!pool)
        return -1;
    PyThreadState *thread = PyEval_SaveThread();
    pyworkq_group *group = api->group_create(pool, NULL);
    int status = group ? PYWORKQ_OK : PYWORKQ_NO_MEMORY;
    for (int64_t i = 0; i < count && status == PYWORKQ_OK; i++)
        status = api->submit(group, set_flag, &flags[i]);
    api->group_destroy(group);
    PyEval_RestoreThread(thread);
    api->pool_release(pool);
    return status;
}
