# How a Python thread waits: without the GIL, and open to Ctrl-C.

gil_locate()
fair_set_up()
atexit.register(lambda: fair_turn_off())  # finalization frees what the sampler reads

# A signal that arrives just before a wait, or on another thread, interrupts nothing, so the main
# thread never sleeps longer than this at a time.
cdef uint64_t WAIT_SLICE = 50 * PWQ_MILLISECOND

# Real bytecode: calling it lets the interpreter switch threads and run signal handlers, which a
# loop that calls only C functions would never do.
allow_switch_and_signals = eval("lambda: None", {})


def monotonic():
    """Seconds on the clock of every deadline. Tests that freeze `time` do not reach it."""
    return pwq_os_now() / 1e9


cdef uint64_t as_nanoseconds(seconds) except? 0:
    """None means for ever. Negative and NaN mean no time at all, as they do in the stdlib."""
    if seconds is None:
        return PWQ_FOREVER
    if not seconds > 0:
        return 0
    if seconds > 1e10:
        return PWQ_FOREVER
    return <uint64_t>(<double>seconds * PWQ_SECOND) + 1


cdef inline uint64_t deadline_after(seconds) except? 0:
    if seconds is None:
        return PWQ_FOREVER
    return pwq_deadline_after(pwq_os_now(), as_nanoseconds(seconds))


cdef inline bint has_passed(uint64_t deadline) noexcept:
    return deadline != PWQ_FOREVER and pwq_os_now() >= deadline


cdef seconds_until(uint64_t deadline):
    return None if deadline == PWQ_FOREVER else (<double>deadline - pwq_os_now()) / PWQ_SECOND


cdef inline uint64_t within_a_slice(uint64_t deadline) noexcept nogil:
    return min(deadline, pwq_os_now() + WAIT_SLICE)


cdef bint wait_detached(
    ready_test ready, parker park, void *context, pwq_spin *spin, uint64_t deadline
) noexcept:
    """Wait once, polling first if `spin` is given. If it returns False, check for signals."""
    cdef bint on_main_thread = PyThread_get_thread_ident() == main_thread
    cdef PyThreadState *thread = PyEval_SaveThread()
    cdef bint woken = (
        (spin != NULL and pwq_spin_until(spin, ready, context))
        or park(context, within_a_slice(deadline) if on_main_thread else deadline)
    )
    gil_take_politely(thread)
    return woken


cdef struct StateWatch:
    pwq_task *task
    uint32_t mask
    uint32_t unwanted


cdef cbool state_has_changed(void *context) noexcept nogil:
    cdef StateWatch *watch = <StateWatch *>context
    return pwq_task_state(watch.task) & watch.mask != watch.unwanted


cdef cbool park_on_state(void *context, uint64_t deadline) noexcept nogil:
    cdef StateWatch *watch = <StateWatch *>context
    return pwq_task_park(watch.task, watch.mask, watch.unwanted, deadline)


cdef int wait_while(
    pwq_task *task, uint32_t mask, uint32_t unwanted, pwq_spin *spin, uint64_t deadline
) except -1:
    """Wait while the task's bits under `mask` equal `unwanted`. Returns False at the deadline."""
    cdef StateWatch watch = StateWatch(task, mask, unwanted)
    cdef uint32_t generation = fork_generation
    while not state_has_changed(&watch):
        if generation != fork_generation:  # a signal handler has forked
            raise inherited_error()
        if has_passed(deadline):
            return False
        if wait_detached(state_has_changed, park_on_state, &watch, spin, deadline):
            break
        spin = NULL
        PyErr_CheckSignals()
    return True


def nap(seconds):
    """As `time.sleep`, which tests often patch. Even the shortest nap lets go of the GIL."""
    cdef pwq_task never_ends
    memset(&never_ends, 0, sizeof(pwq_task))
    wait_while(&never_ends, PWQ_DONE, 0, NULL, deadline_after(max(seconds, 1e-5)))


def nap_and_time_gil(seconds):
    """Return the seconds from the end of the nap, however late that came, to having the GIL."""
    cdef uint64_t woke_at, deadline = deadline_after(max(seconds, 1e-5))
    cdef pwq_task never_ends
    memset(&never_ends, 0, sizeof(pwq_task))
    wait_while(&never_ends, PWQ_DONE, 0, NULL, deadline - min(deadline, WAIT_SLICE))
    with nogil:
        while (woke_at := pwq_os_now()) < deadline:
            pwq_task_park(&never_ends, PWQ_DONE, 0, deadline)
    return (pwq_os_now() - woke_at) / 1e9


cdef inline pwq_hazards *my_hazards() except NULL:
    cdef pwq_hazards *mine = pwq_hazards_mine()
    if mine == NULL:
        raise MemoryError()
    return mine
