/* A count that threads wait on until it reaches zero. */
#ifndef LATCH_H
#define LATCH_H

#include "os/os.h"

typedef pwq_atomic_u32 latch;

static inline void latch_count_down(latch *count) {
    if (pwq_sub(count, 1) == 1)
        pwq_os_wake_all(count);
}

static inline void latch_wait(latch *count) {
    for (uint32_t left; (left = pwq_load(count));)
        pwq_os_wait(count, left, PWQ_FOREVER);
}

#endif
