# When one signal first arrived: see signal_arrival.h.

cdef extern from "signal_arrival.h" nogil:
    pwq_atomic_u64 first_arrival
    pwq_atomic_u32 action_is_default, arrived_for_default
    void reset_arrivals()
    void sleep_until_arrival()
    void note_arrival()
    void stand_in_front(int number)
    bint restarts_calls(int number)


@cython.final
cdef class SignalArrival:
    """A process has one of these at a time. Making it forgets the signals so far."""

    def __cinit__(self):
        pwq_store_u64(&first_arrival, 0)
        pwq_store_u32(&arrived_for_default, 0)
        reset_arrivals()

    @staticmethod
    def restarts_system_calls(int number):
        return restarts_calls(number)

    def watch(self, int number, bint is_default):
        """Call it just after setting a Python handler, which may stand for the default action."""
        pwq_store_u32(&action_is_default, is_default)
        stand_in_front(number)

    def note(self):
        """For the Python handler, since Windows and `interrupt_main` bypass the one in C."""
        if not pwq_load_u64(&first_arrival):
            note_arrival()

    def wait(self):
        with nogil:
            while not pwq_load_u64(&first_arrival):
                sleep_until_arrival()

    @property
    def time(self):
        """On the clock of `monotonic`, or 0.0 until the signal has come."""
        return pwq_load_u64(&first_arrival) / 1e9

    @property
    def is_fatal(self):
        """Whether it has come at a time when the program had no handler."""
        return pwq_load_u32(&arrived_for_default) != 0
