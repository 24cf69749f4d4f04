# wait() and as_completed(). With any future that is not ours, the stdlib's do the work.


cdef bint all_are_ours(futures) except -1:
    if threads_are_green():  # a native wait would stop every greenlet
        return False
    for future in futures:
        if not isinstance(future, FutureBase):
            return False
        if pwq_task_state(&(<FutureBase>future).task) & NOT_YET_NOTIFIED:
            return False
    return True


cdef inline bint ends_the_wait(FutureBase future, bint only_failure) except -1:
    cdef uint32_t phase = phase_of(future)
    if only_failure:
        return phase == PWQ_FINISHED and exception_of(future) is not None
    return phase & PWQ_DONE != 0


cdef int await_first(futures, bint only_failure, uint64_t deadline) except -1:
    """Wait until one future ends or, with `only_failure`, until one fails or all have ended."""
    for future in futures:
        if ends_the_wait(<FutureBase>future, only_failure):
            return 0
    cdef Waiter waiter = Waiter()
    try:
        ended = sort_out(list(futures), waiter)
        while not any([ends_the_wait(<FutureBase>each, only_failure) for each in ended]):
            if not (waiter.pending and (ended := waiter.take(deadline))):
                break
    finally:
        waiter.leave()
    return 0


def wait(fs, timeout=None, return_when="ALL_COMPLETED"):
    """Wait for futures, and return the named pair of sets `(done, not_done)`.

    `return_when` is `ALL_COMPLETED`, `FIRST_COMPLETED` or `FIRST_EXCEPTION`. After `timeout`
    seconds it returns what it has. Takes any `concurrent.futures.Future`.
    """
    cdef list in_order = list(fs)
    cdef set futures = set(in_order)
    cdef set done = set()
    if not all_are_ours(in_order):
        return stdlib_base.wait(futures, timeout, return_when)

    cdef uint64_t deadline = deadline_after(timeout)
    if return_when == "ALL_COMPLETED":
        # Last first: tasks end roughly in order, so this usually sleeps once. But a worker may
        # have to lend its place to each task of its own pool in turn, before any other can end.
        pool = this_threads_pool()
        own = [] if pool is None else [each for each in in_order if is_with_workers_of(each, pool)]
        for future in own + in_order[::-1]:
            if not await_future(<FutureBase>future, deadline):
                break
        else:
            return stdlib_base.DoneAndNotDoneFutures(futures, done)
    elif return_when in ("FIRST_COMPLETED", "FIRST_EXCEPTION"):
        awaited = futures if this_threads_worker == NULL else dict.fromkeys(in_order)
        await_first(awaited, return_when == "FIRST_EXCEPTION", deadline)
    else:
        return stdlib_base.wait(futures, timeout, return_when)

    for future in in_order:
        if phase_of(<FutureBase>future) & PWQ_DONE:
            done.add(future)
    futures -= done
    return stdlib_base.DoneAndNotDoneFutures(done, futures)


def as_completed(fs, timeout=None):
    """Yield each of the futures once, as it ends. Takes any `concurrent.futures.Future`.

    Raises `TimeoutError` if some are unfinished `timeout` seconds after iteration began.
    """
    cdef uint64_t deadline = deadline_after(timeout)
    cdef list ended = list(fs)
    fs = None
    if not all_are_ours(ended):
        iterator = stdlib_base.as_completed(ended, timeout)
        ended = None
        yield from iterator
        return

    cdef Waiter waiter = Waiter()
    cdef set pending = waiter.pending
    try:
        ended = sort_out(ended, waiter)
        total = len(ended) + len(pending)
        while True:
            ended.reverse()
            while ended:
                yield ended.pop()  # keeps no reference to a future that it has yielded
            if not pending:
                return
            ended = waiter.take(deadline)
            if not ended:
                raise TimeoutError(f"{len(pending)} (of {total}) futures unfinished")
    finally:
        waiter.leave()


cdef list sort_out(list futures, Waiter waiter):
    """Return the futures that have ended, without repeats, and follow the others."""
    cdef set seen = set()
    cdef list ended = []
    for future in futures:
        if future in seen or future in waiter.pending:
            continue
        if not waiter.follow(<FutureBase>future):
            seen.add(future)
            ended.append(future)
    return ended
