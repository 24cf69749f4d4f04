# Who waits for whom, for the "deadlock" refusal, the diagnosis and the drain.
#
# A node is a Worker, a Pool (one of its workers comes free), or a tuple of one Pool (a task leaves
# that pool). Each node needs any one of its successors, so it is stuck unless it leads to something
# that can go on by itself. Whatever we cannot see into counts as able to, so a change during the
# search can make a node seem free, but only a change of `progress_of` can make it seem stuck.


cdef inline uint64_t progress_of(Pool pool) noexcept:
    """Rises whenever a task enters, pauses or leaves, or one of the threads blocks or goes on."""
    return (
        pwq_load_u64(&pool.shared.accepted) + pwq_pool_exits(pool.shared)
        + pwq_load_u64(&pool.shared.deferrals_begun) + pwq_load_u64(&pool.wait_changes)
    )


cdef bint nothing_runs(Pool pool) noexcept:
    """Whether every thread is blocked, but for workers that have nothing to take."""
    cdef uint32_t blocked = pwq_load_u32(&pool.blocked_threads)
    return blocked > 0 and (
        blocked >= pwq_load_u32(&pool.shared.workers) + pwq_load_u32(&pool.busy_spares)
        or blocked >= pwq_pool_runnable(pool.shared)
    )


@cython.final
@cython.internal
cdef class WaitGraph:
    cdef Pool only_pool  # for a refusal: other pools can go on, and no task expires to make room
    cdef bint counts_timed_waits
    cdef uint64_t horizon  # a pause that ends later, on the timer's clock, never ends
    cdef object asker  # a worker that counts as stuck
    cdef set stuck, free
    cdef dict threads, runners, all_blocked  # by pool, by future, and by pool

    def __cinit__(self):
        self.horizon = PWQ_FOREVER
        self.stuck, self.free = set(), set()
        self.threads, self.runners, self.all_blocked = {}, {}, {}

    cdef bint can_go_on(self, start) except -1:
        cdef set seen = {start}
        cdef list stack = [start], needs
        while stack:
            node, needs = stack.pop(), []
            if node in self.stuck or node is self.asker:
                continue
            if node in self.free or self.is_free(node, needs):
                self.free.update((start, node))
                return True
            for each in needs:
                if each not in seen:
                    seen.add(each)
                    stack.append(each)
        self.stuck |= seen
        return False

    cdef list threads_of(self, Pool pool):
        if pool not in self.threads:
            self.threads[pool] = workers = list(pool.members.copy())
            self.all_blocked[pool] = every_worker_is_blocked(pool)
            self.runners |= {future: who[1] for future, who in pool.in_callers.copy().items()}
            self.runners |= {current_of(<Worker>each): each for each in workers}
        return self.threads[pool]

    # Each of these returns True if its node can go on by itself, and otherwise adds its `needs`.

    cdef bint is_free(self, node, list needs) except -1:
        if type(node) is Worker:
            return self.thread_is_free(<Worker>node, needs)
        if type(node) is tuple:
            return self.room_is_free(<Pool>node[0], needs)
        return self.pool_is_free(<Pool>node, needs)

    cdef bint thread_is_free(self, Worker worker, list needs) except -1:
        cdef Wait wait
        # Read the spare once, or a worker that is just getting one could seem unable to.
        waits, spare = waits_of(worker), spare_of(worker)
        if spare is not None:
            needs.append(spare)
        self.threads_of(worker.pool)
        for wait in waits:
            if wait.is_timed and not (wait.is_blocking or self.counts_timed_waits):
                return True
            if wait.is_over():
                if spare is None or type(wait) is LoopWait:
                    return True
                continue
            if not (awaited := wait.awaited()):
                return True
            lends_in = worker.pool if wait.is_blocking and spare is None else None
            for future in awaited:
                if self.task_is_free(task_behind(future, worker.pool), lends_in, wait, needs):
                    return True
        return not waits

    cdef bint task_is_free(
        self, FutureBase task, Pool lends_in, Wait wait, list needs, bint has_key=False
    ) except -1:
        """The waiter may get a spare in `lends_in`. With `has_key`, it needs the task to return."""
        if task is None:
            return True
        cdef uint32_t flags = pwq_task_state(&task.task)
        if flags & PWQ_DONE and wait.kind != FOR_GROUP and not has_key:
            return True
        pool, state = <Pool>pool_of_task(task), <OptionState>option_state_of(task)
        if pool is not None:
            if self.only_pool is not None and pool is not self.only_pool:
                return True
            self.threads_of(pool)
        if pool is None or not flags & (PWQ_QUEUED | PWQ_WAITING):
            needs.append(self.runners.get(task))
            has_timeout = state is not None and state.options.timeout != PWQ_FOREVER
            return needs[-1] is None or (has_timeout and state.phase == RUNNING)
        if flags & PWQ_WAITING:
            needs.append((pool,))
            # Others may take it that the pool is about to break this deadlock.
            return self.only_pool is None and wait.is_blocking and nothing_runs(pool)
        if state is not None and self.is_paused_for_good(state):
            return False
        if pool.shared.run_queue.timeout != PWQ_FOREVER and self.only_pool is None:
            return True
        if state is not None and (holders := holders_of_key(state)):
            return any([self.task_is_free(each, lends_in, wait, needs, True) for each in holders])
        if wait.is_timed and (flags & PWQ_DEFERRED or pwq_rate_is_limited(&pool.shared.rate)):
            return True
        needs.append(pool)
        return pool is lends_in and (wait.kind == FOR_GROUP or self.all_blocked[pool])

    cdef bint is_paused_for_good(self, OptionState state) noexcept:
        if state.phase == PAUSED and state.deadline > self.horizon:
            return True
        with cython.critical_section(timer_lock):
            return state.key is not None and opens_at(state.key) > self.horizon

    cdef bint pool_is_free(self, Pool pool, list needs) except -1:
        cdef uint32_t workers = pwq_load_u32(&pool.shared.workers)
        needs += [each for each in self.threads_of(pool) if not (<Worker>each).state.is_spare]
        return <size_t>len(needs) < workers or (
            workers < pwq_load_u32(&pool.shared.max_workers)
            and not pwq_load_u32(&pool.start_failed)
            and (pwq_pool_short_of_workers(pool.shared) or pwq_pool_deferred(pool.shared) > 0)
        )

    cdef bint room_is_free(self, Pool pool, list needs) except -1:
        cdef list paused = []
        cdef bint expires = pool.shared.run_queue.timeout != PWQ_FOREVER and self.only_pool is None
        cdef bint any_at_key = False
        if pool.has_had_keys and pwq_load_u32(&pool.shared.waiting):
            admit_waiting_for_idle_workers(pool)  # or a wait that this will end could seem stuck
        # Deferred tasks first, then running ones, and then the count: tasks move on in that order.
        with cython.critical_section(timer_lock):
            defer_admitted(pool)
            for level in range(<int>PWQ_LEVELS):
                add_delayed(&pool.paused[level], paused)
                add_first_at_closed_keys(pool, level, paused)
                any_at_key |= pool.at_key[level].first != NULL
        needs += [each for each in self.threads_of(pool) if is_still_running(current_of(each))]
        cdef bint has_more = pwq_pool_runnable(pool.shared) > <size_t>len(needs)
        for task in paused:
            state = <OptionState>option_state_of(task)
            if state is None or not self.is_paused_for_good(state):
                if has_more := has_more or expires or state is None or not holders_of_key(state):
                    break
        if has_more:
            needs.append(pool)
        return expires and (has_more or any_at_key)


def find_deadlock(Pool pool not None):
    """Return the pool's threads that wait in vain, timeouts aside, and the pools that they need.

    Threads that come and go can show a deadlock that never was, so ask twice.
    """
    cdef WaitGraph graph = WaitGraph()
    graph.counts_timed_waits = True
    threads = {thread_of(each) for each in graph.threads_of(pool) if not graph.can_go_on(each)}
    return threads, {(<Worker>each).pool for each in graph.stuck if type(each) is Worker}


cdef thread_of(Worker worker):
    with cython.critical_section(worker):
        return worker.thread


def has_work_left(list pools not None, seconds):
    """Return whether any task or callback of these pools could still end within `seconds`.

    The calling thread's own task could not, nor any that waits for it.
    """
    cdef Pool pool
    cdef Worker worker
    cdef WaitGraph graph = WaitGraph()
    graph.horizon = pwq_deadline_after(timer_now(), as_nanoseconds(seconds))
    graph.asker = None if this_threads_worker == NULL else <object>this_threads_worker
    progress = [progress_of(pool) for pool in pools]
    for pool in pools:
        if graph.can_go_on((pool,)) or any([
            who[0] != PyThread_get_thread_ident() for who in pool.in_callers.copy().values()
        ]):
            return True
        for worker in graph.threads_of(pool):
            if (worker.current_task() != NULL or worker.in_user_code) and graph.can_go_on(worker):
                return True
    return progress != [progress_of(pool) for pool in pools]
