# When SIGTERM first arrived: see signal_arrival.h.

cdef extern from "signal_arrival.h" nogil:
    pwq_atomic_u64 first_arrival
    pwq_atomic_u32 action_is_default, arrived_for_default
    void reset_arrivals()
    void sleep_until_arrival()
    void stand_in_front()
    cpdef bint sigterm_restarts_calls "restarts_calls"()
    cpdef void note_sigterm "note_arrival"(bint is_default)


def forget_sigterm():
    """Call it before the others, in each process."""
    pwq_store_u64(&first_arrival, 0)
    pwq_store_u32(&arrived_for_default, 0)
    reset_arrivals()


def watch_sigterm(bint is_default):
    """Call it just after setting a Python handler, which may stand for the default action."""
    pwq_store_u32(&action_is_default, is_default)
    stand_in_front()


def sigterm_time(bint wait=False):
    """On the clock of `monotonic`, or 0.0 until the signal has come."""
    with nogil:
        while wait and not pwq_load_u64(&first_arrival):
            sleep_until_arrival()
    return pwq_load_u64(&first_arrival) / 1e9


def sigterm_is_fatal():
    """Whether the signal has come at a time when the program had no handler."""
    return pwq_load_u32(&arrived_for_default) != 0
