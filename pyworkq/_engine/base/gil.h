/* Taking the GIL back without sleeping on it, when its holder is about to let go. */
#ifndef PYWORKQ_GIL_H
#define PYWORKQ_GIL_H

#include <Python.h>

/* Once, with the GIL held. */
void gil_locate(void);

/* PyEval_RestoreThread, after a short adaptive poll for the GIL to be free. */
void gil_take_politely(PyThreadState *thread);

#endif
