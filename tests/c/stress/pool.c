/* The pool. owner.c checks that each task ends exactly once. */
#include "owner.h"
#include "stress.h"

enum { TASKS = 6000, BATCH = 10 };

typedef struct {
    owner *owner;
    int threads;
    latch absent;
    pwq_atomic_u32 attempts;
} workload;

static void submit_in_batches(void *context, int thread) {
    workload *self = context;
    for (int done = 0; done < TASKS / self->threads; done += BATCH) {
        task *batch[BATCH];
        for (int i = 0; i < BATCH; i++) {
            batch[i] = task_create(self->owner, (thread + i) % TASK_KINDS);
            CHECK(task_submit_waiting(batch[i], PWQ_FOREVER) == PWQ_OK);
        }
        for (int i = 0; i < BATCH; i++) {
            CHECK(task_await(batch[i]));
            task_release(batch[i]);
        }
    }
}

static void run_batches(int threads, pwq_limits limits, bool has_interpreter_lock) {
    workload self = {.owner = owner_create(limits, PWQ_FOREVER), .threads = threads / 2};
    self.owner->has_interpreter_lock = has_interpreter_lock;
    run_together(self.threads, submit_in_batches, &self);
    CHECK(pwq_pool_count(self.owner->pool).largest <= limits.max_workers);
    owner_destroy(self.owner);
}

THREADED_TEST(pool_runs_every_task) {
    run_batches(threads, fixed(threads / 2, PWQ_UNBOUNDED), true);
}

THREADED_TEST(pool_admits_everyone_who_waits_for_room) {
    run_batches(threads, fixed(2, 3), false);
}

static void run_tasks_that_wait_for_each_other(workload *self) {
    task *tasks[MOST_THREADS];
    pwq_store(&self->absent, self->threads);
    for (int i = 0; i < self->threads; i++) {
        tasks[i] = task_create(self->owner, i % TASK_KINDS);
        tasks[i]->body = meet_at_latch;
        tasks[i]->context = &self->absent;
        CHECK(task_submit(tasks[i]) == PWQ_OK);
    }
    for (int i = 0; i < self->threads; i++) {
        CHECK(task_await(tasks[i]));
        task_release(tasks[i]);
    }
}

THREADED_TEST(pool_starts_or_wakes_a_worker_for_each_task) {
    workload self = {.owner = owner_create(fixed(threads, 0), PWQ_FOREVER), .threads = threads};
    for (int round = 0; round < 3; round++)
        run_tasks_that_wait_for_each_other(&self);
    owner_destroy(self.owner);
}

THREADED_TEST(pool_retires_idle_workers) {
    pwq_limits limits = {threads, 0, 0, PWQ_MILLISECOND, false, 0};
    workload self = {.owner = owner_create(limits, PWQ_FOREVER), .threads = threads};
    run_tasks_that_wait_for_each_other(&self);
    join_background();
    CHECK(pwq_pool_count(self.owner->pool).workers == 0);
    owner_destroy(self.owner);
}

static pwq_status submit_somehow(task *self, uint64_t *random) {
    switch (next_random(random, 4)) {
    case 0:
        return task_replace_oldest(self);
    case 1:
        return task_submit_waiting(self, pwq_os_now() + 50 * PWQ_MICROSECOND);
    case 2:
        return task_join_wait_queue(self);
    default:
        return task_submit(self);
    }
}

static void do_anything(void *context, int thread) {
    workload *self = context;
    uint64_t random = thread;
    for (int i = 0; i < TASKS / self->threads; i++) {
        if (pwq_add(&self->attempts, 1) == TASKS * 9 / 10)
            owner_close(self->owner);
        task *each = task_create(self->owner, next_random(&random, TASK_KINDS));
        bool accepted = submit_somehow(each, &random) == PWQ_OK;
        uint32_t action = next_random(&random, 32);
        if (action == 0)
            owner_resize(self->owner,
                         (pwq_limits){1 + next_random(&random, 8), next_random(&random, 2),
                                      next_random(&random, 50), 100 * PWQ_MICROSECOND, i % 2,
                                      next_random(&random, 8) ? 0 : PWQ_MICROSECOND});
        else if (action < 3)
            owner_evict(self->owner, action == 1);
        else if (accepted && action < 12)
            task_cancel(each);
        else if (accepted && action < 16)
            task_await(each);
        else if (action == 16)
            owner_evict_waiting(self->owner, 0);
        else if (accepted && action < 22 &&
                 (action < 20 ||
                  pwq_pool_force_admit(self->owner->pool, my_hazards(), &each->core)))
            task_run_on_spare(each);
        task_release(each);
    }
}

THREADED_TEST(pool_ends_each_task_once_under_cancel_eviction_resize_and_close) {
    const uint64_t queue_timeouts[] = {PWQ_FOREVER, 200 * PWQ_MICROSECOND};
    for (int i = 0; i < 2; i++) {
        workload self = {.owner = owner_create(fixed(4, 8), queue_timeouts[i]), .threads = threads};
        run_together(threads, do_anything, &self);
        owner_destroy(self.owner);
    }
}

TEST(pool_evicts_waiting_tasks_in_batches_past_those_that_are_flagged) {
    enum { COUNT = 40 * BATCH_SIZE, FLAGGED_FIRST = 2 * BATCH_SIZE };
    static task *tasks[COUNT];
    latch gate = 2;
    owner *home = owner_create(fixed(1, 0), PWQ_FOREVER);
    uint32_t unflagged = 0;
    for (int i = 0; i < COUNT; i++) {
        tasks[i] = task_create(home, INTERPRETED);
        tasks[i]->body = i ? NULL : meet_at_latch;
        tasks[i]->context = &gate;
        if (i < FLAGGED_FIRST || i % 7 == 0)
            pwq_or(&tasks[i]->core.state, PWQ_FIRST_OWNER_FLAG);
        else
            unflagged++;
        CHECK(task_join_wait_queue(tasks[i]) == PWQ_OK);
    }
    CHECK(owner_evict_waiting(home, PWQ_FIRST_OWNER_FLAG) == unflagged);
    latch_count_down(&gate);
    for (int i = 0; i < COUNT; i++) {
        CHECK(task_await(tasks[i]) == (i < FLAGGED_FIRST || i % 7 == 0));
        task_release(tasks[i]);
    }
    owner_destroy(home);
}

TEST(a_timed_wait_lasts_until_its_deadline_and_no_wait_starts_on_a_changed_word) {
    pwq_atomic_u32 word = 1;
    pwq_os_wait(&word, 0, PWQ_FOREVER);
    pwq_os_wait(&word, 1, 0);
    int waits = 0;
    for (uint64_t end = pwq_os_now() + 20 * PWQ_MILLISECOND; pwq_os_now() < end; waits++)
        pwq_os_wait(&word, 1, end);
    CHECK(waits <= 3);
}

TEST(histogram_percentiles_are_within_a_sixteenth) {
    for (uint64_t duration = 1; duration < PWQ_SECOND * 86400; duration += duration / 7 + 1) {
        pwq_histogram histogram = {0};
        pwq_histogram_record(&histogram, duration, 60);
        pwq_histogram_record(&histogram, duration * 4, 39);
        pwq_histogram_record(&histogram, duration * 9, 1);
        pwq_percentiles read = pwq_histogram_read(&histogram);
        CHECK((uint64_t)llabs((long long)(read.p50 - duration)) <= duration / 16);
        CHECK((uint64_t)llabs((long long)(read.p99 - duration * 4)) <= duration / 4);
        CHECK(read.max == duration * 9);
    }
}

TEST(histogram_buckets_begin_at_round_numbers) {
    static const uint64_t tenths[] = {10, 25, 30, 50, 60};
    for (uint64_t power = 10; power <= PWQ_SECOND * 10000; power *= 10) {
        for (size_t i = 0; i < sizeof tenths / sizeof *tenths; i++) {
            uint64_t edge = tenths[i] * power;
            pwq_histogram histogram = {0};
            pwq_histogram_record(&histogram, edge - 1, 2);
            pwq_histogram_record(&histogram, edge, 1);
            uint64_t below = 0;
            for (uint32_t bucket = 0; bucket < PWQ_HISTOGRAM_BUCKETS; bucket++)
                if (pwq_histogram_middle(bucket) < edge)
                    below += pwq_load(&histogram.counts[bucket]);
            CHECK(below == 2);
            CHECK(pwq_load(&histogram.sum) == 3 * edge - 2);
        }
    }
}
