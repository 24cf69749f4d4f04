/* An extension that uses the C API. One group at a time; each task adds one to a counter. */
#include <pyworkq.h>
#include <stdatomic.h>

static const pyworkq_api *api;
static pyworkq_pool *pool;
static pyworkq_group *group;
static atomic_long ran, unrun;

/* The argument is a depth: above zero, the task submits two more. */
static void task(void *depth) {
    for (int i = 0; depth && i < 2; i++)
        api->submit(group, task, (void *)((uintptr_t)depth - 1));
    ran++;
}

static void note_unrun(void *depth) {
    (void)depth;
    unrun++;
}

static PyObject *open_group(PyObject *module, PyObject *executor) {
    if (!(pool = api->pool_acquire(executor)))
        return NULL;
    ran = unrun = 0;
    group = api->group_create(pool, note_unrun);
    Py_RETURN_NONE;
}

static PyObject *close_group(PyObject *module, PyObject *unused) {
    PyThreadState *thread = PyEval_SaveThread();
    api->group_destroy(group);
    PyEval_RestoreThread(thread);
    api->pool_release(pool);
    Py_RETURN_NONE;
}

/* Returns the first status that is not PYWORKQ_OK. A negative depth submits a null function. */
static PyObject *submit(PyObject *module, PyObject *args) {
    long count, depth = 0;
    pyworkq_status status = PYWORKQ_OK;
    if (!PyArg_ParseTuple(args, "l|l", &count, &depth))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    while (count-- && status == PYWORKQ_OK)
        status = api->submit(group, depth < 0 ? NULL : task, (void *)(intptr_t)depth);
    PyEval_RestoreThread(thread);
    return PyLong_FromLong(status);
}

static PyObject *await_group(PyObject *module, PyObject *timeout) {
    double seconds = PyFloat_AsDouble(timeout);
    PyThreadState *thread = PyEval_SaveThread();
    pyworkq_status status = api->wait(group, seconds);
    PyEval_RestoreThread(thread);
    return PyLong_FromLong(status);
}

static PyObject *run_holding_the_gil(PyObject *module, PyObject *count) {
    for (long left = PyLong_AsLong(count); left > 0; left--)
        api->submit(group, task, NULL);
    return PyLong_FromLong(api->wait(group, 30));
}

static PyObject *counts(PyObject *module, PyObject *unused) {
    return Py_BuildValue("ll", (long)ran, (long)unrun);
}

static PyMethodDef methods[] = {{"open", open_group, METH_O},
                                {"close", close_group, METH_NOARGS},
                                {"submit", submit, METH_VARARGS},
                                {"wait", await_group, METH_O},
                                {"run_holding_the_gil", run_holding_the_gil, METH_O},
                                {"counts", counts, METH_NOARGS},
                                {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "api_user", NULL, -1, methods};

PyMODINIT_FUNC PyInit_api_user(void) {
    PyObject *module = (api = pyworkq_import()) ? PyModule_Create(&definition) : NULL;
#ifdef Py_GIL_DISABLED
    if (module)
        PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
    return module;
}
