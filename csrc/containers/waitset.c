#include "containers/waitset.h"

#include "os/spin.h"

enum { LISTED, PARKED, SIGNALLED };

static void enter(pwq_waitset *set, pwq_waiter *waiter, pwq_end end) {
    pwq_store_relaxed(&waiter->state, LISTED); /* published by the lock */
    waiter->previous = end == PWQ_AT_BACK ? set->back : NULL;
    waiter->next = end == PWQ_AT_BACK ? NULL : set->front;
    *(waiter->previous ? &waiter->previous->next : &set->front) = waiter;
    *(waiter->next ? &waiter->next->previous : &set->back) = waiter;
    pwq_add(&set->count, 1);
}

static void unlist(pwq_waitset *set, pwq_waiter *waiter) {
    *(waiter->previous ? &waiter->previous->next : &set->front) = waiter->next;
    *(waiter->next ? &waiter->next->previous : &set->back) = waiter->previous;
    pwq_sub(&set->count, 1);
}

bool pwq_waitset_leave(pwq_waitset *set, pwq_waiter *waiter) {
    if (pwq_waiter_signalled(waiter))
        return false;
    pwq_mutex_lock(&set->lock);
    bool listed = !pwq_waiter_signalled(waiter);
    if (listed)
        unlist(set, waiter);
    pwq_mutex_unlock(&set->lock);
    return listed;
}

bool pwq_waitset_meet(pwq_waitset *set, uintptr_t *item, pwq_waiter *waiter, pwq_end end) {
    if (!waiter && pwq_load(&set->count) == 0)
        return false;

    pwq_mutex_lock(&set->lock);
    pwq_waiter *other = set->front;
    if (!other || (other->item == 0) == (*item == 0)) {
        if (waiter) {
            waiter->item = *item;
            enter(set, waiter, end);
        }
        pwq_mutex_unlock(&set->lock);
        return false;
    }
    uintptr_t theirs = other->item;
    other->item = *item;
    *item = theirs;
    pwq_atomic_u32 *state = &other->state;
    unlist(set, other);
    bool parked = pwq_exchange(state, SIGNALLED) == PARKED;
    pwq_mutex_unlock(&set->lock);
    if (parked) {
        pwq_spin_note_waking();
        pwq_os_wake_one(state);
    }
    return true;
}

void pwq_waitset_wake_all(pwq_waitset *set) {
    if (pwq_load(&set->count) == 0)
        return;
    /* The lock is held throughout, so a waiter that comes back cannot take another's signal. */
    pwq_mutex_lock(&set->lock);
    while (set->front) {
        pwq_atomic_u32 *state = &set->front->state;
        unlist(set, set->front);
        if (pwq_exchange(state, SIGNALLED) == PARKED)
            pwq_os_wake_one(state);
    }
    pwq_mutex_unlock(&set->lock);
}

bool pwq_waiter_signalled(void *waiter) {
    return pwq_load(&((pwq_waiter *)waiter)->state) == SIGNALLED;
}

bool pwq_waiter_park(pwq_waiter *waiter, uint64_t deadline) {
    uint32_t state = LISTED;
    if (pwq_cas(&waiter->state, &state, PARKED) || state == PARKED) {
        pwq_os_wait(&waiter->state, PARKED, deadline);
        pwq_spin_note_awake();
    }
    return pwq_waiter_signalled(waiter);
}
