# The readings that an observer cannot take from Python code. Most are here not for speed but to
# decide when the GIL changes hands, which in Python code can happen at any instruction.

from cpython.version cimport PY_VERSION_HEX
from libc.stdio cimport FILE, fclose, fopen, fread

import time

cdef extern from *:
    """
    #if !defined(Py_GIL_DISABLED)
    #define wq_pause_other_threads() 1
    #define wq_resume_other_threads()
    #elif PY_VERSION_HEX >= 0x030E0000
    /* Exported by CPython, but declared only in its internal headers. */
    PyAPI_FUNC(void) _PyEval_StopTheWorld(PyInterpreterState *);
    PyAPI_FUNC(void) _PyEval_StartTheWorld(PyInterpreterState *);
    #define wq_pause_other_threads() (_PyEval_StopTheWorld(PyInterpreterState_Get()), 1)
    #define wq_resume_other_threads() _PyEval_StartTheWorld(PyInterpreterState_Get())
    #else
    /* Free-threaded 3.13 does not export them. */
    #define wq_pause_other_threads() 0
    #define wq_resume_other_threads()
    #endif

    #ifdef Py_GIL_DISABLED
    #define wq_is_locked(object) ((object)->ob_mutex._bits & 1)
    #else
    #define wq_is_locked(object) 0
    #endif

    static PyObject *wq_caller_of(PyObject *frame) {
        PyObject *caller = (PyObject *)PyFrame_GetBack((PyFrameObject *)frame);
        return caller || PyErr_Occurred() ? caller : Py_NewRef(Py_None);
    }
    """
    ctypedef struct PyFrameObject
    int PyFrame_GetLineNumber(PyFrameObject *frame)
    int PyFrame_GetLasti(PyFrameObject *frame)
    object code_of "(PyObject *)PyFrame_GetCode"(PyFrameObject *frame)
    object wq_caller_of(object frame)
    bint wq_is_locked(object candidate)
    bint wq_pause_other_threads()
    void wq_resume_other_threads()
    int PyGC_Disable()
    int PyGC_Enable()


cdef tuple counts_and_sum(pwq_histogram *histogram):
    cdef dict counts = {}
    cdef uint32_t bucket
    cdef uint64_t count
    for bucket in range(<uint32_t>PWQ_HISTOGRAM_BUCKETS):
        count = pwq_load_u64(&histogram.counts[bucket])
        if count:
            counts[pwq_histogram_middle(bucket)] = count
    return counts, pwq_load_u64(&histogram.sum)


def timing_counts(Pool pool not None):
    """Return ({a bucket's middle: tasks}, sum) for the waits and for the runs, in nanoseconds."""
    cdef pwq_timings *timings = &pool.shared.timings
    return [counts_and_sum(&timings.waits), counts_and_sum(&timings.runs)]


def read_kernel_file(bytes path not None):
    """Return a file of /proc or /sys, or b"" if it cannot be read.

    Keeps the GIL: beside busy threads, each of open, read and close would queue for it again.
    """
    cdef char[4096] chunk
    cdef size_t length = sizeof(chunk)
    cdef list chunks = []
    cdef FILE *file = fopen(path, "rb")
    if file == NULL:
        return b""
    try:
        while length == sizeof(chunk):
            length = fread(chunk, 1, sizeof(chunk), file)
            chunks.append(chunk[:length])
    finally:
        fclose(file)
    return b"".join(chunks)


cdef struct FileRequest:
    const char *path
    char *content
    size_t length


def read_gil_sharing():
    """Return the `fair_totals` of fair_gil.h, with times in seconds."""
    cdef fair_totals totals = fair_read_totals()
    return totals.computing / 1e9, totals.shortened / 1e9, totals.intervals


def seconds_rested(unsigned long ident):
    """Return how long a worker's thread has waited for its turn to compute."""
    return fair_time_rested(ident) / 1e9


def read_kernel_files(list requests not None):
    """Return the start of each file in a list of (path, length), or b"" if it cannot be read.

    Lets go of the GIL once, for all. Were it held, every thread would soon be seen waiting for it.
    """
    cdef list buffers = [(<bytes?>path, bytearray(length)) for path, length in requests]
    cdef Py_ssize_t index, count = len(buffers)
    cdef bytearray storage = bytearray(count * sizeof(FileRequest))
    cdef FileRequest *files = <FileRequest *><char *>storage
    cdef FILE *file
    for index, (path, content) in enumerate(buffers):
        files[index] = FileRequest(<bytes>path, <bytearray>content, len(content))
    with nogil:
        for index in range(count):
            file = fopen(files[index].path, "rb")
            if file == NULL:
                files[index].length = 0
            else:
                files[index].length = fread(files[index].content, 1, files[index].length, file)
                fclose(file)
    return [files[index].content[:files[index].length] for index in range(count)]


cdef list paused_stack(frame, list frames):
    """Takes no lock that a paused thread may hold, and runs no Python code.

    Before 3.14.4, a thread can be paused with a critical section's lock that was handed to it as it
    slept (CPython's gh-144513). So this looks up no attribute, which can take the lock of all
    types, and ends at a locked frame. `f_code` would also run audit hooks.
    """
    cdef list stack = []
    cdef int line
    while frame is not None and not wq_is_locked(frame):
        frames.append(frame)
        code = code_of(<PyFrameObject *>frame)
        line = PyFrame_GetLineNumber(<PyFrameObject *>frame)
        offset = PyFrame_GetLasti(<PyFrameObject *>frame)
        stack.append((code, None if line < 0 else <object>line, offset))
        frame = wq_caller_of(frame)
    return stack


def thread_stacks(list idents not None):
    """Return {ident: [(code, line, offset), ...]} for those threads, innermost call first.

    `offset` is that of the instruction in progress.
    """
    cdef dict stacks = {}
    # A frame that has returned owns its locals, whose finalizers must not run during the pause.
    cdef list frames = []
    cdef dict innermost
    # 3.11 can collect in any allocation, even under the lock that sys._current_frames() holds.
    cdef bint collector_was_on = PY_VERSION_HEX < 0x030C0000 and PyGC_Disable()
    try:
        innermost = sys._current_frames()
        # Without a GIL, reading the frames of a running thread can crash.
        if not wq_pause_other_threads():
            return stacks
        try:
            for ident in idents:
                stacks[ident] = paused_stack(innermost.get(ident), frames)
        finally:
            wq_resume_other_threads()
    finally:
        if collector_was_on:
            PyGC_Enable()
    return stacks


@cython.final
cdef class CollectorTimer:
    """An entry for gc.callbacks that adds up collections. Only one collection runs at a time.

    A callback in Python would hand over the GIL as a pause ends, and count its wait as pause.
    """

    cdef readonly long collections
    cdef readonly double seconds, cpu_seconds, longest
    cdef double started, started_cpu
    cdef bint collecting

    def __call__(self, phase, info):
        cdef double now = monotonic(), now_cpu = time.thread_time()
        if phase == "start":
            self.started, self.started_cpu, self.collecting = now, now_cpu, True
        elif self.collecting:
            self.collecting = False
            self.collections += 1
            self.seconds += now - self.started
            self.cpu_seconds += now_cpu - self.started_cpu
            self.longest = max(self.longest, now - self.started)
