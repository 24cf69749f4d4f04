# The memory that a process pool's worker shares with its process, and the calls that pass in it.
#
#     parent                                   child
#     post: writes the calls, sets `unclaimed`
#     deliver                            ->    answer: claims a call, makes it, writes its outcome
#     collect: reads up to `answered`                  and raises `answered`, until none is left
#     revoke: zeroes `unclaimed`         <-    deliver
#
# So whenever the child dies, the parent knows which calls have ended, which one was running, and
# which have not started. Nothing is locked, and no two children share anything. A side that has
# polled in vain sleeps on a socket, which also carries whatever is too large for this memory.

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
    pwq_atomic_u32 unclaimed, answered, stop_requested, was_interrupted
    uint32_t has_function, has_tuples, is_watched
    uint64_t busy_time
    Letter to_child, to_parent

cdef struct Record:  # followed by the name of the value's type, and then by a pickle
    uint8_t kind, is_error, name_length
    int64_t number  # the value, or the length of the pickle

MAILBOX_BYTES = sizeof(SharedMemory)


cdef cbool has_mail(void *letter) noexcept nogil:
    return pwq_load_u32(&(<Letter *>letter).state) == HAS_MAIL


cdef bint has_its_name(function) except -1:
    """Whether pickle would still find this function by its name."""
    return function.__globals__.get(function.__qualname__) is function


cdef class Mailbox:
    """One side's view. One thread uses it, but for `revoke`, `request_stop` and the properties."""

    cdef object memory
    cdef SharedMemory *shared
    cdef Letter *outgoing
    cdef Letter *incoming
    cdef Py_ssize_t read_at, written
    cdef readonly uint32_t collected
    cdef readonly bint is_in_call
    cdef list overflow  # the parts of the pickle that follows on the socket
    cdef pwq_spin spin
    # The last function and its pickle, since finding one by name costs as much as all the rest.
    cdef object function, pickled_function

    def __init__(self, memory, bint is_parent):
        self.memory = memoryview(memory)  # which keeps it from being closed
        if self.memory.readonly or self.memory.nbytes < MAILBOX_BYTES:
            raise ValueError("the memory cannot hold a mailbox")
        self.spin.yields = True
        self.shared = <SharedMemory *>PyMemoryView_GET_BUFFER(self.memory).buf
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
            self.read_at += sizeof(Record) + record.name_length + record.number
            return self.function
        function = self.read()
        if PyFunction_Check(function):
            self.function, self.pickled_function = function, pickled
        return function

    cdef bint write(self, value, bint may_overflow, list parts=None) except -1:
        """Returns False if the value does not fit. `parts` is given for an error."""
        cdef Record record = Record(AS_PICKLE, parts is not None, 0, 0)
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
        self.read_at = self.written = self.collected = 0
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
        pwq_store_relaxed_u32(&self.incoming.state, NO_MAIL)
        pwq_store_relaxed_u32(&self.shared.answered, 0)
        pwq_store_relaxed_u32(&self.shared.stop_requested, 0)
        pwq_store_u32(&self.shared.unclaimed, index - start)
        return index - start

    def revoke(self):
        """Keep the calls that have not started from starting, and return how many they are."""
        return pwq_exchange_u32(&self.shared.unclaimed, 0)

    def collect(self, bint is_over):
        """Return the new outcomes, and the places of the errors among them."""
        cdef list outcomes = [], errors = []
        cdef uint32_t answered = pwq_load_u32(&self.shared.answered)
        while self.collected < answered and (is_over or self.peek().kind != ON_SOCKET):
            is_error = self.peek().is_error
            self.collected += 1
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
    def unclaimed(self):
        return pwq_load_u32(&self.shared.unclaimed)

    def watch(self):
        """Have `busy_seconds` describe the posted calls, once they are over."""
        self.shared.is_watched = True

    @property
    def busy_seconds(self):
        return self.shared.busy_time / 1e9

    def request_stop(self):
        pwq_store_u32(&self.shared.stop_requested, 1)

    def note_interrupt(self):
        """Returns whether the present call had already been interrupted."""
        return pwq_exchange_u32(&self.shared.was_interrupted, 1)

    # For the child.

    cdef bint claim(self) noexcept:
        cdef uint32_t left = pwq_load_u32(&self.shared.unclaimed)
        while left and not pwq_cas_u32(&self.shared.unclaimed, &left, left - 1):
            pass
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
        cdef uint32_t answered = 0, generation = fork_generation
        cdef bint lacks_function = self.shared.has_function
        fn, self.read_at, stop_flag_of_process = None, 0, &self.shared.stop_requested
        pwq_store_u32(&self.incoming.state, NO_MAIL)
        cdef uint64_t began = pwq_os_now() if self.shared.is_watched else 0
        while not (self.is_full() or (answered and lacks_function)) and self.claim():
            try:
                try:
                    if lacks_function:
                        fn, lacks_function = self.read_function(), False
                finally:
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
        if began:
            self.shared.is_watched, self.shared.busy_time = False, pwq_os_now() - began
        self.deliver()


cdef int leave_if_forked(uint32_t generation) except -1:
    """A process that the task has forked must not answer for the worker."""
    return generation != fork_generation and os._exit(0)
