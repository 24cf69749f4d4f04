/* Polling the GIL, to hand it over less often and without sleeping on it. */
#ifndef PYWORKQ_GIL_H
#define PYWORKQ_GIL_H

#include <Python.h>

#include "pool/state.h"

#ifdef Py_GIL_DISABLED
enum { THREADS_TAKE_TURNS = false };
#else
enum { THREADS_TAKE_TURNS = true };
#endif

/* Finds the GIL's fields. Call it once, with the GIL held. */
void gil_locate(void);

/* Only if the gauge shows that the fields were found. */
struct _gil_runtime_state *gil_state(void);

/* Returns all zeros on a platform or build where workers are never throttled. */
pwq_gauge gil_gauge(void);

/* PyEval_RestoreThread, after a short adaptive poll for the GIL to be free. */
void gil_take_politely(PyThreadState *thread);

#endif
