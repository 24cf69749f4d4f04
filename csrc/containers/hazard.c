#include "containers/hazard.h"

#include <stdlib.h>

static pwq_atomic_word all_records;

void pwq_hazards_clear(pwq_hazards *mine) {
    /* Release: our reads of the blocks come before the free that follows pwq_hazards_cover. */
    for (int i = 0; i < PWQ_HAZARD_SLOTS; i++)
        pwq_store_release(&mine->slots[i], 0);
}

static void give_up(void *record) {
    pwq_hazards *mine = (pwq_hazards *)record;
    pwq_hazards_clear(mine);
    pwq_store(&mine->owned, 0);
}

static pwq_hazards *claim_or_create(void) {
    uintptr_t first = pwq_load(&all_records);
    for (pwq_hazards *each = (pwq_hazards *)first; each; each = each->next)
        if (!pwq_load(&each->owned) && !pwq_exchange(&each->owned, 1))
            return each;

    pwq_hazards *fresh = (pwq_hazards *)calloc(1, sizeof *fresh);
    if (!fresh)
        return NULL;
    pwq_store_relaxed(&fresh->owned, 1);
    do
        fresh->next = (pwq_hazards *)first;
    while (!pwq_cas(&all_records, &first, (uintptr_t)fresh));
    return fresh;
}

pwq_hazards *pwq_hazards_adopt(void) {
    pwq_hazards *mine = claim_or_create();
    if (mine && !pwq_os_thread_set(mine, give_up)) {
        give_up(mine);
        return NULL;
    }
    return mine;
}

bool pwq_hazards_cover(uintptr_t block) {
    for (pwq_hazards *each = (pwq_hazards *)pwq_load(&all_records); each; each = each->next)
        for (int i = 0; i < PWQ_HAZARD_SLOTS; i++)
            if (pwq_load(&each->slots[i]) == block)
                return true;
    return false;
}

void pwq_transit_await(const void *structure) {
    for (pwq_hazards *each = (pwq_hazards *)pwq_load(&all_records); each; each = each->next)
        while (pwq_load(&each->transit) == (uintptr_t)structure)
            pwq_os_wait(&each->owned, 1, pwq_os_now() + 50 * PWQ_MICROSECOND); /* a plain nap */
}
