#include "os/spin.h"

#define POLL_LIMIT (40 * PWQ_MICROSECOND)
#define SLOWEST_WAKE_UP (160 * PWQ_MICROSECOND)
#define SLOW_YIELD (500 * PWQ_MICROSECOND)
#define PAUSE (5 * PWQ_MICROSECOND)
enum { POLLS_PER_CLOCK_READ = 32, MAX_BACKOFF = 128, BACKOFF_AFTER_A_SLOW_YIELD = 1024 };

bool pwq_spin_for(uint64_t duration, bool (*ready)(void *), void *context) {
    uint64_t deadline = 0;
    for (;;) {
        for (int i = 0; i < POLLS_PER_CLOCK_READ; i++) {
            pwq_cpu_relax();
            if (ready(context))
                return true;
        }
        uint64_t now = pwq_os_now();
        if (deadline == 0)
            deadline = now + duration;
        else if (now >= deadline)
            return false;
    }
}

/* When the most recently woken thread began to run or, until it has, the latest that it should. */
static pwq_atomic_u64 awake_at;

void pwq_spin_note_waking(void) {
    pwq_store_relaxed(&awake_at, pwq_os_now() + SLOWEST_WAKE_UP);
}

void pwq_spin_note_awake(void) {
    pwq_store_relaxed(&awake_at, pwq_os_now());
}

static bool poll_past_wake_up(bool (*ready)(void *), void *context) {
    /* Later wake-ups are not what this thread waits for, and must not keep it polling. */
    uint64_t limit = pwq_load_relaxed(&awake_at) + POLL_LIMIT;
    for (uint64_t duration = POLL_LIMIT; !pwq_spin_for(duration, ready, context);
         duration = PAUSE) {
        uint64_t now = pwq_os_now();
        if (now >= limit || now >= pwq_load_relaxed(&awake_at) + POLL_LIMIT)
            return false;
    }
    return true;
}

/* A yield to a thread that computes loses a whole time slice, where a wake-up would preempt it. */
static bool poll_yielding(bool (*ready)(void *), void *context, uint32_t *backoff) {
    for (uint64_t began = pwq_os_now(), now = began; now < began + POLL_LIMIT;) {
        pwq_os_yield();
        if ((now = pwq_os_now()) > began + SLOW_YIELD)
            *backoff = BACKOFF_AFTER_A_SLOW_YIELD;
        else if (ready(context))
            return true;
    }
    return false;
}

bool pwq_spin_until(pwq_spin *spin, bool (*ready)(void *), void *context) {
    if (ready(context))
        return true;
    uint32_t skips = pwq_load_relaxed(&spin->skips_left);
    if (skips > 0) {
        pwq_store_relaxed(&spin->skips_left, skips - 1);
        return false;
    }
    if (pwq_load_relaxed(&spin->taken) || pwq_exchange(&spin->taken, 1))
        return false;

    uint32_t backoff = pwq_load_relaxed(&spin->backoff);
    bool paid = spin->yields ? poll_yielding(ready, context, &backoff)
                             : (backoff == 1 || pwq_os_has_parallelism()) &&
                                   poll_past_wake_up(ready, context);
    if (paid) {
        backoff = 1;
    } else {
        backoff = backoff < 2 ? 2 : backoff < MAX_BACKOFF ? backoff * 2 : backoff;
        pwq_store_relaxed(&spin->skips_left, backoff - 2);
        backoff = backoff > MAX_BACKOFF ? 2 : backoff;
    }
    pwq_store_relaxed(&spin->backoff, backoff);
    pwq_store_relaxed(&spin->taken, 0);
    return paid;
}

void pwq_spin_pause(pwq_spin *spin) {
    if (pwq_load_relaxed(&spin->backoff) != 1 || spin->yields)
        return;
    for (uint64_t until = pwq_os_now() + PAUSE; pwq_os_now() < until;)
        pwq_cpu_relax();
}
