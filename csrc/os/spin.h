/* A short poll before parking, made only while such polls succeed.
 *
 * Each place that waits owns a pwq_spin (zero is a valid start). One thread polls it at a time, for
 * about as long as parking and waking would take. Each failed poll doubles the number of waits that
 * go straight to sleep, so slow or sparse work costs next to no extra CPU. On one processor nobody
 * polls.
 *
 * A poll outlasts a wake-up that is under way. Otherwise, where waking is slow, two threads that
 * answer each other would each give up just before the answer, and sleep for every one. Nothing
 * here is needed for correctness, so every access may be relaxed.
 */
#ifndef PWQ_SPIN_H
#define PWQ_SPIN_H

#include "os/os.h"

typedef struct {
    pwq_atomic_u32 taken;
    pwq_atomic_u32 skips_left;
    pwq_atomic_u32 backoff; /* 0: not yet tried. 1: the last poll succeeded. */
    bool yields; /* set before use, where those who answer each other outnumber the processors */
} pwq_spin;

/* Polls `ready(context)` and returns whether it came true. */
bool pwq_spin_until(pwq_spin *spin, bool (*ready)(void *), void *context);

/* The same for `duration`, whether or not earlier polls have succeeded. */
bool pwq_spin_for(uint64_t duration, bool (*ready)(void *), void *context);

/* The waker calls the first of these, and the woken thread calls the second. */
void pwq_spin_note_waking(void);
void pwq_spin_note_awake(void);

/* Waits for a few microseconds, if the last poll here succeeded. */
void pwq_spin_pause(pwq_spin *spin);

#endif
