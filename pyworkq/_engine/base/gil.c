/* Reads two fields of CPython's GIL, as hints. If they cannot be found, hand-overs are slower, no
 * worker is throttled, and nothing else changes. */
#define Py_BUILD_CORE_MODULE
#include "gil.h"

#ifdef Py_GIL_DISABLED

void gil_locate(void) {}

pwq_gauge gil_gauge(void) {
    return (pwq_gauge){0};
}

void gil_take_politely(PyThreadState *thread) {
    PyEval_RestoreThread(thread);
}

#else

#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>

#include "os/spin.h"

static pwq_atomic_u32 *gil_locked, *gil_switches;
static pwq_spin gil_spin;
static struct _gil_runtime_state *gil;

struct _gil_runtime_state *gil_state(void) {
    return gil;
}

void gil_locate(void) {
#if PY_VERSION_HEX < 0x030C0000
    gil = &_PyRuntime.ceval.gil;
#else
    PyInterpreterState *interpreter = PyInterpreterState_Get();
    gil = interpreter->ceval.gil;
    if ((uintptr_t)gil - (uintptr_t)interpreter >= sizeof *interpreter)
        return;
#endif
    /* Another patch release may lay these structures out differently. */
    pwq_atomic_u32 *locked = (pwq_atomic_u32 *)&gil->locked;
    if (pwq_load((pwq_atomic_word *)&gil->last_holder) == (uintptr_t)PyThreadState_Get() &&
        pwq_load(locked) == 1) {
        gil_locked = locked;
        /* The low half of an unsigned long. */
        gil_switches = (pwq_atomic_u32 *)&gil->switch_number +
                       (PY_BIG_ENDIAN && sizeof gil->switch_number > sizeof(uint32_t));
    }
}

pwq_gauge gil_gauge(void) {
#ifdef _WIN32
    return (pwq_gauge){0}; /* its shortest nap takes longer than the tasks that would gain */
#else
    static pwq_time_slice time_slice;
    return (pwq_gauge){gil_locked, gil_switches, &time_slice, pwq_os_has_parallelism()};
#endif
}

static bool gil_is_free(void *unused) {
    (void)unused;
    return !pwq_load_relaxed(gil_locked);
}

void gil_take_politely(PyThreadState *thread) {
    if (gil_locked && !gil_is_free(NULL) && pwq_spin_until(&gil_spin, gil_is_free, NULL)) {
        /* The holder clears the flag just before it unlocks the mutex that we are about to take. */
        pwq_cpu_relax();
        pwq_cpu_relax();
    }
    PyEval_RestoreThread(thread);
}

#endif
