# Declarations for native tasks: the headers named here say what each does.
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t, uintptr_t

from csrc cimport cbool, pwq_atomic_u64, pwq_hazards, pwq_native, pwq_pool, pwq_status, pwq_task

cdef extern from "native/function.h" nogil:
    enum:
        PWQ_MAX_ARGUMENTS
    ctypedef struct pwq_scalar:
        cbool is_real
        uint8_t size
    ctypedef struct pwq_function:
        uint8_t count
    const char *pwq_function_init(
        pwq_function *function, uintptr_t address, cbool returns_real,
        const pwq_scalar *parameters, int count)
    uint64_t pwq_function_call(const pwq_function *function, const uint64_t *arguments)

cdef extern from "native/total.h" nogil:
    ctypedef enum pwq_operation:
        PWQ_NO_REDUCTION, PWQ_SUM, PWQ_MIN, PWQ_MAX
    enum:
        PWQ_DIGIT_BITS, PWQ_DIGITS, PWQ_REAL_SCALE, PWQ_PLUS_INFINITY, PWQ_NAN
    ctypedef struct pwq_reduction:
        pwq_operation operation
        cbool is_real
        cbool is_signed
        uint8_t bits
    ctypedef struct pwq_total:
        uint64_t word
        uint32_t non_finite
        int64_t digits[PWQ_DIGITS]

cdef extern from "native/loop.h" nogil:
    ctypedef struct pwq_slot
    ctypedef struct pwq_loop
    ctypedef void **pwq_error_slot
    ctypedef struct pwq_watch:
        pwq_error_slot (*begin)(pwq_native *native) noexcept nogil
        void (*end)(pwq_native *native, pwq_error_slot raised) noexcept nogil
    ctypedef struct pwq_loop_options:
        uint64_t chunk
        uint32_t team
        pwq_reduction reduction
        pwq_watch watch
        cbool expects_participant
    pwq_loop *pwq_loop_create(
        const pwq_function *function, const uint64_t *arguments, uint64_t size,
        const pwq_loop_options *options)
    void pwq_loop_queue_helpers(pwq_loop *loop, pwq_pool *pool, pwq_hazards *mine)
    const pwq_total *pwq_loop_total(const pwq_loop *loop)
    pwq_slot *pwq_loop_take_slot(pwq_loop *loop, pwq_hazards *mine, pwq_task *awaited)
    cbool pwq_loop_participate(void *slot, uint64_t deadline)
    cbool pwq_loop_leave_slot(pwq_slot *slot, pwq_hazards *mine)
    void pwq_loop_withdraw_helpers(pwq_loop *loop)
    void pwq_loop_release(pwq_loop *loop)

cdef extern from "native/group.h" nogil:
    ctypedef void (*pwq_callback)(void *argument) noexcept nogil
    ctypedef struct pwq_group:
        pwq_pool *pool
        pwq_callback on_unrun
        pwq_atomic_u64 unrun
    pwq_status pwq_group_submit(pwq_group *group, pwq_callback function, void *argument)
    cbool pwq_group_wait(pwq_group *group, uint64_t deadline)
    uint64_t pwq_exchange_u64 "pwq_exchange" (pwq_atomic_u64 *at, uint64_t value)

cdef extern from "os/mutex.h" nogil:
    ctypedef struct pwq_mutex:
        pass
    void pwq_mutex_lock(pwq_mutex *mutex)
    void pwq_mutex_unlock(pwq_mutex *mutex)

cdef extern from "Python.h" nogil:
    bint Py_IsInitialized()

cdef extern from "native_glue.h":
    pwq_error_slot raised_exception_slot() nogil
    int *int_member(object obj, PyObject *descriptor)
    bint is_c_property(PyObject *descriptor)
    void *pin_library(uintptr_t address) nogil
    void release_library(void *library)
