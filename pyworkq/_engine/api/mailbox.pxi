# The memory that a process pool's worker shares with its process, and the calls that pass in it.
#
#     parent                                   child
#     post: writes the calls, sets `unclaimed`
#     deliver                            ->    answer: claims a call, makes it, writes its outcome
#     collect: reads up to `answered`                  and raises `answered`, until none is left
#     revoke: zeroes `unclaimed`         <-    deliver
#
# So whenever the child dies, the parent knows which calls have ended, which one was running, and
# which have not started. A side that has polled in vain sleeps on a socket, which also carries
# whatever is too large for this memory.
#
# Several children can be posted the same calls. Each then also takes its next call from a cursor
# that they share, so the calls start in order. Nothing is locked, so a child can die at any point.

from cpython.memoryview cimport PyMemoryView_GET_BUFFER
from libc.stdint cimport int64_t
from libc.string cimport memcpy, strlen

cdef extern from "Python.h":
    long long PyLong_AsLongLongAndOverflow(object number, int *overflow) except? -1

cdef enum:
    NO_MAIL, HAS_MAIL, IS_ASLEEP

cdef enum:
    AS_NONE, AS_INT, AS_PICKLE, ON_SOCKET

cdef enum:
    LETTER_BYTES = 30_000
    LONGEST_NAME = 100
    ROOM_FOR_A_RECORD = 128  # without its pickle

cdef struct Letter:
    pwq_atomic_u32 state  # of its reader
    char[LETTER_BYTES] records

cdef struct SharedMemory:
    pwq_atomic_u32 unclaimed, begun, answered, stop_requested, was_interrupted
    pwq_atomic_u32 place  # of the last call to have begun, among those posted
    uint32_t cursor, shared_calls  # the second is zero unless other children have these calls too
    uint32_t has_function, has_tuples
    uint64_t busy_time
    Letter to_child, to_parent

cdef struct Record:  # followed by the name of the value's type, and then by a pickle
    uint8_t kind, is_error, name_length
    uint32_t place  # of the call, for an outcome
    int64_t number  # the value, or the length of the pickle

MAILBOX_BYTES = sizeof(SharedMemory)
CURSOR_COUNT = 256
CURSOR_BYTES = CURSOR_COUNT * sizeof(pwq_atomic_u32)


cdef cbool has_mail(void *letter) noexcept nogil:
    return pwq_load_u32(&(<Letter *>letter).state) == HAS_MAIL


cdef bint has_its_name(function) except -1:
    """Whether pickle would still find this function by its name."""
    return function.__globals__.get(function.__qualname__) is function


cdef void *address_of(view, Py_ssize_t size) except NULL:
    if view.readonly or view.nbytes < size:
        raise ValueError("the memory is too small, or cannot be written")
    return PyMemoryView_GET_BUFFER(view).buf


cdef inline uint32_t count_down(pwq_atomic_u32 *counter) noexcept:
    """Returns its value before, and leaves zero as it is."""
    cdef uint32_t left = pwq_load_u32(counter)
    while left and not pwq_cas_u32(counter, &left, left - 1):
        pass
    return left


@cython.final
cdef class Cursors:
    """Counters that all of a pool's processes share. Each says how many calls are left."""

    cdef object memory
    cdef pwq_atomic_u32 *counters

    def __cinit__(self, memory):
        self.memory = memoryview(memory)  # which keeps it from being closed
        self.counters = <pwq_atomic_u32 *>address_of(self.memory, CURSOR_BYTES)

    def left(self, uint8_t cursor):
        return pwq_load_u32(&self.counters[cursor])

    def exchange(self, uint8_t cursor, uint32_t left):
        return pwq_exchange_u32(&self.counters[cursor], left)


cdef class Mailbox:
    """One side's view. One thread uses it, but for `revoke`, `request_stop` and the properties."""

    cdef object memory
    cdef SharedMemory *shared
    cdef Letter *outgoing
    cdef Letter *incoming
    cdef Py_ssize_t read_at, written
    cdef Cursors cursors
    cdef uint32_t place
    cdef readonly uint32_t collected
    cdef readonly list places  # of the outcomes that have been collected, if the calls are shared
    cdef readonly bint is_in_call
    cdef list overflow  # the parts of the pickle that follows on the socket
    cdef pwq_spin spin
    # The last function and its pickle, since finding one by name costs as much as all the rest.
    cdef object function, pickled_function

    def __init__(self, memory, Cursors cursors not None, bint is_parent):
        self.memory, self.cursors = memoryview(memory), cursors
        self.spin.yields = True
        self.shared = <SharedMemory *>address_of(self.memory, MAILBOX_BYTES)
        self.outgoing = &self.shared.to_child if is_parent else &self.shared.to_parent
        self.incoming = &self.shared.to_parent if is_parent else &self.shared.to_child

    def _pickle(self, value):
        """Hook: return the parts of the value's pickle."""

    def _unpickle(self, data, size, type_name):
        """Hook: return the value. If `data` is None, `size` bytes follow on the socket."""

    def _failure(self, error):
        """Hook: return the parts of a pickle that stands for the error, whatever that is."""

    def _send(self, parts):
        """Hook: write to the socket."""

    # Records.

    cdef list pickle(self, value):
        cdef bint is_parent = self.outgoing == &self.shared.to_child
        if value is self.function and is_parent and has_its_name(value):
            return [self.pickled_function]
        parts = self._pickle(value)
        if PyFunction_Check(value) and is_parent:
            self.function, self.pickled_function = value, parts[0]
        return parts

    cdef read_function(self):
        cdef Record record = self.peek()
        cdef char *data = self.incoming.records + self.read_at + sizeof(Record) + record.name_length
        pickled = data[:record.number]
        if pickled == self.pickled_function and has_its_name(self.function):
            self.skip(1)
            return self.function
        function = self.read()
        if PyFunction_Check(function):
            self.function, self.pickled_function = function, pickled
        return function

    cdef bint write(self, value, bint may_overflow, list parts=None) except -1:
        """Returns False if the value does not fit. `parts` is given for an error."""
        cdef Record record = Record(AS_PICKLE, parts is not None, 0, self.place, 0)
        cdef char *at = self.outgoing.records + self.written + sizeof(Record)
        cdef const char *name = (<PyTypeObject *>Py_TYPE(value)).tp_name
        cdef int is_huge = 1
        if type(value) is int:
            record.number = PyLong_AsLongLongAndOverflow(value, &is_huge)
        if value is None or not is_huge:
            record.kind = AS_NONE if value is None else AS_INT
        else:
            parts = self.pickle(value) if parts is None else parts
            record.name_length = min(strlen(name), <size_t>LONGEST_NAME)
            memcpy(at, name, record.name_length)
            at += record.name_length
            record.number = sum([memoryview(part).nbytes for part in parts]) if (
                len(parts) > 1
            ) else len(parts[0])
            if len(parts) == 1 and at + record.number <= self.outgoing.records + LETTER_BYTES:
                memcpy(at, <char *><bytes?>parts[0], record.number)
                at += record.number
            elif may_overflow:
                record.kind, self.overflow = ON_SOCKET, parts
            else:
                return False
        memcpy(self.outgoing.records + self.written, &record, sizeof(Record))
        self.written = at - self.outgoing.records
        return True

    cdef inline bint is_full(self) noexcept:
        return self.overflow is not None or self.written + ROOM_FOR_A_RECORD > LETTER_BYTES

    cdef inline Record peek(self) noexcept:
        cdef Record record
        memcpy(&record, self.incoming.records + self.read_at, sizeof(Record))
        return record

    cdef void skip(self, uint32_t count) noexcept:
        cdef Record record
        for _ in range(count):
            record = self.peek()
            self.read_at += sizeof(Record) + record.name_length
            self.read_at += record.number if record.kind == AS_PICKLE else 0

    cdef read(self):
        """Moves on to the next record, even if it raises."""
        cdef Record record = self.peek()
        cdef char *name = self.incoming.records + self.read_at + sizeof(Record)
        cdef char *data = name + record.name_length
        self.read_at += sizeof(Record) + record.name_length
        if record.kind == AS_NONE or record.kind == AS_INT:
            return None if record.kind == AS_NONE else <object>record.number
        if record.kind == ON_SOCKET:
            return self._unpickle(None, record.number, name[:record.name_length])
        self.read_at += record.number
        return self._unpickle(data[:record.number], record.number, name[:record.name_length])

    # Waking and waiting.

    cpdef deliver(self):
        parts, self.overflow, self.written = self.overflow, None, 0
        if pwq_exchange_u32(&self.outgoing.state, HAS_MAIL) == IS_ASLEEP:
            self._send([b"!"])
        if parts is not None:
            self._send(parts)

    def poll(self):
        """Wait briefly for a delivery. After False, read one byte from the socket, which is it."""
        cdef uint32_t state = NO_MAIL
        if not wait_detached(has_mail, never_park, self.incoming, &self.spin, 0):
            return not pwq_cas_u32(&self.incoming.state, &state, IS_ASLEEP)
        return True

    # For the parent.

    def post(self, fn, list items not None, Py_ssize_t start, Py_ssize_t stop, bint has_tuples):
        """Write calls of `fn` with as many of the items as fit, and return how many that is.

        If `fn` is None, each item is a whole call. Raises if the first cannot be pickled.
        """
        cdef Py_ssize_t index = start + 1
        self.written = 0
        self.overflow = None  # the last calls may have been posted and never delivered
        if fn is not None:
            self.write(fn, False)
        self.write(items[start], True)
        try:
            while index < stop and not self.is_full() and self.write(items[index], False):
                index += 1
        except BaseException:
            pass  # that item fails when it comes first
        self.shared.has_function, self.shared.has_tuples = fn is not None, has_tuples
        self.expect(index - start)
        return index - start

    cdef void expect(self, uint32_t most_calls) noexcept:
        self.read_at = self.collected = self.shared.shared_calls = 0
        self.places = None
        pwq_store_relaxed_u32(&self.incoming.state, NO_MAIL)
        pwq_store_relaxed_u32(&self.shared.begun, 0)
        pwq_store_relaxed_u32(&self.shared.answered, 0)
        pwq_store_relaxed_u32(&self.shared.stop_requested, 0)
        pwq_store_u32(&self.shared.unclaimed, most_calls)

    def copy_of_calls(self):
        """After posting more than one, for `post_shared`."""
        records, count = self.outgoing.records[:self.written], pwq_load_u32(&self.shared.unclaimed)
        return records, count, self.shared.has_function, self.shared.has_tuples

    def post_shared(self, tuple calls not None, uint8_t cursor, uint32_t most_calls):
        """Post calls that other children have too. The cursor starts at their number."""
        cdef bytes records = calls[0]
        memcpy(self.outgoing.records, <char *>records, min(len(records), <Py_ssize_t>LETTER_BYTES))
        self.expect(most_calls)
        self.shared.shared_calls, self.shared.has_function, self.shared.has_tuples = calls[1:]
        self.shared.cursor, self.places, self.overflow = cursor, [], None

    def revoke(self):
        """Have the child start no further call."""
        pwq_store_u32(&self.shared.unclaimed, 0)

    def collect(self, bint is_over):
        """Return the new outcomes, and the places of the errors among them."""
        cdef list outcomes = [], errors = []
        cdef uint32_t answered = pwq_load_u32(&self.shared.answered)
        while self.collected < answered and (is_over or self.peek().kind != ON_SOCKET):
            is_error = self.peek().is_error
            self.collected += 1
            if self.places is not None:
                self.places.append(self.peek().place)
            try:
                outcomes.append(self.read())
            except BaseException as error:
                is_error = True
                outcomes.append(without_frames(error))
            if is_error:
                errors.append(len(outcomes) - 1)
        return outcomes, errors

    @property
    def answered(self):
        return pwq_load_u32(&self.shared.answered)

    @property
    def begun(self):
        return pwq_load_u32(&self.shared.begun)

    @property
    def last_place(self):
        return pwq_load_u32(&self.shared.place)

    @property
    def busy_seconds(self):
        """How long the child took over its calls, once it has delivered them."""
        return self.shared.busy_time / 1e9

    def request_stop(self):
        pwq_store_u32(&self.shared.stop_requested, 1)

    def note_interrupt(self):
        """Returns whether the present call had already been interrupted."""
        return pwq_exchange_u32(&self.shared.was_interrupted, 1)

    # For the child.

    cdef bint claim(self, uint32_t answered) noexcept:
        cdef uint32_t left = count_down(&self.shared.unclaimed)
        self.place = answered
        if left and self.shared.shared_calls:
            left = count_down(&self.cursors.counters[<uint8_t>self.shared.cursor])
            self.place = self.shared.shared_calls - left
        if left:
            pwq_store_relaxed_u32(&self.shared.place, self.place)
            pwq_store_u32(&self.shared.begun, answered + 1)
        return left != 0

    cdef make_call(self, fn, item):
        pwq_store_relaxed_u32(&self.shared.was_interrupted, 0)
        self.is_in_call = True
        try:
            if fn is None:
                return item[0](*item[1], **item[2])
            return fn(*item) if self.shared.has_tuples else fn(item)
        finally:
            self.is_in_call = False

    def answer(self):
        """Make the calls that have been delivered, for as long as their outcomes fit."""
        global stop_flag_of_process
        cdef uint32_t answered = 0, passed = 0, generation = fork_generation
        cdef bint lacks_function = self.shared.has_function
        fn, self.read_at, stop_flag_of_process = None, 0, &self.shared.stop_requested
        pwq_store_u32(&self.incoming.state, NO_MAIL)
        cdef uint64_t began = pwq_os_now()
        while not (self.is_full() or (answered and lacks_function)) and self.claim(answered):
            try:
                try:
                    if lacks_function:
                        fn, lacks_function = self.read_function(), False
                finally:
                    self.skip(self.place - passed)
                    passed = self.place + 1
                    item = self.read()  # even without a function, since it may be on the socket
                result = self.make_call(fn, item)
                leave_if_forked(generation)
                self.write(result, True)
            except BaseException as error:
                leave_if_forked(generation)
                self.write(error, True, self._failure(error))
            item = result = None
            answered += 1
            pwq_store_u32(&self.shared.answered, answered)
        self.shared.busy_time = pwq_os_now() - began
        self.deliver()


cdef int leave_if_forked(uint32_t generation) except -1:
    """A process that the task has forked must not answer for the worker."""
    return generation != fork_generation and os._exit(0)
