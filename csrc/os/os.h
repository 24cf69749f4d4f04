/* All that the core asks of the operating system. CMake picks the files that implement it.
 *
 * Times are nanoseconds. A deadline is a reading of pwq_os_now, or PWQ_FOREVER.
 */
#ifndef PWQ_OS_H
#define PWQ_OS_H

#include "os/atomic.h"

#define PWQ_FOREVER UINT64_MAX
#define PWQ_MICROSECOND UINT64_C(1000)
#define PWQ_MILLISECOND UINT64_C(1000000)
#define PWQ_SECOND UINT64_C(1000000000)

/* Sleeps if *word still equals `expected`. May return early, for a signal or for no reason. */
void pwq_os_wait(pwq_atomic_u32 *word, uint32_t expected, uint64_t deadline);

/* The same, for a deadline that matters more than a prompt wake-up. */
#ifdef _WIN32
void pwq_os_wait_punctually(pwq_atomic_u32 *word, uint32_t expected, uint64_t deadline);
#else
#define pwq_os_wait_punctually pwq_os_wait
#endif

/* `word` is only a key and is not read, so its memory may already have been freed. */
void pwq_os_wake_one(pwq_atomic_u32 *word);
void pwq_os_wake_all(pwq_atomic_u32 *word);

uint64_t pwq_os_now(void);

/* A monotonic clock, with an origin of its own, that moves once a tick. Mostly much cheaper. */
uint64_t pwq_os_coarse_now(void);
uint64_t pwq_os_coarse_tick(void);

/* Lets another thread have this processor, if one is waiting for it. */
void pwq_os_yield(void);

/* Whether the calling thread is allowed on more than one processor. */
bool pwq_os_has_parallelism(void);

/* One pointer per thread, NULL at first. `on_exit` gets it when the thread ends, and must be the
 * same function in every call. Setting fails only for lack of resources. */
void *pwq_os_thread_get(void);
bool pwq_os_thread_set(void *value, void (*on_exit)(void *));

static inline uint64_t pwq_smaller(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static inline uint64_t pwq_excess(uint64_t a, uint64_t b) {
    return a > b ? a - b : 0;
}

static inline uint64_t pwq_deadline_after(uint64_t start, uint64_t duration) {
    return duration >= PWQ_FOREVER - start ? PWQ_FOREVER : start + duration;
}

#endif
