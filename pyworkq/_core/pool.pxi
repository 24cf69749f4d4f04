# A pool's core: what its executor and its workers share. pyworkq._pool.Core adds the slow paths,
# which the engine calls by name.

# More threads than any system will start, and small enough for the C counters.
cdef uint32_t MOST_WORKERS = 1 << 30


cdef pwq_limits limits_of(sizing) except *:
    cdef pwq_limits limits
    # The stdlib starts a thread while it has fewer than max_workers, so 2.5 means 3.
    limits.max_workers = -(-min(sizing.max_workers, MOST_WORKERS) // 1)
    limits.core_workers = limits.max_workers
    if sizing.core_workers is not None:
        limits.core_workers = min(sizing.core_workers, limits.max_workers)
    limits.queue_size = PWQ_UNBOUNDED
    if sizing.queue_size is not None:
        limits.queue_size = min(sizing.queue_size, <object>PWQ_UNBOUNDED)
    limits.keep_alive = as_nanoseconds(sizing.keep_alive)
    limits.queue_first = sizing.growth == "queue_first"
    return limits


cdef pwq_pool *create_shared(sizing, uint64_t queue_timeout) except NULL:
    cdef pwq_limits limits = limits_of(sizing)
    cdef pwq_pool *shared = pwq_pool_create(&limits, queue_timeout)
    if shared == NULL:
        raise MemoryError()
    return shared


cdef tuple seconds_of(pwq_histogram *histogram):
    cdef pwq_percentiles times = pwq_histogram_read(histogram)
    return times.p50 / 1e9, times.p99 / 1e9, times.max / 1e9


cdef class PoolHandle:
    """The user's callables of a pool. Its executor and its tasks hold them, but not its workers:
    one may lead back to the executor, which an idle pool would then keep alive for ever."""

    cdef readonly Pool pool
    cdef object __weakref__

    def __cinit__(self, Pool pool not None, *_args, **_kwargs):
        self.pool = pool
        self.stay_known()

    cdef int stay_known(self) except -1:
        """The collector clears weak references before it runs a finalizer, which may submit."""
        if self.pool.find_handle() is None:
            reference = weakref.ref(self)
            with cython.critical_section(self.pool):
                self.pool.weak_handle = reference
        return 0


cdef class Pool:
    cdef pwq_pool *shared
    cdef readonly bint copy_context
    cdef bint reports_errors  # of every task, and not only of those from execute()
    cdef bint adapts_tasks  # submits go through `setup.adapt`
    cdef public bint has_user_code  # its handle is needed to start a thread
    cdef readonly bint has_thread_factory
    cdef readonly object executor  # a weak reference
    cdef object weak_handle  # guarded by a critical section
    cdef readonly set crew  # of Worker, from reservation to exit
    cdef readonly set threads
    cdef object current_sizing  # guarded by a critical section
    cdef object __weakref__

    def __cinit__(self, executor, sizing, queue_timeout, *_args, **_kwargs):
        self.shared = create_shared(sizing, as_nanoseconds(queue_timeout))
        self.current_sizing = sizing
        self.executor = weakref.ref(executor)
        self.crew = set()
        self.threads = set()

    def __dealloc__(self):
        if self.shared != NULL:
            pwq_pool_destroy(self.shared)

    def open(
        self, *, bint copy_context, bint reports_errors, bint adapts_tasks, bint has_thread_factory
    ):
        """Finish construction, and join the process's list of pools."""
        self.copy_context = copy_context
        self.reports_errors = reports_errors
        self.adapts_tasks = adapts_tasks
        self.has_thread_factory = has_thread_factory
        enlist(self)

    cdef PoolHandle find_handle(self):
        with cython.critical_section(self):
            reference = self.weak_handle
        return None if reference is None else reference()

    cdef int start_afresh(self) except -1:
        """In a forked child. The old state is leaked: threads that are gone may hold its locks, and
        freeing its tasks would run finalizers that belong to the parent."""
        cdef bint closed = pwq_pool_closed(self.shared)
        free_inherited_mutex(self)
        free_inherited_mutex(self.crew)
        free_inherited_mutex(self.threads)
        self.shared = create_shared(self.current_sizing, self.shared.queue_timeout)
        if closed:
            pwq_pool_close(self.shared)
        self.crew.clear()
        self.threads.clear()
        return 0

    @property
    def sizing(self):
        with cython.critical_section(self):
            return self.current_sizing

    def replace_sizing(self, old, new):
        """Apply `new`, unless another resize has replaced `old` first."""
        cdef pwq_limits limits = limits_of(new)
        cdef pwq_hazards *mine = my_hazards()
        with cython.critical_section(self):
            if self.current_sizing is not old:
                return False
            self.current_sizing = new
            pwq_pool_resize(self.shared, mine, &limits)
        return True

    @property
    def closed(self):
        return pwq_pool_closed(self.shared)

    @property
    def terminated(self):
        return pwq_pool_terminated(self.shared)

    @property
    def blocked_workers(self):
        """How many workers are blocked submitting to this pool."""
        return pwq_pool_count(self.shared).blocked_workers

    def counts(self):
        """The measured fields of PoolStats, in its order."""
        cdef pwq_counts counts = pwq_pool_count(self.shared)
        return (
            counts.workers, counts.active, counts.largest, counts.queued,
            counts.accepted, counts.completed, counts.failed, counts.cancelled, counts.dropped,
            counts.rejected, counts.caller_ran,
            seconds_of(&self.shared.wait_times), seconds_of(&self.shared.run_times),
        )

    def count_rejection(self, Task task not None):
        """Count the task once, unless it got in after all: one policy may call another."""
        cdef FutureBase future = task.future
        cdef uint32_t settled = REJECTED | PWQ_ADMITTED
        if future is not None:
            if not pwq_task_change(&future.task, settled, 0, 0, REJECTED) & settled:
                pwq_add_u64(&self.shared.rejected, 1)

    cpdef bint owns(self, future) except -1:
        """Whether the future's task is this pool's, and has yet to be let go of."""
        if not isinstance(future, FutureBase):
            return False
        phase_of(<FutureBase>future)
        with cython.critical_section(future):
            handle = (<FutureBase>future).handle
        return handle is not None and handle.pool is self

    def holds(self, FutureBase future not None):
        """Whether the future's task is queued here, or waits for room here."""
        return self.owns(future) and pwq_task_state(&future.task) & (PWQ_QUEUED | PWQ_WAITING) != 0

    def workers(self):
        """A WorkerView of each worker, taken without its help."""
        return [(<Worker>worker).view() for worker in self.crew.copy()]

    def close(self, bint broken=False):
        """Stop intake, and refuse the tasks that wait for room."""
        if broken:
            pwq_pool_break(self.shared)
        close_pool(self)

    def grow(self):
        """Start the workers that demand calls for, as far as threads can be started."""
        grow_for(self, None)

    def prestart(self, PoolHandle handle not None):
        """Start the workers of the core, and return how many."""
        handle.stay_known()
        try:
            return grow(self, True)
        except BaseException:
            grow_for(self, None)  # a submit may have counted on the worker that did not start
            raise

    def restart_interrupted_starts(self):
        """For a signal handler, which cannot wait for a start that it has interrupted."""
        for worker in self.crew.copy():
            if (<Worker>worker).starter == PyThread_get_thread_ident():
                (<Worker>worker).abandon()
        grow_for(self, None)

    # Ways in.

    def submit(self, Submitter executor not None, fn, tuple args not None, dict kwargs not None):
        """Submit with the pool's policy, but past any wrapper or override."""
        return offer(self, executor, prepare_task(executor._handle, fn, args, kwargs))

    def submit_in_turn(self, fn):
        """Submit now or when room comes. Does not wait, ask the policy, or end another task."""
        future = prepare_task(self.find_handle(), fn, (), {})
        if not admit(self, future):
            line_up(self, future, False)
        return future

    def replace_oldest(self, Task task not None):
        """Admit a refused task in place of the oldest queued one; False if there is none."""
        return replace_oldest(self, refused_future(self, task))

    def line_up(self, Task task not None):
        """Have a refused task admitted when its turn for room comes. Does not wait."""
        line_up(self, refused_future(self, task), False)

    def leave_line(self, FutureBase future not None):
        """Take a task out of the line, still pending; False if it is no longer there."""
        return self.holds(future) and leave_line(self, future, False)

    def wait_for_room(self, Task task not None, timeout):
        """Admit a refused task in its turn. Returns None, or the reason for giving up."""
        return wait_for_room(self, refused_future(self, task), deadline_after(timeout))

    def run_here(self, Task task not None):
        """Run a refused task on this thread."""
        future = refused_future(self, task)
        pwq_add_u64(&self.shared.caller_ran, 1)
        run_here(future)

    # Ways out, other than through a worker.

    def take_queued(self):
        """Hand back the oldest queued Task with its future pending, or None."""
        while (future := evict(self, PWQ_AS_CANCELLED, False)) is not None:
            try:
                task = describe(future)
            except BaseException:
                cancel_future(future)
                raise
            if task is not None:
                return task
        return None

    def cancel_queued(self, list described=None):
        """Cancel every queued task, first adding a Task for each to `described`."""
        cancel_queued(self, described)
