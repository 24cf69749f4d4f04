#include "containers/handoff.h"

bool pwq_handoff_meet(pwq_handoff *handoff, uintptr_t *item, pwq_waiter *waiter, pwq_end end) {
    pwq_waitset *set = &handoff->waiters;
    if (!waiter && pwq_load(&set->count) == 0)
        return false;

    pwq_mutex_lock(&set->lock);
    pwq_waiter *other = set->front;
    if (other && (other->item == 0) != (*item == 0)) {
        uintptr_t theirs = other->item;
        other->item = *item;
        *item = theirs;
        pwq_waitset_signal_and_unlock(set);
        return true;
    }
    if (waiter) {
        waiter->item = *item;
        pwq_waitset_join_locked(set, waiter, end);
    }
    pwq_mutex_unlock(&set->lock);
    return false;
}
