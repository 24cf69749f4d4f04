#include "native/loop.h"

#include <stdlib.h>
#include <string.h>

#include "pool/wake.h"

/* A helper can be taken an instant before the leader opens the loop. It waits no longer than this,
 * because the loop is not told if its task is handed back and never runs. */
#define WAIT_FOR_LEADER (100 * PWQ_MILLISECOND)

enum { CHUNKS_PER_THREAD = 32, LEADERS_SLOT = 0 };

typedef struct pwq_slot {
    pwq_native native; /* first, so that a native task is its helper */
    pwq_task task;
    pwq_loop *loop;
    /* While a participant has the slot, these two say when it stops running chunks. */
    pwq_task *awaited;
    uint64_t deadline;
} helper;

typedef struct {
    char apart[PWQ_CACHE_LINE];
    pwq_total total;
} share;

struct pwq_loop {
    pwq_native native; /* first, so that a native task is its loop */
    pwq_function function;
    uint64_t arguments[PWQ_MAX_ARGUMENTS];
    uint64_t size, chunk;
    uint32_t team;
    pwq_reduction reduction;
    share *shares; /* one for each slot, after the helpers. NULL without a reduction. */
    pwq_watch watch;
    pwq_pool *pool; /* published by `queued`, and to each helper by its push */

    char apart_next[PWQ_CACHE_LINE];
    pwq_atomic_u64 next; /* the first unclaimed index or, with a fixed `chunk`, chunk number */
    char apart_rest[PWQ_CACHE_LINE];

    pwq_task progress; /* only a word to wait on: pending, running, done */
    pwq_atomic_u64 unfinished;
    pwq_atomic_u32 references;
    pwq_atomic_u32 queued;          /* helpers that may still be queued, and may be removed */
    pwq_atomic_u32 had_participant; /* a participant has come for a slot */
    helper helpers[];
};

static pwq_spin arrival_spin, opening_spin, ending_spin, participant_spin;

void pwq_loop_release(pwq_loop *loop) {
    if (pwq_sub(&loop->references, 1) == 1)
        free(loop);
}

/* Chunks are small at the start, where the costly indices may be, and at the end, so that all
 * threads finish together. A chunk has at least one index, and never goes past the end. */
static uint64_t chunk_at(const pwq_loop *loop, uint64_t start) {
    uint64_t from_an_end = pwq_smaller(start, loop->size - start);
    return 1 + pwq_smaller(from_an_end / 2, loop->size / CHUNKS_PER_THREAD) / loop->team;
}

static bool claim(pwq_loop *loop, uint64_t *start, uint64_t *stop) {
    uint64_t first;
    if (loop->chunk) {
        uint64_t number = pwq_add(&loop->next, 1);
        if (number > loop->size / loop->chunk || (first = number * loop->chunk) == loop->size)
            return false;
        *stop = pwq_smaller(first + loop->chunk, loop->size);
    } else {
        first = pwq_load(&loop->next);
        do {
            if (first == loop->size)
                return false;
            *stop = first + chunk_at(loop, first);
        } while (!pwq_cas(&loop->next, &first, *stop));
    }
    *start = first;
    return true;
}

/* The value of `next` at which nothing is left to claim. */
static uint64_t end_of_claims(const pwq_loop *loop) {
    return loop->chunk ? (loop->size + loop->chunk - 1) / loop->chunk : loop->size;
}

static bool has_unclaimed(pwq_loop *loop) {
    return pwq_load(&loop->next) < end_of_claims(loop);
}

/* Claims all that is left, and returns how many indices that is. */
static uint64_t claim_rest(pwq_loop *loop) {
    uint64_t end = end_of_claims(loop), next = pwq_exchange(&loop->next, end);
    return next < end ? loop->size - next * (loop->chunk ? loop->chunk : 1) : 0;
}

static bool is_over(const helper *participant) {
    return pwq_task_done(participant->awaited) ||
           (participant->deadline != PWQ_FOREVER && pwq_os_now() >= participant->deadline);
}

/* Runs the claimed chunk in `arguments`, and then more. Returns how many indices are done. */
static uint64_t run_share(pwq_loop *loop, size_t slot, const helper *participant,
                          uint64_t *arguments) {
    pwq_native *native = &loop->native;
    pwq_error_slot raised = loop->watch.begin(native);
    pwq_total *total = loop->shares ? &loop->shares[slot].total : NULL;
    uint64_t finished = 0;
    do {
        uint64_t returned = pwq_function_call(&loop->function, arguments);
        if (total)
            pwq_total_add(total, loop->reduction, returned);
        finished += arguments[1] - arguments[0];
    } while (!*raised && !pwq_native_failed(native) && !(participant && is_over(participant)) &&
             claim(loop, &arguments[0], &arguments[1]));
    loop->watch.end(native, raised);
    return pwq_native_failed(native) ? finished + claim_rest(loop) : finished;
}

/* `participant` is NULL on a worker. */
static void run_chunks(pwq_loop *loop, size_t slot, const helper *participant) {
    uint64_t arguments[PWQ_MAX_ARGUMENTS];
    memcpy(arguments, loop->arguments, sizeof arguments);
    uint64_t finished = claim(loop, &arguments[0], &arguments[1])
                            ? run_share(loop, slot, participant, arguments)
                            : 0;
    /* This chain of subtractions carries every chunk's writes to the leader. */
    if (pwq_sub(&loop->unfinished, finished) == finished)
        pwq_task_end(&loop->progress, PWQ_FINISHED);
}

static void lead(pwq_native *native) {
    pwq_loop *loop = (pwq_loop *)native;
    pwq_task_change(&loop->progress, 0, 0, 0, PWQ_RUNNING);
    run_chunks(loop, LEADERS_SLOT, NULL);
    pwq_loop_withdraw_helpers(loop);
    if (!pwq_spin_until(&ending_spin, pwq_task_done, &loop->progress))
        while (!pwq_task_park(&loop->progress, PWQ_DONE, 0, PWQ_FOREVER)) {
        }
    for (uint32_t slot = 1; loop->shares && slot < loop->team; slot++)
        pwq_total_merge(&loop->shares[LEADERS_SLOT].total, &loop->shares[slot].total);
}

static bool has_had_participant(void *loop) {
    return pwq_load(&((pwq_loop *)loop)->had_participant) != 0;
}

static void expect_participant(pwq_native *native) {
    pwq_spin_until(&arrival_spin, has_had_participant, native);
}

pwq_loop *pwq_loop_create(const pwq_function *function, const uint64_t *arguments, uint64_t size,
                          const pwq_loop_options *options) {
    uint64_t chunk = options->chunk, most_chunks = chunk ? (size + chunk - 1) / chunk : size;
    uint32_t team = most_chunks ? (uint32_t)pwq_smaller(options->team, most_chunks) : 1;
    size_t shares = options->reduction.operation == PWQ_NO_REDUCTION ? 0 : team;
    pwq_loop *loop =
        (pwq_loop *)calloc(1, sizeof *loop + (team - 1) * sizeof(helper) + shares * sizeof(share));
    if (!loop)
        return NULL;
    loop->native.run = lead;
    loop->native.linger = options->expects_participant && team > 1 ? expect_participant : NULL;
    loop->function = *function;
    memcpy(loop->arguments, arguments, function->count * sizeof *arguments);
    loop->size = size;
    loop->chunk = chunk || team > 1 ? chunk : size;
    loop->team = team;
    loop->reduction = options->reduction;
    loop->watch = options->watch;
    loop->shares = shares ? (share *)&loop->helpers[team - 1] : NULL;
    pwq_store_relaxed(&loop->unfinished, size);
    pwq_store_relaxed(&loop->references, 1);
    return loop;
}

const pwq_total *pwq_loop_total(const pwq_loop *loop) {
    return &loop->shares[LEADERS_SLOT].total;
}

static uint32_t phase_of(pwq_loop *loop) {
    return pwq_task_state(&loop->progress) & PWQ_PHASE;
}

static bool is_decided(void *loop) {
    return phase_of((pwq_loop *)loop) != PWQ_PENDING;
}

/* Returns the loop's phase: still pending at the deadline, or after WAIT_FOR_LEADER. */
static uint32_t await_opening(pwq_loop *loop, uint64_t deadline) {
    if (!pwq_spin_until(&opening_spin, is_decided, loop)) {
        deadline = pwq_smaller(deadline, pwq_os_now() + WAIT_FOR_LEADER);
        while (!pwq_task_park(&loop->progress, PWQ_PHASE, PWQ_PENDING, deadline) &&
               pwq_os_now() < deadline) {
        }
    }
    return phase_of(loop);
}

static size_t slot_of(const helper *one) {
    return 1 + (size_t)(one - one->loop->helpers);
}

static void help(pwq_native *native) {
    helper *one = (helper *)native;
    if (await_opening(one->loop, PWQ_FOREVER) == PWQ_RUNNING)
        run_chunks(one->loop, slot_of(one), NULL);
}

static void release_helper(pwq_task *task) {
    pwq_loop *loop = ((helper *)task->native)->loop;
    pwq_sub(&loop->pool->helpers, 1);
    if (pwq_pool_closed(loop->pool))
        pwq_pool_alert(loop->pool); /* a worker may have stayed for this helper */
    pwq_loop_release(loop);
}

static bool queue_helper(pwq_loop *loop, pwq_hazards *mine, helper *one) {
    pwq_pool *pool = loop->pool;
    one->loop = loop;
    one->native.run = help;
    one->native.release = release_helper;
    one->task.native = &one->native;
    one->task.queued_at = pwq_os_now();
    pwq_store_relaxed(&one->task.state, PWQ_HELPER);
    pwq_add(&loop->references, 1);
    /* Demand rises first, so if the pool is still open, a worker stays to take the helper. */
    pwq_add(&pool->helpers, 1);
    if (!pwq_pool_closed(pool) && pwq_run_queue_push(&pool->run_queue, mine, &one->task))
        return true;
    release_helper(&one->task);
    return false;
}

void pwq_loop_queue_helpers(pwq_loop *loop, pwq_pool *pool, pwq_hazards *mine) {
    uint32_t count = 0;
    loop->pool = pool;
    while (count < loop->team - 1 && !pwq_task_done(&loop->progress) &&
           queue_helper(loop, mine, &loop->helpers[count]))
        count++;
    pwq_store(&loop->queued, count);
    pwq_pool_ensure_searcher(pool, mine);
}

/* False if a worker has taken it. */
static bool withdraw_helper(helper *one, pwq_hazards *mine) {
    if (!pwq_run_queue_remove(&one->loop->pool->run_queue, mine, &one->task))
        return false;
    release_helper(&one->task);
    return true;
}

void pwq_loop_withdraw_helpers(pwq_loop *loop) {
    pwq_task_change(&loop->progress, PWQ_PHASE, PWQ_PENDING, 0, PWQ_CANCELLED);
    uint32_t count = pwq_exchange(&loop->queued, 0);
    pwq_hazards *mine = count ? pwq_hazards_mine() : NULL;
    if (!mine)
        return; /* a helper that stays queued finds nothing to do */
    while (count--)
        withdraw_helper(&loop->helpers[count], mine);
    pwq_pool_ensure_searcher(loop->pool, mine);
}

/* After a resize, or in the pool that it overflowed to, there may be fewer workers than slots. */
static bool team_fits_pool(pwq_loop *loop) {
    return loop->team <= pwq_load(&loop->pool->max_workers);
}

pwq_slot *pwq_loop_take_slot(pwq_loop *loop, pwq_hazards *mine, pwq_task *awaited) {
    /* The last helper would be popped last. Lowering the count keeps others from removing it. */
    uint32_t count = pwq_load(&loop->queued);
    do {
        if (!count || !team_fits_pool(loop))
            return NULL;
    } while (!pwq_cas(&loop->queued, &count, count - 1));
    helper *last = &loop->helpers[count - 1];
    last->awaited = awaited;
    bool has_slot = withdraw_helper(last, mine);
    pwq_store(&loop->had_participant, 1);
    pwq_pool_ensure_searcher(loop->pool, mine);
    return has_slot ? last : NULL;
}

bool pwq_loop_participate(void *context, uint64_t deadline) {
    pwq_slot *slot = (pwq_slot *)context;
    pwq_loop *loop = slot->loop;
    slot->deadline = deadline;
    uint32_t phase;
    while ((phase = await_opening(loop, deadline)) == PWQ_PENDING)
        if (is_over(slot))
            return pwq_task_done(slot->awaited);
    if (phase == PWQ_RUNNING && team_fits_pool(loop)) {
        run_chunks(loop, slot_of(slot), slot);
        if (has_unclaimed(loop))
            return pwq_task_done(slot->awaited);
    }
    /* The last chunks end together, so a poll usually sees the task end. */
    return pwq_spin_until(&participant_spin, pwq_task_done, slot->awaited) ||
           pwq_task_park(slot->awaited, PWQ_DONE, 0, deadline);
}

bool pwq_loop_leave_slot(pwq_slot *slot, pwq_hazards *mine) {
    pwq_loop *loop = slot->loop;
    if (pwq_task_done(&loop->progress) || !has_unclaimed(loop) || !queue_helper(loop, mine, slot))
        return false;
    pwq_pool_ensure_searcher(loop->pool, mine);
    return true;
}
