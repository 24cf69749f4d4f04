# Declarations of csrc/. The headers say what each function does.
from libc.stdint cimport uint32_t, uint64_t, uintptr_t

cdef extern from "pool/pool.h" nogil:
    ctypedef bint cbool "bool"
    ctypedef uint32_t pwq_atomic_u32
    ctypedef uint64_t pwq_atomic_u64
    uint32_t pwq_load_u32 "pwq_load" (pwq_atomic_u32 *at)
    uint64_t pwq_add_u64 "pwq_add" (pwq_atomic_u64 *at, uint64_t value)
    uint64_t pwq_load_u64 "pwq_load" (pwq_atomic_u64 *at)
    void pwq_store_u32 "pwq_store" (pwq_atomic_u32 *at, uint32_t value)
    void pwq_store_relaxed_u32 "pwq_store_relaxed" (pwq_atomic_u32 *at, uint32_t value)
    uint32_t pwq_or_u32 "pwq_or" (pwq_atomic_u32 *at, uint32_t value)
    uint32_t pwq_add_u32 "pwq_add" (pwq_atomic_u32 *at, uint32_t value)
    uint32_t pwq_exchange_u32 "pwq_exchange" (pwq_atomic_u32 *at, uint32_t value)
    void pwq_cpu_relax()
    void pwq_store_u64 "pwq_store" (pwq_atomic_u64 *at, uint64_t value)
    cbool pwq_cas_u64 "pwq_cas" (pwq_atomic_u64 *at, uint64_t *expected, uint64_t desired)
    cbool pwq_cas_u32 "pwq_cas" (pwq_atomic_u32 *at, uint32_t *expected, uint32_t desired)

    ctypedef enum pwq_status:
        PWQ_OK, PWQ_EMPTY, PWQ_FULL, PWQ_CLOSED, PWQ_DECLINED, PWQ_KEPT, PWQ_NO_MEMORY

    const uint64_t PWQ_FOREVER, PWQ_MILLISECOND, PWQ_SECOND
    uint64_t pwq_os_now()
    uint64_t pwq_deadline_after(uint64_t start, uint64_t duration)

    ctypedef struct pwq_spin:
        cbool yields
    cbool pwq_spin_until(pwq_spin *spin, cbool (*ready)(void *) noexcept nogil, void *context)

    ctypedef struct pwq_hazards:
        pass
    pwq_hazards *pwq_hazards_mine()
    void pwq_transit_await(const void *structure)

    enum:
        PWQ_HISTOGRAM_BUCKETS
    ctypedef struct pwq_histogram:
        pwq_atomic_u64 sum
        pwq_atomic_u64 *counts
    uint64_t pwq_histogram_middle(uint32_t bucket)
    ctypedef struct pwq_percentiles:
        uint64_t p50, p99, max
    pwq_percentiles pwq_histogram_read(pwq_histogram *histogram)

    enum:
        PWQ_PENDING, PWQ_RUNNING, PWQ_CANCELLED, PWQ_FINISHED, PWQ_PHASE, PWQ_DONE
        PWQ_QUEUED, PWQ_WAITING, PWQ_ADMITTED, PWQ_WATCHED, PWQ_NATIVE_RAN, PWQ_FIRST_OWNER_FLAG
        PWQ_DEFERRED, PWQ_MOVES, PWQ_URGENT, PWQ_CAN_WAIT
    ctypedef struct pwq_task
    ctypedef struct pwq_native:
        void (*run)(pwq_native *native) noexcept nogil
        void (*release)(pwq_task *task) noexcept nogil
        pwq_task *next_finished
    ctypedef struct pwq_task:
        pwq_atomic_u32 state, generation
        uint64_t queued_at
        pwq_native *native
    cbool pwq_native_failed(pwq_native *native)
    uint32_t pwq_task_state(pwq_task *task)
    cbool pwq_task_done(void *task)
    uint32_t pwq_task_change(
        pwq_task *task, uint32_t mask, uint32_t expected, uint32_t clear, uint32_t set)
    uint32_t pwq_task_end(pwq_task *task, uint32_t phase_and_flags)
    cbool pwq_task_park(pwq_task *task, uint32_t mask, uint32_t unwanted, uint64_t deadline)

    ctypedef struct pwq_run_queue:
        uint64_t timeout
        pwq_atomic_u32 other_levels
    ctypedef enum pwq_level:
        PWQ_HIGH, PWQ_NORMAL, PWQ_LOW, PWQ_LEVELS
    int pwq_run_queue_first_kind(pwq_run_queue *run_queue, pwq_hazards *mine)
    pwq_level pwq_level_of(uint32_t state)
    uint64_t pwq_run_queue_expiry(pwq_run_queue *run_queue, uint64_t queued_at)
    uint64_t pwq_run_queue_first_arrival(
        pwq_run_queue *run_queue, pwq_hazards *mine, pwq_level level)
    uint64_t pwq_run_queue_oldest_arrival(pwq_run_queue *run_queue, pwq_hazards *mine)
    ctypedef struct pwq_rate:
        pass
    cbool pwq_rate_is_limited(pwq_rate *rate)
    cbool pwq_rate_is_early(pwq_rate *rate)
    uint64_t pwq_rate_next_slot(pwq_rate *rate)
    ctypedef struct pwq_timings:
        pwq_histogram waits, runs
    void pwq_timings_record_wait(pwq_timings *timings, uint64_t wait)
    ctypedef struct pwq_stopwatch:
        pwq_atomic_u64 coarse_start
    uint64_t pwq_stopwatch_read(pwq_stopwatch *watch)

    const uint64_t PWQ_UNBOUNDED
    ctypedef struct pwq_limits:
        uint32_t max_workers, core_workers
        uint64_t queue_size, keep_alive
        cbool queue_first
        uint64_t start_interval
    ctypedef enum pwq_exit:
        PWQ_AS_COMPLETED, PWQ_AS_CANCELLED, PWQ_AS_DROPPED
    ctypedef enum pwq_withdrawal:
        PWQ_NOT_THERE, PWQ_WITHDRAWN, PWQ_WITHDRAWN_AND_OWNED
    ctypedef struct pwq_gauge:
        pass
    ctypedef struct pwq_limiter:
        pwq_atomic_u32 running
    cbool pwq_limiter_is_active(pwq_limiter *limiter)
    ctypedef struct pwq_pool:
        pwq_gauge gauge
        pwq_limiter limiter
        pwq_atomic_u32 workers, max_workers, unwatched, in_user_code, on_spares, helpers, waiting
        void (*on_deferred_admitted)() noexcept nogil
        pwq_rate rate
        pwq_spin idle_spin
        pwq_atomic_u64 capacity, accepted, deferrals_begun, rejected, caller_ran
        pwq_run_queue run_queue
        pwq_timings timings
    ctypedef struct pwq_counts:
        uint64_t workers, largest, active, queued
        uint64_t accepted, completed, failed, cancelled, dropped, rejected, caller_ran
    pwq_pool *pwq_pool_create(const pwq_limits *limits, uint64_t queue_timeout)
    void pwq_pool_destroy(pwq_pool *pool)
    void pwq_pool_resize(pwq_pool *pool, pwq_hazards *mine, const pwq_limits *limits)
    void pwq_pool_close(pwq_pool *pool)
    void pwq_pool_break(pwq_pool *pool)
    cbool pwq_pool_closed(pwq_pool *pool)
    cbool pwq_pool_terminated(pwq_pool *pool)
    pwq_status pwq_pool_submit(pwq_pool *pool, pwq_hazards *mine, pwq_task *task)
    pwq_status pwq_pool_force_enqueue(pwq_pool *pool, pwq_hazards *mine, pwq_task *task)
    pwq_status pwq_pool_replace_oldest(
        pwq_pool *pool, pwq_hazards *mine, pwq_task *task, pwq_task **evicted, cbool *claimed)
    pwq_status pwq_pool_join_wait_queue(pwq_pool *pool, pwq_hazards *mine, pwq_task *task)
    cbool pwq_pool_leave_wait_queue(pwq_pool *pool, pwq_hazards *mine, pwq_task *task)
    cbool pwq_pool_force_admit(pwq_pool *pool, pwq_hazards *mine, pwq_task *task)
    cbool pwq_pool_force_admit_first(pwq_pool *pool, pwq_hazards *mine, uint32_t unless)
    pwq_withdrawal pwq_pool_withdraw(
        pwq_pool *pool, pwq_hazards *mine, pwq_task *task, pwq_exit exit)
    pwq_status pwq_pool_release(pwq_pool *pool, pwq_hazards *mine, pwq_task *task)
    cbool pwq_pool_defer_again(pwq_pool *pool, pwq_task *task, uint32_t unless)
    cbool pwq_pool_take_deferred(pwq_pool *pool, pwq_task *task)
    void pwq_pool_release_capacity(pwq_pool *pool, pwq_hazards *mine, pwq_exit exit)
    uint64_t pwq_pool_occupancy(pwq_pool *pool)
    uint64_t pwq_pool_runnable(pwq_pool *pool)
    uint64_t pwq_pool_deferred(pwq_pool *pool)
    uint64_t pwq_pool_exits(pwq_pool *pool)
    pwq_task *pwq_pool_evict(
        pwq_pool *pool, pwq_hazards *mine, pwq_exit exit, cbool only_if_expired, cbool *claimed)
    cbool pwq_pool_has_waiting(pwq_pool *pool)
    ctypedef struct pwq_batch:
        uint32_t unless
        pwq_task **tasks
        uint32_t size, count
    cbool pwq_pool_evict_waiting(pwq_pool *pool, pwq_hazards *mine, pwq_batch *batch)
    cbool pwq_pool_short_of_workers(pwq_pool *pool)
    uint64_t pwq_pool_workers_wanted(pwq_pool *pool)
    cbool pwq_pool_has_idle_reserve(pwq_pool *pool, uint32_t size)
    cbool pwq_pool_reserve_worker(pwq_pool *pool, cbool up_to_core)
    uint32_t pwq_pool_unreserve_worker(pwq_pool *pool)
    pwq_task *pwq_pool_take_finished(pwq_pool *pool)
    cbool pwq_pool_is_throttling(pwq_pool *pool, pwq_hazards *mine)
    void pwq_pool_give_way(pwq_pool *pool, pwq_hazards *mine, uint64_t deadline)
    pwq_counts pwq_pool_count(pwq_pool *pool)

cdef extern from "pool/worker.h" nogil:
    ctypedef struct pwq_worker:
        pwq_pool *pool
        cbool lock_is_exclusive, is_spare
        pwq_stopwatch stopwatch
    ctypedef enum pwq_step:
        PWQ_STEP_RUN, PWQ_STEP_EXPIRED, PWQ_STEP_BROKEN, PWQ_STEP_WITHDRAWN, PWQ_STEP_ANNOUNCE
        PWQ_STEP_SERVE, PWQ_STEP_TAKE, PWQ_STEP_COLLECT, PWQ_STEP_EXIT
    void pwq_worker_init(pwq_worker *worker, pwq_pool *pool, pwq_hazards *mine)
    pwq_step pwq_worker_take(pwq_worker *worker, pwq_task **task)
    pwq_step pwq_worker_serve(pwq_worker *worker, pwq_task **task)
    void pwq_worker_complete(pwq_worker *worker, cbool failed)
    void pwq_worker_stop_searching(pwq_worker *worker)
    void pwq_worker_expect_task(pwq_worker *worker)
    void pwq_worker_enter_user_code(pwq_worker *worker)
    void pwq_worker_leave_user_code(pwq_worker *worker)
    void pwq_worker_set_aside(pwq_worker *worker)
    pwq_step pwq_spare_take(pwq_worker *spare, pwq_task *task, cbool *has_reference)
    cbool pwq_worker_run_native(pwq_worker *worker, pwq_task *task)
    pwq_task *pwq_worker_current(pwq_worker *worker)
    cbool pwq_worker_let_go(pwq_worker *worker)
    pwq_task *pwq_worker_borrow(pwq_worker *worker)
    cbool pwq_worker_give_back(pwq_worker *worker, pwq_task *task)

    ctypedef struct pwq_waiter:
        uintptr_t item
    ctypedef struct pwq_waitset:
        pass
    ctypedef enum pwq_end:
        PWQ_AT_BACK, PWQ_AT_FRONT
    cbool pwq_waitset_leave(pwq_waitset *set, pwq_waiter *waiter)
    void pwq_waitset_wake_all(pwq_waitset *set)
    cbool pwq_waiter_signalled(void *waiter)
    cbool pwq_waiter_park(pwq_waiter *waiter, uint64_t deadline)
    cbool pwq_waitset_meet(pwq_waitset *set, uintptr_t *item, pwq_waiter *waiter, pwq_end end)

    const uint64_t PWQ_SEARCHER
    ctypedef struct pwq_search:
        pwq_waitset parked
    uint32_t pwq_search_parked(pwq_search *search)
    void pwq_search_ensure(
        pwq_search *search,
        cbool (*is_needed)(void *, uint64_t) noexcept nogil, void *context)
    cbool pwq_search_claim(pwq_search *search)
    void pwq_search_change(pwq_search *search, uint64_t old_share, uint64_t new_share)
    void pwq_search_join(pwq_search *search, pwq_waiter *waiter, pwq_end end)

    ctypedef struct pwq_atomic_pair:
        pass
    const uintptr_t PWQ_TAKE_ANY, PWQ_TAKE_NONE
    ctypedef struct pwq_ring:
        pwq_atomic_pair *slots
    void pwq_ring_init(pwq_ring *ring, pwq_atomic_pair *slots, uint32_t capacity)
    void pwq_ring_close(pwq_ring *ring)
    uint64_t pwq_ring_pushed(pwq_ring *ring)
    uint64_t pwq_ring_popped(pwq_ring *ring)
    int pwq_ring_visit(pwq_ring *ring, int (*visit)(uintptr_t, void *) noexcept, void *context)

    ctypedef struct pwq_queue:
        pass
    cbool pwq_queue_init(pwq_queue *queue)
    void pwq_queue_destroy(pwq_queue *queue)
    void pwq_queue_close(pwq_queue *queue, pwq_hazards *mine)
    uint64_t pwq_queue_pushed(pwq_queue *queue, pwq_hazards *mine)
    uint64_t pwq_queue_size(pwq_queue *queue, pwq_hazards *mine)
    int pwq_queue_visit(pwq_queue *queue, int (*visit)(uintptr_t, void *) noexcept, void *context)
