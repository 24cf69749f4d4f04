/* Parking on any POSIX system: a table of sleepers, hashed by the address that they wait on. */
#define _GNU_SOURCE
#include "os/os.h"

#include <pthread.h>
#include <time.h>

enum { BUCKET_BITS = 8, BUCKETS = 1 << BUCKET_BITS };

typedef struct sleeper {
    struct sleeper *next;
    pwq_atomic_u32 *word; /* NULL once woken */
    pthread_cond_t woken;
} sleeper;

typedef struct {
    pthread_mutex_t lock;
    sleeper *sleepers; /* guarded by lock; each lives on its thread's stack */
} bucket;

static bucket buckets[BUCKETS];

static void reset_buckets(void) {
    for (int i = 0; i < BUCKETS; i++) {
        pthread_mutex_init(&buckets[i].lock, NULL);
        buckets[i].sleepers = NULL;
    }
}

static void create_buckets(void) {
    reset_buckets();
    /* A forked child has none of the sleepers, and none of the threads that held a lock. */
    pthread_atfork(NULL, NULL, reset_buckets);
}

static bucket *lock_bucket(pwq_atomic_u32 *word) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_buckets);
    bucket *found = &buckets[(uintptr_t)word * UINT64_C(0x9E3779B97F4A7C15) >> (64 - BUCKET_BITS)];
    pthread_mutex_lock(&found->lock);
    return found;
}

static void init_monotonic(pthread_cond_t *condition) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
#ifndef __APPLE__
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
#endif
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

static struct timespec as_timespec(uint64_t time) {
    return (struct timespec){(time_t)(time / PWQ_SECOND), (long)(time % PWQ_SECOND)};
}

static void sleep_until(pthread_cond_t *condition, pthread_mutex_t *lock, uint64_t deadline) {
    if (deadline == PWQ_FOREVER) {
        pthread_cond_wait(condition, lock);
        return;
    }
#ifdef __APPLE__
    /* No condition can be put on a monotonic clock there, but a relative wait is on one. */
    uint64_t now = pwq_os_now();
    struct timespec left = as_timespec(deadline > now ? deadline - now : 0);
    pthread_cond_timedwait_relative_np(condition, lock, &left);
#else
    struct timespec until = as_timespec(deadline);
    pthread_cond_timedwait(condition, lock, &until);
#endif
}

void pwq_os_wait(pwq_atomic_u32 *word, uint32_t expected, uint64_t deadline) {
    bucket *home = lock_bucket(word);
    if (pwq_load(word) == expected) {
        sleeper self = {.next = home->sleepers, .word = word};
        init_monotonic(&self.woken);
        home->sleepers = &self;
        sleep_until(&self.woken, &home->lock, deadline);
        sleeper **link = &home->sleepers;
        while (*link != &self)
            link = &(*link)->next;
        *link = self.next;
        pthread_cond_destroy(&self.woken);
    }
    pthread_mutex_unlock(&home->lock);
}

static void wake(pwq_atomic_u32 *word, bool all) {
    bucket *home = lock_bucket(word);
    for (sleeper *each = home->sleepers; each; each = each->next) {
        if (each->word != word)
            continue;
        each->word = NULL;
        pthread_cond_signal(&each->woken);
        if (!all)
            break;
    }
    pthread_mutex_unlock(&home->lock);
}

void pwq_os_wake_one(pwq_atomic_u32 *word) {
    wake(word, false);
}

void pwq_os_wake_all(pwq_atomic_u32 *word) {
    wake(word, true);
}
