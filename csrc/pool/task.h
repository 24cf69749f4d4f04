/* One unit of work, as the pool sees it. Its owner embeds it in a larger object, zeroed.
 *
 * `state` contains a phase and flags, and is also the word that waiters sleep on.
 *
 *     PENDING -> RUNNING -> FINISHED
 *             -> CANCELLED            (or straight to FINISHED, when it is dropped)
 *     RUNNING -> PENDING              (for another attempt)
 *
 * The thread that clears QUEUED or WAITING decides the task's fate and frees its capacity. That one
 * step is why a task is run, cancelled or handed back exactly once.
 */
#ifndef PWQ_TASK_H
#define PWQ_TASK_H

#include "containers/queue.h"
#include "os/spin.h"

enum {
    PWQ_PENDING = 0,
    PWQ_RUNNING = 1,
    PWQ_CANCELLED = 2,
    PWQ_FINISHED = 3,
    PWQ_PHASE = 3,
    PWQ_DONE = 2, /* the bit that CANCELLED and FINISHED share */

    PWQ_QUEUED = 1 << 2,     /* occupies capacity, and nobody has claimed it */
    PWQ_WAITING = 1 << 3,    /* is in the wait queue */
    PWQ_MOVES = 1 << 4,      /* may be pushed, under the pool's lock, after it is shared */
    PWQ_ADMITTED = 1 << 5,   /* was admitted from the wait queue */
    PWQ_SLEEPERS = 1 << 6,   /* a thread may be asleep on `state` */
    PWQ_WATCHED = 1 << 7,    /* its owner has more to do when it ends */
    PWQ_NATIVE_RAN = 1 << 8, /* finished by its native part, which has the result */
    PWQ_HELPER = 1 << 9,     /* joins a parallel loop, and occupies no capacity (loop.h) */
    PWQ_DEFERRED = 1 << 10,  /* out of the run queue until its owner releases it (deferral.h) */
    PWQ_URGENT = 1 << 11,    /* its priority is high */
    PWQ_CAN_WAIT = 1 << 12,  /* its priority is low */
    PWQ_FIRST_OWNER_FLAG = 1 << 13
};

struct pwq_task;

/* The part of a task that a worker runs without the interpreter. */
typedef struct pwq_native {
    void (*run)(struct pwq_native *native);
    /* Drops the pool's reference to an ended task. NULL if only the interpreter can do that. */
    void (*release)(struct pwq_task *task);
    /* If this is not NULL, a searcher calls it after popping the task, and before it claims the
     * task or wakes a successor. It may poll briefly. */
    void (*linger)(struct pwq_native *native);
    struct pwq_task *next_finished;
    /* A failing `run` sets this, but only if there is no `release`. The task is then left running,
     * for the interpreter to complete and end. */
    pwq_atomic_word error;
} pwq_native;

static inline bool pwq_native_failed(pwq_native *native) {
    return pwq_load(&native->error) != 0;
}

typedef struct pwq_task {
    pwq_atomic_u32 state;
    pwq_atomic_u32 generation; /* for the owner's use */
    pwq_native *native;        /* NULL if the interpreter runs the task */
    uint64_t queued_at;
    pwq_place place;
} pwq_task;

static inline uint32_t pwq_task_state(pwq_task *task) {
    return pwq_load(&task->state);
}

/* Takes a pwq_task; typed for pwq_spin_until. */
static inline bool pwq_task_done(void *task) {
    return (pwq_task_state((pwq_task *)task) & PWQ_DONE) != 0;
}

/* If the bits under `mask` equal `expected`, clears `clear`, sets `set`, and wakes the sleepers.
 * Returns the previous state either way. */
static inline uint32_t pwq_task_change(pwq_task *task, uint32_t mask, uint32_t expected,
                                       uint32_t clear, uint32_t set) {
    uint32_t state = pwq_task_state(task);
    while ((state & mask) == expected) {
        if (pwq_cas(&task->state, &state, (state & ~(clear | PWQ_SLEEPERS)) | set)) {
            if (state & PWQ_SLEEPERS) {
                pwq_spin_note_waking();
                pwq_os_wake_all(&task->state);
            }
            break;
        }
    }
    return state;
}

/* Gives the task its last phase unless it has one. Returns the previous state. */
static inline uint32_t pwq_task_end(pwq_task *task, uint32_t phase_and_flags) {
    return pwq_task_change(task, PWQ_DONE, 0, PWQ_PHASE, phase_and_flags);
}

/* Clears QUEUED and sets `phase`. Returns false if another thread was first, or if the task is
 * deferred. It wakes nobody, because no thread waits for this step. */
static inline bool pwq_task_claim(pwq_task *task, uint32_t phase) {
    uint32_t state = pwq_task_state(task);
    while ((state & (PWQ_QUEUED | PWQ_DEFERRED)) == PWQ_QUEUED)
        if (pwq_cas(&task->state, &state, (state & ~(uint32_t)PWQ_QUEUED) | phase))
            return true;
    return false;
}

/* Sleeps once while the bits under `mask` equal `unwanted`, and returns whether they have changed.
 * May return early. */
static inline bool pwq_task_park(pwq_task *task, uint32_t mask, uint32_t unwanted,
                                 uint64_t deadline) {
    uint32_t state = pwq_task_state(task);
    while ((state & mask) == unwanted) {
        if (pwq_cas(&task->state, &state, state | PWQ_SLEEPERS)) {
            pwq_os_wait(&task->state, state | PWQ_SLEEPERS, deadline);
            pwq_spin_note_awake();
            return (pwq_task_state(task) & mask) != unwanted;
        }
    }
    return true;
}

#endif
