# The pool: what an executor shares with its workers.


cdef uint64_t interval_of(rate) except? 1:
    return 0 if rate is None else as_nanoseconds(min(1 / rate, 1e9))


cdef pwq_limits limits_of(tuple given) except *:
    max_workers, core_workers, queue_size, keep_alive, queue_first, rate, _, _, _ = given
    bound = PWQ_UNBOUNDED if queue_size is None else min(queue_size, <object>PWQ_UNBOUNDED)
    return pwq_limits(
        max_workers, core_workers, bound, as_nanoseconds(keep_alive), queue_first, interval_of(rate)
    )


cdef int create_shared(Pool pool, uint64_t queue_timeout) except -1:
    cdef pwq_limits limits = limits_of(pool.given_limits)
    cdef pwq_pool *shared = pwq_pool_create(&limits, queue_timeout)
    if shared == NULL:
        raise MemoryError()
    shared.gauge, shared.on_deferred_admitted = gil_gauge(), notify_timer
    pwq_store_u32(
        &shared.unwatched,
        (0 if queue_timeout == PWQ_FOREVER else EXPIRY)
        | (0 if pwq_load_u64(&pool.warn_after) == PWQ_FOREVER else LONG_RUNS),
    )
    shared.idle_spin.yields = pool.has_runners
    pool.shared = shared
    return 0


cdef int catch_up_with_limits(Pool pool) except -1:
    """Apply the limits that the engine keeps itself. Another resize may have overtaken this one."""
    with cython.critical_section(pool, timer_lock):
        interval = interval_of(pool.given_limits[-3])
        has_more_turns = pool.given_limits[-2] > pool.per_key or interval < pool.key_interval
        pool.key_interval = interval
        pool.per_key, warn_after = pool.given_limits[-2], as_nanoseconds(pool.given_limits[-1])
        has_new_limit = warn_after != pwq_load_u64(&pool.warn_after)
        pwq_store_u64(&pool.warn_after, warn_after)
    if has_more_turns:
        give_all_turns(pool)
    if has_new_limit:
        stop_checks(pool, LONG_RUNS)
        pwq_or_u32(&pool.shared.unwatched, LONG_RUNS)
    return 0


def chain_depth(Worker worker not None):
    return worker.depth


cdef tuple seconds_of(pwq_histogram *histogram):
    cdef pwq_percentiles times = pwq_histogram_read(histogram)
    return times.p50 / 1e9, times.p99 / 1e9, times.max / 1e9


cdef class Pool(PoolState):
    def __cinit__(self, executor, sizing, tuple limits not None, queue_timeout, *_args, **_kwargs):
        self.current_sizing, self.given_limits = sizing, limits
        self.key_interval, self.per_key = interval_of(limits[-3]), limits[-2]
        pwq_store_u64(&self.warn_after, as_nanoseconds(limits[-1]))
        create_shared(self, as_nanoseconds(queue_timeout))
        self.executor = weakref.ref(executor)
        self.members, self.threads, self.checks = set(), set(), set()
        self.in_callers, self.idle_spares = {}, []

    def open(self):
        """Join the process's list of pools, once construction is over."""
        self.shared.idle_spin.yields = self.has_runners
        register_pool(self)

    @property
    def sizing(self):
        with cython.critical_section(self):
            return self.current_sizing

    def replace_sizing(self, old, new, tuple limits not None):
        """Apply `new`, unless another resize has replaced `old` first."""
        cdef pwq_limits parsed = limits_of(limits)
        cdef pwq_hazards *mine = my_hazards()
        with cython.critical_section(self):
            if self.current_sizing is not old:
                return False
            self.current_sizing, self.given_limits = new, limits
            pwq_pool_resize(self.shared, mine, &parsed)
        catch_up_with_limits(self)
        grow_for(self, None)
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
        return len(waits_for_room(self))

    @property
    def throttled(self):
        """How many workers are kept from waiting tasks, because those finish sooner on fewer."""
        if not pwq_pool_is_throttling(self.shared, my_hazards()):
            return 0
        cdef uint32_t workers = pwq_load_u32(&self.shared.workers)
        return workers - min(workers, pwq_load_u32(&self.shared.limiter.running))

    @property
    def has_urgent_task(self):
        """Whether a task with a high priority is queued."""
        cdef pwq_run_queue *run_queue = &self.shared.run_queue
        return pwq_run_queue_first_arrival(run_queue, my_hazards(), PWQ_HIGH) != PWQ_FOREVER

    @property
    def deferred(self):
        """How many tasks take room while they wait for their key, their delay or a retry."""
        return pwq_pool_deferred(self.shared)

    @property
    def oldest_wait(self):
        """Seconds, for the task that has waited longest for a worker, the rate or its key."""
        cdef uint64_t oldest = oldest_arrival(self), now = pwq_os_now()
        return (now - min(now, oldest)) / 1e9

    @property
    def has_pending_completions(self):
        """Whether the timer has failed a task whose callbacks have yet to run."""
        return pwq_load_u64(&self.pending_completions) != 0

    def counts(self):
        """The measured fields of PoolStats, in its order."""
        cdef pwq_counts counts = pwq_pool_count(self.shared)
        cdef uint64_t running = 0
        if pwq_rate_is_limited(&self.shared.rate):  # so a free worker does not mean a start
            for worker in self.members.copy():
                if not (<Worker>worker).state.is_spare:
                    running += (<Worker>worker).current_task() != NULL
            running = min(running, counts.active)
            counts.queued = pwq_pool_occupancy(self.shared)
            counts.queued -= min(counts.queued, running + pwq_load_u32(&self.shared.on_spares))
            counts.active = running
        return (
            counts.workers, counts.active, counts.largest, counts.queued,
            counts.accepted, counts.completed, counts.failed, counts.cancelled, counts.dropped,
            counts.rejected, counts.caller_ran, pwq_load_u64(&self.retried),
            seconds_of(&self.shared.timings.waits), seconds_of(&self.shared.timings.runs),
        )

    def count_rejection(self, Task task not None):
        """Count the task once, unless it got in after all: one policy may call another."""
        cdef FutureBase future = task.future
        cdef uint32_t settled = REJECTED | PWQ_ADMITTED
        if future is not None:
            if not pwq_task_change(&future.task, settled, 0, 0, REJECTED) & settled:
                pwq_add_u64(&self.shared.rejected, 1)

    def record_wait(self, seconds):
        """Count this as the wait of a task that is about to be submitted, and to start at once."""
        pwq_timings_record_wait(&self.shared.timings, as_nanoseconds(seconds))

    def owns(self, future):
        """Whether the future's task is this pool's, and has yet to be let go of."""
        return isinstance(future, FutureBase) and owns(self, <FutureBase>future)

    def has_queued(self, FutureBase future not None):
        """Whether the future's task is queued here, or waits for room here."""
        return owns(self, future) and pwq_task_state(&future.task) & (PWQ_QUEUED | PWQ_WAITING) != 0

    def is_deferred(self, FutureBase future not None):
        """Whether the future's task waits here for its key, its delay or a retry."""
        return owns(self, future) and pwq_task_state(&future.task) & PWQ_DEFERRED != 0

    def workers(self):
        """A WorkerView of each worker, taken without its help."""
        return [view_of(<Worker>worker) for worker in self.members.copy()]

    def running_tasks(self):
        """A Task for each call that is under way: on a worker, on a spare or in its caller."""
        workers = sorted(self.members.copy(), key=chain_depth)  # so a waiter precedes its spare
        futures = [*[current_of(each) for each in workers], *self.in_callers.copy()]
        return [*filter(None, [describe(each) for each in futures if is_still_running(each)])]

    def begin_drain(self):
        """From now on take only what `is_follow_up` allows. Refuse others that wait for room."""
        pwq_store_u32(&self.is_draining, 1)
        refuse_waiting(self, FROM_TASK)

    def close(self, bint broken=False):
        """Stop intake, and refuse the tasks that wait for room."""
        if broken:
            pwq_pool_break(self.shared)
            refuse_deferrals(self)
        close_pool(self)
        if self.watched_keys:
            give_all_turns(self)
        if broken and self.keys is not None:
            pwq_transit_await(self.shared)
            while (future := evict(self, PWQ_AS_DROPPED)) is not None:
                drop_task(self, future, "broken")

    def note_release(self):
        """A task has been queued for a future that a blocked worker may be waiting for."""
        note_release(self)

    def catch_up_growth(self):
        """Start the workers that released tasks need."""
        pwq_store_u32(&self.growth_is_coming, 0)
        grow_for(self, None)

    def prestart(self, PoolHandle handle not None):
        """Start the workers of the core, and return how many."""
        remember_handle(self, handle)
        try:
            return grow(self, True)
        except BaseException:
            grow_for(self, None)  # a submit may have counted on the worker that did not start
            raise

    def restart_interrupted_starts(self):
        """For a signal handler, which cannot wait for a start that it has interrupted."""
        for worker in self.members.copy():
            if (<Worker>worker).starter == PyThread_get_thread_ident():
                abandon(<Worker>worker)
        grow_for(self, None)

    # What a policy can do with a refused task.

    def replace_expired(self, Task task not None):
        """Admit it in place of tasks that have expired; False if that makes no room."""
        future = refused_future(self, task)
        while drop_expired(self):
            if admit(self, future):
                return True
        pwq_transit_await(self.shared)  # another thread may be dropping them
        return admit(self, future)

    def replace_oldest(self, Task task not None):
        """Admit a refused task in place of the oldest queued one; False if there is none."""
        return replace_oldest(self, refused_future(self, task))

    def join_wait_queue(self, Task task not None):
        """Have a refused task admitted when its turn for room comes. Does not wait."""
        join_wait_queue(self, refused_future(self, task))

    def leave_wait_queue(self, FutureBase future not None):
        """Take a task out of the wait queue, still pending; False if it is no longer there."""
        return self.has_queued(future) and leave_wait_queue(self, future)

    def wait_for_room(self, Task task not None, timeout):
        """Admit a refused task in its turn. Returns None, or the reason for giving up."""
        return wait_for_room(self, refused_future(self, task, True), deadline_after(timeout))

    def options_of(self, Task task not None):
        """As keywords for `options`, without the defaults."""
        return options_of(<FutureBase?>task.future)

    def may_run_here(self, Task task not None):
        """Whether a refused task could start at once, and end without a pause."""
        return may_run_here(self, <FutureBase?>task.future)

    def run_here(self, Task task not None):
        """Run a refused task on this thread. Only if `may_run_here`."""
        run_here(self, refused_future(self, task, True))

    @property
    def is_own_worker(self):
        """Whether this thread is one of the pool's workers."""
        return is_own_worker(self)

    def force_enqueue(self, Task task not None):
        """Admit a refused task although there is no room."""
        force_enqueue(self, refused_future(self, task))

    def request_stop(self):
        """Make stop_requested() true in every task, from now on."""
        pwq_store_u32(&self.stopping, 1)

    # Ways out, other than through a worker.

    def take_queued(self):
        """Hand back the oldest queued Task with its future pending, or None."""
        while (future := evict(self, PWQ_AS_CANCELLED)) is not None:
            try:
                task = describe(future)
            except BaseException:
                cancel_future(future)
                raise
            if task is not None:
                if (state := option_state_of(future)) is not None:
                    state.end()
                return task
        return None

    def cancel_delayed(self):
        """For a closed pool: cancel the tasks that await a delay or a retry, and count them."""
        return cancel_delayed(self)


cdef int start_afresh(Pool pool) except -1:
    """In a forked child. The old state is leaked: threads that are gone may hold its locks, and
    freeing its tasks would run finalizers that belong to the parent."""
    cdef bint closed = pwq_pool_closed(pool.shared) or pwq_load_u32(&pool.is_draining)
    free_inherited_mutex(pool)
    free_inherited_mutex(pool.members)
    free_inherited_mutex(pool.threads)
    create_shared(pool, pool.shared.run_queue.timeout)
    memset(pool.paused, 0, sizeof(pool.paused))
    memset(pool.at_key, 0, sizeof(pool.at_key))
    memset(&pool.awaiting_room, 0, sizeof(Chain))
    memset(&pool.released, 0, sizeof(Chain))
    Py_INCREF(pool.keys)
    pool.keys, pool.checks, pool.in_callers, pool.idle_spares = None, set(), {}, []
    pool.evictions = pool.tracks_unfinished = pool.checks_idle_workers = 0
    pool.waiting_for_keys = pool.watched_keys = 0
    pwq_store_u64(&pool.retried, 0)
    pwq_store_u64(&pool.pending_completions, 0)
    pwq_store_u32(&pool.growth_is_coming, 0)
    if closed:
        pwq_pool_close(pool.shared)
    pwq_store_u32(&pool.blocked_threads, 0)
    pwq_store_u32(&pool.blocked_workers, 0)
    pwq_store_u32(&pool.busy_spares, 0)
    pool.members.clear()
    pool.threads.clear()
    return 0


def after_fork_in_child():
    global fork_generation, forking_thread, main_thread
    free_inherited_mutex(pool_references)
    free_inherited_mutex(fork_repairs)
    forking_thread = this_threads_number()
    fork_generation += 1
    main_thread = PyThread_get_thread_ident()
    forget_parents_timer()
    for pool in live_pools():
        start_afresh(<Pool>pool)
