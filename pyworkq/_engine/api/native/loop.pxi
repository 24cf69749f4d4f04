# parallel_for: a loop as a callable, and one run of it. csrc/native/loop.h shares out the work.

# A pool with a very high maximum should not start that many threads for one loop.
cdef uint32_t LARGEST_TEAM = max(32, os.cpu_count() or 1)
cdef uint64_t LARGEST_LOOP = 2**63 - 1


cdef struct NativeLoopState:
    pwq_native native  # first, so that a native task is its NativeLoopState
    pwq_loop *loop


cdef void run_loop(pwq_native *native) noexcept nogil:
    pwq_loop_lead((<NativeLoopState *>native).loop)


cdef void expect_participant(pwq_native *native) noexcept nogil:
    pwq_loop_expect_participant((<NativeLoopState *>native).loop)


@cython.final
cdef class LoopCall(NativeCall):
    cdef Pin *pins
    cdef NativeLoopState call
    cdef uint32_t generation
    cdef pwq_operation operation
    cdef ValueType result_type
    cdef bint is_python

    cdef result(self):
        if self.operation == PWQ_NO_REDUCTION:
            return None
        return value_of_total(pwq_loop_total(self.call.loop), self.operation, &self.result_type)

    cdef int take_part(self, FutureBase future, PoolState pool) except -1:
        if may_be_participant_of(<Pool>pool, self.is_python):
            visit_loop(self.call.loop, future, <Pool>pool)
        return 0

    cdef void release(self) noexcept:
        if self.generation == fork_generation:  # after a fork, the pool's locks may stay held
            pwq_loop_dismiss(self.call.loop)
        release_pins(&self.pins)

    def __dealloc__(self):
        if self.call.loop != NULL:
            pwq_loop_release(self.call.loop)
        release_pins(&self.pins)


@cython.final
cdef class Loop(NativeCallable):
    """The task of a parallel_for. Called with `(n, *args)`, it runs the loop on this thread."""

    cdef NativeFunction body
    cdef uint64_t chunk  # zero: the loop chooses
    cdef uint32_t team
    cdef pwq_reduction reduction
    cdef bint expects_participant

    def __cinit__(self, NativeFunction body not None):
        cdef int i
        for i in range(2):
            if body.parameter_types[i].kind not in (KIND_SIGNED, KIND_UNSIGNED):
                raise TypeError(
                    f"parallel_for needs a function of two integers, start and stop, and then any "
                    f"others, but {body.__name__}() is {body.described}"
                )
        self.body, self.team, self.takes_pointers = body, 1, body.takes_pointers

    def __getattr__(self, name):
        if name in ("__name__", "__qualname__"):
            return f"parallel_for({self.body.__name__})"
        raise AttributeError(f"'Loop' object has no attribute {name!r}")

    def __call__(self, *args, **kwargs):
        return call_here(self, args, kwargs)

    cdef NativeCall prepare(self, PyObject **arguments, Py_ssize_t positional, keywords):
        cdef uint64_t words[PWQ_MAX_ARGUMENTS]
        cdef const ValueType *types = self.body.parameter_types
        cdef uint64_t largest = min(types[0].largest, types[1].largest, LARGEST_LOOP)
        if positional == 0:
            raise TypeError("a loop needs its number of iterations")
        size = PyNumber_Index(<object>arguments[0])
        if not 0 <= size <= largest:
            raise OverflowError(f"n must be from 0 to {largest} for {self.body.described}")
        if size == 0 and self.reduction.operation in (PWQ_MIN, PWQ_MAX):
            raise ValueError("n must be > 0 for reduce='min' or 'max': an empty loop has neither")
        ensure_unraisable_hook()
        cdef LoopCall call = LoopCall.__new__(LoopCall)
        words[0] = words[1] = 0
        self.body.convert(2, arguments + 1, positional - 1, keywords, words, &call.pins)
        call.call.loop = pwq_loop_create(
            &self.body.function, words, size, self.chunk, self.team, self.reduction
        )
        if call.call.loop == NULL:
            raise MemoryError()
        call.generation = fork_generation
        call.operation, call.result_type = self.reduction.operation, self.body.result_type
        call.is_python = self.body.is_python
        call.call.native.run = run_loop
        if self.expects_participant:
            call.call.native.linger = expect_participant
        call.native = &call.call.native
        pwq_loop_watch(call.call.loop, pwq_watch(call.native, begin_watch, end_watch))
        return call


def submit_loop(ExecutorBase executor not None, body, tuple args not None, chunk, reduce):
    """`args` starts with the number of iterations. `chunk` is zero for the default."""
    if not isinstance(body, NativeFunction):
        raise TypeError(
            f"parallel_for needs a function from pyworkq.native(), not {type(body).__name__}"
        )
    pool = pool_of(executor)
    cdef Loop loop = Loop.__new__(Loop, body)
    loop.chunk = min(chunk, <object>LARGEST_LOOP)
    loop.team = min(pwq_load_u32(&pool.shared.max_workers), LARGEST_TEAM)
    loop.reduction = reduction_for(loop.body, reduce)
    loop.expects_participant = may_be_participant_of(pool, loop.body.is_python)
    task = create_task(executor._pyworkq_handle, False, loop, items_of(args), len(args), None)
    future = offer(executor, executor._pyworkq_policy, None, task)
    if isinstance(future, FutureBase):
        enlist_helpers(<FutureBase>future, loop)
    return future


cdef int enlist_helpers(FutureBase future, Loop loop) except -1:
    """Queue helpers in the pool that took the loop. A policy may have moved, run or dropped it."""
    cdef pwq_hazards *mine = my_hazards()
    with cython.critical_section(future):
        if future.fn is not loop or future.task.native == NULL:
            return 0
        if not pwq_task_state(&future.task) & (PWQ_QUEUED | PWQ_RUNNING):
            return 0
        pool = <Pool>future.handle.pool
        pwq_loop_enlist((<LoopCall>future.context).call.loop, pool.shared, mine)
    return grow_for(pool, future)
