# The way into a pool for a group's tasks, and the way out of its block.


cdef class GroupBase:
    cdef readonly ExecutorBase _executor
    cdef readonly GroupState _state
    cdef Submission from_thread
    cdef Submission from_loop  # written once, before the group is open
    cdef unsigned long loop_thread

    def __cinit__(self, ExecutorBase executor not None):
        self._executor, self._state = executor, GroupState.__new__(GroupState, pool_of(executor))
        self.from_thread = Submission.__new__(Submission)
        self.from_thread.group = GroupCallback.__new__(GroupCallback, self._state, False)

    def _open_on_loop(self, Submission submission not None):
        submission = submission.replace(group=self.from_thread.group)
        with cython.critical_section(self):
            if self.from_loop is None and not self._state.is_open:
                self.from_loop, self.loop_thread = submission, PyThread_get_thread_ident()
        self._state.open()

    cpdef Submission _submission(self):
        """The one for this thread."""
        if self.loop_thread and self.loop_thread == PyThread_get_thread_ident():
            return self.from_loop
        return self.from_thread

    def _submit_forgiving(self, fn, *args):
        """As `submit`, for a task whose exception fails no group."""
        submission = self._submission().replace(group=GroupCallback(self._state, True))
        return submit_as(submission, self._executor, fn, args, {})

    def _conclude(self, failures, stopped_for_owner):
        """Hook: raise what the block should, or return True."""
        raise NotImplementedError

    # In Python, Ctrl-C could strike between the block and the first line of these.

    def __enter__(self):
        self._state.open()
        return self

    def __exit__(self, kind, error, traceback):
        interruptions = isinstance(error, KeyboardInterrupt)
        while True:
            try:
                if error is not None:
                    self._state.fail(error)
                if not self._state.leave():
                    sleep_through(self._state, NULL, PWQ_FOREVER)
                break
            except BaseException as interruption:
                interruptions += 1
                if interruptions > 1:
                    self._state.close()
                    raise
                error = interruption
        return self._conclude(*self._state.close())


cdef inline submit_in_group(
    GroupBase group, uint8_t origin, PyObject **arguments, Py_ssize_t count, PyObject *names
):
    if count == 0:
        raise TypeError("missing 1 required positional argument: 'fn'")
    fn, keywords = <object>arguments[0], None if names == NULL else <object>names
    submission = group._submission() if group.loop_thread else group.from_thread
    if submit_is_overridden(group._executor) or (origin == UNREAD and stdlib_submit_is_wrapped()):
        args, kwargs = unpack_call(arguments + 1, count - 1, keywords)
        submission = submission.replace(discards_result=origin == UNREAD)
        return submit_as(submission, group._executor, fn, args, kwargs)
    return submit_call(group._executor, submission, origin, fn, arguments + 1, count - 1, keywords)


cdef group_submit_entry(GroupBase group, PyObject **arguments, Py_ssize_t count, PyObject *names):
    return submit_in_group(group, SUBMITTED, arguments, count, names)


cdef group_execute_entry(GroupBase group, PyObject **arguments, Py_ssize_t count, PyObject *names):
    submit_in_group(group, UNREAD, arguments, count, names)


cdef PyMethodDef group_submit_definition = PyMethodDef(
    b"submit", <void *>group_submit_entry, METH_FASTCALL | METH_KEYWORDS,
    b"submit($self, fn, /, *args, **kwargs)\n--\n\n"
    b"As the pool's `submit`. Raises `CancelledError` once the group has stopped.",
)
cdef PyMethodDef group_execute_definition = PyMethodDef(
    b"execute", <void *>group_execute_entry, METH_FASTCALL | METH_KEYWORDS,
    b"execute($self, fn, /, *args, **kwargs)\n--\n\n"
    b"As `submit`, without a future. The group's block raises its exception.",
)


def add_group_methods(type group_class not None):
    return add_methods(group_class, GroupBase, &group_submit_definition, &group_execute_definition)
