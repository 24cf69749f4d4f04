# Executor.map(): one task for each item, and the results in order.

cdef enum:
    SUBMITS_BETWEEN_BREATHS = 256


@cython.final
@cython.internal
cdef class Feeder:
    """Submits the calls of one map(), through the executor's `submit` if that is overridden."""

    cdef Submitter executor
    cdef object fn, override
    cdef object items  # of arguments if `single`, otherwise of tuples of them
    cdef bint single
    cdef list errors  # what ended the refills, to be raised after the results before it

    cdef submit(self, item):
        cdef PyObject *argument = <PyObject *>item
        if self.override is not None:
            return self.override(self.fn, item) if self.single else self.override(self.fn, *item)
        if self.single:
            return submit_call(self.executor, self.fn, &argument, 1, None)
        return submit_call(self.executor, self.fn, items_of(item), PyTuple_GET_SIZE(item), None)

    cdef bint feed(self, list futures, Py_ssize_t count) except -1:
        """Add up to `count` futures, or all for -1. Returns False at the end of the items."""
        for item in self.items:
            futures.append(self.submit(item))
            count -= 1
            if count == 0:
                return True
            if count % SUBMITS_BETWEEN_BREATHS == 0:
                let_interpreter_breathe()
        return False

    cdef int refill(self, list futures) except -1:
        try:
            if self.items is None or self.feed(futures, 1):
                return 0
        except Exception as error:
            self.errors = [error]
        self.executor = self.fn = self.override = self.items = None
        return 0


def map_tasks(Submitter executor not None, fn, tuple iterables not None, timeout, buffersize):
    cdef uint64_t deadline = deadline_after(timeout)
    cdef list futures = []
    cdef Feeder feeder = Feeder.__new__(Feeder)
    feeder.executor, feeder.fn, feeder.single = executor, fn, len(iterables) == 1
    feeder.items = iter(iterables[0]) if feeder.single else zip(*iterables)
    submit, plain = executor.submit, our_submit.__get__(executor)
    if type(submit) is not type(plain) or submit != plain:  # a proxy equals what it wraps
        feeder.override = submit
    try:
        more = feeder.feed(futures, -1 if buffersize is None else min(buffersize, sys.maxsize))
    except RejectedExecutionError:
        cancel_all(futures)  # nobody can get their results
        raise
    return results_in_order(futures, feeder if more else None, deadline)


def results_in_order(list due, Feeder feeder, uint64_t deadline):
    # `due` is a stack, so that nothing keeps a result that has been yielded.
    cdef list later = []
    due.reverse()
    try:
        while due:
            yield next_result(due, later, feeder, deadline)
            if not due:
                due, later = later, due
                due.reverse()
        if feeder is not None and feeder.errors:
            raise feeder.errors.pop()
    finally:
        cancel_all(due[::-1] + later)
        due = later = feeder = None


cdef inline next_result(list due, list later, Feeder feeder, uint64_t deadline):
    result = await_result(due[-1], deadline)
    due.pop()
    if feeder is not None:
        feeder.refill(later)  # only now, so that a buffer which fits the room is never refused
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
