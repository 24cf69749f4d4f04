/* A one-word lock for short sections that run no user code. Zero is unlocked.
 *
 * A thread that stalls while holding it blocks everyone who wants it.
 */
#ifndef PWQ_MUTEX_H
#define PWQ_MUTEX_H

#include "os/os.h"

enum { PWQ_UNLOCKED, PWQ_LOCKED, PWQ_CONTENDED };

typedef struct {
    pwq_atomic_u32 word;
} pwq_mutex;

static inline void pwq_mutex_lock(pwq_mutex *mutex) {
    uint32_t expected = PWQ_UNLOCKED;
    if (pwq_cas(&mutex->word, &expected, PWQ_LOCKED))
        return;
    while (pwq_exchange(&mutex->word, PWQ_CONTENDED) != PWQ_UNLOCKED)
        pwq_os_wait(&mutex->word, PWQ_CONTENDED, PWQ_FOREVER);
}

static inline void pwq_mutex_unlock(pwq_mutex *mutex) {
    if (pwq_exchange(&mutex->word, PWQ_UNLOCKED) == PWQ_CONTENDED)
        pwq_os_wake_one(&mutex->word);
}

#endif
