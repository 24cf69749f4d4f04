#include "ours.h"

#include <stdlib.h>

#include "containers/ring.h"

struct ours {
    pwq_ring ring;
    pwq_atomic_pair slots[];
};

struct ours *ours_create(uint32_t capacity) {
    struct ours *ours = calloc(1, sizeof *ours + capacity * sizeof(pwq_atomic_pair));
    if (!ours)
        abort();
    pwq_ring_init(&ours->ring, ours->slots, capacity);
    return ours;
}

void ours_destroy(struct ours *ours) {
    free(ours);
}

bool ours_push(struct ours *ours, uintptr_t item) {
    return pwq_ring_push(&ours->ring, item, NULL) == PWQ_OK;
}

bool ours_pop(struct ours *ours, uintptr_t *item) {
    return pwq_ring_pop(&ours->ring, PWQ_TAKE_ANY, item) == PWQ_OK;
}
