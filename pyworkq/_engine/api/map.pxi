# Executor.map(): one task for each item, and the results in order or as they come.

cdef enum:
    SUBMITS_BETWEEN_SWITCHES = 256


@cython.final
@cython.internal
cdef class Tripwire:
    """A done callback that notes a failure."""

    cdef pwq_atomic_u32 tripped

    def __call__(self, future):
        if not future.cancelled() and future.exception() is not None:
            pwq_store_u32(&self.tripped, 1)


@cython.final
@cython.internal
cdef class MapSource:
    """Submits the calls of one map(), through `override` unless that is the executor's own way."""

    cdef ExecutorBase executor
    cdef object fn, override, watch
    cdef object items  # of arguments if `single`, otherwise of tuples of them
    cdef bint single
    cdef Tripwire tripwire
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

    cdef submit_and_watch(self, item):
        future = self.submit(item)
        if self.watch is not None:
            self.watch(future)
        if self.tripwire is not None:
            future.add_done_callback(self.tripwire)
        return future

    cdef inline bint has_tripped(self) noexcept:
        return self.tripwire is not None and pwq_load_u32(&self.tripwire.tripped) != 0

    cdef bint feed(self, list futures, Py_ssize_t count, list results) except -1:
        """Add up to `count` futures, or all for -1. Returns False if there will be no more.

        Given `results`, the first futures make way for their results as they finish.
        """
        cdef bint is_plain = self.watch is None and self.tripwire is None
        for item in self.items:
            futures.append(self.submit(item) if is_plain else self.submit_and_watch(item))
            if not is_plain and self.has_tripped():
                break
            count -= 1
            if count == 0:
                return True
            if results is not None:
                gather_one(futures, results)
            if count % SUBMITS_BETWEEN_SWITCHES == 0:
                allow_switch_and_signals()
        return False

    cdef inline refill(self):
        """Return one more future, or None if there will be no more."""
        try:
            if self.items is not None and not self.has_tripped():
                for item in self.items:
                    return self.submit_and_watch(item)
        except Exception as error:
            self.errors = [error]
        self.executor = self.fn = self.override = self.items = None
        return None


cdef inline int gather_one(list futures, list results) except -1:
    """One for each submit, whose future then takes this one's memory. Fresh pages cost more."""
    cdef Py_ssize_t first = len(results)
    future = futures[first]
    if type(future) is future_type and pwq_task_done(&(<FutureBase>future).task):
        if phase_of(<FutureBase>future) == PWQ_FINISHED and not (<FutureBase>future).failed:
            if not stdlib_future_is_patched():
                results.append((<FutureBase>future).outcome)
                futures[first] = None
    return 0


cdef inline await_result(future, uint64_t deadline, bint returns_errors):
    if type(future) is not future_type or stdlib_future_is_patched():
        timeout = () if deadline == PWQ_FOREVER else (seconds_until(deadline),)
        error = future.exception(*timeout) if returns_errors else None
        return future.result(*timeout) if error is None else error
    if not pwq_task_done(&(<FutureBase>future).task):
        await_or_raise(<FutureBase>future, deadline)
    if returns_errors and phase_of(future) == PWQ_FINISHED and (<FutureBase>future).failed:
        return (<FutureBase>future).outcome
    return result_of(<FutureBase>future)


cdef int cancel_all(list futures) except -1:
    return call_for_each(futures, cancel_unwanted, None)


def results_in_order(
    list results, list due, MapSource source, uint64_t deadline, bint returns_errors
):
    # Stacks, so that nothing keeps a result that has been yielded.
    cdef list later = []
    results.reverse()
    due.reverse()
    try:
        while results:
            yield results.pop()
        while due:
            yield next_result(due, later, source, deadline, returns_errors)
            if not due:
                due, later = later, due
                due.reverse()
        if source is not None and source.errors:
            raise source.errors.pop()
    finally:
        cancel_all(due[::-1] + later)
        results = due = later = source = None


cdef inline next_result(
    list due, list later, MapSource source, uint64_t deadline, bint returns_errors
):
    result = await_result(due[-1], deadline, returns_errors)
    due.pop()
    # Only now, so that a buffer which fits the room is never refused.
    if source is not None and (future := source.refill()) is not None:
        later.append(future)
    return result


@cython.final
@cython.internal
cdef class Arrivals:
    """The futures of an unordered map, in the order in which they end."""

    cdef Waiter waiter
    cdef list due  # a stack of those that have ended
    cdef dict foreign  # by the future of ours that ends with each

    def __cinit__(self):
        self.waiter, self.due, self.foreign = Waiter(), [], {}

    cdef inline int expect(self, future) except -1:
        # A policy may return one future for several items.
        if type(future) is not future_type or (
            pwq_task_state(&(<FutureBase>future).task) & (PWQ_WATCHED | PWQ_DONE)
            and future in self.waiter.pending
        ):
            original, future = future, future_type()
            future._task_in = functools.partial(task_of_proxy, original)
            self.foreign[future] = original
            original.add_done_callback(functools.partial(end_proxy, future))
        if not self.waiter.follow(<FutureBase>future):
            self.waiter.pending.add(future)
            self.waiter.add(<FutureBase>future)
        return 0

    cdef next_result(self, MapSource source, uint64_t deadline, bint returns_errors):
        if not self.due:
            self.due = self.waiter.take(deadline)
            if not self.due:
                raise TimeoutError()
            self.due.reverse()
        future = self.due.pop()
        if self.foreign:
            future = self.foreign.pop(future, future)
        result = await_result(future, PWQ_FOREVER, returns_errors)
        if source is not None and (future := source.refill()) is not None:
            self.expect(future)
        return result

    cdef int cancel(self) except -1:
        futures = [self.foreign.get(each, each) for each in self.waiter.pending]
        self.waiter.leave()
        return cancel_all(futures)


def task_of_proxy(original, PoolState pool):
    if not is_with_workers_of(original, pool):
        return None
    return original._task_in(pool) if (<FutureBase>original).origin == HAND_MADE else original


def end_proxy(FutureBase proxy not None, _original):
    finish_unstarted(proxy, None, False)


def results_as_they_come(
    Arrivals arrivals not None, MapSource source, uint64_t deadline, bint returns_errors
):
    try:
        while arrivals.due or arrivals.waiter.pending:
            yield arrivals.next_result(source, deadline, returns_errors)
        if source is not None and source.errors:
            raise source.errors.pop()
    finally:
        arrivals.cancel()
        arrivals = source = None


def map_tasks(
    ExecutorBase executor not None, submit, fn, tuple iterables not None, timeout, buffersize,
    bint returns_errors, refusal, bint ordered=True, watch=None,
):
    """Submit the first calls, and return the iterator. `watch` is called with each future."""
    if buffersize is not None and not isinstance(buffersize, int):
        raise TypeError("buffersize must be an integer or None")
    if buffersize is not None and buffersize < 1:
        raise ValueError("buffersize must be None or > 0")
    cdef uint64_t deadline = deadline_after(timeout)
    cdef list futures = [], results = []
    cdef MapSource source = MapSource.__new__(MapSource)
    source.executor, source.fn, source.single = executor, fn, len(iterables) == 1
    source.items, source.watch = iter(iterables[0]) if source.single else zip(*iterables), watch
    if submit_is_overridden(executor):
        plain = None
    else:
        plain = type(executor).submit.__get__(executor)
    if type(submit) is not type(plain) or submit != plain:  # a proxy equals what it wraps
        source.override = submit
    if executor._pyworkq_pool is not None and executor._pyworkq_pool.blocks and not returns_errors:
        source.tripwire = Tripwire()  # or the error would wait until all the input had been run
    try:
        if buffersize is None:
            more = source.feed(futures, -1, results if ordered else None)
        else:
            more = source.feed(futures, min(buffersize, sys.maxsize), None)
    except refusal:
        cancel_all(futures[len(results):])  # nobody can get their results
        raise
    if ordered:
        del futures[:len(results)]
        return results_in_order(
            results, futures, source if more else None, deadline, returns_errors
        )
    cdef Arrivals arrivals = Arrivals()
    for future in futures:
        arrivals.expect(future)
    return results_as_they_come(arrivals, source if more else None, deadline, returns_errors)
