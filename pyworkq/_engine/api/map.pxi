# Executor.map(): one task for each item, and the results in order.

cdef enum:
    SUBMITS_BETWEEN_SWITCHES = 256


@cython.final
@cython.internal
cdef class MapSource:
    """Submits the calls of one map(), through the executor's `submit` if that is overridden."""

    cdef ExecutorBase executor
    cdef object fn, override
    cdef object items  # of arguments if `single`, otherwise of tuples of them
    cdef bint single
    cdef list errors  # what ended the refills, to be raised after the results before it

    cdef submit(self, item):
        cdef PyObject *argument = <PyObject *>item
        if self.override is not None:
            return self.override(self.fn, item) if self.single else self.override(self.fn, *item)
        if self.single:
            return submit_for_this_thread(self.executor, SUBMITTED, self.fn, &argument, 1, None)
        return submit_for_this_thread(
            self.executor, SUBMITTED, self.fn, items_of(item), PyTuple_GET_SIZE(item), None
        )

    cdef bint feed(self, list futures, Py_ssize_t count) except -1:
        """Add up to `count` futures, or all for -1. Returns False at the end of the items."""
        for item in self.items:
            futures.append(self.submit(item))
            count -= 1
            if count == 0:
                return True
            if count % SUBMITS_BETWEEN_SWITCHES == 0:
                allow_switch_and_signals()
        return False

    cdef int refill(self, list futures) except -1:
        try:
            if self.items is None or self.feed(futures, 1):
                return 0
        except Exception as error:
            self.errors = [error]
        self.executor = self.fn = self.override = self.items = None
        return 0


def map_tasks(ExecutorBase executor not None, fn, tuple iterables, timeout, buffersize, refusal):
    cdef uint64_t deadline = deadline_after(timeout)
    cdef list futures = []
    cdef MapSource source = MapSource.__new__(MapSource)
    source.executor, source.fn, source.single = executor, fn, len(iterables) == 1
    source.items = iter(iterables[0]) if source.single else zip(*iterables)
    submit, plain = executor.submit, our_submit.__get__(executor)
    if type(submit) is not type(plain) or submit != plain:  # a proxy equals what it wraps
        source.override = submit
    try:
        more = source.feed(futures, -1 if buffersize is None else min(buffersize, sys.maxsize))
    except refusal:
        cancel_all(futures)  # nobody can get their results
        raise
    return results_in_order(futures, source if more else None, deadline)


def results_in_order(list due, MapSource source, uint64_t deadline):
    # `due` is a stack, so that nothing keeps a result that has been yielded.
    cdef list later = []
    due.reverse()
    try:
        while due:
            yield next_result(due, later, source, deadline)
            if not due:
                due, later = later, due
                due.reverse()
        if source is not None and source.errors:
            raise source.errors.pop()
    finally:
        cancel_all(due[::-1] + later)
        due = later = source = None


cdef inline next_result(list due, list later, MapSource source, uint64_t deadline):
    result = await_result(due[-1], deadline)
    due.pop()
    if source is not None:
        source.refill(later)  # only now, so that a buffer which fits the room is never refused
    return result


cdef inline await_result(future, uint64_t deadline):
    if type(future) is not future_type or stdlib_future_is_patched():
        if deadline == PWQ_FOREVER:
            return future.result()
        return future.result((<double>deadline - <double>pwq_os_now()) / PWQ_SECOND)
    if not pwq_task_done(&(<FutureBase>future).task):
        await_or_raise(<FutureBase>future, deadline)
    return result_of(<FutureBase>future)


cdef int cancel_all(list futures) except -1:
    for future in futures:
        future.cancel()
    return 0
