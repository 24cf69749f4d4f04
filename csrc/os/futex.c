/* Parking on Linux. */
#define _GNU_SOURCE
#include "os/os.h"

#include <limits.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* From <linux/futex.h>, which musl systems do not install by default. */
enum { WAKE = 1, WAIT_BITSET = 9, PRIVATE = 128, MATCH_ANY = -1 };

void pwq_os_wait(pwq_atomic_u32 *word, uint32_t expected, uint64_t deadline) {
    /* WAIT_BITSET takes an absolute CLOCK_MONOTONIC time. Each of its errors (EAGAIN, EINTR,
     * ETIMEDOUT) means "check again", which every caller does. */
    struct timespec until = {(time_t)(deadline / PWQ_SECOND), (long)(deadline % PWQ_SECOND)};
    syscall(SYS_futex, word, WAIT_BITSET | PRIVATE, expected,
            deadline == PWQ_FOREVER ? NULL : &until, NULL, MATCH_ANY);
}

void pwq_os_wake_one(pwq_atomic_u32 *word) {
    syscall(SYS_futex, word, WAKE | PRIVATE, 1, NULL, NULL, 0);
}

void pwq_os_wake_all(pwq_atomic_u32 *word) {
    syscall(SYS_futex, word, WAKE | PRIVATE, INT_MAX, NULL, NULL, 0);
}
