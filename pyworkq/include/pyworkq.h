/* pyworkq's C API: submit C functions to a ThreadPoolExecutor and await them, without the GIL.
 *
 * Compile with pyworkq.get_include() on the include path. There is nothing to link.
 * Later versions only append to pyworkq_api, so an extension keeps working with them.
 */
#ifndef PYWORKQ_H
#define PYWORKQ_H

#include <Python.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PYWORKQ_API_VERSION 1
#define PYWORKQ_CAPSULE_NAME "pyworkq._engine.c_api"

/* A timeout that never passes. */
#define PYWORKQ_FOREVER (-1.0)

typedef struct pyworkq_pool pyworkq_pool;
typedef struct pyworkq_group pyworkq_group;
typedef void (*pyworkq_function)(void *argument);

typedef enum {
    PYWORKQ_OK = 0,
    PYWORKQ_FULL = 1,      /* submit: the pool has no room. Its policy is not consulted. */
    PYWORKQ_CLOSED = 2,    /* the pool is shut down or broken, or the group predates a fork */
    PYWORKQ_NO_MEMORY = 3, /* submit */
    PYWORKQ_INVALID = 4,   /* submit: the function is NULL */
    PYWORKQ_TIMEOUT = 5,   /* wait: tasks are left */
    PYWORKQ_UNRUN = 6      /* wait: all have ended, but some were cancelled or dropped */
} pyworkq_status;

typedef struct {
    int version;

    /* With the GIL. Keeps the executor alive and starts its core workers. On failure, returns NULL
     * with an exception set. */
    pyworkq_pool *(*pool_acquire)(PyObject *executor);

    /* With the GIL, once the pool's groups have been destroyed. */
    void (*pool_release)(pyworkq_pool *pool);

    /* The rest may be called on any thread, from tasks too, and need no GIL. */

    /* NULL if there is no memory. `on_unrun`, unless NULL, gets the argument of each accepted task
     * that will not run. It may be called on any thread, with or without the GIL. */
    pyworkq_group *(*group_create)(pyworkq_pool *pool, pyworkq_function on_unrun);

    /* Has a worker call function(argument). Never waits for room. Takes the GIL only if a thread
     * must be started, which is when the pool is growing beyond the workers that it has, or
     * to set the timer of a pool that has a queue_timeout or a warn_after. */
    pyworkq_status (*submit)(pyworkq_group *group, pyworkq_function function, void *argument);

    /* Waits until the group has no task left, or for `timeout` seconds if that is not negative.
     * Release the GIL first: a Python task may be ahead in the queue. The group can be used again,
     * and each unrun task is reported once. */
    pyworkq_status (*wait)(pyworkq_group *group, double timeout);

    /* Waits as above, without limit, and frees the group. Only its own tasks may still use it. */
    void (*group_destroy)(pyworkq_group *group);
} pyworkq_api;

/* With the GIL. The table lives as long as the process. On failure, NULL with an exception set. */
static inline const pyworkq_api *pyworkq_import(void) {
    const pyworkq_api *api = (const pyworkq_api *)PyCapsule_Import(PYWORKQ_CAPSULE_NAME, 0);
    if (api && api->version < PYWORKQ_API_VERSION) {
        PyErr_Format(PyExc_ImportError, "this module needs version %d of pyworkq's C API, not %d",
                     PYWORKQ_API_VERSION, api->version);
        return NULL;
    }
    return api;
}

#ifdef __cplusplus
}
#endif

#endif
