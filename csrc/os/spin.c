#include "os/spin.h"

#define POLL_LIMIT (40 * PWQ_MICROSECOND)
#define PAUSE (5 * PWQ_MICROSECOND)
enum { POLLS_PER_CLOCK_READ = 32, MAX_BACKOFF = 128 };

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
    bool paid =
        (backoff == 1 || pwq_os_has_parallelism()) && pwq_spin_for(POLL_LIMIT, ready, context);
    if (paid) {
        backoff = 1;
    } else {
        backoff = backoff < 2 ? 2 : backoff < MAX_BACKOFF ? backoff * 2 : backoff;
        pwq_store_relaxed(&spin->skips_left, backoff - 2);
    }
    pwq_store_relaxed(&spin->backoff, backoff);
    pwq_store_relaxed(&spin->taken, 0);
    return paid;
}

void pwq_spin_pause(pwq_spin *spin) {
    if (pwq_load_relaxed(&spin->backoff) != 1)
        return;
    for (uint64_t until = pwq_os_now() + PAUSE; pwq_os_now() < until;)
        pwq_cpu_relax();
}
