#define Py_BUILD_CORE_MODULE
#include "gil_control.h"

#if !defined(Py_GIL_DISABLED) && !defined(_WIN32)

#include <internal/pycore_ceval.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>

enum { DEFAULT_INTERVAL = 5000 }; /* microseconds */

static PyInterpreterState *interpreter;
static struct _gil_runtime_state *gil;
static void (*program_chooses)(void);
static void (*interruption)(void);

/* The functions of sys keep their identity, since a module may have imported them by name. */
static PyMethodDef our_getter, our_setter;
static PyCFunction get_in_cpython, set_in_cpython;
static pwq_atomic_u32 is_in_charge;

static PyObject *get_interval(PyObject *module, PyObject *unused) {
    return pwq_load(&is_in_charge) ? PyFloat_FromDouble(1e-6 * DEFAULT_INTERVAL)
                                   : get_in_cpython(module, unused);
}

static PyObject *set_interval(PyObject *module, PyObject *seconds) {
    PyObject *result = set_in_cpython(module, seconds);
    if (!result || !pwq_exchange(&is_in_charge, false))
        return result;
    Py_DECREF(result);
    program_chooses();
    return set_in_cpython(module, seconds); /* an interval that equals ours has just been undone */
}

static PyCFunctionObject *function_of_sys(const char *name, int flags) {
    PyObject *function = PySys_GetObject(name);
    bool is_cpythons =
        function && PyCFunction_Check(function) && PyCFunction_GET_FLAGS(function) == flags;
    return is_cpythons ? (PyCFunctionObject *)function : NULL;
}

static PyCFunction divert(PyCFunctionObject *function, PyMethodDef *copy, PyCFunction ours) {
    PyCFunction theirs = function->m_ml->ml_meth;
    *copy = *function->m_ml;
    copy->ml_meth = ours;
    function->m_ml = copy;
    return theirs;
}

bool gil_take_charge(void (*on_choice)(void), void (*on_interruption)(void)) {
    PyCFunctionObject *getter = function_of_sys("getswitchinterval", METH_NOARGS);
    PyCFunctionObject *setter = function_of_sys("setswitchinterval", METH_O);
    interpreter = PyInterpreterState_Get();
    gil = gil_state();
    if (!getter || !setter || gil->interval != DEFAULT_INTERVAL)
        return false;
    program_chooses = on_choice;
    interruption = on_interruption;
    get_in_cpython = divert(getter, &our_getter, get_interval);
    set_in_cpython = divert(setter, &our_setter, set_interval);
    pwq_store(&is_in_charge, true);
    return true;
}

bool gil_is_ours_to_control(void) {
#if PY_VERSION_HEX < 0x030D0000
    bool is_finalizing = pwq_load((pwq_atomic_word *)&_PyRuntime._finalizing);
#else
    bool is_finalizing = Py_IsFinalizing();
#endif
    return pwq_load(&is_in_charge) && !is_finalizing;
}

uintptr_t gil_holder(void) {
    bool is_held = pwq_load_relaxed((pwq_atomic_u32 *)&gil->locked);
    return is_held ? pwq_load_relaxed((pwq_atomic_word *)&gil->last_holder) : 0;
}

bool gil_drop_is_requested(PyThreadState *holder) {
#if PY_VERSION_HEX < 0x030D0000
    return pwq_load_relaxed((pwq_atomic_u32 *)&interpreter->ceval.gil_drop_request);
#else
    return holder &&
           pwq_load_relaxed((pwq_atomic_word *)&holder->eval_breaker) & _PY_GIL_DROP_REQUEST_BIT;
#endif
}

void gil_set_interval(uint64_t interval) {
    static uintptr_t current = DEFAULT_INTERVAL;
    uintptr_t wanted = interval ? interval / PWQ_MICROSECOND : DEFAULT_INTERVAL, before = current;
    if (wanted == current)
        return;
    if (!pwq_cas((pwq_atomic_word *)&gil->interval, &before, wanted)) {
        pwq_store(&is_in_charge, false); /* C code or another interpreter has chosen an interval */
        return;
    }
    current = wanted;
    if (before == DEFAULT_INTERVAL) { /* a waiter reads the interval only as it begins to wait */
        pthread_mutex_lock(&gil->mutex);
        pthread_cond_broadcast(&gil->cond);
        pthread_mutex_unlock(&gil->mutex);
    }
}

#if PY_VERSION_HEX < 0x030C0000

/* Only the main thread runs pending calls, so this is a trace function that removes itself. */
static int on_trace_event(PyObject *unused, PyFrameObject *frame, int event, PyObject *argument) {
    static _Thread_local PyFrameObject *last_frame;
    static _Thread_local int last_offset;
    int offset = PyFrame_GetLasti(frame);
    /* CPython switches threads as a function starts or a loop repeats, but not at every line. */
    bool may_switch = event == PyTrace_CALL ||
                      (event == PyTrace_LINE && frame == last_frame && offset <= last_offset);
    last_frame = may_switch ? NULL : frame;
    last_offset = offset;
    if (may_switch) {
        PyThreadState_Get()->c_tracefunc = NULL;
        interruption();
    }
    return 0;
}

bool gil_interrupt(PyThreadState *thread) {
    Py_tracefunc found = NULL;       /* a debugger's own function is left alone */
    pthread_mutex_lock(&gil->mutex); /* so that the thread cannot go on, and change its `cframe` */
    /* After a call into a subinterpreter, the holder can be the thread's state in that one. */
    uintptr_t current = pwq_load((pwq_atomic_word *)&_PyRuntime.gilstate.tstate_current);
    bool is_stopped = gil_holder() != (uintptr_t)thread && current != (uintptr_t)thread;
    /* A switch of greenlets can leave our function installed, but with tracing off. */
    if (is_stopped && !thread->tracing &&
        (pwq_cas((_Atomic Py_tracefunc *)&thread->c_tracefunc, &found, on_trace_event) ||
         found == on_trace_event))
        thread->cframe->use_tracing = 255;
    pthread_mutex_unlock(&gil->mutex);
    return is_stopped;
}

#else

static pwq_atomic_u32 call_is_pending;

static int on_pending_call(void *unused) {
    pwq_store(&call_is_pending, 0);
    /* CPython runs one pending call at a time, and a rest must not hold up the others. */
    struct _pending_calls *pending = &interpreter->ceval.pending;
#if PY_VERSION_HEX < 0x030D0000
    if (pending->busy != 1)
        return 0;
    pending->busy = 0;
#else
    if (pending->handling_thread != PyThreadState_Get())
        return 0;
    pwq_store_relaxed((pwq_atomic_word *)&pending->handling_thread, 0);
#endif
    interruption();
    return 0;
}

bool gil_interrupt(PyThreadState *thread) {
    if (gil_holder() != (uintptr_t)thread) /* the holder is the one that makes the call */
        return false;
    if (!pwq_exchange(&call_is_pending, 1) &&
        _PyEval_AddPendingCall(interpreter, on_pending_call, NULL, 0) != 0)
        pwq_store(&call_is_pending, 0);
    return true;
}

#endif
#endif
