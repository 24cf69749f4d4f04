#include "native/loop.h"

#include <stdlib.h>
#include <string.h>

#include "pool/wake.h"

/* A helper can be taken an instant before the leader opens the loop. The limit is for a task that
 * was handed back instead, of which the loop hears nothing. */
#define WAIT_FOR_LEADER (100 * PWQ_MILLISECOND)

enum { CHUNKS_PER_THREAD = 32 };

typedef struct {
    pwq_native native; /* first, so that a native task is its helper */
    pwq_task task;
    pwq_loop *loop;
} helper;

struct pwq_loop {
    pwq_function function;
    uint64_t arguments[PWQ_MAX_ARGUMENTS];
    uint64_t size, chunk;
    uint32_t team;
    pwq_watch watch;
    pwq_pool *pool; /* published by `enlisted`, and to each helper by its push */

    char apart_next[PWQ_CACHE_LINE];
    pwq_atomic_u64 next; /* the first unclaimed index or, with a fixed `chunk`, chunk number */
    char apart_rest[PWQ_CACHE_LINE];

    pwq_task progress; /* only a word to wait on: pending, running, done */
    pwq_atomic_u64 unfinished;
    pwq_atomic_u32 references;
    pwq_atomic_u32 enlisted; /* helpers that may still be queued */
    helper helpers[];
};

static pwq_spin opening_spin, ending_spin;

pwq_loop *pwq_loop_create(const pwq_function *function, const uint64_t *arguments, uint64_t size,
                          uint64_t chunk, uint32_t team) {
    uint64_t most_chunks = chunk ? (size + chunk - 1) / chunk : size;
    team = most_chunks ? (uint32_t)pwq_smaller(team, most_chunks) : 1;
    pwq_loop *loop = (pwq_loop *)calloc(1, sizeof *loop + (team - 1) * sizeof(helper));
    if (!loop)
        return NULL;
    loop->function = *function;
    memcpy(loop->arguments, arguments, function->count * sizeof *arguments);
    loop->size = size;
    loop->chunk = chunk || team > 1 ? chunk : size;
    loop->team = team;
    pwq_store_relaxed(&loop->unfinished, size);
    pwq_store_relaxed(&loop->references, 1);
    return loop;
}

void pwq_loop_watch(pwq_loop *loop, pwq_watch watch) {
    loop->watch = watch;
}

void pwq_loop_release(pwq_loop *loop) {
    if (pwq_sub(&loop->references, 1) == 1)
        free(loop);
}

/* Small at the start, where the cost may be piled up, and at the end, so that all finish together.
 * At least one, and never past the end. */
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

/* Claims all that is left, and returns how many indices that is. */
static uint64_t claim_rest(pwq_loop *loop) {
    uint64_t step = loop->chunk ? loop->chunk : 1, end = (loop->size + step - 1) / step;
    uint64_t next = pwq_exchange(&loop->next, end);
    return next < end ? loop->size - next * step : 0;
}

/* Runs the claimed chunk in `arguments` and any more. Returns how many indices it has dealt with.
 */
static uint64_t run_share(pwq_loop *loop, uint64_t *arguments) {
    pwq_native *native = loop->watch.native;
    pwq_alarm alarm = native ? loop->watch.begin(native) : NULL;
    uint64_t finished = 0;
    do {
        pwq_function_call(&loop->function, arguments);
        finished += arguments[1] - arguments[0];
    } while (!(native && (*alarm || pwq_native_failed(native))) &&
             claim(loop, &arguments[0], &arguments[1]));
    if (!native)
        return finished;
    loop->watch.end(native, alarm);
    return pwq_native_failed(native) ? finished + claim_rest(loop) : finished;
}

static void run_chunks(pwq_loop *loop) {
    uint64_t arguments[PWQ_MAX_ARGUMENTS];
    memcpy(arguments, loop->arguments, sizeof arguments);
    uint64_t finished = claim(loop, &arguments[0], &arguments[1]) ? run_share(loop, arguments) : 0;
    /* This chain of subtractions carries every chunk's writes to the leader. */
    if (pwq_sub(&loop->unfinished, finished) == finished)
        pwq_task_end(&loop->progress, PWQ_FINISHED);
}

void pwq_loop_lead(pwq_loop *loop) {
    pwq_task_change(&loop->progress, 0, 0, 0, PWQ_RUNNING);
    run_chunks(loop);
    pwq_loop_dismiss(loop);
    if (!pwq_spin_until(&ending_spin, pwq_task_done, &loop->progress))
        while (!pwq_task_park(&loop->progress, PWQ_DONE, 0, PWQ_FOREVER)) {
        }
}

static bool is_decided(void *progress) {
    return (pwq_task_state((pwq_task *)progress) & PWQ_PHASE) != PWQ_PENDING;
}

static void help(pwq_native *native) {
    pwq_loop *loop = ((helper *)native)->loop;
    if (!pwq_spin_until(&opening_spin, is_decided, &loop->progress)) {
        uint64_t deadline = pwq_os_now() + WAIT_FOR_LEADER;
        while (!pwq_task_park(&loop->progress, PWQ_PHASE, PWQ_PENDING, deadline) &&
               pwq_os_now() < deadline) {
        }
    }
    if ((pwq_task_state(&loop->progress) & PWQ_PHASE) == PWQ_RUNNING)
        run_chunks(loop);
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
    /* Demand first: if the pool is still open after that, a worker stays to take the helper. */
    pwq_add(&pool->helpers, 1);
    if (!pwq_pool_closed(pool) && pwq_backlog_push(&pool->backlog, mine, &one->task))
        return true;
    release_helper(&one->task);
    return false;
}

void pwq_loop_enlist(pwq_loop *loop, pwq_pool *pool, pwq_hazards *mine) {
    uint32_t count = 0;
    loop->pool = pool;
    while (count < loop->team - 1 && !pwq_task_done(&loop->progress) &&
           queue_helper(loop, mine, &loop->helpers[count]))
        count++;
    pwq_store(&loop->enlisted, count);
    pwq_pool_ensure_searcher(pool, mine);
}

void pwq_loop_dismiss(pwq_loop *loop) {
    pwq_task_change(&loop->progress, PWQ_PHASE, PWQ_PENDING, 0, PWQ_CANCELLED);
    uint32_t count = pwq_exchange(&loop->enlisted, 0);
    pwq_hazards *mine = count ? pwq_hazards_mine() : NULL;
    if (!mine)
        return; /* a helper that stays queued finds nothing to do */
    pwq_pool *pool = loop->pool;
    while (count--) {
        pwq_task *task = &loop->helpers[count].task;
        if (pwq_backlog_remove(&pool->backlog, mine, task))
            release_helper(task);
    }
    pwq_pool_ensure_searcher(pool, mine);
}
