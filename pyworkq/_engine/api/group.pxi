# The way into a pool for a group's tasks, and the way out of its block.


cdef class GroupCaller:
    """A caller whose tasks join a group. Its subclass tells a policy how to wait."""

    def __cinit__(self, GroupState tasks not None, bint forgives=False):
        self.tasks, self.overseer = tasks, GroupCallback(tasks, forgives)

    cdef offer(self, ExecutorBase executor, policy, FutureBase future):
        self.overseer.oversee(future)
        try:
            if admit(executor._pyworkq_pool, future):
                self.tasks.show(future)
                return future
            chosen = self.through(policy, describe(future), executor._pyworkq_pool, executor, self)
            if chosen is future:
                self.tasks.show(future)
        except BaseException:
            cancel_future(future)  # which counts it out, unless it has started
            raise
        if pwq_load_u32(&self.tasks.is_stopped) and chosen.cancelled():
            raise CancelledError("the group has stopped")
        return chosen

    def through(self, submit, *args):
        """Return `submit(*args)`, a future that joins the group whoever has made it."""
        self.tasks.count_in()
        try:
            future = submit(*args)
            self.overseer.adopt(future)
        finally:
            self.tasks.count_out(None)
        return future


cdef class GroupBase:
    cdef readonly ExecutorBase _executor
    cdef readonly GroupState _tasks
    cdef GroupCaller thread_caller
    cdef GroupCaller loop_caller  # written once, before the group is open
    cdef unsigned long loop_thread

    def __cinit__(self, ExecutorBase executor not None, GroupCaller caller not None):
        pool_of(executor)
        self._executor, self._tasks, self.thread_caller = executor, caller.tasks, caller

    def _open_on_loop(self, GroupCaller caller not None):
        with cython.critical_section(self):
            if self.loop_caller is None and not self._tasks.is_open:
                self.loop_caller, self.loop_thread = caller, PyThread_get_thread_ident()
        self._tasks.open()

    cpdef GroupCaller _caller(self):
        """The one for this thread."""
        if self.loop_thread and self.loop_thread == PyThread_get_thread_ident():
            return self.loop_caller
        return self.thread_caller

    # In Python, Ctrl-C could strike between the block and the first line of these.

    def __enter__(self):
        self._tasks.open()
        return self

    def __exit__(self, kind, error, traceback):
        interruptions = isinstance(error, KeyboardInterrupt)
        while True:
            try:
                if error is not None:
                    self._tasks.fail(error)
                self._tasks.await_end(self._executor._pyworkq_pool)
                break
            except BaseException as interruption:
                interruptions += 1
                if interruptions > 1:
                    self._tasks.close()
                    raise
                error = interruption
        return self._conclude(*self._tasks.close())


cdef group_submit_entry(GroupBase group, PyObject **arguments, Py_ssize_t count, PyObject *names):
    if count == 0:
        raise TypeError("missing 1 required positional argument: 'fn'")
    fn, keywords = <object>arguments[0], None if names == NULL else <object>names
    caller = group._caller() if group.loop_thread else group.thread_caller
    if submit_is_overridden(group._executor):
        return caller.submit(group._executor, fn, *unpack_call(arguments + 1, count - 1, keywords))
    return submit_call(group._executor, caller, SUBMITTED, fn, arguments + 1, count - 1, keywords)


cdef group_execute_entry(GroupBase group, PyObject **arguments, Py_ssize_t count, PyObject *names):
    group_submit_entry(group, arguments, count, names)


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
    """Give the group class submit() and execute(), as add_native_methods does the executor's."""
    if not issubclass(group_class, GroupBase):
        raise TypeError("the class must derive from GroupBase")
    group_class.submit = PyDescr_NewMethod(<PyTypeObject *>group_class, &group_submit_definition)
    group_class.execute = PyDescr_NewMethod(<PyTypeObject *>group_class, &group_execute_definition)
    return group_class
