# parallel_for: a loop as a callable, and one run of it. csrc/native/loop.h shares out the work.

# A pool with a very high maximum should not start that many threads for one loop.
cdef uint32_t LARGEST_TEAM = max(32, os.cpu_count() or 1)
cdef uint64_t LARGEST_LOOP = 2**63 - 1


@cython.final
cdef class LoopCall(PinningCall):
    cdef pwq_loop *loop
    cdef uint32_t generation
    cdef pwq_operation operation
    cdef bint is_python

    cdef result(self):
        if self.operation == PWQ_NO_REDUCTION:
            return None
        return value_of_total(pwq_loop_total(self.loop), self.operation, self)

    cdef int take_part(self, FutureBase future, PoolState pool) except -1:
        if may_be_participant_of(<Pool>pool, self.is_python):
            participate(self.loop, future, <Pool>pool)
        return 0

    cdef void release(self) noexcept:
        if self.generation == fork_generation:  # after a fork, the pool's locks may stay held
            pwq_loop_withdraw_helpers(self.loop)
        PinningCall.release(self)

    def __dealloc__(self):
        if self.loop != NULL:
            pwq_loop_release(self.loop)


@cython.final
cdef class Loop(NamedCallable):
    """The task of a parallel_for. Called with `(n, *args)`, it runs the loop on this thread."""

    cdef NativeFunction body
    cdef pwq_loop_options options

    def __cinit__(self, NativeFunction body not None):
        cdef int i
        for i in range(2):
            if body.parameter_types[i].kind not in (KIND_SIGNED, KIND_UNSIGNED):
                raise TypeError(
                    f"parallel_for needs a function of two integers, start and stop, and then any "
                    f"others, but {body.__name__}() is {body.described}"
                )
        self.body, self.__name__, self.takes_pointers = body, body.loop_name, body.takes_pointers
        self.options.team, self.options.watch = 1, pwq_watch(begin_watch, end_watch)

    cdef NativeCall prepare(self, PyObject **arguments, Py_ssize_t positional, keywords):
        cdef uint64_t words[PWQ_MAX_ARGUMENTS]
        cdef const ValueType *types = self.body.parameter_types
        cdef uint64_t largest = min(types[0].largest, types[1].largest, LARGEST_LOOP)
        if positional == 0:
            raise TypeError("a loop needs its number of iterations")
        size = PyNumber_Index(<object>arguments[0])
        if not 0 <= size <= largest:
            raise OverflowError(f"n must be from 0 to {largest} for {self.body.described}")
        if size == 0 and self.options.reduction.operation in (PWQ_MIN, PWQ_MAX):
            raise ValueError("n must be > 0 for reduce='min' or 'max': an empty loop has neither")
        ensure_unraisable_hook()
        cdef LoopCall call = LoopCall.__new__(LoopCall)
        words[0] = words[1] = 0
        self.body.convert(2, arguments + 1, positional - 1, keywords, words, call)
        call.loop = pwq_loop_create(&self.body.function, words, size, &self.options)
        if call.loop == NULL:
            raise MemoryError()
        call.native, call.generation = <pwq_native *>call.loop, fork_generation
        call.operation, call.is_python = self.options.reduction.operation, self.body.is_python
        return call


def submit_loop(ExecutorBase executor not None, body, tuple args not None, chunk, reduce):
    """`args` starts with the number of iterations. `chunk` is zero for the default."""
    if not isinstance(body, NativeFunction):
        raise TypeError(
            f"parallel_for needs a function from pyworkq.native(), not {type(body).__name__}"
        )
    pool = pool_of(executor)
    cdef Loop loop = Loop.__new__(Loop, body)
    loop.options.chunk = min(chunk, <object>LARGEST_LOOP)
    loop.options.team = min(pwq_load_u32(&pool.shared.max_workers), LARGEST_TEAM)
    loop.options.reduction = reduction_for(loop.body, reduce)
    loop.options.expects_participant = may_be_participant_of(pool, loop.body.is_python)
    task = create_task(executor._pyworkq_handle, False, loop, items_of(args), len(args), None)
    future = offer(executor, executor._pyworkq_policy, None, task)
    if isinstance(future, FutureBase):
        queue_helpers(<FutureBase>future, loop)
    return future


cdef int queue_helpers(FutureBase future, Loop loop) except -1:
    """Queue helpers in the pool that took the loop. A policy may have moved, run or dropped it."""
    cdef pwq_hazards *mine = my_hazards()
    with cython.critical_section(future):
        if future.fn is not loop or future.task.native == NULL:
            return 0
        if not pwq_task_state(&future.task) & (PWQ_QUEUED | PWQ_RUNNING):
            return 0
        pool = <Pool>future.handle.pool
        pwq_loop_queue_helpers((<LoopCall>future.context).loop, pool.shared, mine)
    return grow_for(pool, future)
